//! Endpoints, parts and quotas, on a manual clock.

mod endpoints;
mod parts;
mod quotas;
mod scenarios;

use std::time::Duration;

use ampfuse::cluster::{Call, Cluster, ClusterBuilder, Endpoint};
use ampfuse::{ManualClock, Outcome, Policy, PolicyBuilder, State, Trip};

const WAIT: Duration = Duration::from_secs(60);

/// Each endpoint's target is its name.
type Named = Cluster<&'static str>;

/// Three failures in a row open a breaker for [`WAIT`].
fn three() -> PolicyBuilder {
    Policy::builder().trip(Trip::consecutive(3)).open_for(WAIT)
}

fn builder(policy: PolicyBuilder) -> (ClusterBuilder, ManualClock) {
    let clock = ManualClock::new();
    (Cluster::builder("u").policy(policy.build().expect("a valid policy")).clock(&clock), clock)
}

fn endpoint(name: &'static str) -> Endpoint<&'static str> {
    Endpoint::new(name, name)
}

fn cluster(policy: PolicyBuilder, endpoints: impl IntoIterator<Item = Endpoint<&'static str>>) -> (Named, ManualClock) {
    let (builder, clock) = builder(policy);
    (builder.build(endpoints).expect("valid endpoints"), clock)
}

fn single(policy: PolicyBuilder) -> (Named, ManualClock) {
    cluster(policy, [Endpoint::unnamed("only")])
}

/// Makes a call that fails at the endpoints in `broken`, and returns where it went, or `refused`.
fn send(cluster: &Named, call: &Call<'_>, broken: &[&str]) -> &'static str {
    let Ok(mut attempt) = cluster.acquire(call) else { return "refused" };
    attempt.record(if broken.contains(attempt.target()) { Outcome::Failure } else { Outcome::Success });
    attempt.target()
}

fn send_many(count: usize, cluster: &Named, call: &Call<'_>, broken: &[&str]) -> Vec<&'static str> {
    (0..count).map(|_| send(cluster, call, broken)).collect()
}

fn count(sent: &[&str], name: &str) -> usize {
    sent.iter().filter(|sent| **sent == name).count()
}

fn state(cluster: &Named, name: &str) -> State {
    cluster.snapshot(name).expect("a breaker of that name").state
}
