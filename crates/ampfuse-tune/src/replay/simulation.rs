//! Drives an upstream's real breakers on a manual clock, with calls that overlap as they did in the log.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, SystemTime};

use ampfuse::cluster::{self, Attempt, Cluster, Endpoint};
use ampfuse::{ManualClock, Mode, Outcome, Policy, State, Verdict};

use super::events::{Change, Events};
use crate::call::{Call, FailureCause, LoggedOutcome, Micros, micros};
use crate::upstreams::{BreakerConfig, Destination};

/// With more calls in flight, the one that would end first ends at once.
const MAX_IN_FLIGHT: usize = 200_000;
const MAX_ENDPOINTS: usize = 256;
/// Once some calls name endpoints, this one takes those that name none, or name one beyond [`MAX_ENDPOINTS`].
const OTHER_ENDPOINT: &str = "-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    Refused,
    /// Its endpoint refused it and another admitted it. The log cannot say how it would have ended there.
    Moved,
    /// Admitted, and cut by the timeout.
    Cut,
    Completed,
    /// It was refused when the log was written, and so cannot be replayed.
    Unknown,
}

#[derive(Debug)]
struct InFlight {
    attempt: Attempt<()>,
    outcome: LoggedOutcome,
    took: Micros,
}

#[derive(Debug)]
pub struct Simulation {
    clock: ManualClock,
    cluster: Cluster<()>,
    /// Those that the log has named so far.
    endpoints: Vec<Box<str>>,
    events: Events,
    now: Micros,
    /// When each call ends, its number to break ties, and its slot. Attempts are too large to move through a heap.
    completions: BinaryHeap<Reverse<(Micros, u32, u32)>>,
    slots: Vec<Option<InFlight>>,
    free_slots: Vec<u32>,
    admitted: u32,
}

impl Simulation {
    /// `policy` takes the place of the breaker's own, also for what its routes inherit.
    pub fn new(breaker: &BreakerConfig<'_>, policy: &Policy, start: Micros) -> Self {
        let clock = ManualClock::starting_at(SystemTime::UNIX_EPOCH + Duration::from_micros(start));
        let enforced =
            |policy: &Policy| policy.to_builder().mode(Mode::Enforce).build().expect("only the mode has changed");
        let (events, mut builder) = (Events::default(), Cluster::builder(&*breaker.name).clock(&clock));
        for (name, route, inherited) in &breaker.routes {
            builder = builder.route(&**name, enforced(&inherited.apply(route, policy)));
        }
        let builder = builder.policy(enforced(policy)).breakers(events.breaker_maker());
        Self {
            cluster: builder.build([Endpoint::unnamed(())]).expect("one endpoint needs no name"),
            clock,
            endpoints: Vec::new(),
            events,
            now: start,
            completions: BinaryHeap::new(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            admitted: 0,
        }
    }

    /// Calls must come in the order in which they began.
    pub fn offer(&mut self, call: &Call, destination: &Destination) -> Handling {
        self.complete_until(call.start);
        self.advance_to(call.start);
        if call.outcome == LoggedOutcome::Refused {
            self.count_demand(destination, None);
            return Handling::Unknown;
        }
        let mut anywhere = cluster::Call::new();
        anywhere = destination.route.as_deref().into_iter().fold(anywhere, cluster::Call::route);
        anywhere = destination.key.as_deref().into_iter().fold(anywhere, cluster::Call::key);
        let admitted = match self.endpoint_for(destination) {
            None => self.cluster.acquire(&anywhere).map_err(|_| Handling::Refused),
            Some(endpoint) => {
                self.count_demand(destination, Some(endpoint));
                self.cluster.acquire(&anywhere.clone().only(endpoint)).map_err(|_| self.fail_over(&anywhere))
            }
        };
        match admitted {
            Ok(attempt) => self.begin(call, attempt),
            Err(handling) => handling,
        }
    }

    /// What the breakers have done since this was last called.
    pub fn take_changes(&self) -> Vec<Change> {
        self.events.take_changes()
    }

    /// Lets every call end, and says when the last one did.
    pub fn finish(&mut self) -> Micros {
        self.complete_until(Micros::MAX);
        self.now
    }

    /// Adds the endpoint to the cluster at its first call. `None` until a call has named one.
    fn endpoint_for<'a>(&mut self, destination: &'a Destination) -> Option<&'a str> {
        let is_known = |endpoints: &[Box<str>], name: &str| endpoints.iter().any(|known| **known == *name);
        let name = match destination.endpoint.as_deref() {
            None if self.endpoints.is_empty() => return None,
            Some(name) if self.endpoints.len() < MAX_ENDPOINTS || is_known(&self.endpoints, name) => name,
            _ => OTHER_ENDPOINT,
        };
        if !is_known(&self.endpoints, name) {
            self.endpoints.push(name.into());
            let endpoints = self.endpoints.iter().map(|name| Endpoint::new(&**name, ()));
            self.cluster = self.cluster.to_builder().build(endpoints).expect("the names differ");
        }
        Some(name)
    }

    fn fail_over(&self, call: &cluster::Call<'_>) -> Handling {
        self.cluster.acquire(call).map_or(Handling::Refused, |mut attempt| {
            attempt.record(Outcome::Ignored);
            Handling::Moved
        })
    }

    /// Shows a call to the open breakers that would have refused it before it went to `served_by`, or nowhere.
    ///
    /// Under `open_for: auto` a breaker probes sooner the more calls it refuses, and a log has none of those at its
    /// endpoint.
    fn count_demand(&self, destination: &Destination, served_by: Option<&str>) {
        let open = self.events.open_on_way_to(destination, served_by);
        for breaker in open.iter().filter_map(|name| self.cluster.get(name)) {
            if breaker.state() == State::Open {
                drop(breaker.acquire());
            }
        }
    }

    fn begin(&mut self, call: &Call, attempt: Attempt<()>) -> Handling {
        let (outcome, took, handling) = match attempt.timeout().map(micros) {
            Some(limit) if call.took() > limit => (LoggedOutcome::Timeout, limit, Handling::Cut),
            _ => (call.outcome, call.took(), Handling::Completed),
        };
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.admitted = self.admitted.wrapping_add(1);
        self.completions.push(Reverse((call.start + took, self.admitted, slot)));
        self.slots[slot as usize] = Some(InFlight { attempt, outcome, took });
        handling
    }

    fn complete_until(&mut self, time: Micros) {
        while let Some(&Reverse((end, _, slot))) = self.completions.peek()
            && (end <= time || self.completions.len() >= MAX_IN_FLIGHT)
        {
            self.completions.pop();
            self.advance_to(end.min(time));
            if let Some(in_flight) = self.slots[slot as usize].take() {
                in_flight.complete();
            }
            self.free_slots.push(slot);
        }
    }

    fn advance_to(&mut self, time: Micros) {
        if time > self.now {
            self.clock.advance(Duration::from_micros(time - self.now));
            self.now = time;
        }
    }
}

impl InFlight {
    fn complete(mut self) {
        let took = Duration::from_micros(self.took);
        match self.outcome {
            LoggedOutcome::Success => self.attempt.record(Verdict::from(Outcome::Success).after(took)),
            LoggedOutcome::Failure(cause @ FailureCause::NoConnection) => {
                self.attempt.record_unreachable(Outcome::Failure.because(cause.as_str()).after(took))
            }
            LoggedOutcome::Failure(cause) => self.attempt.record(Outcome::Failure.because(cause.as_str()).after(took)),
            LoggedOutcome::Timeout => self.attempt.record(Verdict::from(Outcome::Timeout).after(took)),
            LoggedOutcome::Ignored | LoggedOutcome::Refused => {
                self.attempt.record(Verdict::from(Outcome::Ignored).after(took))
            }
            LoggedOutcome::Cancelled => self.attempt.cancel(took),
        };
    }
}
