//! Routes and keys, and what their failures mean for the whole.

use std::time::Duration;

use ampfuse::cluster::{Call, Endpoint};
use ampfuse::{Outcome, Policy, PolicyBuilder, Rate, State, Trip, Verdict};

use crate::{Named, WAIT, builder, cluster, count, endpoint, send, send_many, single, state, three};

const DOWN: &[&str] = &["only"];

fn key(key: impl ToString) -> Call<'static> {
    Call::new().key(key.to_string())
}

fn with_route(policy: PolicyBuilder, route: PolicyBuilder) -> (Named, ampfuse::ManualClock) {
    let (builder, clock) = builder(policy);
    let builder = builder.route("/reports", route.build().expect("a valid policy"));
    (builder.build([Endpoint::unnamed("only")]).expect("one endpoint"), clock)
}

#[test]
fn one_part_never_opens_the_whole_under_any_rule() {
    let rate = Rate::percent(10.0);
    let trips = [Trip::default(), Trip::consecutive(1), Trip::failures(1, WAIT), Trip::rate(rate)];
    for (trip, percent) in trips.into_iter().flat_map(|trip| [(trip.clone(), 100), (trip, 60)]) {
        let ((cluster, clock), mut dice) = (single(Policy::builder().trip(trip)), fastrand::Rng::with_seed(1));
        for call in 0..5000 {
            clock.advance(Duration::from_millis(10));
            match call % 25 {
                0 => assert_eq!(send(&cluster, &key(call % 7), &[]), "only"),
                _ => _ = send(&cluster, &key("bad"), if dice.u8(..100) < percent { DOWN } else { &[] }),
            }
        }
        let (whole, part) = (cluster.breaker().snapshot(), cluster.snapshot("u[bad]").unwrap());
        assert_eq!((whole.transitions.open, whole.calls.ignored), (0, 0));
        assert!(part.calls.failure > 0 && (whole.calls.failure, whole.refused) == (part.calls.failure, part.refused));
    }
}

#[test]
fn a_handful_of_broken_parts_open_themselves_and_not_the_whole() {
    let (cluster, _) = single(Policy::builder());
    for _ in 0..10 {
        (0..24).for_each(|call| _ = send(&cluster, &key(call % 8), DOWN));
        assert_eq!(send(&cluster, &key("healthy"), &[]), "only");
    }
    assert_eq!([state(&cluster, "u[0]"), state(&cluster, "u")], [State::Open, State::Closed]);
}

#[test]
fn one_slow_part_does_not_open_the_whole() {
    let (cluster, _) = single(Policy::builder().trip(Trip::slow(Duration::from_secs(1), Rate::percent(50.0))));
    while let Ok(mut attempt) = cluster.acquire(&key("slow")) {
        attempt.record(Verdict::from(Outcome::Success).after(Duration::from_secs(2)));
    }
    assert_eq!([state(&cluster, "u[slow]"), state(&cluster, "u")], [State::Open, State::Closed]);
}

#[test]
fn an_outage_among_many_keys_opens_the_whole_four_calls_late() {
    let (cluster, _) = single(Policy::builder());
    (0..1_500).for_each(|tenant| _ = send(&cluster, &key(tenant), &[]));
    let sent: Vec<_> = (0..1_500).map(|tenant| send(&cluster, &key(tenant), DOWN)).collect();
    assert_eq!((count(&sent, "only"), cluster.breakers().len() <= 1001), (14, true));
}

#[test]
fn failures_to_connect_open_the_whole_and_not_the_part() {
    let (cluster, _) = single(three());
    (0..3).for_each(|_| _ = cluster.acquire(&key("k")).unwrap().record_unreachable(Outcome::Failure));
    assert_eq!([state(&cluster, "u"), state(&cluster, "u[k]")], [State::Open, State::Closed]);
}

#[test]
fn parts_that_opened_in_an_outage_close_with_the_whole() {
    let (cluster, clock) = single(three());
    send_many(3, &cluster, &key("busy"), DOWN);
    send(&cluster, &key("forced"), DOWN);
    cluster.get("u[forced]").unwrap().force_open("abuse", None);
    (0..10).for_each(|tenant| _ = send(&cluster, &key(tenant), DOWN));
    clock.advance(WAIT);
    send(&cluster, &key("busy"), DOWN);
    cluster.get("u").unwrap().reset();
    assert_eq!(state(&cluster, "u[busy]"), State::Open);

    assert_eq!(send(&cluster, &key("busy"), &[]), "only");
    assert_eq!([state(&cluster, "u[busy]"), state(&cluster, "u[forced]")], [State::Closed, State::Open]);
}

#[test]
fn a_part_that_stays_broken_does_not_keep_the_whole_from_closing() {
    let (cluster, clock) = single(three());
    (0..10).for_each(|tenant| _ = send(&cluster, &key(tenant), DOWN));
    for _ in 0..2 {
        clock.advance(WAIT);
        for tenant in 0..3 {
            send_many(24, &cluster, &key("bad"), DOWN);
            send(&cluster, &key(tenant), &[]);
        }
    }
    assert_eq!(state(&cluster, "u"), State::Closed);
}

#[test]
fn a_route_has_its_own_timeout_which_the_whole_respects() {
    let (cluster, clock) =
        with_route(three().timeout(Duration::from_secs(1)), three().timeout(Duration::from_secs(30)));
    let slow_report = || {
        let mut attempt = cluster.acquire(&Call::new().route("/reports")).unwrap();
        assert_eq!(attempt.timeout(), Some(Duration::from_secs(30)));
        clock.advance(Duration::from_secs(20));
        assert_eq!(attempt.record(Outcome::Success), Outcome::Success);
    };
    send_many(3, &cluster, &Call::new(), DOWN);
    clock.advance(WAIT);
    (0..3).for_each(|_| slow_report());
    let whole = cluster.breaker().snapshot();
    assert_eq!((whole.state, whole.calls.success, whole.calls.timeout), (State::Closed, 3, 0));
}

#[test]
fn a_route_that_fails_for_every_key_opens_alone() {
    let (cluster, _) = with_route(three(), three());
    let sent: Vec<_> = (0..100).map(|tenant| send(&cluster, &key(tenant).route("/reports"), DOWN)).collect();
    assert_eq!(count(&sent, "only"), 7);
    let states = ["u", "u[/reports]", "u[/reports 0]"].map(|name| state(&cluster, name));
    assert_eq!(states, [State::Closed, State::Open, State::Closed]);
}

#[test]
fn a_broken_key_fails_over_and_the_others_stay() {
    let (cluster, _) = cluster(three(), [endpoint("east"), endpoint("west").priority(1)]);
    assert_eq!(send_many(5, &cluster, &key("large"), &["east"]), ["east", "east", "east", "west", "west"]);
    assert_eq!(send(&cluster, &key("small"), &[]), "east");
}

#[test]
fn healthy_keys_make_room_and_one_that_finds_none_goes_by_the_whole() {
    let cluster = builder(three()).0.max_keys(2).build([Endpoint::unnamed("only")]).unwrap();
    send_many(3, &cluster, &key("a"), DOWN);
    (0..10).for_each(|tenant| _ = send(&cluster, &key(tenant), &[]));
    send_many(3, &cluster, &key("b"), DOWN);
    assert_eq!([send(&cluster, &key("a"), &[]), send(&cluster, &key("c"), &[])], ["refused", "only"]);
    assert_eq!((cluster.breakers().len(), cluster.get("u[c]").is_none()), (3, true));
}

#[test]
fn long_keys_are_cut_and_stay_apart() {
    let (cluster, _) = single(three());
    for end in ["a", "b"] {
        send(&cluster, &key("é".repeat(500) + end), &[]);
    }
    let parts = &cluster.breakers()[1..];
    assert!(parts.len() == 2 && parts.iter().all(|part| part.name().len() <= "u[]".len() + 128));
}

#[test]
fn a_dropped_attempt_is_cancelled_everywhere_and_a_hang_is_its_parts_alone() {
    let (cluster, clock) = cluster(three(), [endpoint("a")]);
    drop(cluster.acquire(&key("k")));
    for _ in 0..3 {
        let _hung = cluster.acquire(&key("k")).unwrap();
        clock.advance(Duration::from_secs(5));
    }
    for seen in cluster.breakers().iter().map(|breaker| breaker.snapshot()) {
        let state = if &*seen.name == "u@a[k]" { State::Open } else { State::Closed };
        assert_eq!((seen.state, seen.calls.ignored, seen.calls.timeout, seen.in_flight), (state, 1, 3, 0));
    }
}

#[test]
fn a_stream_that_breaks_is_its_parts_failure_and_one_that_is_left_is_a_success() {
    let (cluster, _) = single(three());
    let answered = || {
        let mut attempt = cluster.acquire(&key("k")).unwrap();
        attempt.answered(Duration::from_millis(5));
        attempt
    };
    drop(answered());
    (0..3).for_each(|_| _ = answered().record(Outcome::Failure));
    let whole = cluster.breaker().snapshot();
    assert_eq!((whole.state, whole.calls.success, whole.calls.failure), (State::Closed, 1, 3));
    assert_eq!(state(&cluster, "u[k]"), State::Open);
}
