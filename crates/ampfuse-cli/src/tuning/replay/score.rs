//! What a policy did for and against the calls that it met.

use std::iter::Sum;

use super::run::Fate;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Score {
    pub calls: u64,
    pub bad: u64,
    pub bad_spared: u64,
    pub good_refused: u64,
    /// Cut by a timeout below the one that makes a call bad, as an adaptive one may be.
    pub good_cut: u64,
}

impl Score {
    pub fn add(&mut self, fate: Fate, is_bad: bool) {
        self.calls += 1;
        self.bad += u64::from(is_bad);
        match (fate, is_bad) {
            (Fate::Refused, true) => self.bad_spared += 1,
            (Fate::Refused, false) => self.good_refused += 1,
            (Fate::Cut, false) => self.good_cut += 1,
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
        })
    }
}
