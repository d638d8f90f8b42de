//! The retry schedule and its budget.

use std::iter;
use std::time::Duration;

use ampfuse::{ManualClock, Retrier, Retry};

use crate::rig::{ms, secs};

fn start(retry: Retry) -> (Retrier, ManualClock) {
    let clock = ManualClock::new();
    (retry.build().unwrap().clock(&clock), clock)
}

fn waits(retrier: &Retrier) -> Vec<Duration> {
    let mut retries = retrier.begin();
    iter::from_fn(|| retries.next_wait(None)).collect()
}

/// How many retries `calls` failing calls make between them.
fn retries_of(retrier: &Retrier, calls: usize) -> usize {
    (0..calls).map(|_| waits(retrier).len()).sum()
}

#[test]
fn intervals_give_one_retry_each_in_order() {
    for intervals in [vec![], vec![ms(500), ms(0), secs(2)]] {
        assert_eq!(waits(&start(Retry::intervals(intervals.clone())).0), intervals);
    }
}

#[test]
fn backoff_doubles_with_jitter_between_min_and_max() {
    let runs = [(); 50].map(|()| waits(&start(Retry::backoff(5, ms(100), secs(1))).0));
    for (retry, (least, most)) in [(100, 200), (200, 400), (400, 800), (500, 1000), (500, 1000)].into_iter().enumerate()
    {
        assert!(
            runs.iter().all(|waits| waits.len() == 5 && (ms(least)..=ms(most)).contains(&waits[retry])),
            "{runs:?}"
        );
        assert!(runs.iter().any(|waits| waits[retry] != runs[0][retry]), "retry {retry} has no jitter");
    }
}

#[test]
fn the_longest_backoff_does_not_overflow() {
    assert_eq!(waits(&start(Retry::backoff(100, secs(u64::MAX / 4), Duration::MAX)).0).len(), 100);
}

#[test]
fn a_requested_wait_lengthens_ours_or_ends_the_retries_if_over_ten_seconds() {
    let (retrier, _) = start(Retry::intervals([secs(1)]));
    let granted = [ms(1), secs(10), ms(10_001)].map(|requested| retrier.begin().next_wait(Some(requested)));
    assert_eq!(granted, [Some(secs(1)), Some(secs(10)), None]);
}

#[test]
fn the_budget_is_a_share_of_first_attempts_plus_ten_a_second() {
    let eager = || Retry::intervals([ms(1); 3]);
    for (retry, allowed) in [(eager(), 300), (eager().budget(50), 600), (eager().budget(0), 100)] {
        assert_eq!(retries_of(&start(retry).0, 1000), allowed);
    }
}

#[test]
fn the_budget_looks_back_ten_seconds() {
    let (retrier, clock) = start(Retry::intervals([ms(1)]).budget(0));
    for (gap, allowed) in [(ms(0), 100), (ms(9999), 0), (ms(1), 100)] {
        clock.advance(gap);
        assert_eq!(retries_of(&retrier, 200), allowed);
    }
}

#[test]
fn a_schedule_that_cannot_work_names_its_key() {
    for (retry, key) in [
        (Retry::intervals([ms(1); 101]), "retry.intervals"),
        (Retry::backoff(101, ms(1), ms(2)), "retry.retries"),
        (Retry::backoff(1, ms(0), ms(2)), "retry.backoff.min"),
        (Retry::backoff(1, ms(3), ms(2)), "retry.backoff.min"),
        (Retry::intervals([]).budget(101), "retry.budget"),
    ] {
        assert_eq!(retry.build().unwrap_err().problems()[0].key, key);
    }
}
