//! The state machine. It does no I/O and takes no lock, and is handed the time.
//!
//! Every operation begins with [`Machine::advance`], which makes the transitions that time alone has caused. This
//! file holds the states and the moves between them; `calls` admits and settles calls, `control` serves operators, and
//! `fleet` keeps a shared breaker in step with its peers.

mod calls;
mod control;
mod fleet;
mod hang;
mod ramp;
mod rules;
mod trial;
mod wait;
mod window;

use std::mem;
use std::sync::Arc;

pub(crate) use self::calls::{Ending, Role, Ticket};
use self::fleet::Link;
use self::hang::HangWatch;
use self::ramp::Ramp;
use self::rules::{Finding, Rules};
use self::trial::{Probe, Ruling, Trial};
use self::wait::Wait;
pub(crate) use self::window::Window;
use crate::clock::{Clock, Span, Tick};
use crate::limits::Limits;
use crate::{Calls, Cause, Event, EventKind, Force, Outcome, Policy, Refusals, State, Transitions, Tripped};

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one per breaker, and it is nearly always the large one")]
enum Phase {
    Closed { rules: Rules, ramp: Option<Ramp> },
    Open { until: Tick },
    HalfOpen(Trial),
}

impl Phase {
    fn closed(policy: &Policy, ramp: Option<Ramp>) -> Self {
        Self::Closed { rules: Rules::new(&policy.trip), ramp }
    }

    fn state(&self) -> State {
        match self {
            Self::Closed { .. } => State::Closed,
            Self::Open { .. } => State::Open,
            Self::HalfOpen(_) => State::HalfOpen,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Machine {
    name: Arc<str>,
    /// Only gives dates to what is shown.
    calendar: Clock,
    policy: Policy,
    now: Tick,
    phase: Phase,
    /// Counts the phases. A call votes only in the one that admitted it.
    generation: u64,
    /// A force and its expiry. It hides the phase, which goes on beneath it.
    force: Option<(Force, Tick)>,
    wait: Wait,
    hang: HangWatch,
    limits: Limits,
    calls: Calls,
    refused: Refusals,
    transitions: Transitions,
    last_trip: Option<Tripped>,
    events_sent: u64,
    outbox: Vec<Event>,
    link: Option<Box<Link>>,
}

impl Machine {
    pub fn new(name: Arc<str>, policy: Policy, calendar: Clock, seed: u64) -> Self {
        Self {
            name,
            calendar,
            now: Tick(0),
            phase: Phase::closed(&policy, None),
            generation: 0,
            force: None,
            wait: Wait::new(seed),
            hang: HangWatch::default(),
            limits: Limits::new(&policy),
            calls: Calls::default(),
            refused: Refusals::default(),
            transitions: Transitions::default(),
            last_trip: None,
            events_sent: 0,
            outbox: Vec::new(),
            link: None,
            policy,
        }
    }

    /// Brings the machine to `now`, making each transition at the moment when it was due.
    pub fn advance(&mut self, now: Tick, in_flight: impl FnOnce() -> u64) {
        let now = self.now.max(now);
        self.now = now;
        if let Some(&(_, until)) = self.force.as_ref().filter(|(_, until)| *until <= now) {
            // What fell due before the force ended happened under it, however late that is noticed.
            self.advance_phase(Tick(until.0.saturating_sub(1)));
            self.set_force(until, None);
        }
        self.advance_phase(now);
        for change in self.limits.advance(now, in_flight) {
            self.announce(now, EventKind::Limit(change));
        }
    }

    fn advance_phase(&mut self, now: Tick) {
        loop {
            match &mut self.phase {
                Phase::Closed { ramp, .. } => {
                    ramp.take_if(|ramp| self.policy.ramp.is_none_or(|length| ramp.is_over(now, length.into())));
                    break;
                }
                &mut Phase::Open { until } if until <= now => self.begin_trial(until),
                Phase::HalfOpen(trial) if let Some(probe) = trial.overdue(now) => {
                    self.conclude_probe(probe.deadline, probe, Outcome::Timeout, Cause::ProbeExpired);
                }
                _ => break,
            }
        }
    }

    /// The state that callers meet.
    pub fn state(&self) -> State {
        self.force.as_ref().map_or(self.phase.state(), |(force, _)| force.state)
    }

    /// The events since this was last called, for delivery once the lock is released.
    pub fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.outbox)
    }

    fn next_probe_in(&self, now: Tick) -> Option<Span> {
        match &self.phase {
            Phase::Closed { .. } => None,
            Phase::Open { until } => Some(*until - now),
            Phase::HalfOpen(trial) => trial.next_probe_in(now),
        }
    }

    fn trip(&mut self, Finding { rule, count, sentence }: Finding) {
        let at = self.calendar.date(self.now);
        let tripped = Tripped { rule, at, bad_calls: count.bad, calls: count.calls, sentence: sentence.into() };
        self.last_trip = Some(tripped.clone());
        self.open(self.now, Cause::Tripped(tripped));
        self.tell_fleet(Link::note_trip);
    }

    fn begin_trial(&mut self, at: Tick) {
        let progress = self.link.as_deref().and_then(Link::progress).unwrap_or_default();
        self.enter(at, Phase::HalfOpen(Trial::resume(progress)), Cause::WaitEnded);
    }

    fn conclude_probe(&mut self, at: Tick, probe: Probe, outcome: Outcome, if_failed: Cause) {
        let Phase::HalfOpen(trial) = &mut self.phase else { return };
        if !trial.take_back(probe) {
            return;
        }
        let vote = if self.force.is_some() { Outcome::Ignored } else { outcome };
        let is_apart = self.link.as_mut().is_some_and(|link| link.note_outcome(at, vote, trial));
        let rules = &Link::terms(self.link.as_deref(), &self.policy).half_open;
        match if is_apart { Some(Ruling::Reopen) } else { trial.count(vote, rules) } {
            Some(Ruling::Close) => {
                self.close(at, Cause::ProbesSucceeded);
                self.tell_fleet(Link::note_closing);
            }
            Some(Ruling::Reopen) => {
                self.open(at, if_failed);
                self.tell_fleet(Link::note_reopening);
            }
            None => self.review_lease(),
        }
    }

    fn close(&mut self, at: Tick, cause: Cause) {
        self.wait.note_closing(at);
        let ramp = self.policy.ramp.map(|_| Ramp::begin(at));
        self.enter(at, Phase::closed(&self.policy, ramp), cause);
    }

    fn open(&mut self, at: Tick, cause: Cause) {
        let until = at + self.wait.grow(at, &Link::terms(self.link.as_deref(), &self.policy).open_for);
        self.enter(at, Phase::Open { until }, cause);
    }

    fn enter(&mut self, at: Tick, phase: Phase, cause: Cause) {
        let (from, to) = (mem::replace(&mut self.phase, phase).state(), self.phase.state());
        self.generation += 1;
        self.limits.forget_votes();
        if from != to {
            self.transitions.count(to);
            let next_probe_in = self.next_probe_in(at).map(Span::duration);
            self.announce(at, EventKind::Transition { from, to, cause, next_probe_in });
        }
    }

    fn set_force(&mut self, at: Tick, force: Option<(Force, Tick)>) {
        let (from, shown) = (self.state(), force.as_ref().map(|(force, _)| force.clone()));
        self.force = force;
        self.announce(at, EventKind::Force { from, to: self.state(), force: shown });
    }

    fn tell_fleet(&mut self, note: impl FnOnce(&mut Link)) {
        if let Some(link) = &mut self.link {
            note(link);
        }
    }

    fn announce(&mut self, at: Tick, kind: EventKind) {
        self.events_sent += 1;
        self.outbox.push(Event { breaker: self.name.clone(), seq: self.events_sent, at: self.calendar.date(at), kind });
    }
}
