//! A policy that cannot work is an error that names the key.

use ampfuse::{Adaptive, HalfOpen, OpenFor, Policy, PolicyBuilder, Rate, Trip};

use crate::rig::{ms, secs, tripping};

#[track_caller]
fn assert_refused(policy: PolicyBuilder, keys: &[&str]) {
    let error = policy.build().unwrap_err();
    assert_eq!(error.problems().iter().map(|problem| &problem.key).collect::<Vec<_>>(), keys, "{error}");
}

#[test]
fn trip_rules_that_cannot_work() {
    assert_refused(tripping(Trip::consecutive(0)), &["trip.consecutive"]);
    assert_refused(tripping(Trip::failures(0, ms(0))), &["trip.failures.count", "trip.failures.window"]);
    assert_refused(tripping(Trip::slow(ms(0), Rate::percent(0.0))), &["trip.slow.longer_than", "trip.slow.percent"]);

    let (half, rule) = (Rate::percent(50.0), |rate| tripping(Trip::rate(rate)));
    for percent in [0.0, -1.0, 100.01, 33.333, f64::NAN, f64::INFINITY] {
        assert_refused(rule(Rate::percent(percent)), &["trip.rate.percent"]);
    }
    assert_refused(rule(half.window(ms(0), 0)), &["trip.rate.window", "trip.rate.buckets"]);
    assert_refused(rule(half.last_calls(0)), &["trip.rate.last_calls"]);
    assert_refused(rule(half.min_calls(0)), &["trip.rate.min_calls"]);
    assert_refused(rule(half.last_calls(5).min_calls(6)), &["trip.rate.min_calls"]);
}

#[test]
fn every_percentage_with_two_decimals_is_accepted() {
    for hundredths in 1..=10_000 {
        let percent = format!("{}.{:02}", hundredths / 100, hundredths % 100).parse().unwrap();
        assert!(tripping(Trip::rate(Rate::percent(percent))).build().is_ok(), "{percent}");
    }
}

#[test]
fn recoveries_that_cannot_work() {
    let (waiting, probing) = (|wait| Policy::builder().open_for(wait), |rules| Policy::builder().half_open(rules));
    assert_refused(waiting(ms(0).into()), &["open_for"]);
    assert_refused(waiting(OpenFor::between(secs(2), secs(1))), &["open_for.min"]);
    assert_refused(waiting(OpenFor::default().factor(0.5).jitter(1.5)), &["open_for.factor", "open_for.jitter"]);
    assert_refused(probing(HalfOpen::probes(0).successes(0)), &["half_open.probes", "half_open.successes"]);
    assert_refused(
        probing(HalfOpen::default().failures(0).deadline(ms(0))),
        &["half_open.failures", "half_open.deadline"],
    );
    assert_refused(probing(HalfOpen::per_wait(0)), &["half_open.per_wait"]);
    assert_refused(probing(HalfOpen::per_wait(1).failures(1)), &["half_open.per_wait"]);
    assert_refused(Policy::builder().ramp(ms(0)).hang_after(ms(0)), &["ramp", "hang_after"]);
}

#[test]
fn limits_that_cannot_work() {
    assert_refused(Policy::builder().timeout(ms(0)).concurrency(0), &["timeout", "concurrency"]);

    let reversed = Policy::builder().timeout(Adaptive::between(ms(2), ms(1))).concurrency(Adaptive::between(2, 1));
    assert_refused(reversed, &["timeout.min", "concurrency.min"]);

    let zeros = Adaptive::between(ms(0), ms(9)).step(ms(0)).every(ms(0));
    assert_refused(Policy::builder().timeout(zeros), &["timeout.min", "timeout.step", "timeout.every"]);
    let zeros = Adaptive::between(0, 9).step(0).every(ms(0));
    assert_refused(Policy::builder().concurrency(zeros), &["concurrency.min", "concurrency.step", "concurrency.every"]);
}
