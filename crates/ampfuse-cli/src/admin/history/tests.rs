use ampfuse::{Outcome, Policy};

use super::*;

fn new_entry(name: &str) -> Arc<BreakerEntry> {
    Breakers::new(1, |_, _| (), |_| ()).for_unlisted(name, &Policy::default(), &[]).unwrap().root.clone()
}

fn call(entry: &BreakerEntry, outcome: Outcome, millis: u64) {
    entry.breaker.acquire().unwrap().record(outcome);
    entry.metrics.observe(0, Duration::from_millis(millis));
}

fn successes(samples: &Samples, scale: Scale) -> Vec<u32> {
    samples.points("a", scale).map(|point| point.success).collect()
}

#[test]
fn a_busy_breaker_keeps_60_steps_of_each_scale_and_an_idle_one_gives_them_back() {
    let (mut samples, all) = (Samples::default(), [new_entry("a"), new_entry("never called")]);
    for second in 0..1800 {
        call(&all[0], Outcome::Success, 1);
        samples.record(second, &all);
    }
    assert_eq!(successes(&samples, Scale::TwoMinutes), [2; 60]);
    assert_eq!(successes(&samples, Scale::FifteenMinutes), [15; 60]);
    assert_eq!(samples.tracks.len(), 1);
    assert_eq!(size_of::<Point>(), 32, "the docs state the memory of a busy breaker");

    samples.record(1800 + 900, &all);
    let track = &samples.tracks["a"];
    assert_eq!((track.fine.capacity(), track.coarse.capacity()), (0, 0));
}

#[test]
fn recent_figures_cover_the_last_ten_seconds() {
    let (mut samples, all) = (Samples::default(), [new_entry("a")]);
    call(&all[0], Outcome::Failure, 9000);
    samples.record(9, &all);
    (0..99).for_each(|_| call(&all[0], Outcome::Success, 20));
    call(&all[0], Outcome::Failure, 2020);
    samples.record(10, &all);
    samples.record(19, &all);

    let (point, seconds) = samples.recent("a");
    let point = point.unwrap();
    assert_eq!((seconds, point.success, point.failed), (10, 99, 1));
    assert_eq!((point.mean(), point.p99_within()), (Some(Duration::from_millis(40)), Some(Duration::from_millis(25))));
}

#[test]
fn a_breaker_is_failing_until_its_calls_succeed_again() {
    let (mut samples, all) = (Samples::default(), [new_entry("a")]);
    let mut condition_after = |second, outcomes: &[Outcome]| {
        outcomes.iter().for_each(|&outcome| call(&all[0], outcome, 1));
        samples.record(second, &all);
        samples.condition(&all[0].breaker.snapshot())
    };
    assert_eq!(condition_after(0, &[]), Condition::Idle);
    assert_eq!(condition_after(2, &[Outcome::Success, Outcome::Failure]), Condition::Failing);
    assert_eq!(condition_after(4, &[]), Condition::Failing);
    assert_eq!(condition_after(6, &[Outcome::Success]), Condition::Healthy);
    assert_eq!(condition_after(30, &[]), Condition::Idle);
}

#[test]
fn an_opening_between_two_samples_is_shown() {
    let (mut samples, all) = (Samples::default(), [new_entry("a")]);
    (0..10).for_each(|_| call(&all[0], Outcome::Failure, 1));
    all[0].breaker.reset();
    samples.record(0, &all);
    call(&all[0], Outcome::Success, 1);
    samples.record(1, &all);
    assert_eq!(samples.recent("a").0.unwrap().state, State::Open);
}

#[test]
fn a_dropped_breaker_is_forgotten_and_its_namesake_counts_from_nothing() {
    let (mut samples, first, second) = (Samples::default(), [new_entry("a")], [new_entry("a")]);
    (0..5).for_each(|_| call(&first[0], Outcome::Success, 1));
    samples.record(0, &first);
    call(&second[0], Outcome::Success, 1);
    samples.record(1, &second);
    assert_eq!(successes(&samples, Scale::TwoMinutes), [1]);
    samples.record(2, &[]);
    assert!(samples.tracks.is_empty());
}
