//! Says what the machine has seen and done.

use super::Bell;
use crate::clock::{Span, Tick};
use crate::hooks::{Counts, Evidence, Motion, MotionKind, Order, Override, Report};
use crate::machine::wait::Wait;
use crate::machine::{Machine, Phase};
use crate::{Mode, State};

/// A node is active for this long after a call.
const ACTIVE_FOR: Span = Span::secs(10);

impl Machine {
    pub fn report(&mut self, in_flight: u64) -> Option<Report> {
        let (now, wants_lease) = (self.now, self.wants_lease());
        let (ended, link) = (&self.calls, self.link.as_mut()?);
        let calls = ended.success + ended.failure + ended.timeout + ended.ignored + self.refused.total() + in_flight;
        if calls != link.seen.calls {
            (link.seen.calls, link.seen.call) = (calls, Some(now));
        }
        (link.bell, link.pending.is_unreported, link.seen.report) = (Bell::Still, false, now);
        link.is_asking = wants_lease;

        let is_voter = self.policy.mode == Mode::Enforce;
        let is_active = is_voter && link.seen.call.is_some_and(|at| now - at < ACTIVE_FOR);
        let (counts, bad_calls) = match &mut self.phase {
            Phase::Closed { rules, .. } if is_voter => (rules.counts(now, is_active), rules.bad_calls()),
            _ => (Counts::default(), 0),
        };
        let link = self.link.as_ref()?;
        let ago = |at: Tick| (now - at).duration();
        let order = link.order.given_at.filter(|_| link.pending.has_order);
        Some(Report {
            policy: self.policy.clone(),
            generation: link.generation,
            is_at_rest: self.is_at_rest(),
            calls,
            bad_calls,
            is_active,
            counts,
            is_apart: link.is_apart,
            wants_lease,
            failed_ago: link.seen.failed_probe.map(ago),
            motion: is_voter.then(|| self.motion()).flatten(),
            claim: link.lease.as_ref().map(|held| held.claim(self.tally())),
            order: order.map(|at| Order { age: ago(at), force: self.force_in_effect() }),
            reset_ago: link.pending.reset_at.map(ago),
        })
    }

    fn motion(&self) -> Option<Motion> {
        let link = self.link.as_ref()?;
        let has_tripped = self.phase.state() != State::Closed && link.opening.is_none() && !link.is_apart;
        if link.pending.opening.is_some() {
            return link.pending.opening.clone();
        }
        let kind = link.pending.verdict.or(has_tripped.then_some(MotionKind::Vote))?;
        let evidence = self.last_trip.as_ref().map(|trip| {
            let sentence = trip.sentence.clone();
            Evidence { rule: Some(trip.rule), bad_calls: trip.bad_calls, calls: trip.calls, sentence }
        });
        let wait = self.next_probe_in(self.now).unwrap_or_default();
        Some(self.draft(kind, wait, &self.wait, evidence.unwrap_or_default()))
    }

    pub(super) fn draft(&self, kind: MotionKind, wait: Span, growth: &Wait, evidence: Evidence) -> Motion {
        let is_paced = self.policy.half_open.per_wait.is_some();
        Motion { kind, wait: wait.duration(), level: growth.level().duration(), is_paced, evidence }
    }

    fn force_in_effect(&self) -> Option<Override> {
        let (force, until) = self.force.as_ref()?;
        let lasting = (*until != Tick::NEVER).then(|| (*until - self.now).duration());
        Some(Override { state: force.state, reason: force.reason.clone(), lasting })
    }
}
