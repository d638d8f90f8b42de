use ampfuse::Outcome::{Failure, Ignored, Success};
use ampfuse::State::{Closed, HalfOpen, Open};
use ampfuse::{OpenFor, PolicyBuilder, Scope};

use super::world::{SYNC, WAIT, World, ms, policy};
use crate::Decide::{Any, Majority};

fn opened(nodes: usize, policy: PolicyBuilder) -> World {
    let mut world = World::of(nodes, Any, policy);
    world.fail(0, 3);
    world
}

fn needing(successes: u32) -> PolicyBuilder {
    policy().half_open(ampfuse::HalfOpen::probes(1).successes(successes))
}

#[test]
fn a_dead_upstream_gets_one_probe_a_wait_from_each_node_in_turn() {
    let mut world = opened(4, policy());
    let probers = world.load(WAIT * 8 + SYNC, |_| Failure);
    assert_eq!(probers.len(), 8);
    assert_eq!(probers[..4], probers[4..]);
    assert!((0..4).all(|peer| probers.contains(&peer)));
}

#[test]
fn a_verdict_closes_or_reopens_idle_nodes_too() {
    let mut world = opened(3, policy());
    world.probe(1, Failure);
    assert_eq!(world.states(), [Open; 3]);
    world.probe(2, Success);
    assert_eq!((world.states(), world.view(1).opening), (vec![Closed; 3], None));
}

#[test]
fn the_wait_grows_whichever_node_probes() {
    let mut world = opened(3, policy().open_for(OpenFor::between(ms(1000), ms(5000)).jitter(0.0)));
    for (prober, wait) in [(1, 2000), (2, 4000), (0, 5000)] {
        world.probe(prober, Failure);
        assert!(world.peers.iter().all(|peer| peer.breaker.snapshot().next_probe_in == Some(ms(wait))));
    }
}

#[test]
fn in_an_idle_fleet_only_the_first_call_is_refused() {
    let mut world = opened(2, policy());
    world.run(WAIT);
    assert!(!world.call(1, Success));
    world.run(ms(60_000));
    assert!(world.call(1, Success));
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn a_fleet_whose_rare_calls_go_round_its_nodes_still_closes() {
    let mut world = opened(4, policy());
    let served = (0..16).position(|call| {
        world.run(ms(3000));
        world.call(call % 4, Success)
    });
    assert!(served.is_some());
    assert_eq!(world.states(), [Closed; 4]);
}

#[test]
fn an_unused_lease_goes_to_a_node_that_asks() {
    let mut world = opened(2, policy());
    world.run(WAIT);
    assert!(!world.call(0, Success));
    let asked = world.now;
    world.probe(1, Success);
    assert!(world.now - asked <= SYNC * 2);
}

#[test]
fn the_lease_is_renewed_while_a_probe_hangs_and_expires_when_its_holder_dies() {
    let mut world = opened(2, policy());
    world.probe(0, Ignored);
    let _hung = world.peers[0].breaker.acquire_owned().unwrap();
    assert!(world.load(ms(5000), |_| Success).is_empty());

    world.peers[0].is_dead = true;
    let died = world.now;
    world.probe(1, Success);
    assert!((SYNC * 3..=SYNC * 5).contains(&(world.now - died)));
}

#[test]
fn tallies_survive_a_handover_and_a_death() {
    let mut world = opened(3, needing(3));
    world.probe(0, Success);
    world.probe(1, Success);
    world.peers[1].is_dead = true;
    assert_eq!(world.states(), [HalfOpen; 2]);
    world.probe(2, Success);
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn failures_are_tallied_across_nodes() {
    let mut world = opened(2, policy().half_open(ampfuse::HalfOpen::probes(1).failures(2)));
    world.probe(0, Failure);
    assert_eq!(world.states(), [HalfOpen; 2]);
    world.probe(1, Failure);
    assert_eq!(world.states(), [Open; 2]);
}

#[test]
fn paced_grants_and_their_streak_are_the_fleets() {
    let mut world = opened(3, policy().half_open(ampfuse::HalfOpen::per_wait(2).successes(3)));
    let probers = world.load(WAIT * 4 + WAIT / 2, |_| Failure);
    assert_eq!(probers.len(), 8);
    assert!((0..3).all(|peer| probers.contains(&peer)));
    world.probe(0, Success);
    world.probe(1, Success);
    let granted = world.now;
    assert_eq!(world.states(), [HalfOpen; 3]);
    world.probe(2, Success);
    assert!(world.now - granted >= WAIT);
    assert_eq!(world.states(), [Closed; 3]);
}

#[test]
fn a_node_whose_probe_fails_after_anothers_success_stays_open_alone_and_cannot_trip_the_fleet() {
    let mut world = opened(3, needing(2));
    world.probe(0, Success);
    world.probe(1, Failure);
    assert_eq!(world.states(), [HalfOpen, Open, HalfOpen]);
    world.probe(0, Success);
    assert_eq!((world.states(), world.view(1).opening), (vec![Closed, Open, Closed], Some(Scope::Node)));

    world.load(WAIT * 3, |peer| if peer == 1 { Failure } else { Success });
    assert_eq!(world.peers[2].breaker.snapshot().transitions.open, 1);

    world.probe(1, Success);
    world.probe(1, Success);
    world.fail(1, 3);
    assert_eq!(world.states(), [Open; 3]);
}

#[test]
fn a_broken_node_opens_the_fleet_again_after_each_closing_under_any_and_never_under_majority() {
    for (decide, openings) in [(Any, 5), (Majority, 0)] {
        let mut world = World::of(3, decide, policy());
        world.activate();
        world.load(WAIT * 4 + WAIT / 2, |peer| if peer == 0 { Failure } else { Success });
        assert_eq!(world.peers[1].breaker.snapshot().transitions.open, openings);
    }
}

#[test]
fn a_holder_at_its_concurrency_limit_gives_the_lease_up() {
    let mut world = World::of(2, Any, policy().concurrency(1));
    let _stream = world.peers[0].breaker.acquire_owned().unwrap();
    world.fail(1, 3);
    world.run(WAIT);
    assert!(!world.call(0, Success));
    world.load(WAIT, |_| Success);
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn a_node_whose_probe_fails_after_its_own_success_reopens_the_fleet() {
    let mut world = opened(2, needing(3));
    world.probe(0, Success);
    world.probe(1, Success);
    world.probe(1, Failure);
    assert_eq!(world.states(), [Open; 2]);
}

#[test]
fn a_trip_that_follows_a_closing_at_once_is_not_lost() {
    let mut world = opened(2, policy());
    world.probe(0, Ignored);
    let breaker = world.peers[0].breaker.clone();
    breaker.acquire().unwrap().record(Success);
    world.delay_request(0, ms(20));
    (0..3).for_each(|_| _ = breaker.acquire().unwrap().record(Failure));
    world.run(ms(30));
    assert_eq!(world.states(), [Open; 2]);
}
