//! The serde form of a policy, which is that of the sidecar's file.
//!
//! Each form mirrors a setting with its fields optional, so that the defaults stay with the builders.

use std::time::Duration;

use serde::de::{DeserializeSeed, Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::forms::{Number, OrAuto, Setting, Time};
use super::trip::TripForm;
use super::{Adaptive, Auto, HalfOpen, HangAfter, Limit, Mode, OpenFor, Policy, PolicyBuilder, Trip};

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
        <PolicyBuilder as Deserialize>::deserialize(deserializer)?.build().map_err(D::Error::custom)
    }
}

/// Reads the same form as [`Policy`], and leaves it to [`build`](PolicyBuilder::build) to list the problems by key.
impl<'de> Deserialize<'de> for PolicyBuilder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DeserializeSeed::deserialize(Self::default(), deserializer)
    }
}

/// Reads overrides: each key that is present replaces this builder's setting whole.
impl<'de> DeserializeSeed<'de> for PolicyBuilder {
    type Value = Self;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self, D::Error> {
        PolicyForm::deserialize(deserializer).map(|form| Self(form.over(self.0)))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a policy")]
struct PolicyForm {
    trip: Option<OrAuto<Setting<TripForm>>>,
    open_for: Option<OrAuto<Setting<FixedWait, OpenForForm>>>,
    half_open: Option<OrAuto<HalfOpenForm>>,
    ramp: Option<Setting<Time>>,
    timeout: Option<LimitForm<Time>>,
    concurrency: Option<LimitForm<u32>>,
    /// Left out while it is off, so that nodes of the first release can read the policy of a fleet's opening.
    #[serde(skip_serializing_if = "Option::is_none")]
    late_after: Option<Setting<Time>>,
    hang_after: Option<Setting<WaitForm>>,
    mode: Option<ModeForm>,
}

impl From<&Policy> for PolicyForm {
    fn from(policy: &Policy) -> Self {
        let Policy { ref trip, open_for, half_open, ramp, timeout, concurrency, late_after, hang_after, mode } =
            *policy;
        let is_fixed = open_for == open_for.min.into();
        Self {
            trip: Some(OrAuto::Value(if *trip == Trip::off() { Setting::Off } else { Setting::Map(trip.into()) })),
            open_for: Some(match open_for {
                _ if open_for.is_auto => OrAuto::Auto,
                _ if is_fixed => OrAuto::Value(Setting::Plain(FixedWait(Time(open_for.min)))),
                _ => OrAuto::Value(Setting::Map(open_for.into())),
            }),
            half_open: Some(if half_open.is_auto { OrAuto::Auto } else { OrAuto::Value(half_open.into()) }),
            ramp: Some(ramp.map(Time).map_or(Setting::Off, Setting::Plain)),
            timeout: Some(limit_form(timeout)),
            concurrency: Some(limit_form(concurrency)),
            late_after: late_after.map(Time).map(Setting::Plain),
            hang_after: Some(match hang_after {
                HangAfter::Off => Setting::Off,
                HangAfter::Auto => Setting::Plain(WaitForm(None)),
                HangAfter::Fixed(wait) => Setting::Plain(WaitForm(Some(Time(wait)))),
            }),
            mode: Some(ModeForm(mode)),
        }
    }
}

impl PolicyForm {
    fn over(self, base: Policy) -> Policy {
        Policy {
            trip: self.trip.map_or(base.trip, |rules| match rules {
                OrAuto::Auto => Trip::auto(Auto::default()),
                OrAuto::Value(rules) => rules.on().map_or_else(Trip::off, Trip::from),
            }),
            open_for: self.open_for.map_or(base.open_for, |wait| match wait {
                OrAuto::Auto => OpenFor::auto(),
                // The builder refuses this.
                OrAuto::Value(Setting::Off) => Duration::ZERO.into(),
                OrAuto::Value(Setting::Plain(FixedWait(Time(wait)))) => wait.into(),
                OrAuto::Value(Setting::Map(range)) => range.into(),
            }),
            half_open: self.half_open.map_or(base.half_open, |probing| match probing {
                OrAuto::Auto => HalfOpen::auto(),
                OrAuto::Value(probing) => probing.into(),
            }),
            ramp: self.ramp.map_or(base.ramp, |over| over.on().map(Duration::from)),
            timeout: self.timeout.map_or(base.timeout, limit),
            concurrency: self.concurrency.map_or(base.concurrency, limit),
            late_after: self.late_after.map_or(base.late_after, |limit| limit.on().map(Duration::from)),
            hang_after: self.hang_after.map_or(base.hang_after, |wait| match wait.on() {
                None => HangAfter::Off,
                Some(WaitForm(None)) => HangAfter::Auto,
                Some(WaitForm(Some(Time(wait)))) => wait.into(),
            }),
            mode: self.mode.map_or(base.mode, |mode| mode.0),
        }
    }
}

/// A duration, whose error also names `auto`.
#[derive(Serialize)]
#[serde(transparent)]
struct FixedWait(Time);

impl<'de> Deserialize<'de> for FixedWait {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Time::deserialize(deserializer)
            .map(Self)
            .map_err(|error| D::Error::custom(format_args!("{error}; auto is also allowed")))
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
    fn from(OpenFor { min, max, factor, jitter, .. }: OpenFor) -> Self {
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
            is_auto: false,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "auto, or a map with keys such as probes and successes")]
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
    fn from(HalfOpen { probes, per_wait, successes, failures, deadline, .. }: HalfOpen) -> Self {
        Self { probes, per_wait, successes: Some(successes), failures, deadline: deadline.map(Time) }
    }
}

impl From<HalfOpenForm> for HalfOpen {
    fn from(form: HalfOpenForm) -> Self {
        let default = form.per_wait.map_or(Self::probes(1), Self::per_wait);
        Self {
            probes: form.probes.or(default.probes),
            per_wait: form.per_wait,
            successes: form.successes.unwrap_or(default.successes),
            failures: form.failures.or(default.failures),
            deadline: form.deadline.map(Duration::from),
            is_auto: false,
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
