//! What an operator can do to the machine, and see of it.

use std::sync::Arc;

use super::{Link, Machine, Phase};
use crate::clock::{Span, Tick};
use crate::{Cause, EventKind, Force, Policy, Snapshot, State, Trip};

impl Machine {
    pub fn force(&mut self, state: State, reason: Arc<str>, lasting: Option<Span>) {
        self.impose_force(state, reason, lasting);
        self.order_fleet();
    }

    pub fn release(&mut self) {
        self.lift_force();
        self.order_fleet();
    }

    pub fn reset(&mut self) {
        let now = self.now;
        self.start_afresh(Cause::Reset);
        self.tell_fleet(|link| link.note_reset(now));
        self.release();
    }

    fn order_fleet(&mut self) {
        let now = self.now;
        self.tell_fleet(|link| link.note_order(now));
    }

    pub(super) fn impose_force(&mut self, state: State, reason: Arc<str>, lasting: Option<Span>) {
        let until = lasting.map(|lasting| self.now + lasting);
        let force = Force { state, reason, until: until.map(|until| self.calendar.date(until)) };
        self.set_force(self.now, Some((force, until.unwrap_or(Tick::NEVER))));
    }

    pub(super) fn lift_force(&mut self) {
        if self.force.is_some() {
            self.set_force(self.now, None);
        }
    }

    pub(super) fn start_afresh(&mut self, cause: Cause) {
        self.wait.forget();
        self.enter(self.now, Phase::closed(&self.policy, None), cause);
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
        for change in self.limits.reconfigure(self.now, &self.policy) {
            self.announce(self.now, EventKind::Limit(change));
        }
        let latest_probe = self.now + self.policy.open_for.max.into();
        match &mut self.phase {
            Phase::Closed { rules, .. } => rules.reconfigure(&self.policy.trip),
            _ if is_turned_off => {
                self.start_afresh(Cause::TripTurnedOff);
                self.tell_fleet(Link::note_closing);
            }
            // The fleet's opening keeps the policy of the node that caused it.
            _ if self.link.as_ref().is_some_and(|link| link.follows_an_opening()) => {}
            // Whoever shortens the wait during an outage means this outage too.
            Phase::Open { until } => *until = (*until).min(latest_probe),
            Phase::HalfOpen(trial) => trial.resume_by(latest_probe),
        }
    }

    pub fn snapshot(&self, in_flight: u64) -> Snapshot {
        Snapshot {
            name: self.name.clone(),
            state: self.state(),
            forced: self.force.as_ref().map(|(force, _)| force.clone()),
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

    /// Whether dropping the breaker would lose nothing but counts.
    pub fn is_at_rest(&self) -> bool {
        self.force.is_none() && self.state() == State::Closed
    }
}
