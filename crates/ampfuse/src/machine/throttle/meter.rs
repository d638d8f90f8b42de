//! Measures the calls that arrive at a throttle and those that it admits. The rates are only shown, and decide nothing.

use crate::clock::{Span, Tick};

/// The rates are measured over this long.
const PERIOD: Span = Span::secs(1);

#[derive(Debug, Default)]
pub(super) struct Meter {
    began: Tick,
    admitted: u64,
    refused: u64,
    /// The rates of the latest whole period.
    latest: Option<(f64, f64)>,
}

impl Meter {
    pub fn starting_at(now: Tick) -> Self {
        Self { began: now, ..Self::default() }
    }

    pub fn count(&mut self, now: Tick, is_admitted: bool) {
        if now - self.began >= PERIOD {
            *self = Self { latest: Some(self.rates_so_far(now)), ..Self::starting_at(now) };
        }
        *if is_admitted { &mut self.admitted } else { &mut self.refused } += 1;
    }

    /// The calls a second that are admitted, and those that arrive.
    pub fn rates(&self, now: Tick) -> (f64, f64) {
        self.latest.unwrap_or_else(|| self.rates_so_far(now))
    }

    fn rates_so_far(&self, now: Tick) -> (f64, f64) {
        let seconds = (now - self.began).max(PERIOD.times(0.1)).duration().as_secs_f64();
        (self.admitted as f64 / seconds, (self.admitted + self.refused) as f64 / seconds)
    }
}
