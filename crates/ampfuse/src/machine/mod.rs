//! The state machine. It does no I/O and takes no lock, and is handed the time.
//!
//! Every operation begins with [`Machine::advance`], which makes the transitions that time alone has caused. This
//! file holds the states and the moves between them. `admit` decides on calls, `settle` counts them, and `control`
//! serves operators. `fleet` keeps a shared breaker in step with its peers, and is reached only through
//! `fleet/interface.rs`.

mod admit;
mod backoff;
mod control;
mod fleet;
mod hang;
mod probing;
mod ramp;
mod rules;
mod settle;
mod throttle;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

pub(crate) use self::admit::{Admission, Role};
use self::backoff::Backoff;
use self::fleet::{Change, FleetState};
use self::hang::HangDetector;
use self::probing::{Decision, Due, Probe, Probing};
use self::ramp::Ramp;
use self::rules::Rules;
pub(crate) use self::settle::Completion;
use self::throttle::Throttler;
use crate::clock::{Clock, Span, Tick};
use crate::limits::Limits;
use crate::policy::Breach;
use crate::{Calls, Cause, Event, EventKind, Force, Outcome, Policy, Refusals, State, Transitions, Tripped};

/// Under `open_for: auto`, which may probe four times a second, one round in this long is logged above debug level.
const LOGGED_ROUNDS_APART: Span = Span::secs(10);

#[derive(Debug)]
enum Phase {
    Closed { ramp: Option<Ramp> },
    Open { until: Tick },
    HalfOpen(Probing),
}

impl Phase {
    fn state(&self) -> State {
        match self {
            Self::Closed { .. } => State::Closed,
            Self::Open { .. } => State::Open,
            Self::HalfOpen(_) => State::HalfOpen,
        }
    }
}

/// The calls in flight, as the fast path's counts show them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    /// Those that a concurrency limit counts.
    pub in_flight: u64,
    /// Those whose answers have begun well, and have not ended.
    pub streaming: u64,
    /// Those that are neither streaming nor known to have failed.
    pub pending: u64,
}

/// Says how long our own process has been stalled in all, if anything measures that.
#[derive(Default)]
pub(crate) struct StallMeter(pub Option<Arc<dyn Fn() -> Duration + Send + Sync>>);

impl StallMeter {
    fn total(&self) -> Span {
        self.0.as_ref().map_or(Span(0), |total| total().into())
    }
}

impl fmt::Debug for StallMeter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StallMeter").finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(crate) struct Machine {
    name: Arc<str>,
    /// Gives events and snapshots their dates. No decision reads it.
    calendar: Clock,
    policy: Policy,
    stalls: StallMeter,
    now: Tick,
    load: Load,
    phase: Phase,
    /// Counts the phases. A call votes only in the one that admitted it.
    generation: u64,
    /// A force and its expiry. It hides the phase, which goes on beneath it.
    force: Option<(Force, Tick)>,
    /// The rules and the throttle count calls only while the breaker is closed.
    rules: Rules,
    throttle: Throttler,
    backoff: Backoff,
    /// Under `half_open: auto`, the probes that succeeded in earlier rounds since the trip.
    earlier_successes: u32,
    hang: HangDetector,
    limits: Limits,
    calls: Calls,
    refused: Refusals,
    /// Callers that asked whether they would be admitted, and went elsewhere.
    turned_away: u64,
    transitions: Transitions,
    last_trip: Option<Tripped>,
    events_sent: u64,
    /// Reopenings before this moment are routine, and so are logged at debug level.
    routine_until: Tick,
    was_opening_routine: bool,
    events: Vec<Event>,
    fleet: Option<Box<FleetState>>,
}

impl Machine {
    pub fn new(name: Arc<str>, policy: Policy, calendar: Clock, seed: u64, stalls: StallMeter) -> Self {
        Self {
            name,
            calendar,
            now: Tick(0),
            stalls,
            load: Load::default(),
            phase: Phase::Closed { ramp: None },
            rules: Rules::new(&policy.trip),
            throttle: Throttler::new(&policy),
            earlier_successes: 0,
            turned_away: 0,
            generation: 0,
            force: None,
            backoff: Backoff::new(seed),
            hang: HangDetector::default(),
            limits: Limits::new(&policy),
            calls: Calls::default(),
            refused: Refusals::default(),
            transitions: Transitions::default(),
            last_trip: None,
            events_sent: 0,
            routine_until: Tick(0),
            was_opening_routine: false,
            events: Vec::new(),
            fleet: None,
            policy,
        }
    }

    pub fn set_load(&mut self, load: Load) {
        self.load = load;
    }

    /// Brings the machine to `now`, making each transition at the moment when it was due.
    pub fn advance(&mut self, now: Tick) {
        let now = self.now.max(now);
        self.now = now;
        if let Some(&(_, until)) = self.force.as_ref().filter(|(_, until)| *until <= now) {
            // What fell due before the force ended happened under it, however late that is noticed.
            self.advance_phase(Tick(until.0.saturating_sub(1)));
            self.set_force(until, None, true);
        }
        self.advance_phase(now);
        for change in self.limits.advance(now, self.load.in_flight) {
            self.announce(now, EventKind::Limit(change));
        }
        self.throttle.advance(now);
        self.announce_throttle();
    }

    fn advance_phase(&mut self, now: Tick) {
        loop {
            match &mut self.phase {
                Phase::Closed { ramp } => {
                    ramp.take_if(|ramp| self.policy.ramp.is_none_or(|length| ramp.is_over(now, length.into())));
                    break;
                }
                &mut Phase::Open { until } if until <= now => self.begin_probing(until),
                Phase::HalfOpen(probing) => match probing.due(now, || self.stalls.total()) {
                    Some((at, Due::Probe(probe, outcome))) => {
                        self.conclude_probe(at, probe, outcome, Cause::ProbeExpired)
                    }
                    Some((at, Due::Closing)) => self.close_by_probes(at),
                    None => break,
                },
                _ => break,
            }
        }
    }

    /// When time alone will next change the state or end the throttle.
    pub fn next_deadline(&self) -> Tick {
        let phase = match &self.phase {
            Phase::Closed { .. } => self.throttle.next_deadline(),
            Phase::Open { until } => *until,
            Phase::HalfOpen(probing) => probing.next_deadline(),
        };
        self.force.as_ref().map_or(phase, |(_, until)| phase.min(*until))
    }

    pub fn time_until(&self, moment: Tick) -> Option<Duration> {
        (moment != Tick::NEVER).then(|| (moment - self.now).duration())
    }

    pub fn forced(&self) -> Option<State> {
        self.force.as_ref().map(|(force, _)| force.state)
    }

    /// The state that callers meet.
    pub fn state(&self) -> State {
        self.forced().unwrap_or(self.phase.state())
    }

    /// The events since this was last called, for delivery once the lock is released.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.announce_throttle();
        mem::take(&mut self.events)
    }

    /// How many calls have ever arrived, but for those in flight.
    fn arrivals(&self) -> u64 {
        let Calls { success, failure, timeout, ignored } = self.calls;
        success + failure + timeout + ignored + self.refused.total() + self.turned_away
    }

    fn next_probe_in(&self, now: Tick) -> Option<Span> {
        match &self.phase {
            Phase::Closed { .. } => None,
            Phase::Open { until } => Some(*until - now),
            Phase::HalfOpen(probing) => probing.next_probe_in(now),
        }
    }

    fn trip(&mut self, breach: Breach) {
        let (Breach { rule, count, .. }, sentence) = (&breach, self.rules.explain(&breach));
        let at = self.calendar.date(self.now);
        let tripped = Tripped { rule: *rule, at, bad_calls: count.bad, calls: count.calls, sentence: sentence.into() };
        self.last_trip = Some(tripped.clone());
        self.open(self.now, Cause::Tripped(tripped));
        self.notify_fleet(Change::Tripped);
    }

    fn begin_probing(&mut self, at: Tick) {
        self.enter(at, Phase::HalfOpen(Probing::resume(self.fleet_progress())), Cause::WaitEnded);
    }

    fn conclude_probe(&mut self, at: Tick, probe: Probe, outcome: Outcome, if_failed: Cause) {
        let Phase::HalfOpen(probing) = &mut self.phase else { return };
        if !probing.take_back(probe) {
            return;
        }
        let vote = if self.force.is_some() { Outcome::Ignored } else { outcome };
        let (progress, rules) = (probing.progress, self.recovery().half_open);
        let is_tallied = self.fleet_tallies_probe(at, vote, progress);
        let Phase::HalfOpen(probing) = &mut self.phase else { return };
        match if is_tallied {
            probing.count(at, vote, &rules, if rules.is_auto { self.earlier_successes } else { 0 })
        } else {
            Some(Decision::Reopen)
        } {
            Some(Decision::Close) => self.close_by_probes(at),
            Some(Decision::Reopen) => {
                self.earlier_successes = self.earlier_successes.saturating_add(progress.successes);
                if rules.is_auto && progress.successes > 0 {
                    self.backoff.note_partial_success(&self.recovery().open_for);
                }
                self.open(at, if_failed);
                self.notify_fleet(Change::Reopened);
            }
            None => self.notify_fleet(Change::ProbeReturned),
        }
    }

    fn close_by_probes(&mut self, at: Tick) {
        self.close(at, Cause::ProbesSucceeded);
        self.notify_fleet(Change::Closed);
    }

    fn close(&mut self, at: Tick, cause: Cause) {
        self.backoff.note_closing(at);
        self.rules.restart(&self.policy.trip, self.load.streaming);
        self.throttle.note_closing(at);
        self.enter(at, Phase::Closed { ramp: self.policy.ramp.map(|_| Ramp::begin(at)) }, cause);
    }

    fn open(&mut self, at: Tick, cause: Cause) {
        let until = at + self.backoff.grow(at, self.arrivals(), &self.recovery().open_for);
        self.enter(at, Phase::Open { until }, cause);
    }

    fn enter(&mut self, at: Tick, phase: Phase, cause: Cause) {
        let (from, to) = (mem::replace(&mut self.phase, phase).state(), self.phase.state());
        if to == State::Closed {
            self.earlier_successes = 0;
        } else {
            self.throttle.stop("The breaker opened.");
            self.announce_throttle();
        }
        self.generation += 1;
        self.limits.forget_votes();
        if from != to {
            self.transitions.count(to);
            let next_probe_in = self.next_probe_in(at).map(Span::duration);
            self.announce(at, EventKind::Transition { from, to, cause, next_probe_in });
            let is_routine = self.is_routine(at, from, to);
            self.events.last_mut().into_iter().for_each(|event| event.is_routine = is_routine);
        }
    }

    /// Whether a transition belongs to one of the rounds of probing that are too frequent to log each.
    fn is_routine(&mut self, at: Tick, from: State, to: State) -> bool {
        (self.routine_until, self.was_opening_routine) = match (from, to) {
            (State::Closed, _) | (_, State::Closed) => (at, false),
            (_, State::HalfOpen) => (self.routine_until, self.was_opening_routine),
            _ if at < self.routine_until && self.recovery().open_for.is_auto => (self.routine_until, true),
            _ => (at + LOGGED_ROUNDS_APART, false),
        };
        self.was_opening_routine
    }

    fn set_force(&mut self, at: Tick, force: Option<(Force, Tick)>, expired: bool) {
        let (from, shown) = (self.state(), force.as_ref().map(|(force, _)| force.clone()));
        let ended = mem::replace(&mut self.force, force).map(|(force, _)| force);
        self.announce(at, EventKind::Force { from, to: self.state(), force: shown, ended, expired });
    }

    fn announce_throttle(&mut self) {
        if self.throttle.is_in_use()
            && let Some((throttle, why)) = self.throttle.take_event(self.now, &self.calendar)
        {
            self.announce(self.now, EventKind::Throttle { throttle, why });
        }
    }

    fn announce(&mut self, at: Tick, kind: EventKind) {
        self.events_sent += 1;
        self.events.push(Event {
            breaker: self.name.clone(),
            seq: self.events_sent,
            at: self.calendar.date(at),
            kind,
            is_routine: false,
        });
    }
}
