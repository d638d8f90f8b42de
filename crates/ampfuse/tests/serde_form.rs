//! Policies and retry schedules in the form of the sidecar's file.

#![cfg(feature = "serde")]
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use ampfuse::{
    Adaptive, Auto, Breaker, HalfOpen, HangAfter, Limit, ManualClock, Mode, OpenFor, Policy, PolicyBuilder, Rate,
    Retry, Trip,
};
use serde_json::{Value, from_value, json};

const SECOND: Duration = Duration::from_secs(1);

fn read(form: Value) -> Policy {
    from_value(form).unwrap()
}

#[test]
fn absent_keys_have_the_builders_defaults() {
    assert_eq!(read(json!({})), Policy::default());
    let spelt_out = json!({"trip": {"consecutive": 10, "rate": {}}, "open_for": {}, "half_open": {}, "ramp": null});
    let plain = Policy::builder()
        .trip(Trip::consecutive(10).or(Trip::rate(Rate::percent(50.0))))
        .open_for(OpenFor::between(SECOND, 30 * SECOND))
        .half_open(HalfOpen::probes(1));
    assert_eq!(read(spelt_out), plain.build().unwrap());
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

#[test]
fn two_rules_of_one_kind_are_a_list() {
    let policy = Policy::builder().trip(Trip::failures(3, SECOND).or(Trip::failures(9, 60 * SECOND))).build().unwrap();
    assert_eq!(
        json!(policy)["trip"],
        json!({"failures": [{"count": 3, "window": "1s"}, {"count": 9, "window": "1m"}]})
    );
    assert_eq!(read(json!(policy)), policy);
}

#[test]
fn a_builder_as_a_seed_keeps_the_keys_that_are_absent() {
    let base = Policy::builder().trip(Trip::consecutive(3)).timeout(SECOND);
    let read = serde::de::DeserializeSeed::deserialize(base.clone(), json!({"timeout": "2s"})).unwrap();
    assert_eq!(read.build(), base.timeout(2 * SECOND).build());
}

#[test]
fn auto_is_a_word_for_the_rules_the_wait_and_the_probes() {
    let auto =
        |settings| Policy::builder().trip(Trip::auto(settings)).open_for(OpenFor::auto()).half_open(HalfOpen::auto());
    let policy = auto(Auto::default()).build().unwrap();
    assert_eq!(read(json!({"trip": "auto", "open_for": "Auto", "half_open": "auto"})), policy);
    assert_eq!(json!(policy)["trip"], json!({"auto": {"throttle": "on", "cooldown": "on"}}));
    assert_eq!(read(json!(policy)), policy);

    let form =
        json!({"trip": {"auto": {"throttle": "off", "cooldown": false}}, "open_for": "auto", "half_open": "auto"});
    assert_eq!(read(form), auto(Auto::default().throttle(false).cooldown(false)).build().unwrap());
}

#[test]
fn snapshots_and_events_are_written_with_seconds_and_sentences() {
    let (clock, (sender, events)) = (ManualClock::new(), std::sync::mpsc::channel());
    let policy = Policy::builder().trip(Trip::consecutive(1)).open_for(SECOND / 2).build().unwrap();
    let breaker = Breaker::builder("u").policy(policy).clock(&clock);
    let breaker = breaker.on_event(move |_, event| sender.send(json!(event)).unwrap()).build();
    clock.advance(2 * SECOND);
    let _ = [(); 2].map(|()| breaker.call(|| Err::<(), _>(())));

    let why = "1 call failed in a row, and the threshold is 1.";
    let trip = json!({"rule": "consecutive", "at": 2.0, "bad_calls": 1, "calls": 1, "why": why});
    let (seen, event) = (json!(breaker.snapshot()), events.recv().unwrap());
    assert_eq!(json!([seen["state"], seen["refused"]["open"], seen["next_probe_in"]]), json!(["open", 1, 0.5]));
    assert_eq!(json!([event["kind"], event["to"], event["cause"]]), json!(["transition", "open", "tripped"]));
    assert_eq!([&seen["last_trip"], &event["trip"]], [&trip; 2]);
}
