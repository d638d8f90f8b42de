//! Forces, resets and changes of policy.

use std::time::UNIX_EPOCH;

use ampfuse::State::{Closed, Open};
use ampfuse::{Cause, EventKind, HalfOpen, OpenFor, Outcome, Rate, Reason, State, Transitions, Trip};

use crate::rig::{Rig, WAIT, fragile, ms, secs, tripping};

#[test]
fn a_force_shows_in_the_state_with_its_reason_until_it_expires() {
    let rig = Rig::new(fragile());
    rig.force_open("migration", Some(secs(60)));
    let force = rig.snapshot().forced.unwrap();
    assert_eq!((force.state, &*force.reason, force.until), (Open, "migration", Some(UNIX_EPOCH + secs(60))));
    assert_eq!(rig.wait(ms(59_999)).is(Open).refusal().retry_after(), Some(ms(1)));
    assert_eq!(rig.wait(ms(1)).play("S").snapshot().forced, None);
}

#[test]
fn a_force_with_no_expiry_lasts_until_released_and_is_no_transition() {
    let rig = Rig::new(fragile());
    rig.force_open("migration", None);
    let refusal = rig.wait(secs(86_400)).refusal();
    assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::Open, None));
    rig.release();
    assert_eq!((rig.is(Closed).snapshot().transitions, rig.events().len()), (Transitions::default(), 2));
}

#[test]
fn calls_under_a_force_are_counted_and_cast_no_vote() {
    let rig = Rig::new(fragile());
    let mut before = rig.permit();
    rig.force_closed("false alarm", None);
    before.record(Outcome::Failure);
    let mut during = rig.play("50F").permit();
    rig.release();
    during.record(Outcome::Failure);
    assert_eq!(rig.is(Closed).counts(), [0, 52, 0, 0]);
}

#[test]
fn releasing_a_force_shows_the_state_beneath() {
    let rig = Rig::new(fragile());
    rig.play("F").force_closed("try it", None);
    rig.is(Closed).play("9S").release();
    rig.is(Open);
}

#[test]
fn a_probe_that_expires_under_a_force_casts_no_vote_however_late_that_is_noticed() {
    for (lasting, state) in [(secs(3), State::HalfOpen), (secs(2), Open)] {
        let rig = Rig::half_open(fragile().timeout(secs(1)));
        let _leaked = rig.permit();
        rig.force_open("migration", Some(lasting));
        rig.wait(secs(4)).is(state);
    }
}

#[test]
fn a_wait_that_ends_under_a_force_is_told_before_the_end_of_the_force() {
    let rig = Rig::new(fragile());
    rig.play("F").force_closed("try it", Some(WAIT * 2));
    let events = rig.wait(WAIT * 3).events();
    assert!(events.is_sorted_by_key(|event| event.at), "{events:?}");
    assert!(matches!(events.last().unwrap().kind, EventKind::Force { to: State::HalfOpen, .. }), "{events:?}");
}

#[test]
fn a_breaker_forced_closed_keeps_its_limits() {
    let rig = Rig::new(fragile().concurrency(1).timeout(secs(2)));
    rig.force_closed("false alarm", None);
    let only = rig.permit();
    assert_eq!((only.timeout(), rig.refusal().reason()), (Some(secs(2)), Reason::Limit));
}

#[test]
fn a_reset_closes_and_clears_the_force_and_the_grown_wait() {
    let rig = Rig::new(fragile().open_for(OpenFor::between(WAIT, secs(600)).jitter(0.0)));
    rig.play("F W F").force_open("migration", None);
    rig.reset();
    assert_eq!((rig.is(Closed).snapshot().forced, rig.causes().pop()), (None, Some(Cause::Reset)));
    assert_eq!((rig.play("F").refusal().retry_after(), rig.counts()), (Some(WAIT), [0, 3, 0, 0]));
}

#[test]
fn a_reset_of_a_closed_breaker_clears_its_counts_and_announces_nothing() {
    let rig = Rig::new(tripping(Trip::consecutive(3)));
    rig.play("2F").reset();
    assert_eq!(rig.play("2F").is(Closed).events(), []);
}

#[test]
fn a_new_policy_keeps_the_counts_that_still_mean_the_same() {
    Rig::new(tripping(Trip::consecutive(9))).play("2F").change(|policy| policy.trip(Trip::consecutive(3))).play("F X");

    let rule = |percent| Trip::rate(Rate::percent(percent).min_calls(4));
    Rig::new(tripping(rule(90.0))).play("2S F").change(|policy| policy.trip(rule(50.0))).play("F X");
}

#[test]
fn a_window_of_another_shape_counts_from_nothing() {
    let rate = Rate::percent(50.0).min_calls(4);
    let rig = Rig::new(tripping(Trip::rate(rate)));
    rig.play("3F").change(|policy| policy.trip(Trip::rate(rate.last_calls(9)))).play("4F X");
}

#[test]
fn a_new_policy_keeps_an_open_breaker_open_but_caps_its_wait() {
    for (open_for, left) in [(secs(60), WAIT - secs(1)), (secs(2), secs(2))] {
        let rig = Rig::new(fragile());
        rig.play("F").wait(secs(1)).change(|policy| policy.open_for(open_for));
        assert_eq!(rig.is(Open).refusal().retry_after(), Some(left));
    }
}

#[test]
fn a_new_policy_caps_the_wait_between_paced_probes() {
    let rig = Rig::half_open(fragile().half_open(HalfOpen::per_wait(1)));
    rig.play("F").change(|policy| policy.open_for(secs(1)));
    assert_eq!(rig.refusal().retry_after(), Some(secs(1)));
}

#[test]
fn a_new_policy_keeps_the_probes_that_are_out_and_their_tally() {
    let rig = Rig::half_open(fragile());
    let mut probe = rig.play("S").permit();
    rig.change(|policy| policy.half_open(HalfOpen::probes(1).successes(2))).is(State::HalfOpen).play("X");
    probe.record(Outcome::Success);
    rig.is(Closed);
}

#[test]
fn turning_the_trip_rules_off_closes() {
    for calls in ["F", "F W"] {
        let rig = Rig::new(fragile());
        rig.play(calls).change(|policy| policy.trip(Trip::off())).is(Closed);
        assert_eq!(rig.causes().pop(), Some(Cause::TripTurnedOff));
    }
}

#[test]
fn calls_in_flight_use_up_a_new_concurrency_limit_and_keep_their_timeout_and_vote() {
    let rig = Rig::new(fragile().timeout(secs(9)));
    let [mut first, mut second] = [rig.permit(), rig.permit()];
    rig.change(|policy| policy.concurrency(2).timeout(secs(1))).play("X").wait(secs(2));
    assert_eq!(first.record(Outcome::Success), Outcome::Success);
    drop(first);
    rig.play("S");
    second.record(Outcome::Failure);
    rig.is(Open);
}
