//! The default rule, wait and probes. The throttle has a file of its own, and whole outages are in `ampfuse-sim`.

use ampfuse::State::{Closed, HalfOpen, Open};
use ampfuse::{Auto, Outcome, Policy, Rule, Trip};

use crate::rig::{Rig, WAIT, fragile, ms, secs, tripping};

fn auto() -> Rig {
    Rig::new(tripping(Trip::auto(Auto::default().throttle(false))))
}

#[test]
fn it_opens_on_ten_failures_in_a_row_when_healthy() {
    let rig = Rig::new(Policy::builder());
    rig.play("500S F 30S 10F X");
    assert_eq!(rig.snapshot().last_trip.unwrap().rule, Rule::Auto);
    assert_eq!(rig.why(), "10 calls failed in a row, and the threshold is 10.");
}

#[test]
fn a_streak_that_the_error_rate_explains_does_not_open_it_but_a_longer_one_does() {
    let rig = auto();
    for _ in 0..200 {
        rig.play("2F S");
    }
    rig.play("36F X");
    assert_eq!(rig.why(), "36 calls failed in a row, and the threshold is 36 when 64% of calls have been failing.");
}

#[test]
fn old_errors_explain_nothing() {
    auto().play("5F S 5F S 5F S").wait(secs(61)).play("10F X");
}

#[test]
fn quick_errors_among_calls_that_are_still_out_are_no_streak() {
    let rig = auto();
    let _slow: Vec<_> = (0..50).map(|_| rig.play("F").wait(ms(50)).permit()).collect();
    rig.is(Closed);
}

#[test]
fn failed_calls_whose_permits_are_kept_are_still_a_streak() {
    let rig = auto();
    let _kept = [(); 10].map(|()| {
        let mut permit = rig.permit();
        permit.record(Outcome::Failure);
        permit
    });
    rig.is(Open);
}

#[test]
fn slow_successes_from_before_an_outage_do_not_hide_it() {
    let rig = auto();
    for mut old in [(); 9].map(|()| rig.permit()) {
        rig.play("F").wait(ms(10));
        old.record(Outcome::Success);
    }
    rig.play("F X");
}

#[test]
fn it_opens_when_half_of_the_calls_time_out() {
    let rig = auto();
    for _ in 0..10 {
        rig.play("S T");
    }
    assert_eq!(rig.why(), "10 of 20 calls in the last 10s timed out, and the threshold is half of at least 20.");
}

/// Fails every call for a minute, and returns how many were admitted.
fn probes_in_a_minute(calls_a_second: u32) -> u64 {
    let rig = Rig::new(Policy::builder());
    rig.play("10F");
    for _ in 0..60 * calls_a_second {
        let _ = rig.wait(secs(1) / calls_a_second).call(|| Err::<(), _>(()));
    }
    rig.counts()[1] - 10
}

#[test]
fn one_call_in_fifty_probes_but_at_most_four_a_second_and_no_fewer_than_with_a_growing_wait() {
    let probes = [1000, 100, 1].map(probes_in_a_minute);
    assert!(
        (230..=240).contains(&probes[0]) && (112..=122).contains(&probes[1]) && (5..=6).contains(&probes[2]),
        "{probes:?}"
    );
}

#[test]
fn a_long_wait_ends_when_a_quiet_upstream_becomes_busy() {
    let rig = Rig::new(Policy::builder());
    rig.play("10F");
    for _ in 0..6 {
        rig.wait(secs(30)).play("F");
    }
    assert!(rig.snapshot().next_probe_in.unwrap() > secs(20));
    rig.wait(ms(250)).play("75X S");
}

#[test]
fn each_wait_with_no_probe_back_allows_another_up_to_eight() {
    let rig = Rig::half_open(fragile().timeout(secs(100)));
    let mut out = vec![rig.permit()];
    for gap in [WAIT; 3].into_iter().chain([secs(20); 4]) {
        out.push(rig.wait(gap - ms(1)).play("X").wait(ms(1)).permit());
    }
    rig.wait(secs(20)).play("X");
}

#[test]
fn a_slow_probe_does_not_hold_up_the_others() {
    let rig = Rig::half_open(fragile());
    let _slow = rig.permit();
    rig.play("X W 3S").is(Closed);
}

#[test]
fn one_success_closes_it_after_five_seconds_without_a_failure() {
    Rig::half_open(fragile()).play("S").wait(ms(4999)).is(HalfOpen).wait(ms(1)).is(Closed);
    Rig::half_open(fragile()).play("S").wait(ms(4999)).play("F").wait(ms(1)).is(Open);
}

#[test]
fn three_successes_close_it_though_failures_came_between_them() {
    Rig::half_open(fragile()).play("S F W F W S F W").is(HalfOpen).play("S").is(Closed).play("F W 2S").is(HalfOpen);
}
