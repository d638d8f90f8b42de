//! How long an open breaker waits.

use std::time::Duration;

use ampfuse::State::{Closed, HalfOpen, Open};
use ampfuse::{OpenFor, Reason};

use crate::rig::{Rig, WAIT, fragile, ms, secs};

fn growing() -> OpenFor {
    OpenFor::between(secs(1), secs(30)).jitter(0.0)
}

/// Fails a call, and waits out the wait that follows.
fn fail_and_wait(rig: &Rig) -> Duration {
    let wait = rig.play("F").refusal().retry_after().unwrap();
    rig.wait(wait).is(HalfOpen);
    wait
}

#[test]
fn the_first_probe_is_admitted_exactly_when_the_wait_ends() {
    let rig = Rig::new(fragile());
    let refusal = rig.play("F").wait(WAIT - ms(1)).is(Open).refusal();
    assert_eq!((refusal.reason(), refusal.breaker(), refusal.retry_after()), (Reason::Open, "u", Some(ms(1))));
    assert!(rig.wait(ms(1)).permit().is_probe());
}

#[test]
fn a_plain_duration_is_exact_and_fixed() {
    let rig = Rig::new(fragile());
    assert_eq!([(); 5].map(|()| fail_and_wait(&rig)), [WAIT; 5]);
}

#[test]
fn the_wait_grows_by_its_factor_up_to_max() {
    for (factor, waits) in [(2.0, [1, 2, 4, 8, 16, 30, 30]), (3.0, [1, 3, 9, 27, 30, 30, 30])] {
        let rig = Rig::new(fragile().open_for(growing().factor(factor)));
        assert_eq!([(); 7].map(|()| fail_and_wait(&rig)), waits.map(secs));
    }
}

#[test]
fn the_wait_returns_to_min_only_after_staying_closed_for_max() {
    for (closed_for, wait) in [(ms(29_999), secs(2)), (secs(30), secs(1))] {
        let rig = Rig::new(fragile().open_for(growing()));
        fail_and_wait(&rig);
        rig.play("3S").is(Closed).wait(closed_for);
        assert_eq!(fail_and_wait(&rig), wait);
    }
}

#[test]
fn jitter_goes_both_ways() {
    let rig = Rig::new(fragile().open_for(OpenFor::between(secs(10), secs(30)).factor(1.0)));
    let mut waits = [(); 200].map(|()| fail_and_wait(&rig));
    waits.sort();
    assert!((ms(8000)..ms(8500)).contains(&waits[0]) && (ms(11_500)..=ms(12_000)).contains(&waits[199]), "{waits:?}");
}

#[test]
fn two_thousand_failed_probes_never_take_the_wait_past_max() {
    for factor in [2.0, f64::MAX] {
        let rig = Rig::new(fragile().open_for(OpenFor::default().factor(factor)));
        let waits: Vec<_> = (0..2000).map(|_| fail_and_wait(&rig)).collect();
        assert!(waits[5..].iter().all(|wait| (secs(24)..=secs(30)).contains(wait)));
    }
}

#[test]
fn the_longest_wait_does_not_overflow() {
    Rig::new(fragile().open_for(Duration::MAX)).play("F").wait(secs(100 * 365 * 86_400)).play("X").is(Open);
}
