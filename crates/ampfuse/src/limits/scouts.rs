//! The calls that an adaptive timeout lets run to its maximum, to learn what became of those that it cut.

use std::collections::VecDeque;

use super::value::Bounded;
use crate::clock::{Span, Tick};

const ONE_IN: u32 = 10;
/// Scouting goes on for this many calls after a timeout. It is not a time, so that a quiet upstream gets scouts too.
const CALLS_AFTER_TIMEOUT: u32 = 100;
const REPORTS_KEPT: usize = 5;
/// Once this many scouts in a row have failed too, the calls that were cut are taken to have been real failures.
const DEAD_IN_A_ROW: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Scouts {
    calls_left: u32,
    calls_until_next: u32,
    /// Where calls are few, one in ten is a long wait. So each overrun earns an extra scout, of which one may be out.
    is_extra_due: bool,
    extra_started: Option<Tick>,
    /// Of the latest scouts to overrun, newest first: how long each took to succeed, if it did.
    reports: VecDeque<Option<Span>>,
}

impl Scouts {
    /// Whether the call being admitted is to be one.
    pub fn pick(&mut self, now: Tick, limit: &Bounded) -> bool {
        self.calls_until_next = self.calls_until_next.saturating_sub(1);
        let Some(calls_left) = self.calls_left.checked_sub(1) else { return false };
        self.calls_left = calls_left;
        // An extra scout whose permit leaked must not be waited for.
        if self.is_extra_due && self.extra_started.is_none_or(|started| now - started > Span(limit.bounds.max)) {
            (self.is_extra_due, self.extra_started) = (false, Some(now));
        } else if self.calls_until_next == 0 {
            self.calls_until_next = ONE_IN;
        } else {
            return false;
        }
        true
    }

    pub fn are_wanted(&self) -> bool {
        self.calls_left > 0
    }

    pub fn note_timeout(&mut self) {
        (self.calls_left, self.is_extra_due) = (CALLS_AFTER_TIMEOUT, true);
    }

    pub fn note_return(&mut self, started: Tick) {
        self.extra_started.take_if(|extra| *extra == started);
    }

    pub fn note_overrun(&mut self, succeeded_after: Option<Span>) {
        self.is_extra_due = true;
        self.reports.truncate(REPORTS_KEPT - 1);
        self.reports.push_front(succeeded_after);
    }

    pub fn are_dead(&self) -> bool {
        self.reports.iter().take_while(|report| report.is_none()).count() >= DEAD_IN_A_ROW
    }

    /// How long a cut call would have taken, unless nothing suggests that waiting would have saved it.
    pub fn estimate(&self) -> Option<Span> {
        let mut latencies: Vec<_> = self.reports.iter().flatten().copied().collect();
        latencies.sort_unstable();
        latencies.get(latencies.len() / 2).copied()
    }
}
