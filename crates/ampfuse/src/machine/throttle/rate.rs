//! A limit on the rate of calls, for an upstream that turns its excess away with quick errors.
//!
//! Errors alone do not show overload: a dead shard fails the same share of calls however few are sent. So the limit is
//! an experiment in three stages, which is repeated for as long as it helps.
//!
//! 1. **Measure** the share of good calls with no limit.
//! 2. **Test** a rate a little below that of the good calls. If their share does not clearly rise, give up.
//! 3. **Hold** the rate just above where errors begin. The test is confirmed only when they do begin again, since they
//!    may have ended by themselves. If fewer calls succeed than with no limit, measure again at once. That check is
//!    what keeps a lucky test from starving callers.

use super::End;
use super::round::{Round, RoundCounts};
use crate::clock::{Span, Tick};

/// No round is shorter than this many seconds, so that a burst is not taken for a rate.
const SHORTEST_ROUND: f64 = 0.2;
const CALLS_PER_ROUND: f64 = 7.0;
/// The longest that a round waits for its errors.
const LONGEST_LAG: Span = Span::secs(5);
/// Calls that were not made may be made up for within this many seconds.
const BURST: f64 = 0.25;

/// A measurement is enough when it has one of these pairs of good and failed calls. Each failure is a call wasted.
const ENOUGH_MEASURED: [(f64, f64); 4] = [(18.0, 30.0), (10.0, 100.0), (0.0, 200.0), (200.0, 0.0)];
const LONGEST_MEASUREMENT: Span = Span::secs(60);
/// With a higher share of good calls than this, there is too little to gain.
const HEALTHY: f64 = 0.84;
/// With fewer good calls a second than this, a test would take so long that it would often outlast the overload.
const LOWEST_GOODPUT: f64 = 4.0;
/// Fewer good calls than this give no rate to test.
const MIN_GOOD: f64 = 5.0;

/// A test admits this share of the rate of good calls.
const TEST_RATE: f64 = 0.85;
/// It has helped when the share of good calls has risen by this many standard errors, and by this ratio.
const MIN_Z_SCORE: f64 = 2.7;
const MIN_GAIN: f64 = 1.1;
const MIN_TESTED: f64 = 20.0;
const MAX_TESTED: f64 = 60.0;

/// While holding, this share of the demand is admitted beyond what succeeds, to notice when capacity returns. As every
/// node adds its share of its own demand, nodes that throttle one upstream converge on fair parts of it.
const MARGIN: f64 = 0.03;
/// The margin grows by this factor with each round that shows no overload.
const MARGIN_GROWTH: f64 = 1.8;
/// A round counts for half when it has this many calls: the first, plus the second times the usual share of errors.
const DAMPING_CALLS: f64 = 3.0;
const DAMPING_CALLS_FOR_ERRORS: f64 = 120.0;
/// Holding ends early when good calls have fallen short of this share of their measured rate, by this many calls or
/// by a quarter of a second's worth.
const KEPT_GOODPUT: f64 = 0.85;
const LARGEST_SHORTFALL: f64 = 15.0;
/// The first hold lasts this many times as long as the measurement and the test together. Later ones grow to the
/// second.
const FIRST_HOLD_FACTOR: f64 = 4.0;
const LONGEST_HOLD_FACTOR: f64 = 16.0;
/// A limit on the rate suits only calls that keep coming at about the measured rate. It would refuse nearly all of a
/// batch, or of the jobs of workers that take the next as soon as one is refused. So it is lifted when calls outrun a
/// bucket that fills at this many times the measured demand, and holds this many calls and seconds of it.
const SURGE: f64 = 8.0;
const SURGE_CALLS: f64 = 15.0;
const SURGE_SECONDS: f64 = 0.2;
/// The limit ends when it has refused nothing for this long, or for the time of three rounds.
const LAPSE: Span = Span::secs(2);

#[derive(Debug)]
enum Stage {
    Measure,
    Test { tested: RoundCounts },
    Hold { until: Tick, margin: f64, shortfall: f64 },
}

#[derive(Debug)]
pub(super) struct RateLimit {
    stage: Stage,
    round: Round,
    /// When the latest measurement began.
    began: Tick,
    /// How long errors take, on average.
    error_latency: Span,
    /// The latest measurement, with no limit.
    unlimited: RoundCounts,
    /// The tests that helped, which show the share of good calls when there is no overload.
    limited: Option<RoundCounts>,
    is_confirmed: bool,
    hold_factor: f64,
    /// The calls admitted a second, once there has been a measurement.
    rate: Option<f64>,
    tokens: f64,
    /// By how many calls the arrivals are ahead of [`SURGE`] times the measured demand.
    surge: f64,
    refilled: Tick,
    last_refusal: Tick,
}

impl RateLimit {
    pub fn new(now: Tick, error_latency: Span) -> Self {
        Self {
            stage: Stage::Measure,
            round: Round::begin(now),
            began: now,
            error_latency,
            unlimited: RoundCounts::default(),
            limited: None,
            is_confirmed: false,
            surge: 0.0,
            hold_factor: FIRST_HOLD_FACTOR,
            rate: None,
            tokens: 0.0,
            refilled: now,
            last_refusal: now,
        }
    }

    pub fn has_room(&mut self, now: Tick) -> bool {
        let (Some(rate), Stage::Test { .. } | Stage::Hold { .. }) = (self.rate, &self.stage) else { return true };
        let seconds = (now - self.refilled).duration().as_secs_f64();
        let earned = rate * seconds;
        self.surge = (self.surge - SURGE * self.unlimited.rate() * seconds).max(0.0) + 1.0;
        (self.tokens, self.refilled) = ((self.tokens + earned).min(2.0 + rate * BURST), now);
        if self.tokens < 1.0 {
            self.last_refusal = now;
        }
        self.tokens >= 1.0
    }

    pub fn admit(&mut self, now: Tick) {
        self.tokens -= 1.0;
        self.round.admit(now, |seen| {
            seen.seconds >= SHORTEST_ROUND
                && match self.stage {
                    Stage::Measure => {
                        ENOUGH_MEASURED.iter().any(|&(good, failed)| seen.good() >= good && seen.failed >= failed)
                    }
                    _ => seen.calls >= CALLS_PER_ROUND,
                }
        });
    }

    pub fn note_error(&mut self, now: Tick, started: Tick) {
        self.error_latency = Span(self.error_latency.times(0.9).0 + (now - started).times(0.1).0);
        self.round.note_failure(started);
    }

    pub fn note_timeout(&mut self, started: Tick) {
        self.round.note_failure(started);
    }

    pub fn advance(&mut self, now: Tick) -> Option<End> {
        if now >= self.lapses_at() {
            return Some(self.end(End::NotNeeded));
        }
        if self.surge > SURGE_CALLS + SURGE_SECONDS * self.unlimited.rate() {
            if !matches!(self.stage, Stage::Hold { .. }) {
                return Some(End::NoHelp(now - self.began));
            }
            self.measure_again(now);
        }
        let seen = self.round.result(now, self.error_latency.times(2.0).min(LONGEST_LAG))?;
        self.round = Round::begin(now);
        match self.stage {
            Stage::Measure => self.conclude_measurement(now, seen),
            Stage::Test { tested } => self.conclude_test(now, tested + seen),
            Stage::Hold { .. } => {
                self.hold(now, seen);
                None
            }
        }
    }

    /// Returns `end`, or `NoHelp` if the limit refused calls and was never confirmed, which delays the next test.
    fn end(&self, end: End) -> End {
        if self.is_confirmed || self.rate.is_none() { end } else { End::NoHelp(self.last_refusal - self.began) }
    }

    fn measure_again(&mut self, now: Tick) {
        (self.stage, self.round, self.began, self.surge) = (Stage::Measure, Round::begin(now), now, 0.0);
    }

    fn conclude_measurement(&mut self, now: Tick, seen: RoundCounts) -> Option<End> {
        if seen.share() > HEALTHY {
            return Some(self.end(End::NotNeeded));
        }
        if seen.goodput() < LOWEST_GOODPUT || seen.good() < MIN_GOOD {
            return Some(End::NoHelp(Span(0)));
        }
        (self.unlimited, self.rate) = (seen, Some(TEST_RATE * seen.goodput()));
        (self.tokens, self.refilled, self.last_refusal) = (0.0, now, now);
        self.stage = Stage::Test { tested: RoundCounts::default() };
        None
    }

    fn conclude_test(&mut self, now: Tick, tested: RoundCounts) -> Option<End> {
        // Small batches with long gaps between them get far less through than was meant.
        if tested.rate() < 0.5 * TEST_RATE * self.unlimited.goodput() {
            return Some(End::NoHelp(now - self.began));
        }
        let z_score = tested.z_score_against(self.unlimited);
        // A limit that has helped before needs less proof.
        let needed = if self.is_confirmed { 0.6 * MIN_Z_SCORE } else { MIN_Z_SCORE };
        let has_helped = z_score >= needed && tested.share() >= MIN_GAIN * self.unlimited.share();
        let limited = self.limited.map_or(tested, |earlier| earlier.times(0.7) + tested);
        let is_last = tested.calls >= MAX_TESTED;
        // The more errors remain, the more calls it takes to know their share.
        if has_helped && (is_last || limited.calls >= MIN_TESTED + 2.0 * limited.failed) {
            self.limited = Some(limited);
            self.rate = Some(self.unlimited.goodput() / limited.share());
            let until = now + (now - self.began).times(self.hold_factor);
            self.hold_factor = (2.0 * self.hold_factor).min(LONGEST_HOLD_FACTOR);
            self.stage = Stage::Hold { until, margin: MARGIN, shortfall: 0.0 };
        } else if is_last || (tested.calls >= MIN_TESTED && z_score < needed * (tested.calls / MAX_TESTED - 0.2)) {
            let lasted = Span::secs(1).times(tested.seconds);
            return Some(if self.is_confirmed { End::Unconfirmed } else { End::NoHelp(lasted) });
        } else {
            self.stage = Stage::Test { tested };
        }
        None
    }

    fn hold(&mut self, now: Tick, seen: RoundCounts) {
        let (Stage::Hold { until, margin, shortfall }, Some(rate), Some(limited)) =
            (&mut self.stage, &mut self.rate, self.limited)
        else {
            return;
        };
        let (usual, demand) = (limited.share(), self.unlimited.rate());
        // Errors that are not from overload make a round less telling, so it moves the rate less. They seem to
        // have ended when a round has none, after two that were no worse than usual.
        let noise = if seen.failed == 0.0 && *margin > MARGIN * MARGIN_GROWTH { 0.0 } else { 1.0 - usual };
        let weight = seen.calls / (seen.calls + DAMPING_CALLS + DAMPING_CALLS_FOR_ERRORS * noise);
        self.is_confirmed |= seen.share() < usual;
        *margin = if seen.share() >= usual { (MARGIN_GROWTH * *margin).min(1.0) } else { MARGIN };
        *rate += weight * (*rate * (seen.share() / usual - 1.0) + *margin * demand);

        let promised = KEPT_GOODPUT * self.unlimited.goodput() * seen.seconds;
        *shortfall = (*shortfall + promised - seen.good()).max(0.0);
        if now >= *until || *shortfall > LARGEST_SHORTFALL.max(0.25 * self.unlimited.goodput()) {
            self.measure_again(now);
        }
    }

    pub fn lapses_at(&self) -> Tick {
        match (self.rate, &self.stage) {
            (Some(rate), Stage::Test { .. } | Stage::Hold { .. }) => {
                self.last_refusal
                    + LAPSE.max(Span::secs(1).times(3.0 * CALLS_PER_ROUND / rate).min(LONGEST_MEASUREMENT))
            }
            _ => self.began + LONGEST_MEASUREMENT,
        }
    }

    pub fn expected_errors(&self) -> f64 {
        if matches!((&self.stage, self.rate), (Stage::Measure, Some(_))) { 1.0 - self.unlimited.share() } else { 0.0 }
    }

    pub fn rate(&self) -> Option<f64> {
        self.rate
    }

    /// `None` until it first limits calls.
    pub fn is_test(&self) -> Option<bool> {
        self.rate.map(|_| !self.is_confirmed)
    }

    /// The rest of a sentence that begins with the rates.
    pub fn reason(&self) -> String {
        let errors = |tally: RoundCounts| 100.0 * (1.0 - tally.share());
        let before = errors(self.unlimited);
        match self.limited.filter(|_| self.is_confirmed) {
            Some(after) => format!("because errors fell from {before:.0}% to {:.0}% when it sent fewer", errors(after)),
            None => format!("to test whether errors fall from {before:.0}% when it sends fewer"),
        }
    }
}
