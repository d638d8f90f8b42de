//! The serde forms of [`Snapshot`] and [`Event`], which can be written but not read.
//!
//! Fields keep their Rust names. Lengths of time are seconds, moments are seconds since the Unix epoch, and whatever
//! displays as a sentence has that sentence in `why`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::{
    Calls, Cause, Event, EventKind, FleetView, Force, LimitCause, LimitChange, LimitChanges, LimitStep, Outcome,
    Reason, Refusals, Rule, Scope, Snapshot, State, Throttle, Transitions, Tripped,
};

/// A type whose own serde form is missing or unwieldy.
trait Plain {
    fn plain(&self) -> impl Serialize;
}

impl Plain for Duration {
    fn plain(&self) -> impl Serialize {
        self.as_secs_f64()
    }
}

impl Plain for SystemTime {
    fn plain(&self) -> impl Serialize {
        self.duration_since(Self::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
    }
}

impl Plain for Arc<str> {
    fn plain(&self) -> impl Serialize {
        &**self
    }
}

impl<T: Plain> Plain for Option<T> {
    fn plain(&self) -> impl Serialize {
        self.as_ref().map(T::plain)
    }
}

macro_rules! as_name {
    ($($Type:ty),*) => {$(
        impl Serialize for $Type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }
    )*};
}

as_name!(LimitCause, Outcome, Reason, Rule, Scope, State);

/// Writes the fields of a struct, each through the method that follows it, and then its sentence if `+ why` follows.
macro_rules! as_map {
    ($($Type:ty { $($field:ident $(.$through:ident())?),* } $(+ $why:ident)?;)*) => {$(
        impl Serialize for $Type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let mut map = serializer.serialize_map(None)?;
                $(map.serialize_entry(stringify!($field), &self.$field$(.$through())?)?;)*
                $(map.serialize_entry(stringify!($why), &self.to_string())?;)?
                map.end()
            }
        }
    )*};
}

as_map! {
    Snapshot {
        name.plain(), state, forced, throttle, calls, refused, transitions, in_flight, timeout.plain(),
        concurrency_limit, limit_changes, last_timeout_change, last_concurrency_change, next_probe_in.plain(),
        last_trip, fleet
    };
    Calls { success, failure, timeout, ignored };
    Transitions { closed, open, half_open };
    Force { state, reason.plain(), until.plain(), lasting.plain() };
    FleetView { node.plain(), opening, opened_by.plain(), forced_by.plain(), active_nodes };
    Throttle { rate, demand, since.plain(), is_test } + why;
    Tripped { rule, at.plain(), bad_calls, calls } + why;
    LimitChange { step, cause } + why;
}

impl Serialize for Refusals {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl Serialize for LimitChanges {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Count {
            limit: &'static str,
            cause: LimitCause,
            count: u64,
        }
        serializer.collect_seq(self.iter().map(|(limit, cause, count)| Count { limit, cause, count }))
    }
}

/// Writes these entries into `map`.
macro_rules! entries {
    ($map:ident; $($key:ident: $value:expr),*) => {{ $($map.serialize_entry(stringify!($key), &$value)?;)* }};
}

impl Serialize for LimitStep {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Timeout { from, to } => entries!(map; limit: self.limit(), from: from.plain(), to: to.plain()),
            Self::Concurrency { from, to } => entries!(map; limit: self.limit(), from: from, to: to),
        }
        map.end()
    }
}

/// One flat map, whose `kind` is `transition`, `force`, `limit` or `throttle`.
impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        entries!(map; breaker: self.breaker.plain(), seq: self.seq, at: self.at.plain());
        match &self.kind {
            EventKind::Transition { from, to, cause, next_probe_in } => {
                let trip = if let Cause::Tripped(trip) = cause { Some(trip) } else { None };
                entries!(map; kind: "transition", from: from, to: to, cause: cause_name(cause), trip: trip);
                entries!(map; next_probe_in: next_probe_in.plain());
            }
            EventKind::Force { from, to, force, ended, expired } => {
                entries!(map; kind: "force", from: from, to: to, force: force, ended: ended, expired: expired);
            }
            EventKind::Limit(change) => entries!(map; kind: "limit", step: change.step, cause: change.cause),
            EventKind::Throttle { throttle, .. } => entries!(map; kind: "throttle", throttle: throttle),
        }
        entries!(map; why: self.to_string());
        map.end()
    }
}

fn cause_name(cause: &Cause) -> &'static str {
    match cause {
        Cause::Tripped(_) => "tripped",
        Cause::WaitEnded => "wait_ended",
        Cause::ProbesSucceeded => "probes_succeeded",
        Cause::ProbesFailed => "probes_failed",
        Cause::ProbeExpired => "probe_expired",
        Cause::Reset => "reset",
        Cause::TripTurnedOff => "trip_turned_off",
        Cause::Fleet(_) => "fleet",
    }
}
