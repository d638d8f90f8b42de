//! Observe mode keeps state, events and counts, but refuses and cuts nothing.

use ampfuse::State::{Closed, HalfOpen, Open};
use ampfuse::{Mode, Outcome, PolicyBuilder};

use crate::rig::{Rig, fragile, secs};

fn observing(policy: PolicyBuilder) -> Rig {
    Rig::new(policy.mode(Mode::Observe))
}

#[test]
fn it_opens_probes_and_closes_without_a_refusal() {
    let rig = observing(fragile());
    rig.play("F").is(Open).play("9S 9F").is(Open).play("W").is(HalfOpen).play("3S").is(Closed);
    assert_eq!((rig.counts(), rig.snapshot().refused.total(), rig.events().len()), ([12, 10, 0, 0], 0, 3));
}

#[test]
fn only_the_calls_that_would_have_been_probes_vote() {
    let rig = observing(fragile());
    let mut probe = rig.play("F W").permit();
    rig.play("9S 9F").is(HalfOpen);
    probe.record(Outcome::Failure);
    rig.is(Open);
}

#[test]
fn a_call_over_the_limit_casts_no_vote_and_takes_no_slot() {
    let rig = observing(fragile().concurrency(1));
    let [within, _over] = [rig.permit(), rig.permit()];
    assert_eq!(rig.play("9F").is(Closed).snapshot().in_flight, 2);
    drop(within);
    rig.play("F").is(Open);
}

#[test]
fn neither_the_ramp_nor_a_force_refuses() {
    let rig = observing(fragile().ramp(secs(10)));
    rig.play("F W 3S S 8F").is(Closed).force_open("migration", None);
    rig.play("9S").is(Open);
}

#[test]
fn no_call_is_cut_but_one_that_would_have_been_is_a_timeout() {
    let rig = observing(fragile().timeout(secs(1)));
    assert_eq!((rig.permit().timeout(), rig.snapshot().timeout), (None, Some(secs(1))));
    assert_eq!(rig.take(secs(2), Outcome::Success), Outcome::Timeout);
    rig.is(Open);
}

#[test]
fn enforcing_begins_from_the_state_that_was_observed() {
    observing(fragile()).play("F S").change(|policy| policy.mode(Mode::Enforce)).play("X");
}
