//! What the machine keeps when it is shared with a fleet.
//!
//! The fleet adds no states. Its opening puts the machine in the ordinary open state under the opener's policy, and
//! the ordinary trial follows, with one more condition for a probe: the lease. The holder acts on its verdict at once
//! and tells the fleet afterwards. So going on alone, when Redis is lost, only drops that condition.
//!
//! When Redis loses data, a node says again what it knows at first hand, and drops what it had only heard.

mod follow;
mod lease;
mod report;

use std::sync::Arc;

use self::lease::Holding;
use super::Machine;
use super::trial::Progress;
use crate::clock::Tick;
use crate::hooks::{Motion, MotionKind, Seat};
use crate::{FleetView, Policy, Scope, State};

/// It outlives its seat, so that a breaker that is shared anew still knows what it had only heard.
#[derive(Debug, Default)]
pub(super) struct Link {
    seat: Option<Arc<Seat>>,
    bell: Bell,
    is_alone: bool,
    generation: Option<u64>,
    active_nodes: u32,
    opening: Option<Followed>,
    /// Whether this node would be open without the fleet's word.
    has_own_grounds: bool,
    /// Its probe failed after another node's had succeeded, so the fleet's closing does not close it.
    is_apart: bool,
    lease: Option<Holding>,
    is_asking: bool,
    order: Standing,
    pending: Pending,
    seen: Seen,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Bell {
    #[default]
    Still,
    Due,
    Rung,
}

/// The fleet's opening.
#[derive(Debug)]
struct Followed {
    node: Arc<str>,
    policy: Option<Arc<Policy>>,
    progress: Progress,
}

/// The latest force or release.
#[derive(Debug, Default)]
struct Standing {
    id: u64,
    node: Option<Arc<str>>,
    /// When it was given, if that was here.
    given_at: Option<Tick>,
}

/// What was done here and is not yet answered. Until it is, the fleet's view is out of date, and is not followed.
#[derive(Debug, Default)]
struct Pending {
    verdict: Option<MotionKind>,
    opening: Option<Motion>,
    has_order: bool,
    reset_at: Option<Tick>,
    /// Whether any of this came after the latest report.
    is_unreported: bool,
}

/// When things last happened.
#[derive(Debug, Default)]
struct Seen {
    calls: u64,
    call: Option<Tick>,
    refusal: Option<Tick>,
    failed_probe: Option<Tick>,
    report: Tick,
}

impl Link {
    /// The policy that governs waits and probes.
    pub fn terms<'a>(link: Option<&'a Self>, own: &'a Policy) -> &'a Policy {
        let opening = link.filter(|link| link.follows_an_opening()).and_then(|link| link.opening.as_ref());
        opening.and_then(|opening| opening.policy.as_deref()).unwrap_or(own)
    }

    /// Where a trial starts from.
    pub fn progress(&self) -> Option<Progress> {
        self.opening.as_ref().map(|opening| opening.progress)
    }

    pub fn follows_an_opening(&self) -> bool {
        self.seat.is_some() && self.opening.is_some()
    }

    pub fn note_trip(&mut self) {
        // A closing that the fleet has not heard of is no longer true.
        self.pending.verdict = None;
        self.ring();
    }

    pub fn note_closing(&mut self) {
        if self.opening.is_some() {
            self.announce().verdict = Some(MotionKind::Close);
        }
        self.forget_opening();
    }

    pub fn note_order(&mut self, now: Tick) {
        self.order.given_at = Some(now);
        self.announce().has_order = true;
    }

    pub fn note_reset(&mut self, now: Tick) {
        self.forget_opening();
        *self.announce() = Pending { reset_at: Some(now), is_unreported: true, ..Pending::default() };
    }

    fn forget_opening(&mut self) {
        (self.opening, self.lease, self.is_apart) = (None, None, false);
        self.ring();
    }

    fn announce(&mut self) -> &mut Pending {
        self.ring();
        self.pending.is_unreported = true;
        &mut self.pending
    }

    fn ring(&mut self) {
        if self.bell == Bell::Still {
            self.bell = Bell::Due;
        }
    }

    fn awaits_answer(&self) -> bool {
        let Pending { verdict, opening, has_order, reset_at, .. } = &self.pending;
        let has_released = self.lease.as_ref().is_some_and(Holding::is_released);
        verdict.is_some() || opening.is_some() || *has_order || reset_at.is_some() || has_released
    }
}

impl Machine {
    pub fn seat(&self) -> Option<&Arc<Seat>> {
        self.link.as_ref()?.seat.as_ref()
    }

    pub fn take_seat(&mut self, seat: Arc<Seat>) {
        let brings_force = self.link.is_none() && self.force.is_some();
        let link = self.link.get_or_insert_default();
        link.seat = Some(seat);
        if brings_force {
            link.note_order(self.now);
        }
    }

    pub fn leave_seat(&mut self) {
        if let Some(link) = &mut self.link {
            (link.seat, link.is_alone) = (None, true);
        }
    }

    pub fn go_alone(&mut self) {
        if let Some(link) = &mut self.link {
            link.is_alone = true;
        }
    }

    /// The seat whose bell is to be rung once the lock is released.
    pub fn take_bell(&mut self) -> Option<Arc<Seat>> {
        let link = self.link.as_mut().filter(|link| link.bell == Bell::Due)?;
        link.bell = Bell::Rung;
        link.seat.clone()
    }

    pub(super) fn fleet_view(&self) -> Option<FleetView> {
        let link = self.link.as_ref()?;
        let node = &link.seat.as_ref()?.node;
        let (opening, opened_by) = match &link.opening {
            Some(opening) => Some((Scope::Fleet, opening.node.clone())),
            None => (self.phase.state() != State::Closed).then(|| (Scope::Node, node.clone())),
        }
        .unzip();
        let orderer = if link.order.given_at.is_some() { Some(node) } else { link.order.node.as_ref() };
        let forced_by = self.force.as_ref().and(orderer).cloned();
        Some(FleetView { node: node.clone(), opening, opened_by, forced_by, active_nodes: link.active_nodes })
    }
}
