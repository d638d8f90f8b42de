//! Listens to every breaker of one simulated upstream.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use ampfuse::cluster::Labels;
use ampfuse::{Breaker, BreakerBuilder, Cause, Event, EventKind, State, Tripped};

use crate::call::{Micros, micros};
use crate::upstreams::Destination;

#[derive(Debug)]
pub struct Change {
    pub at: Micros,
    pub breaker: Arc<str>,
    pub kind: ChangeKind,
}

#[derive(Debug)]
pub enum ChangeKind {
    Tripped(Tripped),
    Closed,
    /// Whether it throttles from now on.
    Throttle(bool),
}

/// The endpoint and the part that a breaker stands for.
#[derive(Clone, Debug)]
struct Scope {
    endpoint: Option<Arc<str>>,
    part: Option<Arc<str>>,
}

#[derive(Debug, Default)]
struct Recorded {
    changes: Vec<Change>,
    /// By the breakers' names.
    open: BTreeMap<Arc<str>, Scope>,
}

#[derive(Clone, Debug, Default)]
pub struct Events(Arc<Mutex<Recorded>>);

impl Events {
    /// Finishes a cluster's breakers, so that they report here.
    pub fn breaker_maker(&self) -> impl Fn(Labels<'_>, BreakerBuilder) -> Breaker + Send + Sync + use<> {
        let events = self.clone();
        move |labels, builder| {
            let scope = Scope { endpoint: labels.endpoint.map(Into::into), part: labels.part.map(Into::into) };
            let events = events.clone();
            builder.on_event(move |_, event| events.record(event, &scope)).build()
        }
    }

    pub fn take_changes(&self) -> Vec<Change> {
        mem::take(&mut self.lock().changes)
    }

    /// The names of the open breakers that a call to `destination` meets, other than those at the endpoint `except`.
    pub fn open_on_way_to(&self, destination: &Destination, except: Option<&str>) -> Vec<Arc<str>> {
        let (route, key) = (destination.route.as_deref(), destination.key.as_deref());
        let covers = |part: &str| {
            let after_route = route.map_or(Some(part), |route| part.strip_prefix(route)?.strip_prefix(' '));
            Some(part) == route || (key.is_some() && after_route == key)
        };
        let is_met = |Scope { endpoint, part }: &Scope| {
            (except.is_none() || endpoint.as_deref() != except) && part.as_deref().is_none_or(covers)
        };
        self.lock().open.iter().filter(|(_, scope)| is_met(scope)).map(|(name, _)| name.clone()).collect()
    }

    fn record(&self, event: &Event, scope: &Scope) {
        let (mut recorded, breaker) = (self.lock(), event.breaker.clone());
        match &event.kind {
            EventKind::Transition { to: State::Open, .. } => recorded.open.insert(breaker.clone(), scope.clone()),
            EventKind::Transition { .. } => recorded.open.remove(&breaker),
            _ => None,
        };
        let kind = match &event.kind {
            EventKind::Transition { cause: Cause::Tripped(why), .. } => ChangeKind::Tripped(why.clone()),
            EventKind::Transition { to: State::Closed, .. } => ChangeKind::Closed,
            EventKind::Throttle { throttle, .. } => ChangeKind::Throttle(throttle.is_some()),
            _ => return,
        };
        let at = micros(event.at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        recorded.changes.push(Change { at, breaker, kind });
    }

    fn lock(&self) -> MutexGuard<'_, Recorded> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
