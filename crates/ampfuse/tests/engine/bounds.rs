//! Nothing takes an adaptive limit out of its bounds, or moves it faster than `step` per `every`.

use std::time::Duration;

use ampfuse::{Adaptive, Mode, Outcome, Policy, Trip, Verdict};
use proptest::prelude::*;
use proptest::sample::select;

use crate::reference::outcome;
use crate::rig::{Rig, ms, secs, seeded};

/// Some calls that begin together, the time that passes, and how they then claim to have ended.
#[derive(Clone, Debug)]
struct Wave {
    calls: usize,
    lasts: Duration,
    latency: Option<Duration>,
    outcome: Outcome,
}

fn wave() -> impl Strategy<Value = Wave> {
    let odd = || select(vec![ms(0), Duration::from_nanos(1), secs(3600), secs(86_400 * 365)]);
    let lasts = prop_oneof![9 => (90..110_u64).prop_map(ms), 5 => (0..700_u64).prop_map(ms), 1 => odd()];
    let latency = prop_oneof![9 => Just(None), 1 => odd().prop_map(Some), 1 => Just(Some(Duration::MAX))];
    let outcome = prop_oneof![2 => Just(Outcome::Success), 1 => outcome()];
    (0..40_usize, lasts, latency, outcome).prop_map(|(calls, lasts, latency, outcome)| Wave {
        calls,
        lasts,
        latency,
        outcome,
    })
}

/// `min`, `max` and `step`, then `every`.
fn range(most: u64) -> impl Strategy<Value = ([u64; 3], Duration)> {
    let width = prop_oneof![8 => 0..10 * most, 1 => Just(u64::from(u32::MAX) - most)];
    let every = select(vec![Duration::from_nanos(1), ms(7), ms(100), secs(1), Duration::MAX]);
    ((1..most, width, 1..most).prop_map(|(min, width, step)| [min, min + width, step]), every)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_calls_take_a_limit_out_of_bounds_or_past_its_speed(
        timeout in range(150),
        concurrency in range(20),
        trip in select(vec![Trip::off(), Trip::default()]),
        mode in select(vec![Mode::Enforce, Mode::Observe]),
        waves in prop::collection::vec(wave(), 1..120),
    ) {
        let ([shortest, longest, stride], [fewest, most, step]) = (timeout.0.map(ms), concurrency.0.map(|calls| calls as u32));
        let policy = Policy::builder()
            .timeout(Adaptive::between(shortest, longest).step(stride).every(timeout.1))
            .concurrency(Adaptive::between(fewest, most).step(step).every(concurrency.1));
        let rig = Rig::new(policy.trip(trip).mode(mode));
        let ranges = [(timeout.0.map(|millis| ms(millis).as_nanos()), timeout.1), (concurrency.0.map(u128::from), concurrency.1)];
        let look = || {
            let seen = rig.snapshot();
            (rig.clock.elapsed(), [seen.timeout.unwrap().as_nanos(), seen.concurrency_limit.unwrap().into()])
        };

        let (mut then, mut before) = look();
        for Wave { calls, lasts, latency, outcome } in waves {
            let permits: Vec<_> = (0..calls).filter_map(|_| rig.acquire().ok()).collect();
            rig.wait(lasts);
            for mut permit in permits {
                prop_assert!(permit.timeout().is_none_or(|granted| (shortest..=longest).contains(&granted)));
                permit.record(Verdict::from(outcome).after(latency.unwrap_or(lasts)));
            }
            let (now, values) = look();
            for ((([min, max, step], every), value), before) in ranges.into_iter().zip(values).zip(before) {
                let beats = now.as_nanos() / every.as_nanos() - then.as_nanos() / every.as_nanos();
                prop_assert!((min..=max).contains(&value), "{value} is outside {min}..={max}");
                prop_assert!(value.abs_diff(before) <= step * beats, "from {before} to {value} in {beats} beats");
            }
            (then, before) = (now, values);
        }
    }
}
