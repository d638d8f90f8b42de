//! Brings the machine in line with the fleet.

use super::{Followed, Pending, Standing};
use crate::clock::Span;
use crate::hooks::{Evidence, MotionKind, Opening, Ordered, View};
use crate::machine::rules::Finding;
use crate::machine::trial::{Progress, Trial};
use crate::machine::{Machine, Phase};
use crate::{Cause, Mode, State, Tripped};

impl Machine {
    pub fn take_answer(&mut self, view: &View) {
        let Some(link) = &mut self.link else { return };
        if !link.pending.is_unreported {
            link.pending = Pending::default();
            link.lease.take_if(|held| held.is_released());
        }
        self.follow(view, true);
    }

    pub fn take_notice(&mut self, view: &View) {
        self.follow(view, false);
    }

    fn follow(&mut self, view: &View, is_answer: bool) {
        let Some(link) = self.link.as_mut().filter(|link| !link.awaits_answer()) else { return };
        (link.is_alone, link.active_nodes) = (false, view.active_nodes);
        let known = link.generation.replace(view.generation);
        match &view.opening {
            Some(opening) => {
                self.follow_opening(opening, known != Some(view.generation));
                self.follow_trial(opening, is_answer);
            }
            None => self.follow_closing(view, known),
        }
        self.follow_order(view.order.as_ref());
        self.consider_opening(view);
    }

    fn follow_opening(&mut self, opening: &Opening, has_moved: bool) {
        let Some(link) = &mut self.link else { return };
        let (now, until) = (self.now, self.now + opening.wait.into());
        let progress = Progress::of(opening.tally, now);
        let followed = Followed { node: opening.node.clone(), policy: opening.policy.clone(), progress };
        let is_first = link.opening.replace(followed).is_none();
        if is_first {
            link.has_own_grounds = self.phase.state() != State::Closed;
        }
        if is_first || has_moved {
            link.lease = None;
            self.wait.adopt(opening.level.into());
        }
        match &mut self.phase {
            Phase::Open { until: own } => *own = if link.is_apart { until.max(*own) } else { until },
            Phase::HalfOpen(_) if !is_first && !has_moved => {}
            Phase::HalfOpen(_) if until == now => self.enter(now, Phase::HalfOpen(Trial::default()), Cause::WaitEnded),
            Phase::HalfOpen(_) if !is_first => self.enter(now, Phase::Open { until }, Cause::ProbesFailed),
            _ => {
                let cause = self.adopt_grounds(opening);
                self.enter(now, Phase::Open { until }, cause);
            }
        }
        if matches!(self.phase, Phase::Open { until } if until == now) {
            self.begin_trial(now);
        }
    }

    fn adopt_grounds(&mut self, Opening { node, evidence, .. }: &Opening) -> Cause {
        let sentence = format!("Node {node:?} opened the fleet. {}", evidence.sentence).into();
        let Some(rule) = evidence.rule else { return Cause::Fleet(sentence) };
        let (at, bad_calls, calls) = (self.calendar.date(self.now), evidence.bad_calls, evidence.calls);
        Cause::Tripped(self.last_trip.insert(Tripped { rule, at, bad_calls, calls, sentence }).clone())
    }

    fn follow_trial(&mut self, opening: &Opening, is_answer: bool) {
        let Some(link) = &mut self.link else { return };
        // The holder's tally is ahead of the fleet's.
        let is_ahead = if is_answer { link.take_lease(self.now, opening.lease) } else { link.lease.is_some() };
        if let (Phase::HalfOpen(trial), false) = (&mut self.phase, is_ahead) {
            trial.progress = Progress::of(opening.tally, self.now);
        }
        self.review_lease();
    }

    fn follow_closing(&mut self, view: &View, known: Option<u64>) {
        let Some(link) = &mut self.link else { return };
        link.lease = None;
        let was_following = link.opening.take().is_some();
        // A closing or reset that was made here has had its effect, and calls may have been counted since.
        let is_ruling = known.is_some_and(|known| view.generation > known) && (was_following || !view.is_ours);
        if is_ruling && view.was_reset {
            link.is_apart = false;
            self.start_afresh(Cause::Reset);
        } else if self.phase.state() == State::Closed || link.is_apart {
            // The fleet's closing changes nothing here.
        } else if is_ruling {
            self.close(self.now, Cause::Fleet("Another node closed the fleet.".into()));
        } else if was_following && !link.has_own_grounds {
            self.close(self.now, Cause::Fleet("Redis no longer holds the fleet's opening.".into()));
        } else if known != Some(view.generation) {
            // Its vote was cast in another generation, or in none.
            link.ring();
        }
    }

    fn follow_order(&mut self, order: Option<&Ordered>) {
        let Some(link) = &mut self.link else { return };
        let (id, is_ours) = order.map_or((0, false), |order| (order.id, order.is_ours));
        let was_ours = link.order.given_at.is_some();
        if was_ours && id < link.order.id && (self.force.is_some() || order.is_some()) {
            link.order.id = 0;
            link.announce().has_order = true;
        } else if is_ours && was_ours {
            link.order.id = id;
        } else if id != link.order.id || was_ours {
            link.order = Standing { id, node: order.map(|order| order.node.clone()), given_at: None };
            match order.and_then(|order| order.force.clone()) {
                Some(force) => self.impose_force(force.state, force.reason, force.lasting.map(Span::from)),
                None => self.lift_force(),
            }
        }
    }

    /// Moves to open the fleet on grounds that no node has alone.
    fn consider_opening(&mut self, view: &View) {
        let evidence = match (&self.phase, view.sums) {
            _ if self.policy.mode == Mode::Observe || self.force.is_some() => return,
            _ if view.is_tripped_outside => {
                Evidence { sentence: "Another writer set the plain key to OPEN.".into(), ..Evidence::default() }
            }
            (Phase::Closed { rules, .. }, Some(sums)) => {
                let Some(Finding { rule, count, sentence }) = rules.judge(sums) else { return };
                let sentence = format!("Summed over {} active nodes, {sentence}", view.active_nodes).into();
                Evidence { rule: Some(rule), bad_calls: count.bad, calls: count.calls, sentence }
            }
            _ => return,
        };
        let mut growth = self.wait.clone();
        let wait = growth.grow(self.now, &self.policy.open_for);
        let motion = self.draft(MotionKind::Open, wait, &growth, evidence);
        if let Some(link) = &mut self.link {
            link.announce().opening = Some(motion);
        }
    }
}
