//! Callers who give up must neither trip a healthy upstream nor hide a hung one.

use std::time::Duration;

use ampfuse::Outcome::{Ignored, Success, Timeout};
use ampfuse::State::{Closed, Open};
use ampfuse::{HangAfter, Outcome, Policy, Trip};

use crate::rig::{Rig, fragile, ms, secs, tripping};

fn give_up_after(rig: &Rig, patience: Duration) -> Outcome {
    let mut permit = rig.permit();
    rig.wait(patience);
    permit.cancel(patience)
}

/// Asserts that a cancel is a timeout from `threshold`, and not before.
#[track_caller]
fn assert_hangs_from(rig: &Rig, threshold: Duration) {
    assert_eq!([give_up_after(rig, threshold - ms(1)), give_up_after(rig, threshold)], [Ignored, Timeout]);
}

#[test]
fn a_hang_trips_though_every_caller_leaves_before_the_timeout() {
    let rig = Rig::new(Policy::builder());
    let waiting = [(); 10].map(|()| rig.permit());
    rig.wait(secs(2)).is(Closed);
    drop(waiting);
    assert!(rig.is(Open).why().ends_with("callers giving up on a hang."));
}

#[test]
fn a_success_meanwhile_shows_that_the_upstream_is_not_hung() {
    let rig = Rig::new(fragile());
    let impatient = rig.permit();
    rig.wait(ms(1)).play("S").wait(secs(30));
    drop(impatient);
    assert_eq!(rig.is(Closed).counts(), [1, 0, 0, 1]);
}

#[test]
fn auto_is_at_least_a_second() {
    let rig = Rig::new(fragile());
    rig.take(ms(300), Success);
    assert_hangs_from(&rig, secs(1));
}

#[test]
fn auto_is_twice_what_slow_successes_have_lately_taken() {
    let rig = Rig::new(tripping(Trip::off()));
    for latency in [secs(4), ms(700)] {
        rig.take(latency, Success);
    }
    assert_hangs_from(rig.play("98S"), secs(8));
    assert_hangs_from(rig.play("S"), ms(1400));
    assert_hangs_from(rig.wait(secs(600)), secs(1));
}

#[test]
fn a_fixed_hang_after_pays_no_heed_to_successes() {
    let rig = Rig::new(fragile().hang_after(ms(200)));
    rig.take(secs(4), Success);
    assert_hangs_from(&rig, ms(200));
}

#[test]
fn off_makes_every_cancel_neutral() {
    assert_eq!(give_up_after(&Rig::new(fragile().hang_after(HangAfter::Off)), secs(59)), Ignored);
}

#[test]
fn only_time_spent_waiting_on_the_upstream_counts() {
    let rig = Rig::new(fragile());
    let mut upload = rig.permit();
    rig.wait(secs(30));
    assert_eq!(upload.cancel(ms(10)), Ignored);
}

#[test]
fn a_probe_abandoned_to_a_hang_reopens() {
    let rig = Rig::half_open(fragile());
    give_up_after(&rig, secs(1));
    rig.is(Open);
}
