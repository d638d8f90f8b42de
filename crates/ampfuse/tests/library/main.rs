//! The library's front: guards, the registry, listeners and the tower layer.

mod features;
mod guard;
mod layer;
mod locking;
mod metrics;
mod registry;
mod retrying;
mod stalls;
mod traits;

use std::time::Duration;

use ampfuse::{Breaker, ManualClock, Policy, PolicyBuilder, Trip};

const WAIT: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(2);

/// One failure opens it for [`WAIT`].
fn fragile_policy() -> PolicyBuilder {
    Policy::builder().trip(Trip::consecutive(1)).open_for(WAIT).timeout(TIMEOUT)
}

fn fragile() -> (Breaker, ManualClock) {
    let (policy, clock) = (fragile_policy().build().expect("a valid policy"), ManualClock::new());
    (Breaker::builder("u").policy(policy).clock(&clock).build(), clock)
}

fn fail(breaker: &Breaker) {
    assert_eq!(breaker.call(|| Err::<(), _>("down")), Err(ampfuse::Error::Failed("down")));
}

/// Successes, failures, timeouts and ignored calls.
fn calls(breaker: &Breaker) -> [u64; 4] {
    let calls = breaker.snapshot().calls;
    [calls.success, calls.failure, calls.timeout, calls.ignored]
}
