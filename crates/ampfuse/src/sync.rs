//! The primitives that a breaker's threads share.
//!
//! Unit tests get loom's, so that `cargo test` explores their interleavings. A unit test must therefore build its
//! `Breaker` inside a loom model; every other test of a whole breaker lives under `tests/`.

#[cfg(test)]
pub(crate) use loom::sync::{Mutex, atomic::AtomicU64};
#[cfg(not(test))]
pub(crate) use std::sync::{Mutex, atomic::AtomicU64};

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::{Breaker, HalfOpen, ManualClock, Outcome, Policy, PolicyBuilder, State, Trip};

    const WAIT: Duration = Duration::from_secs(1);

    /// Runs `scenario` under every interleaving, on a breaker that one failure opens.
    fn explore(policy: PolicyBuilder, scenario: fn(Breaker, ManualClock)) {
        let policy = policy.trip(Trip::consecutive(1)).open_for(WAIT).build().unwrap();
        let mut model = loom::model::Builder::new();
        (model.max_branches, model.preemption_bound) = (10_000, Some(3));
        model.check(move || {
            let (policy, clock) = (policy.clone(), ManualClock::new());
            let run = move || scenario(Breaker::builder("u").policy(policy).clock(&clock).build(), clock);
            loom::thread::Builder::new().stack_size(1 << 16).spawn(run).unwrap().join().unwrap();
        });
    }

    fn race<T: Send + 'static>(breaker: &Breaker, ours: fn(&Breaker) -> T, theirs: fn(&Breaker) -> T) -> [T; 2] {
        let shared = breaker.clone();
        let other = loom::thread::Builder::new().stack_size(1 << 16).spawn(move || theirs(&shared)).unwrap();
        [ours(breaker), other.join().unwrap()]
    }

    fn fail(breaker: &Breaker) {
        if let Ok(mut permit) = breaker.acquire() {
            permit.record(Outcome::Failure);
        }
    }

    #[test]
    fn racing_callers_get_one_probe_between_them() {
        for half_open in [HalfOpen::probes(1), HalfOpen::per_wait(1)] {
            explore(Policy::builder().half_open(half_open), |breaker, clock| {
                fail(&breaker);
                clock.advance(WAIT);
                let permits = race(&breaker, Breaker::acquire_owned, Breaker::acquire_owned);
                assert_eq!(permits.iter().flatten().count(), 1);
            });
        }
    }

    #[test]
    fn racing_callers_get_one_slot_between_them() {
        explore(Policy::builder().concurrency(1), |breaker, _| {
            let permits = race(&breaker, Breaker::acquire_owned, Breaker::acquire_owned);
            assert_eq!(permits.iter().flatten().count(), 1);
        });
    }

    #[test]
    fn a_success_that_races_a_trip_is_counted_once_and_undoes_nothing() {
        explore(Policy::builder(), |breaker, _| {
            race(&breaker, fail, |breaker| drop(breaker.call(|| Ok::<_, ()>(()))));
            let seen = breaker.snapshot();
            assert_eq!((seen.state, seen.calls.success + seen.refused.open, seen.in_flight), (State::Open, 1, 0));
        });
    }
}
