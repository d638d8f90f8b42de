//! Finds the stretches of a log in which far more calls were bad than usual. No trip rule has a say in it.
//!
//! It is a CUSUM test: each call adds the log of how much likelier it is in an incident than in calm.

use crate::tuning::call::{Call, Ending, MINUTE, Micros, SECOND};

/// Six bad calls in a row on a clean upstream. Chance gets there once in tens of millions of calls.
const PROOF: f64 = 18.0;
/// An incident goes on through a shorter lull.
const LULL: Micros = 5 * SECOND;
/// It does not go on through a longer silence.
const SILENCE: Micros = 10 * MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Incident {
    /// When its first bad call began.
    pub start: Micros,
    /// When its last one began.
    pub end: Micros,
    /// When all of its bad calls had ended.
    pub settled: Micros,
    pub calls: u64,
    pub bad: u64,
}

#[derive(Debug, Default)]
pub struct Detector {
    calm_calls: u64,
    calm_bad: u64,
    /// From 0 to [`PROOF`].
    evidence: f64,
    /// The calls since the evidence began to grow.
    suspect: Incident,
    /// As much of `suspect` as is proven.
    proven: Option<Incident>,
    latest: Micros,
}

impl Detector {
    /// Returns an incident once it is over.
    pub fn note(&mut self, call: &Call, is_bad: bool) -> Option<Incident> {
        if !is_bad && call.ending != Ending::Success {
            return None;
        }
        let is_over = self.proven.is_some_and(|proven| {
            call.start - self.latest > SILENCE || (self.evidence == 0.0 && call.start - proven.end > LULL)
        });
        let ended = if is_over { self.finish() } else { None };
        self.latest = call.start;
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
        let troubled = (1.0 + usual) / 2.0;
        let odds = if is_bad { troubled / usual } else { (1.0 - troubled) / (1.0 - usual) };
        self.evidence = (self.evidence + odds.ln()).clamp(0.0, PROOF);

        let suspect = &mut self.suspect;
        if suspect.calls == 0 {
            suspect.start = call.start;
        }
        suspect.calls += 1;
        if is_bad {
            (suspect.bad, suspect.end, suspect.settled) =
                (suspect.bad + 1, call.start, suspect.settled.max(call.end()));
        }
        if self.evidence == PROOF {
            self.proven = Some(*suspect);
        } else if self.evidence == 0.0 && self.proven.is_none() {
            self.finish();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The incidents in 1,000 s of 50 calls a second, as whole seconds.
    fn incidents(error_rate_at: impl Fn(u64) -> f64) -> Vec<(u64, u64)> {
        let (mut detector, mut dice) = (Detector::default(), fastrand::Rng::with_seed(1));
        let mut found: Vec<_> = (0..50_000)
            .map(|number| Call { start: number * SECOND / 50, duration: 0, upstream: 0, ending: Ending::Success })
            .filter_map(|call| detector.note(&call, dice.f64() < error_rate_at(call.start / SECOND)))
            .collect();
        found.extend(detector.finish());
        let nearest_ten = |time| (time + 5 * SECOND) / (10 * SECOND) * 10;
        found.iter().map(|incident| (nearest_ten(incident.start), nearest_ten(incident.end))).collect()
    }

    #[test]
    fn steady_errors_are_no_incident() {
        for rate in [0.0, 0.01, 0.05, 0.15] {
            assert_eq!(incidents(|_| rate), [], "{rate}");
        }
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
