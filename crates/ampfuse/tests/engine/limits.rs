//! The fixed timeout, the fixed concurrency limit and the ramp.

use ampfuse::State::{Closed, Open};
use ampfuse::{Limit, Outcome, Policy, Reason};

use crate::rig::{Rig, fragile, ms, secs};

#[test]
fn the_defaults_are_a_minute_and_no_concurrency_limit() {
    let seen = Rig::new(Policy::builder()).snapshot();
    assert_eq!((seen.timeout, seen.concurrency_limit), (Some(secs(60)), None));
}

#[test]
fn a_call_is_late_only_beyond_its_timeout_whatever_it_returned() {
    for outcome in [Outcome::Success, Outcome::Failure, Outcome::Ignored] {
        let rig = Rig::new(Policy::builder().timeout(ms(100)));
        assert_eq!([rig.take(ms(100), outcome), rig.take(ms(101), outcome)], [outcome, Outcome::Timeout]);
    }
}

#[test]
fn a_late_closure_is_told_its_time_returns_its_result_and_counts_as_a_timeout() {
    let rig = Rig::new(fragile().timeout(ms(100)));
    let slowly = |timeout| {
        rig.wait(secs(1));
        Ok::<_, ()>(timeout)
    };
    assert_eq!(rig.call_with(slowly, Outcome::of), Ok(Some(ms(100))));
    assert_eq!(rig.is(Open).counts(), [0, 0, 1, 0]);
}

#[test]
fn with_the_timeout_off_no_call_is_late() {
    let rig = Rig::new(fragile().timeout(Limit::Off));
    assert_eq!((rig.permit().timeout(), rig.take(secs(86_400), Outcome::Success)), (None, Outcome::Success));
}

#[test]
fn a_call_over_the_concurrency_limit_is_refused_and_is_no_failure() {
    let rig = Rig::new(fragile().concurrency(2));
    let _busy = [rig.permit(), rig.permit()];
    let refusal = rig.play("99X").is(Closed).refusal();
    assert_eq!((refusal.reason(), refusal.limit(), refusal.retry_after()), (Reason::Limit, Some(2), None));
    assert_eq!((rig.snapshot().refused.limit, rig.counts()), (100, [0; 4]));
}

#[test]
fn a_concurrency_slot_is_freed_by_the_drop_and_not_by_the_vote() {
    let rig = Rig::new(fragile().concurrency(1));
    let mut streaming = rig.permit();
    streaming.record(Outcome::Success);
    rig.play("X");
    drop(streaming);
    rig.play("S");
}

fn ramping() -> Rig {
    let rig = Rig::half_open(fragile().ramp(secs(10)));
    rig.play("3S").is(Closed);
    rig
}

fn admitted_of_1000(rig: &Rig) -> usize {
    (0..1000).filter(|_| rig.call(|| Ok::<_, ()>(())).is_ok()).count()
}

#[test]
fn after_closing_the_share_admitted_grows_evenly_from_a_tenth_to_all() {
    let rig = ramping();
    for expected in [100, 325, 550, 775] {
        assert!(admitted_of_1000(&rig).abs_diff(expected) <= 1, "expected {expected}");
        rig.wait(ms(2500));
    }
    assert_eq!(admitted_of_1000(&rig), 1000);
}

#[test]
fn a_call_held_back_by_the_ramp_has_its_own_reason_and_no_vote() {
    let rig = ramping();
    assert_eq!(rig.play("S 7X").refusal().reason(), Reason::Ramp);
    assert_eq!((rig.is(Closed).snapshot().refused.ramp, rig.snapshot().in_flight), (8, 0));
}

#[test]
fn a_trip_during_the_ramp_starts_it_again_at_the_next_closing() {
    let rig = ramping();
    rig.wait(secs(9)).play("F").is(Open).play("W 3S");
    assert!(admitted_of_1000(&rig).abs_diff(100) <= 1);
}

#[test]
fn there_is_no_ramp_at_the_start_or_after_a_reset_or_once_the_policy_drops_it() {
    assert_eq!(admitted_of_1000(&Rig::new(fragile().ramp(secs(10)))), 1000);
    assert_eq!(admitted_of_1000(ramping().change(|policy| policy.ramp(None))), 1000);
    let rig = ramping();
    rig.reset();
    assert_eq!(admitted_of_1000(&rig), 1000);
}
