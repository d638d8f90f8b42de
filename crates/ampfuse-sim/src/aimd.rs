//! The baseline: limits that add a step, or lose a tenth, at each beat.

use crate::scenario::{CONCURRENCY, TIMEOUT};
use crate::{Call, Fate};

const DECREASE: f64 = 0.9;

pub(crate) struct Aimd {
    pub timeout: f64,
    pub concurrency: u32,
    /// A call slower than this is the sign of overload that AIMD must be given.
    too_slow: f64,
    calls: u32,
    cut: u32,
    late: u32,
    refused: u32,
}

impl Aimd {
    pub fn new(too_slow: f64) -> Self {
        Self { timeout: TIMEOUT[0], concurrency: CONCURRENCY[0], too_slow, calls: 0, cut: 0, late: 0, refused: 0 }
    }

    pub fn observe(&mut self, call: &Call) {
        if call.fate == Fate::Refused {
            self.refused += 1;
        } else {
            self.calls += 1;
            self.cut += u32::from(call.fate == Fate::Cut);
            self.late += u32::from(call.fate == Fate::Cut || call.latency > self.too_slow);
        }
    }

    /// Each limit reacts when more than a tenth of the calls since the last beat were in trouble.
    pub fn beat(&mut self) {
        let ([shortest, longest, longer], [fewest, most, more]) = (TIMEOUT, CONCURRENCY);
        let timeout = match self.calls {
            0 => self.timeout,
            calls if self.cut * 10 > calls => self.timeout + longer,
            _ => self.timeout * DECREASE,
        };
        let concurrency = if self.late * 10 > self.calls {
            (f64::from(self.concurrency) * DECREASE) as u32
        } else {
            self.concurrency + self.refused.min(more)
        };
        let (timeout, concurrency) = (timeout.clamp(shortest, longest), concurrency.clamp(fewest, most));
        *self = Self { timeout, concurrency, ..Self::new(self.too_slow) };
    }
}
