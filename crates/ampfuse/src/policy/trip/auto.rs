//! `trip.auto`: opens on an upstream that is dead or hung, and not on one that still serves some calls.
//!
//! This file decides when to open. The throttle that the rule also turns on is in `machine/throttle`.

use std::time::Duration;

use super::{Breach, Count, Counter, Definition, Horizon, Rule, Trip, TripRule, Vote, Window, calls};
use crate::Outcome;
use crate::clock::{Span, Tick};
use crate::policy::Checker;
use crate::policy::keys::{Key, Shape, key};

const SHORTEST_STREAK: u32 = 10;
const LONGEST_STREAK: u32 = 200;
/// A streak opens the breaker if the recent error rate gives it less than this chance.
const UNLIKELY: f64 = 1e-7;
/// The error rate is the higher of two averages, over about this many calls. One reacts early, and one is steady.
const AVERAGED_CALLS: [f64; 2] = [12.0, 200.0];
/// Failures further apart than this say nothing about the present error rate.
const STALE_AFTER: Span = Span::secs(60);
/// For this long, a streak is doubted while calls that were admitted during it are still out.
const DOUBTED_FOR: Span = Span::secs(10);
/// The number of calls in flight may vary by this much just because failing calls overlap.
const OVERLAP: u64 = 2;
/// A failure that took this long is left out of a streak if another call succeeded meanwhile.
const SLOW_FAILURE: Span = Span::millis(50);
const HANG_WINDOW: Duration = Duration::from_secs(10);
const HANG_HORIZON: Horizon = Horizon::Time { window: HANG_WINDOW, buckets: 10 };
const HANG_MIN_CALLS: u64 = 20;

/// The settings of [`Trip::auto`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields, expecting = "a map such as {} or {throttle: off}"))]
#[must_use]
pub struct Auto {
    #[cfg_attr(feature = "serde", serde(with = "crate::policy::forms::switch"))]
    throttle: bool,
    #[cfg_attr(feature = "serde", serde(with = "crate::policy::forms::switch"))]
    cooldown: bool,
}

impl Default for Auto {
    fn default() -> Self {
        Self { throttle: true, cooldown: true }
    }
}

impl Auto {
    /// Whether an overloaded upstream is sent only about what it can serve. On by default.
    pub fn throttle(self, throttle: bool) -> Self {
        Self { throttle, ..self }
    }

    /// Whether a caller that has used up its quota is held back until it may call again. On by default.
    pub fn cooldown(self, cooldown: bool) -> Self {
        Self { cooldown, ..self }
    }

    /// Whether the [`throttle`](Self::throttle) is on.
    pub fn has_throttle(&self) -> bool {
        self.throttle
    }

    /// Whether the [`cooldown`](Self::cooldown) is on.
    pub fn has_cooldown(&self) -> bool {
        self.cooldown
    }

    /// The failures in a row that open the breaker, when this share of the calls before them failed.
    ///
    /// ```
    /// assert_eq!([0.0, 0.1, 0.6, 1.0].map(ampfuse::Auto::streak_to_open), [10, 10, 32, 200]);
    /// ```
    #[doc(hidden)]
    pub fn streak_to_open(error_share: f64) -> u32 {
        ((UNLIKELY.ln() / error_share.clamp(0.0, 0.99).ln()).ceil() as u32).clamp(SHORTEST_STREAK, LONGEST_STREAK)
    }
}

impl Trip {
    /// Opens on an upstream that is dead or hung, and throttles one that is overloaded.
    ///
    /// It opens on ten failures in a row, or on as many more as the recent error rate makes likely, and when half of
    /// at least 20 calls in 10 s time out. It throttles only while sending fewer calls is seen to help.
    pub fn auto(settings: Auto) -> Self {
        Self(vec![TripRule::Auto(settings)])
    }

    /// The settings of [`auto`](Self::auto), if it is among the rules.
    pub fn get_auto(&self) -> Option<Auto> {
        let all = self.0.iter().filter_map(|rule| if let TripRule::Auto(auto) = rule { Some(*auto) } else { None });
        all.reduce(|one, other| Auto {
            throttle: one.throttle | other.throttle,
            cooldown: one.cooldown | other.cooldown,
        })
    }
}

const SWITCH: &[Shape] = &[Shape::Word("on"), Shape::Off];
const OPTIONS: &[Key] = &[
    key("throttle", SWITCH, "Sends an overloaded upstream only about what it can serve."),
    key("cooldown", SWITCH, "Holds back a caller that gets a run of 429s, until its Retry-After."),
];

impl Definition for Auto {
    const KEY: Key = key(
        "auto",
        &[Shape::Map(OPTIONS, &[]), Shape::Off],
        "Opens on an upstream that is dead or hung, and throttles one that is overloaded.",
    );

    fn check(&self, _: &mut Checker) {}

    fn counter(&self) -> Box<dyn Counter> {
        let hangs = Window::new(HANG_HORIZON);
        Box::new(AutoCounter { errors: ErrorRate::default(), streak: None, hangs })
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct ErrorRate {
    averages: [f64; 2],
    last_failure: Tick,
}

impl ErrorRate {
    fn add(&mut self, calls: u64, have_failed: bool) {
        let target = f64::from(u8::from(have_failed));
        for (average, memory) in self.averages.iter_mut().zip(AVERAGED_CALLS) {
            *average = target + (*average - target) * (1.0 - 1.0 / memory).powi(calls.try_into().unwrap_or(i32::MAX));
        }
    }

    fn share(&self) -> f64 {
        self.averages[0].max(self.averages[1])
    }
}

/// Failures in a row, in the order in which their calls were admitted, as far as counts can show that.
///
/// The order in which calls end would mislead both ways. Errors come back sooner than answers, so a few of them among
/// slow successes look like a streak. And slow successes from before an outage would hide a real one.
#[derive(Debug)]
struct Streak {
    began: Tick,
    length: u64,
    /// When it began, or a batch of calls was last admitted during it.
    batch_ended: Tick,
    /// Its first failure, and those of calls admitted since `batch_ended`.
    outside_batches: u64,
    /// The error rate before it began.
    usual: f64,
    /// The most calls that have been out at one of its failures, less those that have succeeded since.
    most_pending: u64,
    /// How often more calls were out than before.
    restarts: u64,
    /// How many calls from before it may yet succeed without ending it, and whether any has.
    older: u64,
    was_interrupted: bool,
}

impl Streak {
    fn begin(now: Tick, usual: f64, pending: u64) -> Self {
        let older = pending.saturating_sub(1);
        Self {
            began: now,
            length: 1,
            batch_ended: now,
            outside_batches: 1,
            usual,
            most_pending: pending,
            restarts: 0,
            older,
            was_interrupted: false,
        }
    }

    /// Returns false if the successes since it began may not all have been older calls, which ends it.
    fn add_failure(&mut self, now: Tick, vote: &Vote) -> bool {
        // Nothing comes back later than a timeout, so the order of timeouts needs no correcting.
        let is_quick = vote.outcome == Outcome::Failure && now - self.began < DOUBTED_FOR;
        if is_quick && vote.pending > self.most_pending {
            // A call was admitted between the last two failures, and may yet succeed.
            let more = vote.pending - self.most_pending;
            if more > OVERLAP {
                self.batch_ended = now;
            }
            (self.length, self.outside_batches, self.most_pending, self.restarts) =
                (0, 0, vote.pending, self.restarts + more);
        }
        self.length += 1;
        self.outside_batches += u64::from(!is_quick || vote.latency <= now - self.batch_ended);
        let is_accounted_for = self.restarts <= OVERLAP && self.most_pending <= vote.pending + OVERLAP;
        if is_quick && is_accounted_for && vote.latency <= now - self.began {
            return true;
        }
        self.older = 0;
        !self.was_interrupted
    }

    /// The errors of a batch of calls come back together, so they count only once little of the batch is still out.
    fn reaches(&self, threshold: u64, pending: u64) -> bool {
        self.outside_batches >= threshold || (self.length >= threshold && pending.saturating_sub(1) <= self.length / 9)
    }

    /// Returns false unless these may all be older calls.
    fn add_successes(&mut self, calls: u64) -> bool {
        let are_older = (1..=self.older).contains(&calls);
        if are_older {
            (self.older, self.most_pending, self.was_interrupted) =
                (self.older - calls, self.most_pending - calls, true);
        }
        are_older
    }
}

#[derive(Debug)]
struct AutoCounter {
    errors: ErrorRate,
    streak: Option<Streak>,
    hangs: Window,
}

impl AutoCounter {
    fn extend_streak(&mut self, now: Tick, vote: &Vote) -> Option<Breach> {
        if now - self.errors.last_failure > STALE_AFTER {
            self.errors = ErrorRate::default();
        }
        // The slow failures of a batch come back together too, after its successes, and are no streak either.
        if vote.overlaps_success && vote.latency >= SLOW_FAILURE {
            return None;
        }
        let usual = self.errors.share().max(vote.expected_errors);
        let continued = self.streak.take().and_then(|mut streak| streak.add_failure(now, vote).then_some(streak));
        let streak = self.streak.insert(continued.unwrap_or_else(|| Streak::begin(now, usual, vote.pending)));
        self.errors.add(1, true);
        self.errors.last_failure = now;

        let (length, threshold) = (streak.length, Auto::streak_to_open(streak.usual));
        streak.reaches(threshold.into(), vote.pending).then(|| {
            let mut observed = format!("{} failed in a row, and the threshold is {threshold}", calls(length));
            if threshold > SHORTEST_STREAK {
                observed += &format!(" when {:.0}% of calls have been failing", streak.usual * 100.0);
            }
            Breach { rule: Rule::Auto, count: Count { calls: length, bad: length }, observed, has_causes: true }
        })
    }
}

impl Counter for AutoCounter {
    fn add(&mut self, now: Tick, vote: &Vote) -> Option<Breach> {
        if !vote.outcome.is_failure() {
            self.add_successes(now, vote.calls);
            return None;
        }
        let is_hang = vote.outcome == Outcome::Timeout;
        let count = self.hangs.add(now, vote.calls, is_hang);
        let streak = if vote.was_held { None } else { self.extend_streak(now, vote) };
        streak.or_else(|| {
            (is_hang && count.calls >= HANG_MIN_CALLS && 2 * count.bad >= count.calls).then(|| {
                let observed = format!(
                    "{} of {} in the last {HANG_WINDOW:?} timed out, and the threshold is half of at least {HANG_MIN_CALLS}",
                    count.bad,
                    calls(count.calls)
                );
                Breach { rule: Rule::Auto, count, observed, has_causes: false }
            })
        })
    }

    fn add_successes(&mut self, now: Tick, calls: u64) {
        self.streak.take_if(|streak| !streak.add_successes(calls));
        self.errors.add(calls, false);
        self.hangs.add(now, calls, false);
    }

    fn adopt(&mut self, rule: &TripRule) -> bool {
        matches!(rule, TripRule::Auto(_))
    }

    /// The error rate outlives an opening. Otherwise an upstream that serves one call in ten would be taken for a
    /// healthy one at each closing, and opened again by its next streak.
    fn restart(&mut self) -> bool {
        self.streak = None;
        self.hangs = Window::new(HANG_HORIZON);
        true
    }

    fn next_edge(&self, now: Tick) -> Tick {
        self.hangs.next_edge(now)
    }
}
