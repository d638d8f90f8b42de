//! All that the core transitions tell the fleet, and ask of it. For a breaker that is not shared, it changes nothing.

use super::FleetOpening;
use crate::Outcome;
use crate::clock::Tick;
use crate::machine::Machine;
use crate::machine::probing::{Progress, Recovery};

/// What has just happened on this node.
pub(in crate::machine) enum Change {
    Tripped,
    /// A call was refused because the breaker is open or half-open.
    Refused,
    ProbeSent,
    /// A probe ended without closing or reopening the breaker.
    ProbeReturned,
    Reopened,
    Closed,
    /// An operator forced or released the breaker.
    Ordered,
    Reset,
}

impl Machine {
    pub(in crate::machine) fn notify_fleet(&mut self, change: Change) {
        let Some(fleet) = &mut self.fleet else { return };
        match change {
            Change::Tripped => fleet.note_trip(),
            Change::Refused => self.note_refusal(),
            Change::ProbeSent => fleet.note_probe(self.now),
            Change::ProbeReturned => self.review_lease(),
            Change::Reopened => fleet.note_reopening(),
            Change::Closed => fleet.note_closing(),
            Change::Ordered => fleet.note_order(self.now),
            Change::Reset if fleet.membership.is_none() => fleet.forget_all_but_order(),
            Change::Reset => fleet.note_reset(self.now),
        }
    }

    pub fn take_fleet_reset(&mut self) -> bool {
        self.fleet.as_mut().is_some_and(|fleet| std::mem::take(&mut fleet.was_reset))
    }

    /// An opening of the fleet follows the policy of the node that caused it.
    pub(in crate::machine) fn recovery(&self) -> Recovery {
        let opening = self.fleet_opening().filter(|_| self.follows_fleet_opening());
        opening.and_then(|opening| opening.policy.as_deref()).unwrap_or(&self.policy).into()
    }

    pub(in crate::machine) fn follows_fleet_opening(&self) -> bool {
        self.membership().is_some() && self.fleet_opening().is_some()
    }

    pub(in crate::machine) fn fleet_allows_probe(&self) -> bool {
        self.fleet.as_ref().is_none_or(|fleet| fleet.may_probe(self.now))
    }

    /// What other nodes' probes have already shown.
    pub(in crate::machine) fn fleet_progress(&self) -> Progress {
        self.fleet_opening().map(|opening| opening.progress).unwrap_or_default()
    }

    /// False for a probe that failed where another node's had just succeeded. That reopens this node alone.
    pub(in crate::machine) fn fleet_tallies_probe(&mut self, at: Tick, outcome: Outcome, progress: Progress) -> bool {
        self.fleet.as_mut().is_none_or(|fleet| !fleet.note_outcome(at, outcome, progress))
    }

    fn fleet_opening(&self) -> Option<&FleetOpening> {
        self.fleet.as_ref()?.opening.as_ref()
    }
}
