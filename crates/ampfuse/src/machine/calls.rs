//! The machine's two dealings with a call: admitting it, and settling it when it ends.

use super::rules::Vote;
use super::trial::Probe;
use super::{Link, Machine, Phase, hang};
use crate::clock::{Span, Tick};
use crate::error::Denial;
use crate::fast::Lane;
use crate::limits::{Grant, Sample};
use crate::{Cause, HangAfter, Mode, Outcome, State, Verdict};

/// Limits from this long are judged on the coarse clock, whose tick is then about a thousandth of them.
const COARSE_ENOUGH: Span = Span::secs(5);

/// What an admitted call brings back to the machine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub generation: u64,
    pub started: Tick,
    pub role: Role,
    pub grant: Grant,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Admitted by a closed breaker.
    Voter,
    Probe(Probe),
    /// Admitted by a force.
    Bystander,
    /// Would have been refused, but for observe mode.
    Shadow,
}

pub(crate) enum Ending {
    Judged(Verdict),
    Cancelled { waited: Option<Span> },
}

impl Machine {
    /// Decides on a call. `occupy` takes a slot under the limit given, and says how many calls are then in flight.
    pub fn admit(&mut self, occupy: impl FnOnce(Option<u32>) -> Option<u64>) -> Result<Ticket, Denial> {
        let (role, grant) = match self.find_room(occupy) {
            Ok(in_flight) => {
                let role = self.assign_role();
                (role, self.limits.grant(self.now, in_flight, matches!(role, Role::Probe(_))))
            }
            Err(_) if self.policy.mode == Mode::Observe => (Role::Shadow, Grant::fixed(self.limits.timeout())),
            Err(denial) => {
                self.refused.count(denial.reason());
                // A node that is at its concurrency limit has no use for the fleet's lease.
                if matches!(denial, Denial::Open { .. }) {
                    self.note_refusal();
                }
                return Err(denial);
            }
        };
        Ok(Ticket { generation: self.generation, started: self.now, role, grant, mode: self.policy.mode })
    }

    fn find_room(&mut self, occupy: impl FnOnce(Option<u32>) -> Option<u64>) -> Result<u64, Denial> {
        let now = self.now;
        let open = |until: Tick| Denial::Open { retry_after: (until != Tick::NEVER).then(|| (until - now).duration()) };
        match (&self.force, &mut self.phase) {
            (Some((force, _)), _) if force.state == State::Closed => {}
            (Some((_, until)), _) => return Err(open(*until)),
            (None, Phase::Open { until }) => return Err(open(*until)),
            (None, Phase::HalfOpen(trial)) => {
                trial.has_room(now, &Link::terms(self.link.as_deref(), &self.policy).half_open)?;
                if self.link.as_ref().is_some_and(|link| !link.may_probe(now)) {
                    return Err(Denial::Open { retry_after: None });
                }
            }
            (None, Phase::Closed { ramp, .. }) => {
                if ramp.as_mut().zip(self.policy.ramp).is_some_and(|(ramp, length)| !ramp.admits(now, length.into())) {
                    return Err(Denial::Ramp);
                }
            }
        }
        let limit = self.limits.concurrency();
        occupy(limit).ok_or_else(|| {
            self.limits.note_refusal(now);
            Denial::Limit(limit.unwrap_or(u32::MAX))
        })
    }

    fn assign_role(&mut self) -> Role {
        match &mut self.phase {
            _ if self.force.is_some() => Role::Bystander,
            Phase::HalfOpen(trial) => {
                if let Some(link) = &mut self.link {
                    link.note_probe(self.now);
                }
                let terms = Link::terms(self.link.as_deref(), &self.policy);
                Role::Probe(trial.send_probe(self.now, terms, || self.wait.repeat(&terms.open_for)))
            }
            _ => Role::Voter,
        }
    }

    /// Counts a call, lets it vote if it still may, and returns the outcome that it was counted as.
    pub fn settle(&mut self, ticket: Ticket, ending: Ending) -> Outcome {
        let (now, vote) = (self.now, self.judge(&ticket, ending));
        let (outcome, latency) = (vote.outcome, vote.latency);
        self.calls.count(outcome);
        if outcome == Outcome::Success {
            self.hang.note_success(now, latency);
        }
        if ticket.role == Role::Shadow {
            return outcome;
        }
        let is_current = ticket.generation == self.generation;
        let may_vote = is_current && ticket.role == Role::Voter && self.force.is_none();
        let sample = Sample { grant: ticket.grant, started: ticket.started, outcome, latency, may_vote };
        let ballot = self.limits.observe(now, &sample);
        match (ticket.role, &mut self.phase) {
            (Role::Probe(probe), _) if is_current => self.conclude_probe(now, probe, outcome, Cause::ProbesFailed),
            (_, Phase::Closed { rules, .. }) if may_vote => {
                let own = (outcome != Outcome::Ignored && !ballot.is_held).then(|| rules.vote(now, vote));
                let held = || (ballot.released > 0).then(|| rules.add_held_timeouts(now, ballot.released, latency))?;
                if let Some(finding) = own.flatten().or_else(held) {
                    self.trip(finding);
                }
            }
            _ => {}
        }
        outcome
    }

    fn judge(&mut self, ticket: &Ticket, ending: Ending) -> Vote {
        let (elapsed, timeout) = (self.now - ticket.started, ticket.grant.timeout);
        match ending {
            Ending::Judged(Verdict { outcome, cause, latency }) => {
                let latency = latency.map_or(elapsed, Span::from);
                // Whatever a late call returned, one that could be cancelled would never have returned it.
                if latency > timeout && outcome != Outcome::Timeout {
                    Vote { outcome: Outcome::Timeout, latency, cause: None }
                } else {
                    Vote { outcome, latency, cause }
                }
            }
            Ending::Cancelled { waited } => {
                let (latency, setting) = (waited.unwrap_or(elapsed), self.policy.hang_after);
                let would_have_been_cut = ticket.mode == Mode::Observe && latency > timeout;
                if would_have_been_cut || self.hang.was_hung(self.now, ticket.started, latency, setting) {
                    Vote { outcome: Outcome::Timeout, latency, cause: Some("callers giving up on a hang".into()) }
                } else {
                    Vote { outcome: Outcome::Ignored, latency, cause: None }
                }
            }
        }
    }

    /// Takes in the successes of the fast path. They all ended before [`Lane::until`], so in the bucket of `self.now`.
    pub fn absorb(&mut self, successes: u64, latest: Tick) {
        if successes == 0 {
            return;
        }
        self.calls.success += successes;
        self.hang.note_successes(successes, latest);
        if let (Phase::Closed { rules, .. }, None) = (&mut self.phase, &self.force) {
            rules.add_successes(self.now, successes);
        }
    }

    /// The terms on which calls may pass without the machine, if they may at all.
    pub fn lane(&self) -> Option<Lane> {
        let Phase::Closed { rules, ramp: None } = &self.phase else { return None };
        if self.force.is_some() || self.limits.is_adaptive() {
            return None;
        }
        let slow = self.policy.trip.slow.map_or(Span::FOREVER, |slow| slow.longer_than.into());
        let (remarkable, hang_after) = match self.policy.hang_after {
            HangAfter::Auto => (hang::UNREMARKABLE, Span::FOREVER),
            HangAfter::Off => (Span::FOREVER, Span::FOREVER),
            HangAfter::Fixed(wait) => (Span::FOREVER, wait.into()),
        };
        Some(Lane {
            generation: self.generation,
            mode: self.policy.mode,
            is_precise: self.limits.timeout().min(slow).min(hang_after) < COARSE_ENOUGH,
            timeout: self.limits.timeout(),
            concurrency: self.limits.concurrency(),
            ordinary: slow.min(remarkable),
            until: rules.next_edge(self.now),
        })
    }
}
