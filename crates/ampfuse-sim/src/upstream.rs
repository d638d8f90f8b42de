//! Workers behind a first-come, first-served queue.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::f64::consts::TAU;
use std::time::Duration;

use fastrand::Rng;

use crate::{Phase, Reply, Setup, Spread};

#[derive(Default)]
pub(crate) struct Upstream {
    /// When each busy worker will be free of all the calls that it has been promised.
    busy_until: BinaryHeap<Reverse<Duration>>,
}

impl Upstream {
    /// Takes a call, and says what the reply will be and when. No later call can change that.
    pub fn accept(&mut self, now: Duration, phase: &Phase, setup: &Setup, dice: &mut Rng) -> (Reply, Duration) {
        let reply = phase.exception.filter(|(share, _)| dice.f64() < *share).map_or(phase.usual, |(_, reply)| reply);
        let work = match reply {
            Reply::After(mean) => setup.duration(mean * factor(setup.spread, dice)),
            Reply::Fail => Duration::ZERO,
            Reply::Hang => Duration::MAX,
        };
        let mut starts = now;
        while let Some(&Reverse(free)) = self.busy_until.peek()
            && (free <= now || self.busy_until.len() >= phase.workers)
        {
            starts = starts.max(free);
            self.busy_until.pop();
        }
        let ends = starts.saturating_add(work);
        self.busy_until.push(Reverse(ends));
        (reply, ends)
    }
}

/// Has a mean of 1, so that the spread does not change the capacity.
fn factor(spread: Spread, dice: &mut Rng) -> f64 {
    match spread {
        Spread::Narrow => 0.9 + 0.2 * dice.f64(),
        Spread::LogNormal(sigma) => (sigma * normal(dice) - sigma * sigma / 2.0).exp(),
    }
}

/// Has a mean of 1.
pub(crate) fn exponential(dice: &mut Rng) -> f64 {
    -(1.0 - dice.f64()).ln()
}

/// Has a mean of 0 and a standard deviation of 1.
pub(crate) fn normal(dice: &mut Rng) -> f64 {
    (2.0 * exponential(dice)).sqrt() * (TAU * dice.f64()).cos()
}
