//! The half-open state: which probes are out, and what they have shown.

use std::collections::BTreeSet;

use crate::clock::{Span, Tick};
use crate::error::Denial;
use crate::{HalfOpen, Outcome, Policy};

const DEADLINE_WITHOUT_TIMEOUT: Span = Span::secs(600);

/// Ordered by deadline, so the first is the next to expire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Probe {
    pub deadline: Tick,
    serial: u64,
}

pub(crate) enum Ruling {
    Close,
    Reopen,
}

#[derive(Debug, Default)]
pub(crate) struct Trial {
    out: BTreeSet<Probe>,
    issued: u64,
    successes: u32,
    failures: u32,
    /// In the paced form: the probes granted since the last wait began, and when that wait ends.
    granted: u32,
    resumes: Tick,
}

impl Trial {
    pub fn has_room(&self, now: Tick, rules: &HalfOpen) -> Result<(), Denial> {
        if let Some(wait) = self.next_probe_in(now) {
            Err(Denial::Open { retry_after: Some(wait.duration()) })
        } else if rules.probes.is_some_and(|most| self.out.len() >= most as usize) {
            Err(Denial::Open { retry_after: None })
        } else {
            Ok(())
        }
    }

    pub fn next_probe_in(&self, now: Tick) -> Option<Span> {
        (now < self.resumes).then(|| self.resumes - now)
    }

    pub fn send_probe(&mut self, now: Tick, policy: &Policy, next_wait: impl FnOnce() -> Span) -> Probe {
        if let Some(per_wait) = policy.half_open.per_wait {
            self.granted += 1;
            if self.granted >= per_wait {
                (self.granted, self.resumes) = (0, now + next_wait());
            }
        }
        let allowed = policy.half_open.deadline.or(policy.timeout.ceiling().map(|timeout| timeout.saturating_mul(2)));
        self.issued += 1;
        let probe = Probe { deadline: now + allowed.map_or(DEADLINE_WITHOUT_TIMEOUT, Span::from), serial: self.issued };
        self.out.insert(probe);
        probe
    }

    pub fn overdue(&self, now: Tick) -> Option<Probe> {
        self.out.first().copied().filter(|probe| probe.deadline <= now)
    }

    /// A probe that has already expired was counted then, and says nothing more.
    pub fn conclude(&mut self, probe: Probe, outcome: Outcome, rules: &HalfOpen) -> Option<Ruling> {
        if !self.out.remove(&probe) {
            return None;
        }
        match (outcome, rules.failures) {
            (Outcome::Ignored, _) => None,
            (Outcome::Success, _) => {
                self.successes += 1;
                (self.successes >= rules.successes).then_some(Ruling::Close)
            }
            (_, Some(enough)) => {
                self.failures += 1;
                (self.failures >= enough).then_some(Ruling::Reopen)
            }
            (_, None) => {
                self.successes = 0;
                None
            }
        }
    }
}
