//! What the adaptive limits must achieve under traffic.

use ampfuse::{LimitCause, Mode, Rate, Trip};
use ampfuse_sim::Measure::{Capacity, P99, Refused, TimeToMin, TimeToOpen};
use ampfuse_sim::Reply::{After, Hang};
use ampfuse_sim::catalogue::{self, concurrency, healthy};
use ampfuse_sim::{Fate, Limiter, Phase, Scenario, Setup, Spread};

const SEEDS: u64 = 5;

fn seeds(setup: Setup) -> impl Iterator<Item = Setup> {
    (0..SEEDS).map(move |seed| Setup { seed, ..setup.clone() })
}

fn assert_holds(scenario: &Scenario, setups: impl IntoIterator<Item = Setup>) {
    for setup in setups {
        let record = scenario.run(setup.clone());
        for requirement in &scenario.requirements {
            let (figure, bound) = (requirement.figure(&record), requirement.bound());
            assert!(requirement.allows(figure), "{}: {requirement} is {figure}, not {bound}; {setup:?}", scenario.name);
        }
    }
}

macro_rules! scenarios {
    ($($name:ident)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn holds() {
                assert_holds(&catalogue::$name(), seeds(Setup::default()));
            }

            #[test]
            fn holds_at_a_tenth_of_the_pace() {
                assert_holds(&catalogue::$name(), seeds(Setup { scale: 10, ..Setup::default() }));
            }
        }
    )*};
}

scenarios!(t1 t2 t3 t4 t5 t6 t7 t8 t9 t10 c1 c2 c3 c4 c5 c6 b1);

#[test]
fn a_seed_decides_a_run() {
    let run = |seed| catalogue::t4().run(Setup { seed, ..Setup::default() });
    assert!(run(1) == run(1) && run(1) != run(2));
}

#[test]
fn a_fixed_limit_at_either_bound_fails_where_the_adaptive_one_holds() {
    use catalogue::{c1, c6, t1, t3};
    for (scenario, limiter) in [(t1(), Limiter::Min), (t3(), Limiter::Max), (c1(), Limiter::Min), (c6(), Limiter::Max)]
    {
        let record = scenario.run(Setup { limiter, ..Setup::default() });
        assert!(scenario.requirements.iter().any(|needed| !needed.allows(needed.figure(&record))), "{}", scenario.name);
    }
}

#[test]
fn quick_failures_open_it_at_the_same_moment_as_with_a_fixed_timeout() {
    for setup in seeds(Setup::default()).chain(seeds(Setup { scale: 10, ..Setup::default() })) {
        let opened = |limiter| catalogue::t5().run(Setup { limiter, ..setup.clone() }).openings[0];
        assert_eq!(opened(Limiter::Adaptive), opened(Limiter::Min));
    }
}

#[test]
fn every_trip_rule_opens_on_a_hang_and_none_on_a_slowdown() {
    let (long, recent) = (std::time::Duration::from_secs(10), Rate::percent(50.0));
    let rules = [
        Trip::consecutive(5),
        Trip::failures(5, long),
        Trip::rate(recent),
        Trip::rate(recent.last_calls(20)),
        Trip::slow(long / 50, recent),
    ];
    for trip in rules {
        let setups = || seeds(Setup { trip: Some(trip.clone()), ..Setup::default() }).take(2);
        assert_holds(&Scenario { requirements: vec![TimeToOpen.within(..6.0)], ..catalogue::t4() }, setups());
        assert_holds(&catalogue::t1(), setups());
    }
}

#[test]
fn with_both_limits_a_hang_still_opens_it() {
    assert_holds(&Scenario { has_concurrency: true, ..catalogue::t4() }, seeds(Setup::default()));
}

#[test]
fn observe_mode_moves_both_limits_and_neither_cuts_nor_refuses() {
    let record = catalogue::b1().run(Setup { mode: Mode::Observe, ..Setup::default() });
    let last = record.limits[record.limits.len() - 1];
    assert!(last.timeout > 0.275 && last.concurrency > 50.0, "{last:?}");
    assert_eq!((record.share(Fate::Served, 0.0), record.openings), (1.0, vec![]));
}

#[test]
fn when_everything_times_out_the_limit_falls_to_its_floor_and_then_recovers() {
    let phases = [healthy(0.05), Phase::new(5.0, Hang), healthy(0.05)].map(|phase| phase.rate(1000.0));
    let scenario = Scenario { has_timeout: true, ..concurrency("outage", "", &phases, &[]) };
    for setup in seeds(Setup { trip: Some(Trip::off()), ..Setup::default() }) {
        let record = scenario.run(setup);
        assert!(record.limits_since(3.0).take(20).all(|limits| limits.concurrency == 10.0));
        assert!(record.changes.iter().any(|(_, change)| change.cause == LimitCause::Timeouts));
        assert!(record.share(Fate::Served, 10.0) > 0.99);
    }
}

#[test]
fn an_hour_of_overload_does_not_make_the_baseline_creep() {
    // Also with fewer workers than `min`, where even the lowest limit leaves a queue.
    for (workers, p99) in [(20, 2400.0), (5, 4000.0)] {
        let phases = [healthy(1.0).rate(4.0), Phase::new(3600.0, After(1.0)).rate(30.0)].map(|it| it.workers(workers));
        let required = [Capacity.within(90.0..), P99.within(..p99), P99.within(..p99).since(3300.0)];
        assert_holds(&concurrency("hour", "", &phases, &required), [Setup::default()]);
    }
}

#[test]
fn a_limit_that_goes_unused_does_not_grow() {
    let phases = [healthy(0.05), Phase::new(600.0, After(0.05))].map(|phase| phase.rate(10.0));
    assert_eq!(concurrency("quiet", "", &phases, &[]).run(Setup::default()).changes, []);
}

#[test]
fn a_baseline_learnt_while_the_upstream_was_slow_is_unlearnt_under_overload() {
    let phases = [healthy(0.2), healthy(0.05)].map(|phase| phase.rate(800.0).workers(20));
    let required = [Capacity.within(95.0..), P99.within(..120.0).since(10.0)];
    assert_holds(&concurrency("faster", "", &phases, &required), seeds(Setup::default()));
}

#[test]
fn a_slowdown_too_small_to_lower_the_limit_does_not_stop_it_growing() {
    let phases = [healthy(0.1).rate(100.0), Phase::new(30.0, After(0.14)).rate(500.0)];
    let scenario = concurrency("mild", "", &phases, &[Refused.within(..1.0).since(20.0)]);
    assert_holds(&scenario, seeds(Setup::default()));
}

#[test]
fn erratic_latency_is_not_taken_for_overload() {
    let phases = [healthy(0.1), Phase::new(60.0, After(0.1))];
    let scenario = concurrency("erratic", "", &phases, &[Refused.within(..1.0), TimeToMin.within(60.0..)]);
    assert_holds(&scenario, seeds(Setup { spread: Spread::LogNormal(0.5), ..Setup::default() }));
}

#[test]
fn timeouts_that_a_lower_limit_does_not_cure_do_not_hold_it_down() {
    let scenario = Scenario { requirements: vec![Refused.within(..5.0).since(15.0)], ..catalogue::b1() };
    assert_holds(&scenario, seeds(Setup { spread: Spread::LogNormal(0.5), ..Setup::default() }));
}
