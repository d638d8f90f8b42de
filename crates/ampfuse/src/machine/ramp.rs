//! Admits a growing share of calls after a closing.

use crate::clock::{Span, Tick};

const FIRST_SHARE: f64 = 0.1;

/// Each call earns the current share as credit, and a whole credit admits one. That spreads them evenly.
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

    /// Whether a call that arrives now may pass. One that may not leaves its credit to those that follow.
    pub fn has_room(&mut self, now: Tick, length: Span) -> bool {
        let credit = self.credit_with_call(now, length);
        if credit < 1.0 {
            self.credit = credit;
        }
        credit >= 1.0
    }

    pub fn admit(&mut self, now: Tick, length: Span) {
        self.credit = self.credit_with_call(now, length).fract();
    }

    fn credit_with_call(&self, now: Tick, length: Span) -> f64 {
        self.credit + (FIRST_SHARE + (1.0 - FIRST_SHARE) * (now - self.began).0 as f64 / length.0 as f64)
    }
}
