//! Brings the machine in line with the fleet.

use super::{FleetOpening, LatestOrder, Pending};
use crate::clock::Span;
use crate::hooks::{Evidence, Opening, Ordered, ProposalKind, View};
use crate::machine::probing::{Probing, Progress};
use crate::machine::{Machine, Phase};
use crate::window::Count;
use crate::{Cause, Mode, Rule, State, Tripped};

impl Machine {
    pub fn take_answer(&mut self, view: &View) {
        let Some(fleet) = &mut self.fleet else { return };
        if !fleet.pending.is_unreported {
            fleet.pending = Pending::default();
            fleet.lease.take_if(|held| held.is_released());
        }
        self.follow(view, true);
    }

    pub fn take_notice(&mut self, view: &View) {
        self.follow(view, false);
    }

    fn follow(&mut self, view: &View, is_answer: bool) {
        let Some(fleet) = self.fleet.as_mut().filter(|fleet| !fleet.awaits_answer()) else { return };
        (fleet.is_alone, fleet.active_nodes) = (false, view.active_nodes);
        let known = fleet.generation.replace(view.generation);
        match &view.opening {
            Some(opening) => {
                self.follow_opening(opening, known != Some(view.generation));
                self.follow_probing(opening, is_answer);
            }
            None => self.follow_closing(view, known),
        }
        self.follow_order(view.order.as_ref());
        self.consider_opening(view);
    }

    fn follow_opening(&mut self, opening: &Opening, has_moved: bool) {
        let arrivals = self.arrivals();
        let Some(fleet) = &mut self.fleet else { return };
        let (now, until) = (self.now, self.now + opening.wait.into());
        let progress = Progress::of(opening.tally, now);
        let followed = FleetOpening { node: opening.node.clone(), policy: opening.policy.clone(), progress };
        let is_first = fleet.opening.replace(followed).is_none();
        if is_first {
            fleet.has_own_evidence = self.phase.state() != State::Closed;
        }
        if is_first || has_moved {
            fleet.lease = None;
            self.backoff.adopt(now, arrivals, opening.level.into(), opening.wait.into());
        }
        match &mut self.phase {
            Phase::Open { until: own } => *own = if fleet.is_isolated { until.max(*own) } else { until },
            Phase::HalfOpen(_) if !is_first && !has_moved => {}
            Phase::HalfOpen(_) if until == now => {
                self.enter(now, Phase::HalfOpen(Probing::default()), Cause::WaitEnded)
            }
            Phase::HalfOpen(_) if !is_first => self.enter(now, Phase::Open { until }, Cause::ProbesFailed),
            _ => {
                let cause = self.adopt_evidence(opening);
                self.enter(now, Phase::Open { until }, cause);
            }
        }
        if matches!(self.phase, Phase::Open { until } if until == now) {
            self.begin_probing(now);
        }
    }

    fn adopt_evidence(&mut self, Opening { node, evidence, .. }: &Opening) -> Cause {
        let sentence = format!("Node {node:?} opened the fleet. {}", evidence.sentence).into();
        let Some(rule) = evidence.rule else { return Cause::Fleet(sentence) };
        let (at, bad_calls, calls) = (self.calendar.date(self.now), evidence.bad_calls, evidence.calls);
        Cause::Tripped(self.last_trip.insert(Tripped { rule, at, bad_calls, calls, sentence }).clone())
    }

    fn follow_probing(&mut self, opening: &Opening, is_answer: bool) {
        let Some(fleet) = &mut self.fleet else { return };
        // The holder's tally is ahead of the fleet's.
        let is_ahead = if is_answer { fleet.take_lease(self.now, opening.lease) } else { fleet.lease.is_some() };
        if let (Phase::HalfOpen(probing), false) = (&mut self.phase, is_ahead) {
            probing.progress = Progress::of(opening.tally, self.now);
        }
        self.review_lease();
    }

    fn follow_closing(&mut self, view: &View, known: Option<u64>) {
        let Some(fleet) = &mut self.fleet else { return };
        fleet.lease = None;
        let was_following = fleet.opening.take().is_some();
        // A closing or reset that was made here has had its effect, and calls may have been counted since.
        let is_news = known.is_some_and(|known| view.generation > known) && (was_following || !view.is_ours);
        if is_news && view.was_reset {
            (fleet.is_isolated, fleet.was_reset) = (false, true);
            self.start_afresh(Cause::Reset);
        } else if self.phase.state() == State::Closed || fleet.is_isolated {
            // The fleet's closing changes nothing here.
        } else if is_news {
            self.close(self.now, Cause::Fleet("Another node closed the fleet.".into()));
        } else if was_following && !fleet.has_own_evidence {
            self.close(self.now, Cause::Fleet("Redis no longer holds the fleet's opening.".into()));
        } else if known != Some(view.generation) {
            // This node's vote to open belongs to another generation, so it is sent again.
            fleet.wake();
        }
    }

    fn follow_order(&mut self, order: Option<&Ordered>) {
        let Some(fleet) = &mut self.fleet else { return };
        let (id, is_ours) = order.map_or((0, false), |order| (order.id, order.is_ours));
        let was_ours = fleet.order.given_at.is_some();
        if was_ours && id < fleet.order.id && (self.force.is_some() || order.is_some()) {
            fleet.order.id = 0;
            fleet.announce().has_order = true;
        } else if is_ours && was_ours {
            fleet.order.id = id;
        } else if id != fleet.order.id || was_ours {
            fleet.order = LatestOrder { id, node: order.map(|order| order.node.clone()), given_at: None };
            match order.and_then(|order| order.force.clone()) {
                Some(force) => self.impose_force(force.state, force.reason, force.lasting.map(Span::from)),
                None => self.lift_force(),
            }
        }
    }

    /// Proposes to open the fleet on the summed counts, or because another writer opened the plain key.
    fn consider_opening(&mut self, view: &View) {
        let evidence = match (&self.phase, view.sums) {
            _ if self.policy.mode == Mode::Observe || self.force.is_some() => return,
            _ if view.is_tripped_outside => {
                Evidence { sentence: "Another writer set the plain key to OPEN.".into(), ..Evidence::default() }
            }
            (Phase::Closed { .. }, Some(sums)) => {
                let rules = &mut self.rules;
                let sums = [(Rule::Failures, sums.failures), (Rule::Rate, sums.rate), (Rule::Slow, sums.slow)];
                let judge = |(kind, (calls, bad))| rules.first(kind)?.judge(Count { calls, bad });
                let Some(breach) = sums.into_iter().find_map(judge) else { return };
                let sentence = format!("Summed over {} active nodes, {}", view.active_nodes, rules.explain(&breach));
                let Count { calls, bad } = breach.count;
                Evidence { rule: Some(breach.rule), bad_calls: bad, calls, sentence: sentence.into() }
            }
            _ => return,
        };
        let mut growth = self.backoff.clone();
        let wait = growth.grow(self.now, self.arrivals(), &self.policy.open_for);
        let proposal = self.draft(ProposalKind::Open, wait, &growth, evidence);
        if let Some(fleet) = &mut self.fleet {
            fleet.announce().opening = Some(proposal);
        }
    }
}
