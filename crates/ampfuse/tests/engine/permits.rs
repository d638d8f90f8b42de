//! What a permit's vote and its drop each do, and what they cost.

use std::panic::catch_unwind;
use std::thread;

use ampfuse::State::{Closed, Open};
use ampfuse::{Breaker, HalfOpen, Outcome, Policy, Rate, State, Trip, Verdict};

use crate::rig::{Rig, WAIT, fragile, ms, secs, tripping};

#[test]
fn each_outcome_has_its_count_and_a_refusal_is_none_of_them() {
    let rig = Rig::new(tripping(Trip::consecutive(5)));
    assert_eq!(rig.play("S 4I 2F 3T 6X").counts(), [1, 2, 3, 4]);
    assert_eq!(rig.snapshot().refused.total(), 6);
}

#[test]
fn a_permit_votes_once() {
    let rig = Rig::new(tripping(Trip::consecutive(2)));
    let mut permit = rig.permit();
    let counted = [permit.record(Outcome::Failure), permit.record(Outcome::Timeout), permit.cancel(secs(9))];
    drop(permit);
    assert_eq!((counted, rig.is(Closed).counts()), ([Outcome::Failure; 3], [0, 1, 0, 0]));
}

#[test]
fn a_drop_with_no_vote_is_a_cancel() {
    let rig = Rig::new(fragile());
    drop(rig.permit());
    assert_eq!(rig.is(Closed).counts(), [0, 0, 0, 1]);
}

#[test]
fn a_drop_during_a_panic_is_a_failure_unless_it_had_voted() {
    for (vote, counts) in [(None, [0, 1, 0, 0]), (Some(Outcome::Success), [1, 0, 0, 0])] {
        let rig = Rig::new(fragile());
        let permit = rig.permit();
        let buggy = move || {
            let mut permit = permit;
            panic!("a bug after {:?}", vote.map(|vote| permit.record(vote)))
        };
        assert!(catch_unwind(buggy).is_err());
        assert_eq!((rig.counts(), rig.snapshot().in_flight), (counts, 0));
    }
}

#[test]
fn a_slow_success_after_the_trip_is_counted_and_changes_nothing() {
    let rig = Rig::new(fragile().half_open(HalfOpen::probes(1).successes(1)));
    let [mut while_open, mut while_probing] = [rig.permit(), rig.permit()];
    rig.play("F");
    while_open.record(Outcome::Success);
    rig.is(Open).play("W");
    while_probing.record(Outcome::Success);
    drop((while_open, while_probing));
    assert_eq!((rig.is(State::HalfOpen).counts(), rig.snapshot().in_flight), ([2, 1, 0, 0], 0));
}

#[test]
fn a_sixth_failure_after_the_fifth_neither_opens_again_nor_moves_the_deadline() {
    let rig = Rig::new(tripping(Trip::consecutive(5)));
    let mut sixth = rig.permit();
    rig.play("5F").wait(secs(2));
    sixth.record(Outcome::Failure);
    assert_eq!((rig.events().len(), rig.refusal().retry_after()), (1, Some(WAIT - secs(2))));
}

#[test]
fn a_result_from_before_an_outage_has_no_vote_after_it() {
    let rig = Rig::new(tripping(Trip::consecutive(2)));
    let [mut failure, mut success] = [rig.permit(), rig.permit()];
    rig.play("2F W 3S F");
    failure.record(Outcome::Failure);
    rig.is(Closed);
    success.record(Outcome::Success);
    rig.play("F").is(Open);
}

#[test]
fn a_verdict_can_leave_out_the_callers_own_time() {
    let rig = Rig::new(fragile().timeout(secs(1)));
    let mut upload = rig.permit();
    rig.wait(secs(30));
    assert_eq!(upload.record(Verdict::from(Outcome::Success).after(ms(20))), Outcome::Success);
}

#[test]
fn calls_from_more_threads_than_stripes_are_counted_exactly() {
    let rig = Rig::new(tripping(Trip::rate(Rate::percent(50.0))));
    thread::scope(|scope| (0..20).for_each(|_| _ = scope.spawn(|| rig.play("500S F 500S"))));
    assert_eq!((rig.counts(), rig.snapshot().in_flight), ([20_000, 20, 0, 0], 0));
}

#[test]
fn a_success_on_a_closed_breaker_allocates_nothing() {
    let rate = Rate::percent(50.0);
    let every_rule = Trip::consecutive(9).or(Trip::failures(9, secs(9))).or(Trip::rate(rate));
    let policy = Policy::builder().trip(every_rule.or(Trip::slow(secs(30), rate)));
    for policy in [policy.clone(), policy.concurrency(9)] {
        let rig = Rig::new(policy);
        let succeed = |breaker: &Breaker| {
            breaker.call(|| Ok::<_, ()>(rig.wait(ms(20)))).unwrap();
            breaker.acquire_owned().unwrap().record(Outcome::Success);
        };
        // A thread's first call registers it.
        succeed(&rig);
        assert_eq!(allocation_counter::measure(|| (0..1000).for_each(|_| succeed(&rig))).count_total, 0);
        assert_eq!(rig.counts(), [2002, 0, 0, 0]);
    }
}

#[test]
fn the_callers_error_stays_in_the_source_chain_once_boxed() {
    let error: Box<dyn std::error::Error> = Rig::new(fragile()).call(|| "x".parse::<u8>()).unwrap_err().into();
    assert!(error.source().unwrap().is::<std::num::ParseIntError>());
}
