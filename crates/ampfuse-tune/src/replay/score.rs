//! What a policy did for and against the calls that it met.

use std::iter::Sum;

use super::simulation::Handling;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Score {
    pub calls: u64,
    pub bad: u64,
    pub bad_spared: u64,
    pub good_refused: u64,
    /// Cut by a timeout below the one that makes a call bad, as an adaptive one may be.
    pub good_cut: u64,
    /// Sent to another endpoint than in the log. The bad ones among them are also spared.
    pub moved: u64,
    /// They are not among `calls`.
    pub refused_in_log: u64,
}

impl Score {
    pub fn add(&mut self, handling: Handling, is_bad: bool) {
        if handling == Handling::Unknown {
            self.refused_in_log += 1;
            return;
        }
        self.calls += 1;
        self.moved += u64::from(handling == Handling::Moved);
        self.bad += u64::from(is_bad);
        match (handling, is_bad) {
            (Handling::Refused | Handling::Moved, true) => self.bad_spared += 1,
            (Handling::Refused, false) => self.good_refused += 1,
            (Handling::Cut, false) => self.good_cut += 1,
            _ => {}
        }
    }

    pub fn bad_let_through(&self) -> u64 {
        self.bad - self.bad_spared
    }

    pub fn good_lost(&self) -> u64 {
        self.good_refused + self.good_cut
    }

    /// `weight` is what a good call lost costs, where a bad one let through costs 1.
    pub fn cost(&self, weight: f64) -> f64 {
        self.bad_let_through() as f64 + weight * self.good_lost() as f64
    }
}

impl Sum for Score {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        scores.fold(Self::default(), |a, b| Self {
            calls: a.calls + b.calls,
            bad: a.bad + b.bad,
            bad_spared: a.bad_spared + b.bad_spared,
            good_refused: a.good_refused + b.good_refused,
            good_cut: a.good_cut + b.good_cut,
            moved: a.moved + b.moved,
            refused_in_log: a.refused_in_log + b.refused_in_log,
        })
    }
}
