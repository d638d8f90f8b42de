//! Policies and retry schedules in the form of the sidecar's file.

#![cfg(feature = "serde")]
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use ampfuse::{Adaptive, HalfOpen, HangAfter, Limit, Mode, OpenFor, Policy, PolicyBuilder, Rate, Retry, Trip};
use serde_json::{Value, from_value, json};

const SECOND: Duration = Duration::from_secs(1);

fn read(form: Value) -> Policy {
    from_value(form).unwrap()
}

#[test]
fn absent_keys_have_the_builders_defaults() {
    assert_eq!(read(json!({})), Policy::default());
    let spelt_out = json!({"trip": {"consecutive": 10, "rate": {}}, "open_for": {}, "half_open": {}, "ramp": null});
    assert_eq!(read(spelt_out), Policy::default());
    let rules = Trip::failures(5, 60 * SECOND).or(Trip::slow(SECOND, Rate::percent(80.0)));
    assert_eq!(
        read(json!({"trip": {"failures": {}, "slow": {"longer_than": "1s"}}})),
        Policy::builder().trip(rules).build().unwrap()
    );
}

#[test]
fn false_is_accepted_wherever_off_is() {
    let off = Policy::builder().trip(Trip::off()).timeout(Limit::Off).hang_after(HangAfter::Off).build().unwrap();
    for word in [json!("off"), json!(false)] {
        let keys = ["trip", "ramp", "timeout", "concurrency", "hang_after"];
        assert_eq!(read(keys.into_iter().map(|key| (key, word.clone())).collect()), off);
    }
}

#[test]
fn a_policy_is_written_whole_and_reads_back() {
    let policy = Policy::builder()
        .trip(Trip::rate(Rate::percent(12.25).last_calls(8)))
        .open_for(OpenFor::between(SECOND, 90 * SECOND).jitter(0.0))
        .half_open(HalfOpen::per_wait(2))
        .ramp(5 * SECOND)
        .timeout(Adaptive::between(SECOND, 3 * SECOND))
        .concurrency(7)
        .hang_after(SECOND / 4)
        .mode(Mode::Observe);
    let form = json!({
        "trip": {"rate": {"percent": 12.25, "min_calls": 8, "last_calls": 8}},
        "open_for": {"min": "1s", "max": "1m30s", "factor": 2, "jitter": 0},
        "half_open": {"per_wait": 2, "successes": 1},
        "ramp": "5s",
        "timeout": {"min": "1s", "max": "3s", "step": "100ms", "every": "100ms"},
        "concurrency": 7,
        "hang_after": "250ms",
        "mode": "observe",
    });
    let policy = policy.build().unwrap();
    assert_eq!(json!(policy), form);
    assert_eq!(read(form), policy);
}

#[test]
fn a_policy_that_cannot_work_is_never_read() {
    for (form, cause) in [
        (json!({"concurrency": 0}), "concurrency: must be at least 1"),
        (json!({"trip": {"slow": {}}}), "longer_than"),
        (json!({"timeout": 5}), "expected a duration"),
        (json!({"timeout": true}), "off"),
        (json!({"time_out": "1s"}), "unknown field `time_out`"),
    ] {
        let error = from_value::<Policy>(form).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_builder_can_be_read_to_get_the_problems_by_key() {
    let builder: PolicyBuilder = from_value(json!({"ramp": 0, "half_open": {"probes": 0}})).unwrap();
    let keys: Vec<_> = builder.build().unwrap_err().problems().iter().map(|problem| problem.key.clone()).collect();
    assert_eq!(keys, ["half_open.probes", "ramp"]);
}

#[test]
fn a_retry_has_intervals_or_a_backoff() {
    let backoff = Retry::backoff(2, SECOND / 10, 2 * SECOND);
    assert_eq!(from_value::<Retry>(json!({})).unwrap(), backoff);
    assert_eq!(json!(backoff), json!({"retries": 2, "backoff": {"min": "100ms", "max": "2s"}, "budget": 20}));
    let intervals = json!({"intervals": ["1s"], "budget": 5});
    assert_eq!(from_value::<Retry>(intervals).unwrap(), Retry::intervals([SECOND]).budget(5));
    assert!(from_value::<Retry>(json!({"intervals": [], "retries": 1})).is_err());
}
