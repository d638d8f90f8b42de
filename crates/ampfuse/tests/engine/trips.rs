//! The four trip rules, and their arithmetic.

use ampfuse::State::{Closed, Open};
use ampfuse::{HalfOpen, Outcome, Rate, Rule, Trip};

use crate::rig::{Rig, ms, secs, tripping};

fn rate(rate: Rate) -> Rig {
    Rig::new(tripping(Trip::rate(rate)))
}

fn slow(rate: Rate) -> Rig {
    Rig::new(tripping(Trip::slow(ms(100), rate)))
}

#[test]
fn a_streak_or_a_rate_trips_on_ten_in_a_row_or_half_of_twenty() {
    let rules = || tripping(Trip::consecutive(10).or(Trip::rate(Rate::percent(50.0))));
    Rig::new(rules()).play("100S 10F X");
    Rig::new(rules()).play("9F 10S F X");
}

#[test]
fn off_never_trips() {
    Rig::new(tripping(Trip::off())).play("1000F").is(Closed);
}

#[test]
fn only_the_listed_rules_apply() {
    Rig::new(tripping(Trip::consecutive(100))).play("99F").is(Closed);
    rate(Rate::percent(50.0)).play("100S 99F").is(Closed);
}

#[test]
fn any_one_rule_is_enough_and_is_named() {
    let rules = Trip::consecutive(3).or(Trip::failures(4, secs(60))).or(Trip::rate(Rate::percent(60.0).min_calls(5)));
    for (calls, rule) in [("3F X", Rule::Consecutive), ("9S 2F S 2F X", Rule::Failures), ("F S F S F X", Rule::Rate)] {
        assert_eq!(Rig::new(tripping(rules.clone())).play(calls).snapshot().last_trip.unwrap().rule, rule);
    }
}

#[test]
fn a_success_breaks_a_streak_and_an_ignored_call_does_not() {
    Rig::new(tripping(Trip::consecutive(3))).play("2F S 2F 5I").is(Closed).play("T X");
}

#[test]
fn a_failure_either_side_of_a_thousand_successes_is_no_streak() {
    Rig::new(tripping(Trip::consecutive(2))).play("F 1000S F").is(Closed);
}

#[test]
fn failures_count_whatever_the_successes() {
    Rig::new(tripping(Trip::failures(3, secs(60)))).play("F 500S F 500S F X");
}

#[test]
fn a_failure_leaves_its_window_exactly_on_time() {
    for (gap, state) in [(ms(59_999), Open), (secs(60), Closed)] {
        Rig::new(tripping(Trip::failures(2, secs(60)))).wait(ms(700)).play("F").wait(gap).play("F").is(state);
    }
}

#[test]
fn every_whole_percentage_trips_exactly_at_its_threshold() {
    for percent in 1..=100 {
        rate(Rate::percent(percent.into()).min_calls(100)).play(&format!("{}S {percent}F X", 100 - percent));
    }
}

#[test]
fn a_percentage_has_two_decimals() {
    rate(Rate::percent(33.33).min_calls(3)).play("2S F").is(Open);
    rate(Rate::percent(33.34).min_calls(3)).play("2S F").is(Closed);
    rate(Rate::percent(0.07)).play("9993S 7F X");
}

#[test]
fn a_rate_waits_for_min_calls_and_is_checked_only_at_a_failure() {
    rate(Rate::percent(50.0).min_calls(4)).play("3F 9I 2S").is(Closed).play("F X");
}

#[test]
fn a_window_is_the_current_bucket_and_those_before_it_from_the_breakers_creation() {
    // The failure at 0.9 s is in the first bucket, which ages out at 10 s and not at 10.9 s.
    for (gap, state) in [(ms(9099), Open), (ms(9100), Closed)] {
        rate(Rate::percent(100.0).min_calls(2)).wait(ms(900)).play("F").wait(gap).play("F").is(state);
    }
}

#[test]
fn successes_age_out_with_the_bucket_in_which_they_ended() {
    let rig = rate(Rate::percent(50.0).min_calls(2));
    rig.play("100S").wait(secs(1)).play("3S").wait(secs(9)).play("3F X");
    assert_eq!(rig.snapshot().last_trip.unwrap().calls, 6);
}

#[test]
fn buckets_that_do_not_divide_the_window_do_not_drift() {
    for (gap, state) in [(ms(999), Open), (secs(1), Closed)] {
        let rig = rate(Rate::percent(100.0).min_calls(2).window(secs(1), 3));
        rig.wait(secs(100_000_000)).play("F").wait(gap).play("F").is(state);
    }
}

#[test]
fn a_burst_after_an_idle_window_loses_no_count() {
    let rig = rate(Rate::percent(50.0));
    rig.play("500S").wait(secs(3600)).play("10S 10F X");
    assert_eq!(rig.counts(), [510, 10, 0, 0]);
}

#[test]
fn last_calls_looks_at_that_many_however_old() {
    rate(Rate::percent(75.0).last_calls(4)).play("F 1000S 2F S").wait(secs(86_400)).is(Closed).play("F X");
    rate(Rate::percent(75.0).last_calls(4)).play("2F 2S 2F").is(Closed);
}

#[test]
fn last_calls_caps_the_default_min_calls() {
    rate(Rate::percent(50.0).last_calls(4)).play("4F X");
    rate(Rate::percent(50.0).last_calls(50)).play("20F X");
}

#[test]
fn a_call_is_slow_only_beyond_longer_than() {
    for (latency, state) in [(ms(100), Closed), (ms(101), Open)] {
        let rig = slow(Rate::percent(100.0).min_calls(1));
        assert_eq!(rig.take(latency, Outcome::Success), Outcome::Success);
        rig.is(state);
    }
}

#[test]
fn slow_counts_slow_failures_and_neither_quick_failures_nor_ignored_calls() {
    let rig = slow(Rate::percent(50.0).last_calls(4));
    rig.play("10F");
    rig.take(secs(1), Outcome::Ignored);
    rig.take(secs(1), Outcome::Success);
    rig.is(Closed).take(secs(1), Outcome::Failure);
    assert_eq!(
        rig.why(),
        "2 of the last 4 calls took longer than 100ms (50%), and the threshold is 50% of at least 4."
    );
}

#[test]
fn slow_is_checked_only_at_a_slow_call() {
    let rig = slow(Rate::percent(50.0).min_calls(2));
    rig.take(secs(1), Outcome::Success);
    rig.play("F").is(Closed);
}

#[test]
fn counts_clear_so_three_outages_each_take_the_same_to_trip() {
    let by_rate = |rate: Rate| Trip::rate(rate.min_calls(3));
    let long = Rate::percent(50.0).window(secs(600), 10);
    for trip in [Trip::consecutive(3), Trip::failures(3, secs(600)), by_rate(long), by_rate(long.last_calls(9))] {
        let rig = Rig::new(tripping(trip).half_open(HalfOpen::probes(1).successes(1)));
        rig.play("3F X W S 3F X W S 3F X");
        assert_eq!(rig.snapshot().transitions.open, 3);
    }
}

#[test]
fn a_trip_says_what_was_seen_against_what_threshold_and_the_commonest_cause() {
    let rig = rate(Rate::percent(50.0).min_calls(6));
    rig.play("2S T");
    for cause in ["status 503", "status 503", "a reset"] {
        rig.permit().record(Outcome::Failure.because(cause));
    }
    assert_eq!(
        rig.why(),
        "4 of 6 calls in the last 10s failed (66.67%), and the threshold is 50% of at least 6; \
         the commonest cause was status 503."
    );
}

#[test]
fn two_rules_of_one_kind_both_apply() {
    let (burst, trickle) = (|| Trip::failures(3, secs(1)), || Trip::failures(5, secs(60)));
    for rules in [burst().or(trickle()), trickle().or(burst())] {
        Rig::new(tripping(rules.clone())).play("3F X");
        Rig::new(tripping(rules)).play("2F W 2F W F X");
    }
}
