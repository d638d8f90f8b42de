//! Calls whose answers begin long before they end.

use ampfuse::State::{Closed, HalfOpen, Open};
use ampfuse::{Auto, Outcome, Permit, Rate, Trip};

use crate::rig::{Rig, fragile, ms, secs, tripping};

fn stream(rig: &Rig) -> Permit<'static> {
    let mut permit = rig.permit();
    permit.answered(ms(10));
    permit
}

fn rules() -> [Trip; 3] {
    [Trip::consecutive(10), Trip::rate(Rate::percent(50.0)), Trip::auto(Auto::default().throttle(false))]
}

#[test]
fn quick_errors_among_healthy_streams_trip_nothing() {
    for rule in rules() {
        let rig = Rig::new(tripping(rule));
        let streams: Vec<_> =
            (0..200).map(|_| [stream(&rig), stream(&rig), stream(rig.play("F").wait(ms(250)))]).collect();
        drop(streams);
        assert_eq!(rig.is(Closed).counts(), [600, 200, 0, 0]);
    }
}

#[test]
fn streams_that_break_early_among_healthy_ones_trip_nothing() {
    for rule in rules() {
        let rig = Rig::new(tripping(rule));
        let break_one = |_| (stream(&rig), stream(&rig), stream(&rig).record(Outcome::Failure));
        let _streams: Vec<_> = (0..100).map(break_one).collect();
        rig.is(Closed);
    }
}

#[test]
fn streams_that_all_break_trip_however_many_overlap() {
    for (rule, overlap) in rules().into_iter().flat_map(|rule| [(rule.clone(), 0), (rule, 15)]) {
        let rig = Rig::new(tripping(rule));
        let mut streams: Vec<_> = (0..overlap).map(|_| stream(&rig)).collect();
        while rig.state() == Closed {
            streams.push(stream(&rig));
            rig.snapshot();
            streams.remove(0).record(Outcome::Failure);
            assert!(rig.counts()[1] <= 20);
        }
    }
}

#[test]
fn old_streams_that_end_well_do_not_hide_that_every_new_call_fails() {
    let rig = Rig::new(tripping(Trip::consecutive(3)));
    let streams: Vec<_> = (0..3).map(|_| stream(&rig)).collect();
    for mut old in streams {
        rig.play("F");
        old.record(Outcome::Success);
    }
    rig.is(Open);
}

#[test]
fn a_success_after_a_broken_stream_ends_the_streak() {
    let rig = Rig::new(tripping(Trip::consecutive(3)));
    let mut doomed = stream(&rig);
    rig.play("F");
    doomed.record(Outcome::Failure);
    rig.play("S 2F").is(Closed).play("F X");
}

#[test]
fn a_streams_latency_is_that_of_its_head() {
    let rig = Rig::new(tripping(Trip::slow(secs(1), Rate::percent(1.0).min_calls(1))).timeout(secs(2)));
    let mut long = stream(&rig);
    rig.wait(secs(50));
    assert_eq!(long.record(Outcome::Success), Outcome::Success);

    let mut late = rig.is(Closed).permit();
    late.answered(secs(3));
    assert_eq!((late.record(Outcome::Success), rig.counts()), (Outcome::Timeout, [1, 0, 1, 0]));
}

#[test]
fn a_head_shows_that_the_upstream_is_not_hung() {
    let rig = Rig::new(fragile());
    let mut waiting = rig.permit();
    let _answered = stream(rig.wait(secs(2)));
    assert_eq!(waiting.cancel(secs(2)), Outcome::Ignored);
}

#[test]
fn an_answered_probe_outlives_its_deadline_and_succeeds_if_nothing_more_is_heard() {
    let probing = || Rig::half_open(fragile().timeout(ms(100)).half_open(ampfuse::HalfOpen::probes(1).successes(1)));
    let rig = probing();
    let _unread = stream(&rig);
    rig.wait(ms(5999)).is(HalfOpen).wait(ms(1)).is(Closed);

    let rig = probing();
    let mut broken = stream(&rig);
    rig.wait(secs(4));
    broken.record(Outcome::Failure);
    rig.is(Open);
}
