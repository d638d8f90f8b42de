//! Sequences of calls that must go as they do in the Cosmo router.

use ampfuse::State::Closed;
use ampfuse::{HalfOpen, Rate, State, Trip};

use crate::rig::{Rig, secs, tripping};

fn router(rate: Rate, attempts: u32, required: u32) -> Rig {
    Rig::new(tripping(Trip::rate(rate)).half_open(HalfOpen::per_wait(attempts).successes(required)))
}

fn seventy_percent(attempts: u32, required: u32) -> Rig {
    let rig = router(Rate::percent(70.0).min_calls(1), attempts, required);
    rig.play("3S 7F X");
    rig
}

#[test]
fn a_threshold_of_two_opens_on_the_second_failure() {
    router(Rate::percent(50.0).min_calls(2), 1, 1).play("F F X");
}

#[test]
fn seventy_percent_opens_at_exactly_that() {
    let trip = seventy_percent(1, 1).snapshot().last_trip.unwrap();
    assert_eq!((trip.bad_calls, trip.calls), (7, 10));
}

#[test]
fn two_failed_attempts_start_another_sleep_and_one_success_closes() {
    seventy_percent(2, 1).play("W F F X W S").is(Closed);
}

#[test]
fn a_streak_of_successes_survives_the_sleep() {
    seventy_percent(2, 3).play("W S S X W").is(State::HalfOpen).play("S").is(Closed);
}

#[test]
fn it_opens_once_the_success_has_aged_out() {
    let rig = router(Rate::percent(90.0).min_calls(5).window(secs(10), 5), 1, 1);
    for call in ["F", "F", "S", "F", "F", "F", "F"] {
        rig.play(call).is(Closed).wait(secs(2));
    }
    rig.play("F X");
}
