//! What the machine keeps when it is shared with a fleet.
//!
//! The fleet adds no states. Its opening puts the machine in the ordinary open state under the opener's policy, and
//! ordinary probing follows, with one more condition for a probe: the lease. The holder acts on its verdict at once
//! and tells the fleet afterwards. So going on alone, when Redis is lost, only drops that condition.
//!
//! When Redis loses data, a node reports its own trips and orders again, and drops those of other nodes.

mod follow;
mod interface;
mod lease;
mod report;

use std::sync::Arc;

pub(super) use self::interface::Change;
use self::lease::HeldLease;
use super::Machine;
use super::probing::Progress;
use crate::clock::Tick;
use crate::hooks::{Membership, Proposal, ProposalKind};
use crate::{FleetView, Policy, Scope, State};

/// It outlives its membership, so that a breaker that is shared anew can still tell the fleet's opening from its own.
#[derive(Debug, Default)]
pub(super) struct FleetState {
    membership: Option<Arc<Membership>>,
    wake_state: Wake,
    is_alone: bool,
    generation: Option<u64>,
    active_nodes: u32,
    opening: Option<FleetOpening>,
    /// Whether this node would be open had the fleet not opened.
    has_own_evidence: bool,
    /// Its probe failed after another node's had succeeded, so the fleet's closing does not close it.
    is_isolated: bool,
    /// It has followed a reset, and its owner has not been told.
    was_reset: bool,
    lease: Option<HeldLease>,
    is_asking: bool,
    order: LatestOrder,
    pending: Pending,
    seen: Activity,
}

/// The driver is woken at most once between two reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Wake {
    #[default]
    Idle,
    Due,
    Sent,
}

/// The fleet's opening.
#[derive(Debug)]
struct FleetOpening {
    node: Arc<str>,
    policy: Option<Arc<Policy>>,
    progress: Progress,
}

/// The latest force or release.
#[derive(Debug, Default)]
struct LatestOrder {
    id: u64,
    node: Option<Arc<str>>,
    /// When it was given, if that was here.
    given_at: Option<Tick>,
}

/// What was done here and is not yet answered. Until it is, the fleet's view is out of date, and is not followed.
#[derive(Debug, Default)]
struct Pending {
    verdict: Option<ProposalKind>,
    opening: Option<Proposal>,
    has_order: bool,
    reset_at: Option<Tick>,
    /// Whether any of this came after the latest report.
    is_unreported: bool,
}

/// When things last happened.
#[derive(Debug, Default)]
struct Activity {
    calls: u64,
    call: Option<Tick>,
    refusal: Option<Tick>,
    failed_probe: Option<Tick>,
    report: Tick,
}

impl FleetState {
    fn note_trip(&mut self) {
        // A closing that the fleet has not heard of is no longer true.
        self.pending.verdict = None;
        self.wake();
    }

    fn note_closing(&mut self) {
        if self.opening.is_some() {
            self.announce().verdict = Some(ProposalKind::Close);
        }
        self.forget_opening();
    }

    fn note_order(&mut self, now: Tick) {
        self.order.given_at = Some(now);
        self.announce().has_order = true;
    }

    fn note_reset(&mut self, now: Tick) {
        self.forget_opening();
        *self.announce() = Pending { reset_at: Some(now), is_unreported: true, ..Pending::default() };
    }

    /// A reset outside a fleet is not sent to the fleet that it joins later. An operator's force or release is.
    fn forget_all_but_order(&mut self) {
        let Self { order, pending: Pending { has_order, .. }, .. } = std::mem::take(self);
        let pending = Pending { has_order, is_unreported: has_order, ..Pending::default() };
        *self = Self { order, pending, is_alone: true, ..Self::default() };
    }

    fn forget_opening(&mut self) {
        (self.opening, self.lease, self.is_isolated) = (None, None, false);
        self.wake();
    }

    fn announce(&mut self) -> &mut Pending {
        self.wake();
        self.pending.is_unreported = true;
        &mut self.pending
    }

    fn wake(&mut self) {
        if self.wake_state == Wake::Idle {
            self.wake_state = Wake::Due;
        }
    }

    fn awaits_answer(&self) -> bool {
        let Pending { verdict, opening, has_order, reset_at, .. } = &self.pending;
        let has_released = self.lease.as_ref().is_some_and(HeldLease::is_released);
        verdict.is_some() || opening.is_some() || *has_order || reset_at.is_some() || has_released
    }
}

impl Machine {
    pub fn membership(&self) -> Option<&Arc<Membership>> {
        self.fleet.as_ref()?.membership.as_ref()
    }

    pub fn join_fleet(&mut self, membership: Arc<Membership>) {
        let brings_force = self.fleet.is_none() && self.force.is_some();
        let fleet = self.fleet.get_or_insert_default();
        fleet.membership = Some(membership);
        if brings_force {
            fleet.note_order(self.now);
        }
    }

    pub fn leave_fleet(&mut self) {
        if let Some(fleet) = &mut self.fleet {
            (fleet.membership, fleet.is_alone) = (None, true);
        }
    }

    pub fn go_alone(&mut self) {
        if let Some(fleet) = &mut self.fleet {
            fleet.is_alone = true;
        }
    }

    /// The membership whose waker is to be called once the lock is released.
    pub fn take_waker(&mut self) -> Option<Arc<Membership>> {
        let fleet = self.fleet.as_mut().filter(|fleet| fleet.wake_state == Wake::Due)?;
        fleet.wake_state = Wake::Sent;
        fleet.membership.clone()
    }

    pub(super) fn fleet_view(&self) -> Option<FleetView> {
        let fleet = self.fleet.as_ref()?;
        let node = &fleet.membership.as_ref()?.node;
        let (opening, opened_by) = match &fleet.opening {
            Some(opening) => Some((Scope::Fleet, opening.node.clone())),
            None => (self.phase.state() != State::Closed).then(|| (Scope::Node, node.clone())),
        }
        .unzip();
        let orderer = if fleet.order.given_at.is_some() { Some(node) } else { fleet.order.node.as_ref() };
        let forced_by = self.force.as_ref().and(orderer).cloned();
        Some(FleetView { node: node.clone(), opening, opened_by, forced_by, active_nodes: fleet.active_nodes })
    }
}
