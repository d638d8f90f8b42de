//! What the default policy must achieve in whole outages. The `figures` binary plays more seeds and rates.

use std::time::Duration;

use ampfuse::{Adaptive, EventKind};
use ampfuse_sim::outage::Fault::{Collapse, Hang, Noise, Overload, Stragglers};
use ampfuse_sim::outage::{Case, Outage, default_policy, main_cases, other_shares};

fn assert_met(case: &Case, seeds: u64) {
    let summary = case.summarise(&default_policy(), seeds);
    assert!(case.is_met(summary), "{} at {} calls a second: {summary:?}", case.name, case.outage.rate);
}

#[test]
fn each_kind_of_outage_meets_its_goal() {
    main_cases().iter().for_each(|case| assert_met(case, 15));
}

#[test]
fn each_kind_of_outage_meets_its_goal_at_ten_times_the_rate() {
    for case in main_cases() {
        assert_met(&Case::new(Outage { rate: 1000.0, ..case.outage }), 1);
    }
}

#[test]
fn other_shares_are_within_three_points_of_their_goals() {
    for case in other_shares() {
        let median = case.summarise(&default_policy(), 3).median;
        let is_near = median.served >= case.goal.served - 3.0 && median.wasted <= case.goal.wasted + 3.0;
        assert!(is_near, "{}: {median:?}", case.name);
    }
}

#[test]
fn each_kind_of_outage_meets_its_goal_with_slow_and_erratic_calls() {
    for case in main_cases() {
        assert_met(&Case::new(Outage { latency: 0.15, sigma: 0.6, ..case.outage }), 5);
    }
}

#[test]
fn a_tenth_of_calls_failing_at_random_costs_no_good_ones() {
    let history = Outage { lasts: 1800.0, ..Outage::new(Noise(0.1)) }.play(&default_policy(), 1);
    assert_eq!((history.nodes[0].refused, history.events), (0, vec![]));
}

#[test]
fn tests_that_do_not_help_become_rarer() {
    let history = Outage { lasts: 600.0, ..Outage::new(Noise(0.5)) }.play(&default_policy(), 1);
    let tests =
        history.events.iter().filter(|event| matches!(event.kind, EventKind::Throttle { throttle: Some(_), .. }));
    assert!((4..=10).contains(&tests.count()) && history.score().served > 98.0, "{:#?}", history.events);
}

#[test]
fn twenty_nodes_share_an_overloaded_upstream_and_none_starves() {
    for fault in [Overload { capacity: 0.3, noise: 0.0 }, Collapse { capacity: 0.3, workers: 80 }] {
        let history = Outage { rate: 2000.0, nodes: 20, ..Outage::new(fault) }.play(&default_policy(), 1);
        assert!(
            history.fairness() > 0.5 && history.score().served > 85.0,
            "{} {:?}",
            history.fairness(),
            history.score()
        );
    }
}

#[test]
fn it_opens_when_most_calls_hang_however_few_are_sent() {
    let history = Outage::new(Stragglers(0.7)).play(&default_policy(), 1);
    let later = &history.seconds[15..45];
    let (refused, calls) = later.iter().fold((0, 0), |sum, second| (sum.0 + second.refused, sum.1 + second.total()));
    assert!(refused > calls * 8 / 10, "{later:?}");
}

#[test]
fn overload_is_throttled_under_adaptive_limits_too() {
    let timeout = Adaptive::between(Duration::from_millis(100), Duration::from_secs(1));
    let policy =
        default_policy().to_builder().timeout(timeout).concurrency(Adaptive::between(10, 200)).build().unwrap();
    let case = Case::new(Outage::new(Overload { capacity: 0.3, noise: 0.0 }));
    assert!(case.is_met(case.summarise(&policy, 3)));
}

#[test]
fn batches_of_calls_lose_nothing_to_a_tenth_of_them_failing_or_hanging() {
    for (fault, seed) in
        [Noise(0.1), Stragglers(0.1)].into_iter().flat_map(|fault| (0..3).map(move |seed| (fault, seed)))
    {
        let outage = Outage { batch: 120, rate: 60.0, latency: 0.5, sigma: 0.1, lasts: 300.0, ..Outage::new(fault) };
        let history = outage.play(&default_policy(), seed);
        assert!(history.nodes[0].refused < 18, "{fault:?} {:?} {:#?}", history.nodes, history.events);
    }
}

#[test]
fn batches_of_calls_are_not_starved_by_a_test() {
    for (batch, rate) in [(60, 30.0), (18, 9.0), (500, 500.0)] {
        assert_met(&Case::new(Outage { batch, rate, ..Outage::new(Noise(0.45)) }), 9);
    }
}

#[test]
fn a_few_cache_hits_do_not_make_a_slow_upstream_look_queued_after_a_hang() {
    let outage = Outage { latency: 0.6, sigma: 0.05, cache_hits: 0.04, lasts: 5.0, ..Outage::new(Hang) };
    for seed in 0..20 {
        let history = outage.play(&default_policy(), seed);
        assert!(history.seconds[20..].iter().all(|second| second.refused == 0), "{:?}", history.seconds);
    }
}
