//! Turns a breaker into the API's JSON.

use std::collections::HashMap;

use ampfuse::Mode;
use ampfuse_config::Config;
use ampfuse_proxy::{BreakerEntry, Breakers};

use super::history::{Samples, traffic};
use crate::api::{BreakerView, Calls, Condition, Fleet, Forced, LastTrip, Millis, ThrottleView, timestamp, to_tenths};

/// Indexes the upstreams by breaker once, so that listing every breaker does not search them for each.
pub(super) struct Viewer<'a> {
    upstreams: HashMap<&'a str, Vec<&'a str>>,
    samples: &'a Samples,
    is_fleet_connected: Option<bool>,
}

impl<'a> Viewer<'a> {
    pub fn new(config: &'a Config, samples: &'a Samples, breakers: &Breakers) -> Self {
        let mut upstreams = HashMap::<_, Vec<_>>::new();
        for (name, upstream) in &config.upstreams {
            upstreams.entry(upstream.breaker.as_str()).or_default().push(name.as_str());
        }
        Self { upstreams, samples, is_fleet_connected: breakers.is_fleet_connected() }
    }

    pub fn view(&self, entry: &BreakerEntry) -> BreakerView {
        let breaker = &entry.breaker;
        let (snapshot, avoided) = (entry.snapshot(), entry.avoided());
        let is_force_inherited = snapshot.forced.is_some() && breaker.snapshot().forced.is_none();
        let ampfuse::Calls { success, failure, timeout, ignored, .. } = snapshot.calls;
        let (recent, seconds) = self.samples.recent(breaker.name());
        BreakerView {
            name: breaker.name().into(),
            upstreams: self.upstreams.get(entry.group()).into_iter().flatten().map(|&name| name.into()).collect(),
            parent: (entry.group() != breaker.name()).then(|| entry.group().into()),
            endpoint: entry.endpoint().map(Into::into),
            part: entry.part().map(Into::into),
            priority: entry.priority(),
            avoided: avoided.map(|why| why.as_str().into()),
            throttle: snapshot.throttle.as_ref().map(|throttle| ThrottleView {
                rate: to_tenths(throttle.rate),
                demand: to_tenths(throttle.demand),
                since: timestamp(throttle.since),
                message: throttle.to_string(),
            }),
            drill: entry.drill.get().as_deref().map(Into::into),
            state: snapshot.state.to_string(),
            condition: self.samples.condition(&snapshot).min(avoided.map_or(Condition::Idle, |_| Condition::Avoided)),
            mode: if breaker.policy().mode() == Mode::Observe { "observe" } else { "enforce" }.into(),
            forced: snapshot.forced.map(|force| Forced {
                state: force.state.to_string(),
                reason: force.reason.to_string(),
                until: force.until.map(timestamp),
                inherited: is_force_inherited.then_some(true),
            }),
            calls: Calls { success, failure, timeout, ignored, refused: snapshot.refused.total() },
            recent: traffic(recent, seconds),
            in_flight: snapshot.in_flight,
            timeout_ms: snapshot.timeout.map(Millis),
            concurrency_limit: snapshot.concurrency_limit,
            last_timeout_change: snapshot.last_timeout_change.map(Into::into),
            last_concurrency_change: snapshot.last_concurrency_change.map(Into::into),
            next_probe_in_ms: snapshot.next_probe_in.map(|wait| wait.as_millis() as u64),
            last_trip: snapshot.last_trip.map(|trip| LastTrip {
                rule: trip.rule.as_str().into(),
                at: timestamp(trip.at),
                message: trip.to_string(),
            }),
            fleet: snapshot.fleet.map(|fleet| Fleet {
                node: fleet.node.to_string(),
                opening: fleet.opening.map(|scope| scope.as_str().into()),
                opened_by: fleet.opened_by.as_deref().map(Into::into),
                forced_by: fleet.forced_by.as_deref().map(Into::into),
                active_nodes: fleet.active_nodes,
                connected: self.is_fleet_connected,
            }),
        }
    }
}
