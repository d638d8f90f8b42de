//! How `ampfuse-redis` drives a breaker. Nothing here is covered by the compatibility promise.
//!
//! Sharing a breaker does not replace its state machine. The driver asks it for a [`Report`] and hands it a [`View`],
//! each under the breaker's lock for a moment, and the breaker wakes the driver when it has news that should not wait.

mod report;
mod view;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::report::{Claim, Counts, Evidence, Order, Override, Proposal, ProposalKind, Report, Tally};
pub use self::view::{Lease, Opening, Ordered, View};
use crate::Breaker;
use crate::breaker::WeakBreaker;
use crate::machine::Machine;

/// A breaker's place in a fleet.
pub struct Membership {
    /// Tells this process's fleets apart.
    pub fleet: u64,
    /// This node's name.
    pub node: Arc<str>,
    /// How long a lease lasts unless it is renewed.
    pub lease_term: Duration,
    /// Asks for a sync now. It is called outside the lock, at most once between reports, and must not block.
    pub waker: Box<dyn Fn(&Breaker) + Send + Sync>,
}

impl fmt::Debug for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Membership").field("node", &self.node).finish_non_exhaustive()
    }
}

/// A driver's handle on a breaker. It does not keep the breaker alive, and stops working if that is shared anew.
#[derive(Debug)]
pub struct FleetHandle {
    breaker: WeakBreaker,
    membership: Arc<Membership>,
}

impl FleetHandle {
    /// Shares `breaker`, in place of any earlier sharing.
    pub fn join(breaker: &Breaker, membership: Membership) -> Self {
        let membership = Arc::new(membership);
        breaker.with_machine(|machine| machine.join_fleet(membership.clone()));
        Self { breaker: breaker.downgrade(), membership }
    }

    /// Stops sharing `breaker`, if it is shared with `fleet`.
    pub fn leave(breaker: &Breaker, fleet: u64) {
        breaker.with_machine(|machine| {
            if machine.membership().is_some_and(|membership| membership.fleet == fleet) {
                machine.leave_fleet();
            }
        });
    }

    /// What the breaker has to tell, or `None` once it is dropped or no longer shared through this handle.
    pub fn report(&self) -> Option<Report> {
        self.with_machine(|machine, breaker| machine.report(breaker.in_flight()))?
    }

    /// Hands over the fleet's answer to the latest report.
    pub fn answer(&self, view: &View) {
        self.with_machine(|machine, _| machine.take_answer(view));
    }

    /// Hands over a change that the fleet made unasked.
    pub fn notify(&self, view: &View) {
        self.with_machine(|machine, _| machine.take_notice(view));
    }

    /// Lets the breaker probe without a lease until it next hears from the fleet.
    pub fn go_alone(&self) {
        self.with_machine(|machine, _| machine.go_alone());
    }

    fn with_machine<T>(&self, act: impl FnOnce(&mut Machine, &Breaker) -> T) -> Option<T> {
        let breaker = self.breaker.upgrade()?;
        breaker.with_machine(|machine| {
            machine
                .membership()
                .is_some_and(|membership| Arc::ptr_eq(membership, &self.membership))
                .then(|| act(machine, &breaker))
        })
    }
}

impl Drop for FleetHandle {
    fn drop(&mut self) {
        self.with_machine(|machine, _| machine.leave_fleet());
    }
}
