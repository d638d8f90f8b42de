//! The throttle of `trip: auto`, which sends an overloaded upstream about what it can serve.
//!
//! Overload shows in two ways, and each has its own limiter. Quick errors are met by a limit on the rate of calls, in
//! `rate`. A queue shows as timeouts, and is met by a limit on the calls in flight, in `queue`. This file starts the
//! first when errors become common, and the second when the breaker closes after timeouts, and says what they are
//! doing. While neither runs, successes take the fast path.

mod meter;
mod queue;
mod rate;
mod round;

use std::sync::Arc;

use self::meter::Meter;
use self::queue::QueueLimit;
use self::rate::RateLimit;
use crate::clock::{Clock, Span, Tick};
use crate::limits::Sample;
use crate::{Limit, Outcome, Policy, Throttle};

/// What a failure adds to an [`ErrorScore`], and what a success takes off: the log-likelihood ratios of 30% of calls
/// failing against 10%. The score drifts up from 19%.
const FAILURE_WEIGHT: f64 = 1.1;
const SUCCESS_WEIGHT: f64 = 0.25;
/// With 10% of calls failing at random, this is reached about once in ten million calls.
const SCORE_TO_START: f64 = 14.0;
/// The pause after a limit that did not help is this many times as long as it lasted, and grows by as much each time.
const PAUSE_GROWTH: f64 = 3.5;
const LONGEST_PAUSE_FACTOR: f64 = 100.0;
const SHORTEST_TRIAL: Span = Span::millis(700);
const LONGEST_PAUSE: Span = Span::secs(600);
/// A failure that takes this long may have waited in a queue, as when a gateway times out before we do.
const SLOW_FAILURE: Span = Span::millis(400);

/// A cumulative sum that rises while failures are common. Successes can be added in batches.
#[derive(Debug, Default)]
struct ErrorScore(f64);

impl ErrorScore {
    fn add_successes(&mut self, calls: u64) {
        self.0 = (self.0 - SUCCESS_WEIGHT * calls as f64).max(0.0);
    }

    fn add_failure(&mut self) -> bool {
        self.0 = (self.0 + FAILURE_WEIGHT).min(SCORE_TO_START);
        self.0 >= SCORE_TO_START
    }
}

/// Why a limit ended.
#[derive(Clone, Copy, Debug)]
enum End {
    /// It refuses nothing any more, or the errors are gone.
    NotNeeded,
    /// Sending fewer calls made no difference. It refused calls for this long to find that out.
    NoHelp(Span),
    /// It had helped, but its latest test did not show that. It may be tried again at once.
    Unconfirmed,
}

#[derive(Debug)]
enum Limiter {
    Rate(RateLimit),
    Queue(QueueLimit),
}

impl Limiter {
    /// Whether it has yet to be seen to help. `None` while it refuses nothing.
    fn is_test(&self) -> Option<bool> {
        match self {
            Self::Rate(limit) => limit.is_test(),
            Self::Queue(limit) => limit.is_test(),
        }
    }
}

#[derive(Debug)]
struct Active {
    limiter: Limiter,
    meter: Meter,
}

#[derive(Debug, Default)]
pub(crate) struct Throttler {
    is_enabled: bool,
    /// An adaptive concurrency limit already keeps a queue short.
    limits_queue: bool,
    errors: ErrorScore,
    /// No limit is tried before this.
    paused_until: Tick,
    pause_factor: f64,
    active: Option<Box<Active>>,
    /// The limit to start with at the next closing, after a trip that a queue may have caused.
    slow_start: Option<Box<QueueLimit>>,
    closed_at: Option<Tick>,
    /// What listeners were last told: since when it has throttled, and whether as a test.
    announced: Option<(Tick, bool)>,
    why_ended: &'static str,
}

impl Throttler {
    pub fn new(policy: &Policy) -> Self {
        let mut throttle = Self::default();
        throttle.reconfigure(policy);
        throttle
    }

    pub fn reconfigure(&mut self, policy: &Policy) {
        self.is_enabled = policy.trip.get_auto().is_some_and(|auto| auto.has_throttle());
        self.limits_queue = self.is_enabled && !matches!(policy.concurrency, Limit::Adaptive(_));
        if !self.is_enabled {
            self.clear("Its new policy has no throttle.");
        }
    }

    /// Forgets all that it has learnt.
    pub fn clear(&mut self, why: &'static str) {
        self.stop(why);
        (self.slow_start, self.closed_at, self.paused_until, self.pause_factor) = (None, None, Tick(0), 0.0);
    }

    pub fn stop(&mut self, why: &'static str) {
        if self.active.take().is_some() {
            self.why_ended = why;
        }
        self.errors = ErrorScore::default();
    }

    pub fn is_active(&self) -> bool {
        self.active.is_some()
    }

    /// Whether it is refusing calls, and not only measuring.
    pub fn is_limiting(&self) -> bool {
        self.announced.is_some()
    }

    /// Whether a call that arrives now may pass. If not, it is counted as refused.
    pub fn has_room(&mut self, now: Tick) -> bool {
        let Some(active) = &mut self.active else { return true };
        let has_room = match &mut active.limiter {
            Limiter::Rate(limit) => limit.has_room(now),
            Limiter::Queue(limit) => limit.has_room(now),
        };
        if !has_room {
            active.meter.count(now, false);
        }
        has_room
    }

    pub fn admit(&mut self, now: Tick) {
        let Some(active) = &mut self.active else { return };
        active.meter.count(now, true);
        match &mut active.limiter {
            Limiter::Rate(limit) => limit.admit(now),
            Limiter::Queue(limit) => limit.admit(now),
        }
    }

    /// The share of calls that failed with no limit, while the limit is lifted to measure that again.
    pub fn expected_errors(&self) -> f64 {
        match self.active.as_ref().map(|active| &active.limiter) {
            Some(Limiter::Rate(limit)) => limit.expected_errors(),
            _ => 0.0,
        }
    }

    pub fn note_successes(&mut self, calls: u64) {
        self.errors.add_successes(calls);
    }

    /// A call has ended, or its answer has begun.
    pub fn observe(&mut self, now: Tick, sample: &Sample) {
        match self.limiter() {
            Some(Limiter::Queue(limit)) => limit.observe(sample),
            Some(Limiter::Rate(limit)) if sample.outcome == Outcome::Failure => limit.note_error(now, sample.started),
            Some(Limiter::Rate(limit)) if sample.outcome == Outcome::Timeout => limit.note_timeout(sample.started),
            _ => {}
        }
        match sample.outcome {
            Outcome::Success => self.note_successes(1),
            Outcome::Failure => self.note_error(now, sample.started),
            _ => {}
        }
    }

    /// An answer that had begun well has failed.
    pub fn note_broken_answer(&mut self, now: Tick, started: Tick) {
        if let Some(Limiter::Rate(limit)) = self.limiter() {
            limit.note_error(now, started);
        }
        self.note_error(now, started);
    }

    fn note_error(&mut self, now: Tick, started: Tick) {
        if self.errors.add_failure() && self.may_start(now) {
            self.start(now, Limiter::Rate(RateLimit::new(now, now - started)));
        }
    }

    /// A call that took `latency` has tripped the breaker, while `pending` more were out.
    pub fn note_trip(&mut self, now: Tick, outcome: Outcome, latency: Span, pending: u64) {
        // A dead upstream can be slow to fail too, so slow failures mean a queue only if they return after a closing.
        let has_relapsed = self.closed_at.is_some_and(|at| now - at < latency.times(10.0));
        let may_be_queue =
            outcome == Outcome::Timeout || (outcome == Outcome::Failure && latency >= SLOW_FAILURE && has_relapsed);
        self.slow_start = (may_be_queue && self.limits_queue).then(|| Box::new(QueueLimit::new(now, latency, pending)));
    }

    pub fn note_closing(&mut self, now: Tick) {
        self.closed_at = Some(now);
        if let Some(limit) = self.slow_start.take() {
            self.start(now, Limiter::Queue(limit.starting_at(now)));
        }
    }

    /// Concludes the rounds that are over, and ends a limit that is no longer of use.
    pub fn advance(&mut self, now: Tick) {
        let end = match self.limiter() {
            Some(Limiter::Rate(limit)) => limit.advance(now),
            Some(Limiter::Queue(limit)) => limit.advance(now),
            None => None,
        };
        match end {
            Some(End::NotNeeded) => {
                self.pause_factor = 0.0;
                self.stop("The upstream keeps up with the calls again.");
            }
            Some(End::NoHelp(lasted)) => {
                self.pause_factor = (self.pause_factor.max(1.0) * PAUSE_GROWTH).min(LONGEST_PAUSE_FACTOR);
                self.paused_until = now + lasted.max(SHORTEST_TRIAL).times(self.pause_factor).min(LONGEST_PAUSE);
                self.stop("Sending fewer calls was not seen to help.");
            }
            Some(End::Unconfirmed) => {
                self.pause_factor = 0.0;
                self.stop("Sending fewer calls is no longer seen to help.");
            }
            None => {}
        }
    }

    /// When it will stop throttling if no more calls come.
    pub fn next_deadline(&self) -> Tick {
        match self.active.as_ref().map(|active| &active.limiter) {
            Some(Limiter::Rate(limit)) => limit.lapses_at(),
            Some(Limiter::Queue(limit)) => limit.next_deadline(),
            None => Tick::NEVER,
        }
    }

    /// Whether [`take_event`](Self::take_event) can have an event to return.
    pub fn is_in_use(&self) -> bool {
        self.active.is_some() || self.announced.is_some()
    }

    /// The news since this was last called: the throttle if it began or was confirmed, and a sentence.
    pub fn take_event(&mut self, now: Tick, calendar: &Clock) -> Option<(Option<Throttle>, Arc<str>)> {
        let is_test = self.active.as_ref().and_then(|active| active.limiter.is_test());
        if is_test == self.announced.map(|(_, is_test)| is_test) {
            return None;
        }
        self.announced = is_test.map(|is_test| (self.announced.map_or(now, |(since, _)| since), is_test));
        let shown = self.show(now, calendar);
        let why = match &shown {
            Some(throttle) => throttle.sentence.clone(),
            None if self.is_active() => "The upstream keeps up with the calls again.".into(),
            None => self.why_ended.into(),
        };
        Some((shown, why))
    }

    pub fn show(&self, now: Tick, calendar: &Clock) -> Option<Throttle> {
        let (active, (since, _)) = self.active.as_ref().zip(self.announced)?;
        let (admitted, demand) = active.meter.rates(now);
        let is_test = active.limiter.is_test()?;
        let (rate, reason) = match &active.limiter {
            Limiter::Rate(limit) => (limit.rate()?.min(demand), limit.reason()),
            Limiter::Queue(limit) => (admitted, limit.reason()),
        };
        let decimals = usize::from(rate < 9.5);
        let sentence = format!("Admitting {rate:.decimals$} of {demand:.decimals$} calls a second, {reason}.").into();
        Some(Throttle { rate, demand, since: calendar.date(since), is_test, sentence })
    }

    fn may_start(&mut self, now: Tick) -> bool {
        // After a long calm, this is a new incident, and is tested as promptly as the first.
        if now - self.paused_until > LONGEST_PAUSE.times(0.1) {
            self.pause_factor = 0.0;
        }
        self.is_enabled && self.active.is_none() && now >= self.paused_until
    }

    fn start(&mut self, now: Tick, limiter: Limiter) {
        self.active = Some(Box::new(Active { limiter, meter: Meter::starting_at(now) }));
    }

    fn limiter(&mut self) -> Option<&mut Limiter> {
        self.active.as_mut().map(|active| &mut active.limiter)
    }
}
