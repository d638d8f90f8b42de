//! Builds the [`Report`] that a shared breaker sends to its fleet.

use super::Wake;
use crate::clock::{Span, Tick};
use crate::hooks::{Counts, Evidence, Order, Override, Proposal, ProposalKind, Report};
use crate::machine::backoff::Backoff;
use crate::machine::{Machine, Phase};
use crate::{Mode, Rule, State};

/// A node is active for this long after a call.
const ACTIVE_FOR: Span = Span::secs(10);

impl Machine {
    pub fn report(&mut self, in_flight: u64) -> Option<Report> {
        let (now, wants_lease) = (self.now, self.wants_lease());
        let calls = self.arrivals() + in_flight;
        let fleet = self.fleet.as_mut()?;
        if calls != fleet.seen.calls {
            (fleet.seen.calls, fleet.seen.call) = (calls, Some(now));
        }
        (fleet.wake_state, fleet.pending.is_unreported, fleet.seen.report) = (Wake::Idle, false, now);
        fleet.is_asking = wants_lease;

        let is_voter = self.policy.mode == Mode::Enforce;
        let is_active = is_voter && fleet.seen.call.is_some_and(|at| now - at < ACTIVE_FOR);
        let (counts, bad_calls) = match self.phase {
            Phase::Closed { .. } if is_voter => {
                let rules = &mut self.rules;
                let [failures, rate, slow] = [Rule::Failures, Rule::Rate, Rule::Slow].map(|kind| {
                    let count = rules.first(kind).map(|rule| rule.count(now, is_active)).unwrap_or_default();
                    (count.calls, count.bad)
                });
                (Counts { failures, rate, slow }, rules.bad_calls())
            }
            _ => (Counts::default(), 0),
        };
        let fleet = self.fleet.as_ref()?;
        let ago = |at: Tick| (now - at).duration();
        let order = fleet.order.given_at.filter(|_| fleet.pending.has_order);
        Some(Report {
            policy: self.policy.clone(),
            generation: fleet.generation,
            is_at_rest: self.is_at_rest(),
            calls,
            in_flight,
            bad_calls,
            is_active,
            counts,
            is_isolated: fleet.is_isolated,
            wants_lease,
            failed_ago: fleet.seen.failed_probe.map(ago),
            proposal: is_voter.then(|| self.proposal()).flatten(),
            claim: fleet.lease.as_ref().map(|held| held.claim(self.tally())),
            order: order.map(|at| Order { age: ago(at), force: self.force_in_effect() }),
            reset_ago: fleet.pending.reset_at.map(ago),
        })
    }

    fn proposal(&self) -> Option<Proposal> {
        let fleet = self.fleet.as_ref()?;
        let has_tripped = self.phase.state() != State::Closed && fleet.opening.is_none() && !fleet.is_isolated;
        if fleet.pending.opening.is_some() {
            return fleet.pending.opening.clone();
        }
        let kind = fleet.pending.verdict.or(has_tripped.then_some(ProposalKind::Vote))?;
        let evidence = self.last_trip.as_ref().map(|trip| {
            let sentence = trip.sentence.clone();
            Evidence { rule: Some(trip.rule), bad_calls: trip.bad_calls, calls: trip.calls, sentence }
        });
        let wait = self.next_probe_in(self.now).unwrap_or_default();
        Some(self.draft(kind, wait, &self.backoff, evidence.unwrap_or_default()))
    }

    pub(super) fn draft(&self, kind: ProposalKind, wait: Span, growth: &Backoff, evidence: Evidence) -> Proposal {
        let is_paced = self.policy.half_open.per_wait.is_some();
        Proposal { kind, wait: wait.duration(), level: growth.level().duration(), is_paced, evidence }
    }

    fn force_in_effect(&self) -> Option<Override> {
        let (force, until) = self.force.as_ref()?;
        let lasting = (*until != Tick::NEVER).then(|| (*until - self.now).duration());
        Some(Override { state: force.state, reason: force.reason.clone(), lasting })
    }
}
