//! The rules of the adaptive limits, call by call. `ampfuse-sim` tests what they achieve under traffic.

use std::time::Duration;
use std::{iter, mem};

use ampfuse::Outcome::{Failure, Success, Timeout};
use ampfuse::State::{Closed, Open};
use ampfuse::{Adaptive, EventKind, LimitCause, LimitStep, Outcome, Permit, Policy, PolicyBuilder, Rate, Trip};

use crate::rig::{Rig, fragile, ms, secs, tripping};

const MIN: Duration = ms(100);
const MAX: Duration = ms(300);
const YEAR: Duration = secs(365 * 86_400);

fn timed(policy: PolicyBuilder) -> Rig {
    Rig::new(policy.timeout(Adaptive::between(MIN, MAX)))
}

fn limited() -> Rig {
    Rig::new(tripping(Trip::off()).concurrency(Adaptive::between(10, 200)))
}

/// Offers `calls` at once to an upstream that takes `latency`, and cuts each at its timeout. Returns the scouts' count.
fn wave(rig: &Rig, calls: usize, latency: Duration, outcome: Outcome) -> usize {
    let mut permits: Vec<Permit<'_>> = (0..calls).filter_map(|_| rig.acquire().ok()).collect();
    permits.sort_by_key(Permit::timeout);
    let (began, scouts) = (rig.clock.elapsed(), permits.iter().filter(|permit| permit.timeout() == Some(MAX)).count());
    for mut permit in permits {
        let ends = latency.min(permit.timeout().unwrap());
        rig.wait(began + ends - rig.clock.elapsed());
        permit.record(if ends < latency { Timeout } else { outcome });
    }
    scouts
}

fn waves(rig: &Rig, count: usize, calls: usize, latency: Duration) -> &Rig {
    (0..count).for_each(|_| _ = wave(rig, calls, latency, Success));
    rig
}

fn timeout(rig: &Rig) -> Duration {
    rig.snapshot().timeout.unwrap()
}

fn limit(rig: &Rig) -> u32 {
    rig.snapshot().concurrency_limit.unwrap()
}

#[test]
fn both_start_at_min() {
    assert_eq!((timeout(&timed(fragile())), limit(&limited())), (MIN, 10));
}

#[test]
fn there_are_scouts_only_after_a_cut_and_then_one_in_ten_and_one_more() {
    let rig = timed(tripping(Trip::off()));
    assert_eq!(wave(&rig, 100, YEAR, Success), 0);
    assert_eq!(wave(&rig, 100, ms(50), Success), 11);
    assert_eq!(wave(&rig, 100, ms(50), Success), 0);
}

#[test]
fn an_extra_scout_that_leaks_is_replaced() {
    let rig = timed(tripping(Trip::off()));
    mem::forget(waves(&rig, 1, 1, YEAR).permit());
    rig.wait(secs(1));
    assert_eq!([(); 5].map(|()| wave(&rig, 1, YEAR, Success)), [1; 5]);
}

#[test]
fn a_cut_call_is_reported_as_a_timeout_but_does_not_vote() {
    let rig = timed(fragile());
    assert_eq!(waves(&rig, 1, 50, YEAR).is(Closed).counts(), [0, 0, 50, 0]);
}

#[test]
fn held_votes_count_from_the_third_dead_scout_in_a_row() {
    let rate = Rate::percent(50.0).min_calls(50);
    for trip in [Trip::rate(rate), Trip::rate(rate.last_calls(50)), Trip::failures(50, secs(9)), Trip::slow(MIN, rate)]
    {
        let rig = timed(tripping(trip));
        waves(waves(&rig, 1, 50, YEAR), 2, 1, YEAR).is(Closed);
        waves(&rig, 1, 1, YEAR).is(Open);
    }
}

#[test]
fn held_votes_count_when_scouts_overrun_and_then_fail() {
    let rig = timed(tripping(Trip::failures(50, secs(9))));
    wave(waves(&rig, 1, 50, YEAR), 30, ms(200), Failure);
    rig.is(Open);
}

#[test]
fn held_votes_are_dropped_by_a_scout_that_overruns_and_succeeds_by_time_and_by_a_reset() {
    let reprieves: [fn(&Rig); 3] =
        [|rig| _ = waves(rig, 1, 1, ms(200)), |rig| _ = rig.wait(secs(10)), |rig| rig.reset()];
    for reprieve in reprieves {
        let rig = timed(tripping(Trip::failures(50, secs(60))));
        reprieve(waves(&rig, 1, 50, YEAR));
        waves(&rig, 9, 1, YEAR).is(Closed);
    }
}

#[test]
fn a_timeout_that_was_not_our_cut_votes_at_once() {
    let rig = timed(fragile());
    rig.take(ms(20), Timeout);
    rig.is(Open);
}

#[test]
fn with_no_room_to_adapt_every_timeout_votes() {
    waves(&Rig::new(fragile().timeout(Adaptive::between(MIN, MIN))), 1, 1, YEAR).is(Open);
}

#[test]
fn a_probe_runs_to_max() {
    assert_eq!(timed(fragile()).play("F W").permit().timeout(), Some(MAX));
}

#[test]
fn one_call_a_minute_is_enough_to_learn_from_and_an_idle_hour_forgets_it() {
    let rig = timed(Policy::builder());
    (0..20).for_each(|_| _ = waves(&rig, 1, 1, ms(150)).wait(secs(60)));
    assert_eq!((rig.counts(), timeout(&rig)), ([19, 0, 1, 0], ms(180)));
    assert_eq!(timeout(rig.wait(secs(3600))), MIN);
    assert_eq!(rig.snapshot().last_timeout_change.unwrap().cause, LimitCause::Unused);
}

#[test]
fn each_move_is_an_event_with_a_cause_and_a_sentence_and_is_counted() {
    let rig = timed(Policy::builder());
    waves(waves(&rig, 9, 50, ms(110)), 20, 50, ms(50));
    let change = |kind| if let EventKind::Limit(change) = kind { change } else { panic!("{kind:?}") };
    let changes: Vec<_> = rig.events().into_iter().map(|event| change(event.kind)).collect();
    assert_eq!(changes[0].step, LimitStep::Timeout { from: MIN, to: ms(110) });
    assert_eq!(
        changes[0].to_string(),
        "The timeout rose from 100ms to 110ms, because nine calls in ten now need up to 110ms."
    );

    let seen = rig.snapshot();
    let count = |cause| ("timeout", cause, changes.iter().filter(|change| change.cause == cause).count() as u64);
    assert_eq!(seen.limit_changes.iter().collect::<Vec<_>>(), [LimitCause::Slower, LimitCause::Faster].map(count));
    assert_eq!((seen.last_timeout_change.as_ref(), seen.timeout), (changes.last(), Some(MIN)));
}

#[test]
fn refusals_raise_the_limit_while_latency_is_flat() {
    let rig = limited();
    assert!(limit(waves(&rig, 40, 60, ms(100))) >= 60);
    let change = rig.events().remove(0).to_string();
    assert!(
        change.ends_with("rose from 10 to 13, because 100 calls met the limit while latency stayed flat at 100ms."),
        "{change}"
    );
}

#[test]
fn refusals_do_not_raise_the_limit_while_calls_fail_quickly() {
    let rig = limited();
    waves(&rig, 9, 10, ms(100)).wait(secs(1));
    (0..99).for_each(|_| _ = wave(&rig, 60, ms(10), Failure));
    assert_eq!(limit(&rig), 10);
}

#[test]
fn callers_who_give_up_on_a_slow_upstream_lower_the_limit() {
    let rig = limited();
    let before = limit(waves(&rig, 40, 60, ms(100)));
    (0..3).for_each(|_| _ = wave(&rig, 200, ms(300), Outcome::Ignored));
    assert!(limit(&rig) < before);
    assert_eq!(rig.snapshot().last_concurrency_change.unwrap().cause, LimitCause::Slower);
}

#[test]
fn a_limit_that_long_calls_fill_does_not_drift_and_an_idle_one_does_in_one_move() {
    let rig = limited();
    let before = limit(waves(&rig, 40, 60, ms(100)));
    let streams: Vec<_> = iter::from_fn(|| rig.acquire().ok()).collect();
    assert!(limit(rig.wait(secs(50))) >= before);

    drop(streams);
    let events = rig.events().len();
    assert_eq!((limit(rig.wait(100 * YEAR)), rig.events().len()), (10, events + 1));
}

#[test]
fn a_new_policy_keeps_what_was_learnt_within_its_bounds() {
    let rig = timed(Policy::builder());
    assert_eq!(timeout(waves(&rig, 30, 50, ms(200))), ms(240));
    assert_eq!(timeout(rig.change(|policy| policy.timeout(Adaptive::between(ms(50), secs(1))))), ms(240));
    assert_eq!(timeout(rig.change(|policy| policy.timeout(Adaptive::between(ms(50), ms(150))))), ms(150));
    assert_eq!(rig.snapshot().last_timeout_change.unwrap().cause, LimitCause::Policy);
}

#[test]
fn a_limit_that_becomes_fixed_is_so_at_once_and_starts_from_min_if_it_adapts_again() {
    let rig = limited();
    waves(&rig, 40, 60, ms(100));
    assert_eq!(limit(waves(rig.change(|policy| policy.concurrency(30)), 40, 60, ms(100))), 30);
    assert_eq!(limit(rig.change(|policy| policy.concurrency(Adaptive::between(5, 50)))), 5);
    assert!(rig.snapshot().limit_changes.iter().any(|(_, cause, _)| cause == LimitCause::Demand));
}
