use std::time::Duration;

use ampfuse::Outcome::{Failure, Success};
use ampfuse::State::{Closed, HalfOpen, Open};
use ampfuse::{Breaker, Mode, Rate, Rule, Scope, Trip};

use super::world::{SYNC, WAIT, World, ms, policy};
use crate::Decide::{Any, Majority};

#[test]
fn under_any_one_trip_opens_every_node_at_once_and_says_who_and_why() {
    let mut world = World::of(3, Any, policy());
    world.fail(1, 3);
    assert_eq!(world.states(), [Open; 3]);

    let (view, seen) = (world.view(0), world.peers[0].breaker.snapshot());
    assert_eq!((view.opening, view.opened_by.as_deref(), view.active_nodes), (Some(Scope::Fleet), Some("n1"), 1));
    assert_eq!(seen.next_probe_in, Some(WAIT));
    let why = r#"Node "n1" opened the fleet. 3 calls failed in a row, and the threshold is 3."#;
    assert_eq!(seen.last_trip.unwrap().to_string(), why);
    assert_eq!(world.peers[1].breaker.snapshot().transitions.open, 1);
}

#[test]
fn the_sync_brings_what_pub_sub_has_lost() {
    let mut world = World::of(2, Any, policy());
    world.hears_news = false;
    world.fail(0, 3);
    assert_eq!(world.states(), [Open, Closed]);
    world.run(SYNC);
    assert_eq!(world.states(), [Open, Open]);
}

#[test]
fn half_of_the_active_nodes_are_no_majority() {
    let mut world = World::of(4, Majority, policy());
    world.activate();
    world.fail(0, 3);
    world.fail(1, 3);
    world.run(SYNC * 2);
    assert_eq!(world.states(), [Open, Open, Closed, Closed]);
    assert_eq!((world.view(0).opening, world.view(0).active_nodes), (Some(Scope::Node), 4));
    world.fail(2, 3);
    assert_eq!(world.states(), [Open; 4]);
}

#[test]
fn a_lone_active_node_opens_only_itself_and_probes_without_a_lease() {
    let mut world = World::of(3, Majority, policy());
    world.fail(0, 3);
    world.run(WAIT);
    assert_eq!(world.states(), [HalfOpen, Closed, Closed]);
    assert!(world.call(0, Success));
    assert_eq!(world.states(), [Closed; 3]);
}

#[test]
fn a_node_is_active_for_ten_seconds_after_a_call_even_a_refused_one() {
    let mut world = World::of(3, Majority, policy().open_for(Duration::from_secs(60)));
    world.activate();
    world.fail(0, 3);
    world.run(ms(9000));
    assert!(!world.call(0, Success));
    assert_eq!(world.view(2).active_nodes, 3);
    world.peers[1].is_dead = true;
    world.run(ms(2000));
    assert_eq!(world.view(2).active_nodes, 2);
    world.run(ms(7500));
    assert!(!world.call(0, Success));
    world.run(ms(3000));
    assert_eq!(world.view(2).active_nodes, 1);
}

#[test]
fn quiet_nodes_see_together_what_none_would_see_alone() {
    let rate = Rate::percent(50.0).min_calls(20);
    for (trip, rule) in [(Trip::failures(20, ms(60_000)), Rule::Failures), (Trip::rate(rate), Rule::Rate)] {
        let mut world = World::of(10, Majority, policy().trip(trip));
        (0..19).for_each(|call| world.fail(call % 10, 1));
        world.run(SYNC * 2);
        assert_eq!(world.states(), [Closed; 10]);
        world.fail(9, 1);
        world.run(SYNC);
        assert_eq!(world.states(), [Open; 10]);
        let why = world.peers[0].breaker.snapshot().last_trip.unwrap();
        assert_eq!((why.rule, why.bad_calls), (rule, 20));
    }
}

#[test]
fn a_large_fleet_sums_its_counts_less_often_but_misses_no_failure() {
    let mut world = World::of(40, Majority, policy().trip(Trip::failures(200, ms(60_000))));
    world.activate();
    world.redis::<()>(&["CONFIG", "RESETSTAT"]);
    for call in 0..199 {
        world.fail(call % 40, 1);
        world.run(ms(10));
    }
    let stats: String = world.redis(&["INFO", "commandstats"]);
    let readings = stats.split("cmdstat_hgetall:calls=").nth(1).and_then(|rest| rest.split(',').next()).unwrap();
    assert!(readings.parse::<u32>().unwrap() <= 2000 / 40 + 2, "{readings}");
    assert_eq!(world.states(), [Closed; 40]);
    world.fail(39, 1);
    world.run(SYNC * 2);
    assert_eq!(world.states(), [Open; 40]);
}

#[test]
fn slow_calls_are_summed_too() {
    let mut world = World::of(2, Majority, policy().trip(Trip::slow(ms(50), Rate::percent(80.0).min_calls(2))));
    let permits: Vec<_> = world.peers.iter().map(|peer| peer.breaker.acquire_owned().unwrap()).collect();
    world.run(ms(60));
    permits.into_iter().for_each(|mut permit| _ = permit.record(Success));
    world.run(SYNC);
    assert_eq!(world.states(), [Open; 2]);
}

#[test]
fn sums_need_failures_on_most_nodes_and_within_the_window() {
    let mut world = World::of(4, Majority, policy().trip(Trip::failures(4, ms(1000))));
    world.activate();
    world.fail(0, 3);
    world.fail(1, 3);
    world.run(ms(1500));
    world.fail(2, 1);
    world.run(SYNC);
    assert_eq!(world.states(), [Closed; 4]);
}

#[test]
fn other_nodes_successes_dilute_the_summed_rate() {
    let mut world = World::of(3, Majority, policy().trip(Trip::rate(Rate::percent(50.0).min_calls(4))));
    (0..5).for_each(|_| _ = world.call(2, Success));
    world.run(SYNC);
    (0..4).for_each(|call| world.fail(call % 2, 1));
    world.run(SYNC);
    assert_eq!(world.states(), [Closed; 3]);
    world.fail(0, 1);
    world.run(SYNC);
    assert_eq!(world.states(), [Open; 3]);
}

#[test]
fn the_openers_policy_governs_the_wait_and_the_probes() {
    let mut world = World::of(1, Any, policy().half_open(ampfuse::HalfOpen::probes(1).successes(2)));
    let other = world.join(policy().open_for(Duration::from_secs(600)));
    world.fail(0, 3);
    world.probe(other, Failure);
    assert_eq!(world.peers[other].breaker.snapshot().next_probe_in, Some(WAIT));
    world.probe(other, Success);
    assert_eq!(world.states(), [HalfOpen; 2]);
    world.probe(other, Success);
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn an_observer_follows_but_neither_votes_nor_probes() {
    let mut world = World::of(1, Any, policy());
    let observer = world.join(policy().mode(Mode::Observe));
    world.fail(observer, 3);
    world.run(SYNC);
    assert_eq!((world.states(), world.view(0).active_nodes), (vec![Closed, Open], 0));

    world.fail(0, 3);
    for _ in 0..20 {
        assert!(!world.peers[observer].breaker.acquire().unwrap().is_probe());
        world.run(SYNC);
    }
    world.probe(0, Success);
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn a_node_that_joins_adopts_what_is_left_of_the_wait() {
    let mut world = World::of(1, Any, policy());
    world.fail(0, 3);
    world.run(ms(500));
    let late = world.join(policy());
    assert_eq!(world.peers[late].breaker.snapshot().next_probe_in, Some(WAIT - ms(500)));
    assert_eq!(world.states(), [Open; 2]);
}

#[test]
fn a_thousand_idle_breakers_of_any_name_add_nothing_to_a_sync_and_still_hear_of_trips() {
    let mut world = World::of(2, Any, policy());
    let name = |number| format!("{{{number}}} \0\n\"*é🔥");
    let breakers = [0, 1].map(|peer| {
        let make = |number| Breaker::new(name(number), policy().open_for(ms(600_000)).build().unwrap());
        (0..1000).map(make).inspect(|it| world.peers[peer].mailbox.share(it, false)).collect::<Vec<_>>()
    });
    world.run(SYNC);
    world.requests = Some(Vec::new());
    world.run(SYNC * 20);
    let requests = world.requests.take().unwrap();
    assert_eq!(requests.len(), 2 * 20);
    assert!(requests.iter().all(|request| request.to_string().len() < 300));
    assert_eq!(world.keys().len(), 3);

    (0..3).for_each(|_| _ = breakers[0][7].call(|| Err::<(), _>(())));
    world.settle();
    assert_eq!((breakers[1][7].state(), breakers[1][8].state()), (Open, Closed));
}

#[test]
fn the_load_on_redis_does_not_depend_on_the_call_rate() {
    let mut world = World::of(2, Majority, policy());
    world.requests = Some(Vec::new());
    assert_eq!(world.load(SYNC * 8, |_| Success).len(), 400);
    assert_eq!(world.requests.unwrap().len(), 2 * 8);
}
