//! Events, and listeners that misbehave.

use std::sync::mpsc;
use std::time::UNIX_EPOCH;

use ampfuse::State::{Closed, HalfOpen, Open};
use ampfuse::{Breaker, BreakerBuilder, Cause, EventKind, ManualClock, Rule, Trip};

use crate::rig::{Rig, WAIT, fragile, secs, tripping};

fn builder() -> BreakerBuilder {
    Breaker::builder("u").policy(fragile().build().unwrap()).clock(&ManualClock::new())
}

fn fail(breaker: &Breaker) {
    assert_eq!(breaker.call(|| Err::<(), _>("down")).unwrap_err().into_inner(), Some("down"));
}

#[test]
fn each_transition_is_a_numbered_event_dated_when_it_was_due() {
    let rig = Rig::new(fragile());
    let events = rig.play("F").wait(secs(60)).play("F W 3S").events();
    let seen = events.iter().map(|event| match event.kind {
        EventKind::Transition { from, to, .. } => (event.seq, event.at, from, to),
        _ => panic!("{event} is no transition"),
    });
    let expected =
        [(0, Closed, Open), (5, Open, HalfOpen), (60, HalfOpen, Open), (65, Open, HalfOpen), (65, HalfOpen, Closed)];
    let expected = (1..).zip(expected).map(|(seq, (at, from, to))| (seq, UNIX_EPOCH + secs(at), from, to));
    assert_eq!(seen.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    assert_eq!(rig.causes()[1..], [Cause::WaitEnded, Cause::ProbesFailed, Cause::WaitEnded, Cause::ProbesSucceeded]);
}

#[test]
fn a_trips_event_gives_the_rule_the_evidence_and_the_next_probe() {
    let event = Rig::new(tripping(Trip::failures(2, secs(60)))).play("T S T").events().remove(0);
    let EventKind::Transition { cause: Cause::Tripped(trip), next_probe_in, .. } = &event.kind else { panic!() };
    assert_eq!((trip.rule, trip.bad_calls, *next_probe_in), (Rule::Failures, 2, Some(WAIT)));
    assert_eq!(
        event.to_string(),
        "Breaker \"u\" went from closed to open. 2 calls failed within 60s, and the threshold is 2; \
         the commonest cause was timeout. The next probe is in 5.0s."
    );
}

#[test]
fn a_failed_probe_leaves_the_last_trip_as_it_is() {
    let rig = Rig::new(fragile());
    let trip = rig.play("F").snapshot().last_trip;
    assert_eq!(rig.play("W T W 3S").snapshot().last_trip, trip);
}

#[test]
fn a_listener_may_call_its_breaker() {
    let (sender, states) = mpsc::channel();
    let breaker = builder().on_event(move |breaker, _| {
        sender.send((breaker.snapshot().state, breaker.acquire().is_ok())).unwrap();
        breaker.reset();
    });
    fail(&breaker.build());
    assert_eq!(states.try_iter().collect::<Vec<_>>(), [(Open, false), (Closed, true)]);
}

#[test]
fn a_listener_that_panics_harms_neither_the_call_nor_the_breaker_nor_other_listeners() {
    let (sender, heard) = mpsc::channel();
    let breaker = builder().on_event(|_, _| panic!("a bug")).on_event(move |_, event| sender.send(event.seq).unwrap());
    let breaker = breaker.build();
    fail(&breaker);
    breaker.reset();
    assert_eq!((breaker.call(|| Ok::<_, ()>(7)), heard.try_iter().collect()), (Ok(7), vec![1, 2]));
}
