//! Fleets whose nodes set no policy.

use ampfuse::Outcome::{Failure, Success};
use ampfuse::State::{Closed, Open};
use ampfuse::{Policy, Rule, Scope};

use super::world::{RECORD, STEP, World, ms};
use crate::Decide::{Any, Majority};

#[test]
fn an_outage_opens_the_fleet_which_probes_as_one_node_would_and_soon_sees_the_recovery() {
    for decide in [Majority, Any] {
        let mut world = World::of(5, decide, Policy::builder());
        world.load(ms(1000), |_| Success);
        world.load(ms(500), |_| Failure);
        assert_eq!((world.states(), world.view(4).opening), (vec![Open; 5], Some(Scope::Fleet)));
        assert_eq!(world.peers[4].breaker.snapshot().last_trip.unwrap().rule, Rule::Auto);

        // One node with 100 calls a second would probe about twice a second.
        let probes = world.load(ms(20_000), |_| Failure).len();
        assert!((10..=60).contains(&probes), "{probes}");
        world.load(ms(1500), |_| Success);
        assert_eq!(world.states(), [Closed; 5]);
    }
}

#[test]
fn nodes_share_all_that_an_overloaded_upstream_can_serve_and_none_is_starved() {
    const NODES: usize = 5;
    let mut world = World::of(NODES, Majority, Policy::builder());
    world.load(ms(3000), |_| Success);
    // The upstream serves 150 of the 500 calls a second, and rejects the rest.
    let (mut capacity, mut served) = (0.0_f64, [0; NODES]);
    for _ in 0..3000 {
        capacity = (capacity + 1.5).min(15.0);
        let first = world.rng.usize(..NODES);
        for peer in (first..first + NODES).map(|peer| peer % NODES) {
            let has_room = capacity >= 1.0;
            if world.call(peer, if has_room { Success } else { Failure }) && has_room {
                (capacity, served[peer]) = (capacity - 1.0, served[peer] + 1);
            }
        }
        world.run(STEP);
    }
    assert!(served.iter().all(|served| *served > 450) && served.iter().sum::<u32>() > 4000, "{served:?}");
}

#[test]
fn a_node_that_cannot_read_the_openers_policy_probes_by_its_own() {
    let mut world = World::of(1, Any, Policy::builder());
    world.load(ms(200), |_| Failure);
    world.peers[0].is_dead = true;
    let record: String = world.redis(&["GET", RECORD]);
    world.redis::<()>(&["SET", RECORD, &record.replace("auto", "later")]);
    world.join(Policy::builder());
    assert_eq!(world.states(), [Open]);
    world.load(ms(3000), |_| Success);
    assert_eq!(world.states(), [Closed]);
}
