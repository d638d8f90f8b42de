//! Admits a growing share of calls after a closing.

use crate::clock::{Span, Tick};

const FIRST_SHARE: f64 = 0.1;

/// Each call earns the current share as credit, and a whole credit admits one. That spreads them evenly, without dice.
#[derive(Debug)]
pub(crate) struct Ramp {
    began: Tick,
    credit: f64,
}

impl Ramp {
    pub fn begin(now: Tick) -> Self {
        Self { began: now, credit: 1.0 - FIRST_SHARE }
    }

    pub fn is_over(&self, now: Tick, length: Span) -> bool {
        now - self.began >= length
    }

    pub fn admits(&mut self, now: Tick, length: Span) -> bool {
        self.credit += FIRST_SHARE + (1.0 - FIRST_SHARE) * (now - self.began).0 as f64 / length.0 as f64;
        let admits = self.credit >= 1.0;
        self.credit = self.credit.fract();
        admits
    }
}
