//! What time alone does: deadlines that a driver can sleep until, idleness, and stalls of our own process.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ampfuse::State::{HalfOpen, Open};
use ampfuse::{Breaker, EventKind, ManualClock, Outcome, Verdict};

use crate::rig::{Rig, WAIT, fragile, ms, secs};

#[test]
fn the_next_deadline_is_the_end_of_a_wait_a_probe_or_a_force() {
    let rig = Rig::new(fragile().timeout(secs(1)));
    assert_eq!(rig.play("S").next_deadline(), None);
    assert_eq!(rig.play("F").next_deadline(), Some(WAIT));
    assert_eq!(rig.play("W").next_deadline(), None);
    let _probe = rig.permit();
    assert_eq!(rig.next_deadline(), Some(secs(2)));
    rig.force_open("migration", Some(ms(300)));
    assert_eq!(rig.next_deadline(), Some(ms(300)));
}

#[test]
fn a_driver_is_woken_only_for_a_deadline_earlier_than_it_knows() {
    let (clock, wakes) = (ManualClock::new(), Arc::new(AtomicU64::new(0)));
    let counter = wakes.clone();
    let builder = Breaker::builder("u").policy(fragile().build().unwrap()).clock(&clock);
    let breaker = builder.on_deadline(move |_| _ = counter.fetch_add(1, Relaxed)).build();
    for _ in 0..5 {
        let _ = breaker.call(|| Err::<(), _>(()));
    }
    clock.advance(WAIT);
    assert_eq!((breaker.next_deadline(), wakes.load(Relaxed)), (None, 1));
    let _probe = breaker.acquire().unwrap();
    assert_eq!(wakes.load(Relaxed), 2);
}

#[test]
fn a_breaker_is_idle_once_its_wait_has_ended_and_nobody_calls() {
    let rig = Rig::new(fragile());
    assert!(rig.is_idle() && !rig.play("F").is_idle() && rig.play("W").is_idle());
    assert!(!rig.play("S").is(HalfOpen).is_idle() && rig.wait(secs(10)).is_idle());
    rig.force_closed("false alarm", None);
    assert!(!rig.is_idle());

    let paced = Rig::half_open(fragile().half_open(ampfuse::HalfOpen::per_wait(1)));
    assert!(!paced.play("F").is_idle() && paced.play("W").is_idle());
}

#[test]
fn a_stall_of_our_own_puts_off_a_probes_deadline() {
    let (clock, stalled) = (ManualClock::new(), Arc::new(AtomicU64::new(7)));
    let total = stalled.clone();
    let builder = Breaker::builder("u").policy(fragile().timeout(secs(1)).build().unwrap()).clock(&clock);
    let breaker = builder.stall_meter(Arc::new(move || secs(total.load(Relaxed)))).build();
    let _ = breaker.call(|| Err::<(), _>(()));
    clock.advance(WAIT);
    let _probe = breaker.acquire().unwrap();

    stalled.fetch_add(30, Relaxed);
    clock.advance(secs(31));
    assert_eq!(breaker.state(), HalfOpen);
    clock.advance(secs(1));
    assert_eq!(breaker.state(), Open);
}

#[test]
fn a_stall_of_our_own_makes_no_timeout() {
    let rig = Rig::new(fragile().timeout(secs(1)));
    let [mut excused, mut ready] = [rig.permit(), rig.permit()];
    rig.wait(ms(3500));
    excused.excuse(secs(3));
    assert_eq!((excused.elapsed(), excused.record(Outcome::Success)), (ms(500), Outcome::Success));
    assert_eq!(ready.record(Verdict::from(Outcome::Success).in_time()), Outcome::Success);
}

#[test]
fn a_late_call_is_a_timeout_and_is_not_cut() {
    let rig = Rig::new(fragile().timeout(secs(9)).late_after(ms(100)));
    assert_eq!((rig.permit().timeout(), rig.take(ms(100), Outcome::Success)), (Some(secs(9)), Outcome::Success));
    assert_eq!(rig.take(ms(101), Outcome::Success), Outcome::Timeout);
}

#[test]
fn a_force_that_expires_is_told_apart_from_one_that_is_released() {
    let rig = Rig::new(fragile());
    rig.force_open("migration", Some(secs(600)));
    rig.wait(secs(600)).force_open("again", Some(secs(600)));
    rig.release();
    let events = rig.events();
    let ends = events.iter().filter_map(|event| match &event.kind {
        EventKind::Force { ended: Some(force), expired, .. } => Some((force.lasting, *expired)),
        _ => None,
    });
    assert_eq!(ends.collect::<Vec<_>>(), [(Some(secs(600)), true), (Some(secs(600)), false)]);
    assert_eq!(events[0].to_string(), r#"Breaker "u" is forced open for 10m: "migration"."#);
    assert_eq!(events[1].to_string(), r#"Breaker "u" is closed, now that its force has expired."#);
}
