//! Finds the stretches of a log in which far more calls were bad than usual. No trip rule has a say in it.
//!
//! It is a CUSUM test: each call adds the log of how much likelier it is in an incident than in calm.

use crate::call::{Call, LoggedOutcome, MINUTE, Micros, SECOND};

/// Six bad calls in a row on a clean upstream. Chance gets there once in tens of millions of calls.
const THRESHOLD: f64 = 18.0;
/// The evidence in a call that was refused after a bad one. A breaker that keeps refusing has not seen a recovery.
const REFUSAL: f64 = 0.5;
/// Until this many calls are known to be calm, a run of this many with under half of them bad is taken as the
/// upstream's usual error rate, and not as an incident.
const WARM_UP: u64 = 100;
/// An incident ends once its calls have been good for this long.
const MAX_LULL: Micros = 5 * SECOND;
/// It also ends if the log has no call for this long.
const MAX_SILENCE: Micros = 10 * MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Incident {
    /// When its first bad call began.
    pub start: Micros,
    /// When its last bad or refused call began.
    pub end: Micros,
    /// When all of its bad calls had ended.
    pub settled: Micros,
    pub calls: u64,
    pub bad: u64,
    /// Refused when the log was written. They are not among `calls`.
    pub refused: u64,
}

#[derive(Debug, Default)]
pub struct Detector {
    calm_calls: u64,
    calm_bad: u64,
    /// From 0 to [`THRESHOLD`].
    evidence: f64,
    /// The calls since the evidence began to grow.
    suspect: Incident,
    /// As much of `suspect` as is proven.
    proven: Option<Incident>,
    latest: Micros,
    was_latest_bad: bool,
}

impl Detector {
    /// Returns an incident once it is over.
    pub fn note(&mut self, call: &Call, is_bad: bool) -> Option<Incident> {
        let is_refused = call.outcome == LoggedOutcome::Refused;
        if !is_bad && !is_refused && call.outcome != LoggedOutcome::Success {
            return None;
        }
        let is_over = self.proven.is_some_and(|proven| {
            call.start - self.latest > MAX_SILENCE || (self.evidence == 0.0 && call.start - proven.end > MAX_LULL)
        });
        let ended = if is_over { self.finish() } else { None };
        self.latest = call.start;
        if is_refused {
            self.weigh_refusal(call);
            return ended;
        }
        self.was_latest_bad = is_bad;
        if !is_bad && self.suspect.calls == 0 {
            self.calm_calls += 1;
        } else {
            self.weigh(call, is_bad);
        }
        ended
    }

    /// The incident under way, if there is one.
    pub fn finish(&mut self) -> Option<Incident> {
        let (suspect, proven) = (std::mem::take(&mut self.suspect), self.proven.take());
        self.calm_calls += suspect.calls - proven.map_or(0, |proven| proven.calls);
        self.calm_bad += suspect.bad - proven.map_or(0, |proven| proven.bad);
        self.evidence = 0.0;
        proven
    }

    /// The calls outside incidents, and the bad ones among them.
    pub fn calm(&self) -> (u64, u64) {
        (self.calm_calls, self.calm_bad)
    }

    fn weigh(&mut self, call: &Call, is_bad: bool) {
        let usual = ((self.calm_bad + 1) as f64 / (self.calm_calls + 20) as f64).clamp(0.02, 0.5);
        let in_incident = (1.0 + usual) / 2.0;
        let odds = if is_bad { in_incident / usual } else { (1.0 - in_incident) / (1.0 - usual) };
        self.evidence = (self.evidence + odds.ln()).clamp(0.0, THRESHOLD);

        let suspect = &mut self.suspect;
        if suspect.calls == 0 {
            suspect.start = call.start;
        }
        suspect.calls += 1;
        if is_bad {
            (suspect.bad, suspect.end, suspect.settled) =
                (suspect.bad + 1, call.start, suspect.settled.max(call.end()));
        }
        let is_usual = self.calm_calls < WARM_UP && suspect.calls >= WARM_UP && 2 * suspect.bad < suspect.calls;
        if is_usual && suspect.refused == 0 {
            self.proven = None;
            self.finish();
        } else if self.evidence == THRESHOLD {
            self.proven = Some(*suspect);
        } else if self.evidence == 0.0 && self.proven.is_none() {
            self.finish();
        }
    }

    /// A refusal prolongs an incident but never starts one, since it may have come from a force or a concurrency limit.
    fn weigh_refusal(&mut self, call: &Call) {
        if self.suspect.calls == 0 {
            return;
        }
        if self.was_latest_bad {
            self.evidence = (self.evidence + REFUSAL).min(THRESHOLD);
        }
        let suspect = &mut self.suspect;
        (suspect.refused, suspect.end, suspect.settled) =
            (suspect.refused + 1, call.start, suspect.settled.max(call.start));
        if self.evidence == THRESHOLD || self.proven.is_some() {
            self.proven = Some(*suspect);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The incidents in 1,000 s of 50 calls a second, as whole seconds.
    fn incidents(error_rate_at: impl Fn(u64) -> f64) -> Vec<(u64, u64)> {
        let (mut detector, mut rng) = (Detector::default(), fastrand::Rng::with_seed(1));
        let mut found: Vec<_> = (0..50_000)
            .map(|number| Call::at(number * SECOND / 50, LoggedOutcome::Success))
            .filter_map(|call| detector.note(&call, rng.f64() < error_rate_at(call.start / SECOND)))
            .collect();
        found.extend(detector.finish());
        let nearest_ten = |time| (time + 5 * SECOND) / (10 * SECOND) * 10;
        found.iter().map(|incident| (nearest_ten(incident.start), nearest_ten(incident.end))).collect()
    }

    #[test]
    fn steady_errors_are_no_incident() {
        for rate in [0.0, 0.01, 0.05, 0.15, 0.3, 0.4] {
            assert_eq!(incidents(|_| rate), [], "{rate}");
        }
    }

    #[test]
    fn an_outage_stands_out_from_steady_errors_of_any_usual_share() {
        assert_eq!(incidents(|second| if (100..160).contains(&second) { 1.0 } else { 0.3 }), [(100, 160)]);
    }

    #[test]
    fn whole_and_partial_outages_are_one_incident_each() {
        let rate = |second| match second {
            100..160 | 990.. => 1.0,
            500..600 => 0.4,
            _ => 0.03,
        };
        assert_eq!(incidents(rate), [(100, 160), (500, 600), (990, 1000)]);
    }
}
