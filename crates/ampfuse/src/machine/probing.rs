//! The half-open state: which probes are out, and what they have shown.

use std::collections::{BTreeMap, BTreeSet};

use crate::clock::{Span, Tick};
use crate::error::Denial;
use crate::hooks::Tally;
use crate::{HalfOpen, OpenFor, Outcome, Policy};

/// Under `half_open: auto`, this many probes may be out, one for each wait.
const EARLY_PROBES: usize = 4;
/// Further probes, up to this many in all, are spread over the time that a probe may take, so that a hung upstream is
/// still probed.
const MAX_PROBES: usize = 8;
/// Under `half_open: auto`, one success closes the breaker if no failure follows for this long.
const CLOSES_AFTER: Span = Span::secs(5);
/// A probe whose answer has begun, and of which no more is heard for this long, has succeeded.
const ANSWERED_DEADLINE: Span = Span::secs(6);
/// A half-open breaker with no call for this long has been abandoned.
const ABANDONED_AFTER: Span = Span::secs(10);

/// The settings that govern waits and probes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recovery {
    pub open_for: OpenFor,
    pub half_open: HalfOpen,
    probe_deadline: Span,
}

impl From<&Policy> for Recovery {
    fn from(policy: &Policy) -> Self {
        Self { open_for: policy.open_for, half_open: policy.half_open, probe_deadline: policy.probe_deadline().into() }
    }
}

/// The serial number of a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Probe(u64);

#[derive(Clone, Copy, Debug)]
struct Outstanding {
    deadline: Tick,
    /// How long our own process had ever been stalled, when the deadline was set.
    stalled: Span,
    is_answered: bool,
}

/// What the passing of time alone has caused.
pub(crate) enum Due {
    /// A probe reached its deadline, and is counted with this outcome.
    Probe(Probe, Outcome),
    Closing,
}

pub(crate) enum Decision {
    Close,
    Reopen,
}

#[derive(Debug, Default)]
pub(crate) struct Probing {
    out: BTreeMap<Probe, Outstanding>,
    deadlines: BTreeSet<(Tick, Probe)>,
    issued: u64,
    /// The most probes that have been out at once, which `auto` goes on allowing.
    most_out: usize,
    /// When a probe last left or came back.
    last_moved: Tick,
    closes_at: Option<Tick>,
    last_call: Option<Tick>,
    pub progress: Progress,
}

/// The part of the half-open state that a fleet hands from node to node.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub successes: u32,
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

impl Probing {
    pub fn resume(progress: Progress) -> Self {
        Self { progress, ..Self::default() }
    }

    pub fn has_probes_out(&self) -> bool {
        !self.out.is_empty()
    }

    /// Whether a call that arrives now may be a probe. `wait` is the length of the latest wait.
    pub fn has_room(&mut self, now: Tick, recovery: &Recovery, wait: Span) -> Result<(), Denial> {
        self.last_call = Some(now);
        if let Some(wait) = self.next_probe_in(now) {
            return Err(Denial::Open { retry_after: Some(wait.duration()) });
        }
        let out = self.out.len();
        let has_room = if recovery.half_open.is_auto {
            let spread = Span(recovery.probe_deadline.0 / (2 * (MAX_PROBES - EARLY_PROBES + 1)) as u64);
            let gap = if out < EARLY_PROBES { wait } else { wait.max(spread) };
            out < self.most_out.max(1) || (out < MAX_PROBES && now - self.last_moved >= gap)
        } else {
            recovery.half_open.probes.is_none_or(|most| out < most as usize)
        };
        if has_room { Ok(()) } else { Err(Denial::Open { retry_after: None }) }
    }

    pub fn next_probe_in(&self, now: Tick) -> Option<Span> {
        (now < self.progress.resumes).then(|| self.progress.resumes - now)
    }

    /// Whether its wait has ended, and nobody has called since then, or for some time.
    pub fn is_abandoned(&self, now: Tick) -> bool {
        let resumes = self.progress.resumes;
        now >= resumes && self.last_call.is_none_or(|at| at < resumes || now - at >= ABANDONED_AFTER)
    }

    pub fn resume_by(&mut self, latest: Tick) {
        self.progress.resumes = self.progress.resumes.min(latest);
    }

    pub fn send(&mut self, now: Tick, recovery: &Recovery, stalled: Span, next_wait: impl FnOnce() -> Span) -> Probe {
        if let Some(per_wait) = recovery.half_open.per_wait {
            let Progress { granted, resumes, .. } = &mut self.progress;
            *granted = granted.saturating_add(1);
            if *granted >= per_wait {
                (*granted, *resumes) = (0, now + next_wait());
            }
        }
        self.issued += 1;
        let probe = Probe(self.issued);
        self.insert(probe, Outstanding { deadline: now + recovery.probe_deadline, stalled, is_answered: false });
        (self.most_out, self.last_moved) = (self.most_out.max(self.out.len()), now);
        probe
    }

    /// Gives back the grant of a paced probe that was never sent.
    pub fn return_grant(&mut self, now: Tick, rules: &HalfOpen) {
        let Progress { granted, resumes, .. } = &mut self.progress;
        match rules.per_wait {
            Some(per_wait) if now < *resumes => (*granted, *resumes) = (per_wait - 1, now),
            _ => *granted = granted.saturating_sub(1),
        }
    }

    pub fn note_answer(&mut self, probe: Probe, now: Tick, stalled: Span) {
        self.update(probe, |_| Outstanding { deadline: now + ANSWERED_DEADLINE, stalled, is_answered: true });
    }

    pub fn extend(&mut self, probe: Probe, deadline: Tick) {
        self.update(probe, |out| Outstanding { deadline: out.deadline.max(deadline), ..out });
    }

    pub fn next_deadline(&self) -> Tick {
        self.deadlines.first().map_or(Tick::NEVER, |first| first.0).min(self.closes_at.unwrap_or(Tick::NEVER))
    }

    /// The first thing that has fallen due by `now`, and when it did. Our own stalls put a probe's deadline off.
    pub fn due(&mut self, now: Tick, stalled: impl Fn() -> Span) -> Option<(Tick, Due)> {
        loop {
            let at = Some(self.next_deadline()).filter(|at| *at <= now)?;
            let Some(&(_, probe)) = self.deadlines.first().filter(|first| first.0 == at) else {
                return Some((at, Due::Closing));
            };
            let (out, stalled) = (self.out[&probe], stalled());
            let deadline = at + Span(stalled.0.saturating_sub(out.stalled.0));
            if deadline <= now {
                return Some((
                    at,
                    Due::Probe(probe, if out.is_answered { Outcome::Success } else { Outcome::Timeout }),
                ));
            }
            self.update(probe, |out| Outstanding { deadline, stalled, ..out });
        }
    }

    /// Frees a probe's slot. Returns false for one that has expired, which was counted then and says nothing more.
    pub fn take_back(&mut self, probe: Probe) -> bool {
        self.out.remove(&probe).is_some_and(|out| self.deadlines.remove(&(out.deadline, probe)))
    }

    /// Tallies a probe. `earlier` are the successes of earlier rounds that still count.
    pub fn count(&mut self, at: Tick, outcome: Outcome, rules: &HalfOpen, earlier: u32) -> Option<Decision> {
        self.last_moved = at;
        let Progress { successes, failures, .. } = &mut self.progress;
        match (outcome, rules.failures) {
            (Outcome::Ignored, _) => None,
            (Outcome::Success, _) => {
                *successes = successes.saturating_add(1);
                self.closes_at = self.closes_at.or(rules.is_auto.then_some(at + CLOSES_AFTER));
                (successes.saturating_add(earlier) >= rules.successes).then_some(Decision::Close)
            }
            (_, Some(enough)) => {
                (*failures, self.closes_at) = (failures.saturating_add(1), None);
                (*failures >= enough).then_some(Decision::Reopen)
            }
            (_, None) => {
                (*successes, self.closes_at) = (0, None);
                None
            }
        }
    }

    fn insert(&mut self, probe: Probe, out: Outstanding) {
        self.out.insert(probe, out);
        self.deadlines.insert((out.deadline, probe));
    }

    fn update(&mut self, probe: Probe, change: impl FnOnce(Outstanding) -> Outstanding) {
        if let Some(&out) = self.out.get(&probe) {
            self.take_back(probe);
            self.insert(probe, change(out));
        }
    }
}
