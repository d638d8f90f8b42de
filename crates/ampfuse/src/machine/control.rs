//! What an operator can do to the machine, and see of it.

use std::sync::Arc;

use super::{Change, Machine, Phase, Rules};
use crate::clock::{Span, Tick};
use crate::{Cause, EventKind, Force, Policy, Snapshot, State, Trip};

impl Machine {
    pub fn force(&mut self, state: State, reason: Arc<str>, lasting: Option<Span>) {
        self.impose_force(state, reason, lasting);
        self.notify_fleet(Change::Ordered);
    }

    pub fn release(&mut self) {
        self.lift_force();
        self.notify_fleet(Change::Ordered);
    }

    pub fn reset(&mut self) {
        self.reset_beneath_force();
        // A breaker outside its fleet must not later lift a force that it has never seen.
        if self.force.is_some() || self.membership().is_some() {
            self.release();
        }
    }

    pub fn reset_beneath_force(&mut self) {
        self.start_afresh(Cause::Reset);
        self.notify_fleet(Change::Reset);
    }

    pub(super) fn impose_force(&mut self, state: State, reason: Arc<str>, lasting: Option<Span>) {
        let until = lasting.map(|lasting| self.now + lasting);
        let force = Force {
            state,
            reason,
            until: until.map(|until| self.calendar.date(until)),
            lasting: lasting.map(Span::duration),
        };
        self.set_force(self.now, Some((force, until.unwrap_or(Tick::NEVER))), false);
    }

    pub(super) fn lift_force(&mut self) {
        if self.force.is_some() {
            self.set_force(self.now, None, false);
        }
    }

    pub(super) fn start_afresh(&mut self, cause: Cause) {
        self.backoff.forget();
        self.rules = Rules::new(&self.policy.trip);
        self.rules.restart(&self.policy.trip, self.load.streaming);
        self.throttle.clear("It was reset.");
        self.enter(self.now, Phase::Closed { ramp: None }, cause);
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn set_policy(&mut self, policy: Policy) {
        if policy == self.policy {
            return;
        }
        let is_turned_off = policy.trip == Trip::off() && self.policy.trip != Trip::off();
        self.policy = policy;
        self.rules.reconfigure(&self.policy.trip);
        self.throttle.reconfigure(&self.policy);
        for change in self.limits.reconfigure(self.now, &self.policy) {
            self.announce(self.now, EventKind::Limit(change));
        }
        let latest_probe = self.now + self.policy.open_for.max.into();
        let follows_fleet = self.follows_fleet_opening();
        match &mut self.phase {
            Phase::Closed { .. } => {}
            _ if is_turned_off => {
                self.start_afresh(Cause::TripTurnedOff);
                self.notify_fleet(Change::Closed);
            }
            // The fleet's opening keeps the policy of the node that caused it.
            _ if follows_fleet => {}
            // An operator who shortens the wait during an outage expects it to apply to that outage.
            Phase::Open { until } => *until = (*until).min(latest_probe),
            Phase::HalfOpen(probing) => probing.resume_by(latest_probe),
        }
    }

    pub fn snapshot(&self, in_flight: u64) -> Snapshot {
        Snapshot {
            name: self.name.clone(),
            state: self.state(),
            forced: self.force.as_ref().map(|(force, _)| force.clone()),
            throttle: self.throttle.show(self.now, &self.calendar).filter(|_| self.force.is_none()),
            calls: self.calls,
            refused: self.refused,
            transitions: self.transitions,
            in_flight,
            timeout: self.limits.timeout().finite(),
            concurrency_limit: self.limits.concurrency(),
            limit_changes: self.limits.changes(),
            last_timeout_change: self.limits.last_timeout_change(),
            last_concurrency_change: self.limits.last_concurrency_change(),
            next_probe_in: self.next_probe_in(self.now).filter(|_| self.force.is_none()).map(Span::duration),
            last_trip: self.last_trip.clone(),
            fleet: self.fleet_view(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.force.is_none()
            && match &self.phase {
                Phase::Closed { .. } => !self.throttle.is_limiting(),
                Phase::Open { .. } => false,
                Phase::HalfOpen(probing) => probing.is_abandoned(self.now),
            }
    }

    /// Whether it is closed and not forced.
    pub fn is_at_rest(&self) -> bool {
        self.force.is_none() && self.state() == State::Closed
    }
}
