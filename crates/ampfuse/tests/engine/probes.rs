//! The half-open state, in both its forms.

use std::panic::catch_unwind;
use std::sync::Barrier;
use std::{mem, thread};

use ampfuse::State::{Closed, Open};
use ampfuse::{Adaptive, Breaker, Cause, HalfOpen, Limit, OpenFor, Outcome, Reason, State};

use crate::rig::{Rig, WAIT, fragile, ms, secs};

fn probing(half_open: HalfOpen) -> Rig {
    Rig::half_open(fragile().half_open(half_open))
}

#[test]
fn unless_told_otherwise_three_successes_close_and_one_failure_reopens() {
    probing(HalfOpen::probes(1)).play("2S F X W 2S").is(State::HalfOpen).play("S").is(Closed);
}

#[test]
fn successes_and_failures_are_tallied_apart_and_the_first_to_its_number_wins() {
    let tallies = HalfOpen::probes(1).successes(3).failures(2);
    probing(tallies).play("2S F S").is(Closed);
    probing(tallies).play("F 2S T").is(Open);
}

#[test]
fn a_stampede_sends_only_as_many_probes_as_are_allowed() {
    for half_open in [HalfOpen::probes(3), HalfOpen::per_wait(3)] {
        let (rig, start) = (Rig::new(fragile().half_open(half_open)), Barrier::new(100));
        rig.play("F W");
        let arrive = || {
            start.wait();
            rig.acquire().ok()
        };
        let permits =
            thread::scope(|scope| [(); 100].map(|()| scope.spawn(arrive)).map(|caller| caller.join().unwrap()));
        assert_eq!((permits.iter().flatten().count(), rig.snapshot().refused.open), (3, 97));
    }
}

#[test]
fn a_vote_frees_the_probe_slot_before_the_permit_is_dropped() {
    let rig = Rig::half_open(fragile());
    let mut probe = rig.permit();
    rig.play("X");
    probe.record(Outcome::Success);
    assert!(rig.permit().is_probe());
}

#[test]
fn a_dropped_or_ignored_probe_returns_its_slot() {
    let rig = Rig::half_open(fragile());
    drop(rig.permit());
    rig.play("9I").is(State::HalfOpen).play("3S").is(Closed);
}

#[test]
fn a_probe_that_panics_has_failed() {
    let rig = Rig::half_open(fragile());
    let breaker: &Breaker = &rig;
    assert!(catch_unwind(|| breaker.call(|| -> Result<(), ()> { panic!("a bug") })).is_err());
    assert_eq!((rig.state(), rig.snapshot().in_flight), (Open, 0));
}

#[test]
fn a_probe_whose_error_is_classified_as_a_success_closes() {
    let rig = probing(HalfOpen::probes(1).successes(1));
    assert!(rig.call_with(|_| Err::<(), _>(404), |_| Outcome::Success).is_err());
    rig.is(Closed);
}

#[test]
fn a_leaked_probe_reopens_at_its_deadline() {
    let policies = [
        (fragile().half_open(HalfOpen::default().deadline(secs(7))), secs(7)),
        (fragile().timeout(secs(2)), secs(4)),
        (fragile().timeout(Adaptive::between(secs(1), secs(3))), secs(6)),
        (fragile().timeout(Limit::Off), secs(600)),
    ];
    for (policy, deadline) in policies {
        let rig = Rig::half_open(policy);
        mem::forget(rig.permit());
        rig.wait(deadline - ms(1)).is(State::HalfOpen).wait(ms(1)).is(Open);
        assert_eq!(rig.causes().last(), Some(&Cause::ProbeExpired));
    }
}

#[test]
fn the_wait_after_an_expired_probe_runs_from_its_deadline() {
    let rig = Rig::half_open(fragile().timeout(secs(1)));
    let _probe = rig.permit();
    assert_eq!(rig.wait(secs(3)).refusal().retry_after(), Some(WAIT - secs(1)));
}

#[test]
fn an_old_probe_has_no_vote_and_frees_no_slot_in_a_new_round() {
    for outcome in [Outcome::Success, Outcome::Failure] {
        let rig = probing(HalfOpen::probes(2).successes(1));
        let mut old = rig.permit();
        let _new = [rig.play("F W").permit(), rig.permit()];
        old.record(outcome);
        rig.is(State::HalfOpen).play("X");
    }
}

#[test]
fn an_expired_probe_is_not_counted_again_when_it_returns() {
    let rig = probing(HalfOpen::probes(1).failures(2).deadline(secs(1)));
    assert_eq!(rig.take(secs(2), Outcome::Failure), Outcome::Failure);
    rig.is(State::HalfOpen).play("F").is(Open);
}

#[test]
fn a_probe_refused_by_the_concurrency_limit_spends_nothing() {
    let rig = Rig::new(fragile().half_open(HalfOpen::per_wait(1)).concurrency(1));
    let mut streaming = rig.permit();
    streaming.record(Outcome::Failure);
    assert_eq!(rig.play("W").refusal().reason(), Reason::Limit);
    drop(streaming);
    rig.play("S").is(Closed);
}

#[test]
fn granting_the_last_paced_probe_starts_the_next_wait() {
    let rig = probing(HalfOpen::per_wait(2));
    let _second = rig.play("F").wait(secs(30)).permit();
    assert_eq!(rig.wait(secs(1)).refusal().retry_after(), Some(WAIT - secs(1)));
}

#[test]
fn a_failed_paced_probe_only_zeroes_the_streak() {
    let rig = probing(HalfOpen::per_wait(2).successes(3));
    rig.play("2S X W F S X W S").is(State::HalfOpen).play("S").is(Closed);
    assert_eq!(rig.snapshot().transitions.open, 1);
}

#[test]
fn an_expired_paced_probe_only_zeroes_the_streak() {
    let rig = probing(HalfOpen::per_wait(9).successes(2).deadline(secs(1)));
    let _lost = rig.play("S").permit();
    rig.wait(secs(1)).play("S").is(State::HalfOpen).play("S").is(Closed);
}

#[test]
fn an_ignored_paced_probe_spends_its_grant_and_keeps_the_streak() {
    probing(HalfOpen::per_wait(2).successes(2)).play("S I X W S").is(Closed);
}

#[test]
fn paced_waits_do_not_grow() {
    let wait = OpenFor::between(WAIT, secs(600)).jitter(0.0);
    Rig::half_open(fragile().open_for(wait).half_open(HalfOpen::per_wait(1))).play("F X W F X W F X W S").is(Closed);
}
