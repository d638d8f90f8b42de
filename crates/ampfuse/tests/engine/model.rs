//! Random policies and random calls, on which the engine and the reference must agree.
//!
//! The engine is looked at only now and then, since a look makes it take in the fast path's counts.

use std::time::UNIX_EPOCH;

use ampfuse::{Cause, EventKind, HalfOpen, Limit, Mode, OpenFor, Outcome, Policy, PolicyBuilder, Rate, State, Trip};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::reference::{Probing, Recent, Reference, Settings, Share, outcome};
use crate::rig::{Rig, ms, seeded};

#[derive(Clone, Debug)]
enum Step {
    /// Whole calls, one after another.
    Calls(u8, Outcome),
    Begin,
    /// `None` is a cancel.
    Vote(Index, Option<Outcome>),
    Drop(Index),
    Wait(u64),
    Force(Option<(State, u64)>),
    Reset,
    Look,
}

fn step() -> impl Strategy<Value = Step> {
    let force = (prop_oneof![Just(State::Open), Just(State::Closed)], 1..20_u64);
    prop_oneof![
        30 => (1..4_u8, outcome()).prop_map(|(count, outcome)| Step::Calls(count, outcome)),
        // Runs of these, with only waits between them, stay on the fast path across bucket edges.
        30 => Just(Step::Calls(1, Outcome::Success)),
        15 => Just(Step::Begin),
        15 => (any::<Index>(), option::weighted(0.8, outcome())).prop_map(|(call, vote)| Step::Vote(call, vote)),
        15 => any::<Index>().prop_map(Step::Drop),
        35 => (1..9_u64).prop_map(Step::Wait),
        2 => (12..200_u64).prop_map(Step::Wait),
        2 => option::of(force).prop_map(Step::Force),
        1 => Just(Step::Reset),
        3 => Just(Step::Look),
    ]
}

fn share() -> impl Strategy<Value = Share> {
    let buckets = (1..5_u64, 1..20_u64).prop_map(|(count, each)| Recent::Buckets { count, each });
    (1..=100_u64, 1..=6_u64, prop_oneof![buckets, (6..15_u64).prop_map(Recent::Calls)])
        .prop_map(|(percent, min_calls, recent)| Share { percent, min_calls, recent })
}

prop_compose! {
    fn settings()(
        consecutive in option::of(1..7_u64),
        failures in option::of((1..9_u64, 1..60_u64)),
        rate in option::of(share()),
        slow in option::of((1..15_u64, share())),
        waits in (1..10_u64, 10..40_u64),
        probing in prop_oneof![
            (1..4_usize, 1..4_u64).prop_map(|(probes, failures)| Probing::Tallied { probes, failures }),
            (1..4_u64).prop_map(|per_wait| Probing::Paced { per_wait }),
        ],
        successes in 1..4_u64,
        timeout in 3..60_u64,
        concurrency in option::of(1..5_u64),
        hang_after in 1..40_u64,
        is_observing in prop::bool::weighted(0.2),
    ) -> Settings {
        Settings {
            consecutive, failures, rate, slow, waits, probing, successes, timeout, concurrency, hang_after, is_observing,
        }
    }
}

fn rate(Share { percent, min_calls, recent }: Share) -> Rate {
    let rate = Rate::percent(percent as f64).min_calls(min_calls as u32);
    match recent {
        Recent::Buckets { count, each } => rate.window(ms(count * each), count as u32),
        Recent::Calls(calls) => rate.last_calls(calls as u32),
    }
}

fn policy(settings: Settings) -> PolicyBuilder {
    let rules = [
        settings.consecutive.map(|count| Trip::consecutive(count as u32)),
        settings.failures.map(|(count, window)| Trip::failures(count as u32, ms(window))),
        settings.rate.map(|share| Trip::rate(rate(share))),
        settings.slow.map(|(longer_than, share)| Trip::slow(ms(longer_than), rate(share))),
    ];
    let half_open = match settings.probing {
        Probing::Tallied { probes, failures } => HalfOpen::probes(probes as u32).failures(failures as u32),
        Probing::Paced { per_wait } => HalfOpen::per_wait(per_wait as u32),
    };
    Policy::builder()
        .trip(rules.into_iter().flatten().fold(Trip::off(), Trip::or))
        .open_for(OpenFor::between(ms(settings.waits.0), ms(settings.waits.1)).jitter(0.0))
        .half_open(half_open.successes(settings.successes as u32))
        .timeout(ms(settings.timeout))
        .concurrency(settings.concurrency.map_or(Limit::Off, |limit| Limit::Fixed(limit as u32)))
        .hang_after(ms(settings.hang_after))
        .mode(if settings.is_observing { Mode::Observe } else { Mode::Enforce })
}

fn assert_alike(rig: &Rig, reference: &Reference, in_flight: usize) {
    let history = rig.events().into_iter().filter_map(|event| {
        let EventKind::Transition { to, cause, .. } = event.kind else { return None };
        let rule = if let Cause::Tripped(trip) = cause { Some((trip.rule, trip.calls)) } else { None };
        Some((event.at.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64, to, rule))
    });
    assert_eq!(history.collect::<Vec<_>>(), reference.history);
    assert_eq!((rig.state(), rig.counts()), (reference.state(), reference.counts));
    assert_eq!(rig.snapshot().in_flight, in_flight as u64);
}

fn run(settings: Settings, steps: Vec<Step>) {
    let (rig, mut reference) = (Rig::new(policy(settings)), Reference::new(settings));
    let acquire = |reference: &mut Reference| {
        let (ours, theirs) = (rig.acquire(), reference.acquire());
        assert_eq!(ours.as_ref().err().map(|refusal| refusal.reason()), theirs.err());
        ours.ok().zip(theirs.ok())
    };
    // Each call in flight is on both sides, with whether it has voted.
    let mut calls = Vec::new();
    for step in steps {
        match step {
            Step::Calls(count, outcome) => {
                for _ in 0..count {
                    if let Some((mut permit, call)) = acquire(&mut reference) {
                        assert_eq!(permit.record(outcome), reference.record(call, Some(outcome)));
                        reference.release(call);
                    }
                }
            }
            Step::Begin => {
                calls.extend(acquire(&mut reference).map(|(permit, call)| (permit, call, rig.clock.elapsed(), false)))
            }
            Step::Vote(..) | Step::Drop(_) if calls.is_empty() => {}
            Step::Vote(which, vote) => {
                let (permit, call, began, has_voted) = which.get_mut(&mut calls);
                let counted = match vote {
                    Some(outcome) => permit.record(outcome),
                    None => permit.cancel(rig.clock.elapsed() - *began),
                };
                if !std::mem::replace(has_voted, true) {
                    assert_eq!(counted, reference.record(*call, vote));
                }
            }
            Step::Drop(which) => {
                let (_, call, _, has_voted) = calls.remove(which.index(calls.len()));
                if !has_voted {
                    reference.record(call, None);
                }
                reference.release(call);
            }
            Step::Wait(time) => {
                rig.wait(ms(time));
                reference.advance(time);
            }
            Step::Force(force) => {
                match force {
                    Some((State::Open, lasting)) => rig.force_open("a test", Some(ms(lasting))),
                    Some((_, lasting)) => rig.force_closed("a test", Some(ms(lasting))),
                    None => rig.release(),
                }
                reference.force(force);
            }
            Step::Reset => {
                rig.reset();
                reference.reset();
            }
            Step::Look => assert_alike(&rig, &reference, calls.len()),
        }
    }
    assert_alike(&rig, &reference, calls.len());
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_engine_and_its_fast_path_do_what_the_reference_does(
        settings in settings(),
        steps in prop::collection::vec(step(), 1..250),
    ) {
        run(settings, steps);
    }
}
