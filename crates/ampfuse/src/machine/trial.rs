//! The half-open state: which probes are out, and what they have shown.

use std::collections::BTreeSet;

use crate::clock::{Span, Tick};
use crate::error::Denial;
use crate::hooks::Tally;
use crate::{HalfOpen, Outcome, Policy};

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
    pub progress: Progress,
}

/// The part of a trial that a fleet hands from node to node.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    successes: u32,
    failures: u32,
    /// In the paced form: the probes granted since the last wait began, and when that wait ends.
    granted: u32,
    resumes: Tick,
}

impl Progress {
    pub fn of(Tally { successes, failures, granted, resumes_in }: Tally, now: Tick) -> Self {
        Self { successes, failures, granted, resumes: now + resumes_in.into() }
    }

    pub fn tally(self, now: Tick) -> Tally {
        let Self { successes, failures, granted, resumes } = self;
        Tally { successes, failures, granted, resumes_in: (resumes - now).duration() }
    }
}

impl Trial {
    pub fn resume(progress: Progress) -> Self {
        Self { progress, ..Self::default() }
    }

    pub fn has_probes_out(&self) -> bool {
        !self.out.is_empty()
    }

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
        (now < self.progress.resumes).then(|| self.progress.resumes - now)
    }

    pub fn resume_by(&mut self, latest: Tick) {
        self.progress.resumes = self.progress.resumes.min(latest);
    }

    pub fn send_probe(&mut self, now: Tick, policy: &Policy, next_wait: impl FnOnce() -> Span) -> Probe {
        if let Some(per_wait) = policy.half_open.per_wait {
            let Progress { granted, resumes, .. } = &mut self.progress;
            *granted = granted.saturating_add(1);
            if *granted >= per_wait {
                (*granted, *resumes) = (0, now + next_wait());
            }
        }
        self.issued += 1;
        let probe = Probe { deadline: now + policy.probe_deadline().into(), serial: self.issued };
        self.out.insert(probe);
        probe
    }

    pub fn overdue(&self, now: Tick) -> Option<Probe> {
        self.out.first().copied().filter(|probe| probe.deadline <= now)
    }

    /// Frees a probe's slot. Returns false for one that has expired, which was counted then and says nothing more.
    pub fn take_back(&mut self, probe: Probe) -> bool {
        self.out.remove(&probe)
    }

    pub fn count(&mut self, outcome: Outcome, rules: &HalfOpen) -> Option<Ruling> {
        let Progress { successes, failures, .. } = &mut self.progress;
        match (outcome, rules.failures) {
            (Outcome::Ignored, _) => None,
            (Outcome::Success, _) => {
                *successes = successes.saturating_add(1);
                (*successes >= rules.successes).then_some(Ruling::Close)
            }
            (_, Some(enough)) => {
                *failures = failures.saturating_add(1);
                (*failures >= enough).then_some(Ruling::Reopen)
            }
            (_, None) => {
                *successes = 0;
                None
            }
        }
    }
}
