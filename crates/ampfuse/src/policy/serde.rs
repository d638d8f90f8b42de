//! The serde form of a policy, which is that of the sidecar's file.
//!
//! Each form mirrors a setting with its fields optional, so that the defaults stay with the builders.

use std::time::Duration;

use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::forms::{Number, Setting, Time};
use super::trip::{Failures, Slow};
use super::{Adaptive, HalfOpen, HangAfter, Horizon, Limit, Mode, OpenFor, Policy, PolicyBuilder, Rate, Trip};

/// Writes every key, with its default filled in.
impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PolicyForm::from(self).serialize(serializer)
    }
}

/// Reads the keys of the sidecar's file, from any self-describing format. Unknown keys are errors.
///
/// ```
/// use std::time::Duration;
/// use ampfuse::{Policy, Trip};
///
/// let policy: Policy = serde_json::from_str(r#"{"trip": {"consecutive": 5}, "open_for": "30s"}"#)?;
/// assert_eq!(policy, Policy::builder().trip(Trip::consecutive(5)).open_for(Duration::from_secs(30)).build()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        PolicyBuilder::deserialize(deserializer)?.build().map_err(D::Error::custom)
    }
}

/// Reads the same form as [`Policy`], and leaves it to [`build`](PolicyBuilder::build) to list the problems by key.
impl<'de> Deserialize<'de> for PolicyBuilder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        PolicyForm::deserialize(deserializer).map(|form| Self(form.into()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a policy")]
struct PolicyForm {
    trip: Option<Setting<TripForm>>,
    open_for: Option<Setting<Time, OpenForForm>>,
    half_open: Option<HalfOpenForm>,
    ramp: Option<Setting<Time>>,
    timeout: Option<LimitForm<Time>>,
    concurrency: Option<LimitForm<u32>>,
    hang_after: Option<Setting<WaitForm>>,
    mode: Option<ModeForm>,
}

impl From<&Policy> for PolicyForm {
    fn from(policy: &Policy) -> Self {
        let Policy { ref trip, open_for, half_open, ramp, timeout, concurrency, hang_after, mode } = *policy;
        let is_fixed = open_for == open_for.min.into();
        Self {
            trip: Some(if *trip == Trip::off() { Setting::Off } else { Setting::Map(trip.into()) }),
            open_for: Some(if is_fixed { Setting::Plain(Time(open_for.min)) } else { Setting::Map(open_for.into()) }),
            half_open: Some(half_open.into()),
            ramp: Some(ramp.map(Time).map_or(Setting::Off, Setting::Plain)),
            timeout: Some(limit_form(timeout)),
            concurrency: Some(limit_form(concurrency)),
            hang_after: Some(match hang_after {
                HangAfter::Off => Setting::Off,
                HangAfter::Auto => Setting::Plain(WaitForm(None)),
                HangAfter::Fixed(wait) => Setting::Plain(WaitForm(Some(Time(wait)))),
            }),
            mode: Some(ModeForm(mode)),
        }
    }
}

impl From<PolicyForm> for Policy {
    fn from(form: PolicyForm) -> Self {
        let default = Self::default();
        Self {
            trip: form.trip.map_or(default.trip, |rules| rules.on().map_or_else(Trip::off, Trip::from)),
            open_for: form.open_for.map_or(default.open_for, |wait| match wait {
                // The builder refuses this.
                Setting::Off => Duration::ZERO.into(),
                Setting::Plain(Time(wait)) => wait.into(),
                Setting::Map(range) => range.into(),
            }),
            half_open: form.half_open.map_or(default.half_open, HalfOpen::from),
            ramp: form.ramp.map_or(default.ramp, |over| over.on().map(Duration::from)),
            timeout: form.timeout.map_or(default.timeout, limit),
            concurrency: form.concurrency.map_or(default.concurrency, limit),
            hang_after: form.hang_after.map_or(default.hang_after, |wait| match wait.on() {
                None => HangAfter::Off,
                Some(WaitForm(None)) => HangAfter::Auto,
                Some(WaitForm(Some(Time(wait)))) => wait.into(),
            }),
            mode: form.mode.map_or(default.mode, |mode| mode.0),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "off, or rules such as {consecutive: 5}")]
struct TripForm {
    #[serde(skip_serializing_if = "Option::is_none")]
    consecutive: Option<Setting<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failures: Option<Setting<FailuresForm>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<Setting<RateRule>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slow: Option<Setting<SlowRule>>,
}

impl From<&Trip> for TripForm {
    fn from(trip: &Trip) -> Self {
        let failures = |Failures { count, window }| FailuresForm { count: Some(count), window: Some(Time(window)) };
        Self {
            consecutive: trip.consecutive.map(Setting::Plain),
            failures: trip.failures.map(failures).map(Setting::Map),
            rate: trip.rate.map(RateRule).map(Setting::Map),
            slow: trip.slow.map(SlowRule).map(Setting::Map),
        }
    }
}

impl From<TripForm> for Trip {
    fn from(form: TripForm) -> Self {
        Self {
            consecutive: form.consecutive.and_then(Setting::on),
            failures: form.failures.and_then(Setting::on).map(|rule| Failures {
                count: rule.count.unwrap_or(5),
                window: rule.window.map_or(Duration::from_secs(60), Duration::from),
            }),
            rate: form.rate.and_then(Setting::on).map(|rule| rule.0),
            slow: form.slow.and_then(Setting::on).map(|rule| rule.0),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with count and window")]
struct FailuresForm {
    count: Option<u32>,
    window: Option<Time>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "ShareForm", into = "ShareForm")]
struct RateRule(Rate);

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "ShareForm", into = "ShareForm")]
struct SlowRule(Slow);

/// The keys of `rate` and `slow`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with keys such as percent")]
struct ShareForm {
    #[serde(skip_serializing_if = "Option::is_none")]
    longer_than: Option<Time>,
    percent: Option<Number>,
    min_calls: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buckets: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_calls: Option<u32>,
}

impl ShareForm {
    fn rate(&self, default_percent: f64) -> Result<Rate, &'static str> {
        let horizon = match (self.last_calls, self.window, self.buckets) {
            (Some(calls), None, None) => Horizon::LastCalls(calls),
            (Some(_), ..) => return Err("last_calls cannot be combined with window or buckets"),
            (None, window, buckets) => Horizon::Time {
                window: window.map_or(Rate::WINDOW, Duration::from),
                buckets: buckets.unwrap_or(Rate::BUCKETS),
            },
        };
        let percent = self.percent.map_or(default_percent, |percent| percent.0);
        Ok(Rate { percent, min_calls: self.min_calls, horizon })
    }
}

impl TryFrom<ShareForm> for RateRule {
    type Error = &'static str;

    fn try_from(form: ShareForm) -> Result<Self, Self::Error> {
        match form.longer_than {
            Some(_) => Err("longer_than belongs to the slow rule"),
            None => form.rate(50.0).map(Self),
        }
    }
}

impl TryFrom<ShareForm> for SlowRule {
    type Error = &'static str;

    fn try_from(form: ShareForm) -> Result<Self, Self::Error> {
        let Time(longer_than) = form.longer_than.ok_or("needs a duration in longer_than")?;
        Ok(Self(Slow { longer_than, rate: form.rate(80.0)? }))
    }
}

impl From<RateRule> for ShareForm {
    fn from(RateRule(rate): RateRule) -> Self {
        let (window, buckets, last_calls) = match rate.horizon {
            Horizon::Time { window, buckets } => (Some(Time(window)), Some(buckets), None),
            Horizon::LastCalls(calls) => (None, None, Some(calls)),
        };
        let percent = Some(Number(rate.percent));
        Self { longer_than: None, percent, min_calls: rate.min_calls, window, buckets, last_calls }
    }
}

impl From<SlowRule> for ShareForm {
    fn from(SlowRule(slow): SlowRule) -> Self {
        Self { longer_than: Some(Time(slow.longer_than)), ..RateRule(slow.rate).into() }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct OpenForForm {
    min: Option<Time>,
    max: Option<Time>,
    factor: Option<Number>,
    jitter: Option<Number>,
}

impl From<OpenFor> for OpenForForm {
    fn from(OpenFor { min, max, factor, jitter }: OpenFor) -> Self {
        Self { min: Some(Time(min)), max: Some(Time(max)), factor: Some(Number(factor)), jitter: Some(Number(jitter)) }
    }
}

impl From<OpenForForm> for OpenFor {
    fn from(form: OpenForForm) -> Self {
        let default = Self::default();
        Self {
            min: form.min.map_or(default.min, Duration::from),
            max: form.max.map_or(default.max, Duration::from),
            factor: form.factor.map_or(default.factor, |factor| factor.0),
            jitter: form.jitter.map_or(default.jitter, |jitter| jitter.0),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with keys such as probes and successes")]
struct HalfOpenForm {
    #[serde(skip_serializing_if = "Option::is_none")]
    probes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_wait: Option<u32>,
    successes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failures: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<Time>,
}

impl From<HalfOpen> for HalfOpenForm {
    fn from(HalfOpen { probes, per_wait, successes, failures, deadline }: HalfOpen) -> Self {
        Self { probes, per_wait, successes: Some(successes), failures, deadline: deadline.map(Time) }
    }
}

impl From<HalfOpenForm> for HalfOpen {
    fn from(form: HalfOpenForm) -> Self {
        let default = form.per_wait.map_or_else(Self::default, Self::per_wait);
        Self {
            probes: form.probes.or(default.probes),
            per_wait: form.per_wait,
            successes: form.successes.unwrap_or(default.successes),
            failures: form.failures.or(default.failures),
            deadline: form.deadline.map(Duration::from),
        }
    }
}

type LimitForm<F> = Setting<F, AdaptiveForm<F>>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct AdaptiveForm<F> {
    min: F,
    max: F,
    step: Option<F>,
    every: Option<Time>,
}

fn limit_form<T, F: From<T>>(limit: Limit<T>) -> LimitForm<F> {
    match limit {
        Limit::Off => Setting::Off,
        Limit::Fixed(value) => Setting::Plain(value.into()),
        Limit::Adaptive(Adaptive { min, max, step, every }) => {
            let (step, every) = (step.map(F::from), Some(Time(every)));
            Setting::Map(AdaptiveForm { min: min.into(), max: max.into(), step, every })
        }
    }
}

fn limit<T: From<F>, F>(form: LimitForm<F>) -> Limit<T> {
    match form {
        Setting::Off => Limit::Off,
        Setting::Plain(value) => Limit::Fixed(value.into()),
        Setting::Map(AdaptiveForm { min, max, step, every }) => {
            let range = Adaptive::between(T::from(min), T::from(max));
            let every = every.map_or(range.every, Duration::from);
            Limit::Adaptive(Adaptive { step: step.map(T::from), every, ..range })
        }
    }
}

/// A duration, or `auto` for none.
struct WaitForm(Option<Time>);

impl Serialize for WaitForm {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(wait) => wait.serialize(serializer),
            None => serializer.serialize_str("auto"),
        }
    }
}

impl<'de> Deserialize<'de> for WaitForm {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = |_| D::Error::custom("expected auto, off or a duration such as 5s");
        match String::deserialize(deserializer).map_err(expected)?.as_str() {
            text if text.eq_ignore_ascii_case("auto") => Ok(Self(None)),
            text => Time::deserialize(text.into_deserializer()).map(|wait| Self(Some(wait))).map_err(expected),
        }
    }
}

struct ModeForm(Mode);

impl Serialize for ModeForm {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(match self.0 {
            Mode::Enforce => "enforce",
            Mode::Observe => "observe",
        })
    }
}

impl<'de> Deserialize<'de> for ModeForm {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.to_ascii_lowercase().as_str() {
            "enforce" => Ok(Self(Mode::Enforce)),
            "observe" => Ok(Self(Mode::Observe)),
            other => Err(D::Error::unknown_variant(other, &["enforce", "observe"])),
        }
    }
}
