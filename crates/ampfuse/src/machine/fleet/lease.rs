//! Probing on the fleet's behalf: asking for the lease, using it, and giving it up.

use super::FleetState;
use crate::clock::{Span, Tick};
use crate::hooks::{Claim, Lease, ProposalKind, Tally};
use crate::machine::probing::Progress;
use crate::machine::{Machine, Phase};
use crate::{Mode, Outcome};

/// The share of its term for which a holder trusts a lease. The rest allows for a clock that runs slow.
const TRUSTED_SHARE: f64 = 0.9;

/// A lease that nobody else asks for is kept this long without a call, so that a quiet node's next call can probe.
const KEPT_UNCONTESTED: Span = Span::secs(600);

#[derive(Debug)]
pub(super) struct HeldLease {
    lease: Lease,
    ends: Tick,
    last_call: Tick,
    was_used: bool,
    has_failed: bool,
    last_succeeded: Option<bool>,
    /// It sends no more probes, and is released when those in flight have ended.
    is_yielding: bool,
    released_with: Option<Tally>,
}

impl HeldLease {
    pub fn is_released(&self) -> bool {
        self.released_with.is_some()
    }

    pub fn claim(&self, tally: Tally) -> Claim {
        let Self { lease, last_succeeded, was_used, released_with, .. } = *self;
        let (tally, is_released) = (released_with.unwrap_or(tally), self.is_released());
        Claim { id: lease.id, tally, last_succeeded, was_used, is_released }
    }
}

impl FleetState {
    pub fn may_probe(&self, now: Tick) -> bool {
        let holds_lease = self.lease.as_ref().is_some_and(|held| now < held.ends && !held.is_yielding);
        self.opening.is_none() || self.is_alone || holds_lease
    }

    pub fn note_probe(&mut self, now: Tick) {
        if let Some(held) = &mut self.lease {
            (held.last_call, held.was_used) = (now, true);
        }
    }

    /// Takes note of how a probe ended. Returns whether it isolates this node, in which case it is not tallied.
    pub fn note_outcome(&mut self, now: Tick, outcome: Outcome, progress: Progress) -> bool {
        if outcome.is_failure() {
            self.seen.failed_probe = Some(now);
        }
        let Some(held) = self.lease.as_mut().filter(|held| !held.is_released()) else { return false };
        held.last_call = now;
        if outcome == Outcome::Ignored {
            return false;
        }
        self.is_isolated = outcome.is_failure() && held.lease.is_vouched && held.last_succeeded.is_none();
        if self.is_isolated {
            self.release(progress.tally(now));
        } else {
            held.last_succeeded = Some(!outcome.is_failure());
            held.has_failed |= outcome.is_failure();
            self.wake();
        }
        self.is_isolated
    }

    pub fn note_reopening(&mut self) {
        self.has_own_evidence = true;
        if let Some(opening) = &mut self.opening {
            opening.progress = Progress::default();
        }
        if let Some(held) = self.lease.as_mut().filter(|held| !held.is_released()) {
            held.is_yielding = true;
            self.announce().verdict = Some(ProposalKind::Reopen);
        }
    }

    /// Takes the lease that an answer grants, renews or denies. Returns whether it is the one that was held before.
    pub(super) fn take_lease(&mut self, now: Tick, lease: Option<Lease>) -> bool {
        let before = self.lease.take();
        let Some((lease, membership)) = lease.zip(self.membership.as_ref()) else { return false };
        // Redis began the term no sooner than the report was made.
        let ends = self.seen.report + Span::from(membership.lease_term).times(TRUSTED_SHARE);
        let renewed = before.filter(|held| held.lease.id == lease.id).map(|held| HeldLease { lease, ends, ..held });
        let is_renewed = renewed.is_some();
        self.lease = renewed.or(Some(HeldLease {
            lease,
            ends,
            last_call: now,
            was_used: false,
            has_failed: false,
            last_succeeded: None,
            is_yielding: false,
            released_with: None,
        }));
        is_renewed
    }

    fn release(&mut self, tally: Tally) {
        if let Some(held) = &mut self.lease {
            (held.is_yielding, held.released_with) = (true, Some(tally));
            // Only a new refusal asks for it again.
            self.seen.refusal = None;
            self.announce();
        }
    }
}

impl Machine {
    /// The first refusal for want of the lease asks for it at once.
    pub(super) fn note_refusal(&mut self) {
        let Some(fleet) = self.fleet.as_mut().filter(|_| self.force.is_none()) else { return };
        fleet.seen.refusal = Some(self.now);
        if let Some(held) = &mut fleet.lease {
            held.last_call = self.now;
        } else if !fleet.is_asking
            && self.wants_lease()
            && let Some(fleet) = &mut self.fleet
        {
            fleet.wake();
        }
    }

    /// Asking starts one term before the wait ends, so that the fleet has every request when it chooses.
    pub(super) fn wants_lease(&self) -> bool {
        let Some((fleet, membership)) = self.fleet.as_ref().zip(self.membership()) else { return false };
        let term = Span::from(membership.lease_term);
        fleet.opening.is_some()
            && self.force.is_none()
            && fleet.seen.refusal.is_some_and(|at| self.now - at < term)
            && self.next_probe_in(self.now).is_none_or(|wait| wait <= term)
    }

    /// Gives up a lease that is unused, or that another node should have a turn at since a probe failed here.
    pub(super) fn review_lease(&mut self) {
        let is_probing = matches!(&self.phase, Phase::HalfOpen(probing) if probing.has_probes_out());
        let tally = self.tally();
        let Some(fleet) = &mut self.fleet else { return };
        let Some(held) = fleet.lease.as_mut().filter(|held| !held.is_released()) else { return };
        let Lease { is_contested, patience, .. } = held.lease;
        let patience = if is_contested { patience.into() } else { KEPT_UNCONTESTED.max(patience.into()) };
        let is_unused = !is_probing && self.now - held.last_call >= patience;
        held.is_yielding |= is_unused || (is_contested && held.has_failed) || self.policy.mode == Mode::Observe;
        if held.is_yielding && !is_probing {
            fleet.release(tally);
        }
    }

    pub(super) fn tally(&self) -> Tally {
        match &self.phase {
            Phase::HalfOpen(probing) => probing.progress,
            _ => self.fleet_progress(),
        }
        .tally(self.now)
    }
}
