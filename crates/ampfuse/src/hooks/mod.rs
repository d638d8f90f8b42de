//! How `ampfuse-redis` drives a breaker. Nothing here is covered by the compatibility promise.
//!
//! A shared breaker stays the one machine that it was. Its driver asks it for a [`Report`] and hands it a [`View`],
//! each under the breaker's lock for a moment, and the breaker rings a bell when it has news that should not wait.

mod report;
mod view;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::report::{Claim, Counts, Evidence, Motion, MotionKind, Order, Override, Report, Tally};
pub use self::view::{Lease, Opening, Ordered, View};
use crate::Breaker;
use crate::breaker::WeakBreaker;
use crate::machine::Machine;

/// A breaker's place in a fleet.
pub struct Seat {
    /// Tells this process's fleets apart.
    pub fleet: u64,
    /// This node's name.
    pub node: Arc<str>,
    /// How long a lease lasts unless it is renewed.
    pub lease_term: Duration,
    /// Asks for a sync now. It is called outside the lock, at most once between reports, and must not block.
    pub bell: Box<dyn Fn() + Send + Sync>,
}

impl fmt::Debug for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seat").field("node", &self.node).finish_non_exhaustive()
    }
}

/// A driver's hold on a breaker. It does not keep the breaker alive, and goes slack if the breaker is shared anew.
#[derive(Debug)]
pub struct Tether {
    breaker: WeakBreaker,
    seat: Arc<Seat>,
}

impl Tether {
    /// Shares `breaker`, in place of any earlier sharing.
    pub fn tie(breaker: &Breaker, seat: Seat) -> Self {
        let seat = Arc::new(seat);
        breaker.with_machine(|machine| machine.take_seat(seat.clone()));
        Self { breaker: breaker.downgrade(), seat }
    }

    /// Stops sharing `breaker`, if it is shared with `fleet`.
    pub fn untie(breaker: &Breaker, fleet: u64) {
        breaker.with_machine(|machine| {
            if machine.seat().is_some_and(|seat| seat.fleet == fleet) {
                machine.leave_seat();
            }
        });
    }

    /// What the breaker has to tell, or `None` once the tether is slack.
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
            machine.seat().is_some_and(|seat| Arc::ptr_eq(seat, &self.seat)).then(|| act(machine, &breaker))
        })
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        self.with_machine(|machine, _| machine.leave_seat());
    }
}
