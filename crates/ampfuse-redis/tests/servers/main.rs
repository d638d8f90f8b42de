//! Fleets through the public API, against real servers.

#![cfg(test)]

mod access;
mod api;
mod faults;
mod topologies;
mod waiting;

use std::time::Duration;

use ampfuse::{Breaker, Policy, State, Trip};
use ampfuse_redis::{Decide, Fleet, FleetBuilder, Redis};
use ampfuse_testkit::eventually;

fn builder(redis: &Redis) -> FleetBuilder {
    Fleet::builder("shop", redis.clone()).decide(Decide::Any).sync(Duration::from_millis(50))
}

/// One failure opens it for an hour.
fn breaker(name: &str) -> Breaker {
    let policy = Policy::builder().trip(Trip::consecutive(1)).open_for(Duration::from_secs(3600));
    Breaker::new(name, policy.build().unwrap())
}

fn fail(breaker: &Breaker) {
    assert!(breaker.call(|| Err::<(), _>("down")).unwrap_err().refusal().is_none());
}

/// Two nodes of one fleet.
struct Pair([Fleet; 2]);

impl Pair {
    fn start(redis: &Redis) -> Self {
        Self::of(builder(redis))
    }

    fn of(builder: FleetBuilder) -> Self {
        Self(["a", "b"].map(|node| builder.clone().node(node).start().unwrap()))
    }

    fn await_connected(&self, is_connected: bool) {
        let what = format!("is_connected() is {is_connected}");
        eventually(&what, || self.0.iter().all(|fleet| fleet.is_connected() == is_connected));
    }

    fn share(&self, name: &str) -> [Breaker; 2] {
        self.0.each_ref().map(|fleet| {
            let breaker = breaker(name);
            fleet.share(&breaker);
            breaker
        })
    }

    fn assert_trips_spread(&self, name: &str) -> [Breaker; 2] {
        let breakers = self.share(name);
        fail(&breakers[0]);
        eventually("the trip spreads", || breakers[1].state() == State::Open);
        breakers
    }
}
