use ampfuse::State::{Closed, Open};
use ampfuse::hooks::FleetHandle;
use ampfuse::{Breaker, Trip};

use super::world::{Peer, RECORD, SYNC, World, ms, policy};
use crate::Decide::{Any, Majority};

fn reasons(world: &World) -> Vec<String> {
    let reason =
        |breaker: &Breaker| breaker.snapshot().forced.map_or_else(String::new, |force| force.reason.to_string());
    world.peers.iter().map(|peer| reason(&peer.breaker)).collect()
}

#[test]
fn a_force_holds_here_at_once_then_everywhere_until_it_expires() {
    let mut world = World::of(2, Majority, policy());
    world.peers[0].breaker.force_open("drill", Some(ms(1000)));
    assert_eq!(world.states(), [Open, Closed]);
    world.run(ms(500));
    world.join(policy());
    world.run(ms(490));
    assert_eq!(reasons(&world), ["drill"; 3]);
    assert!((0..3).all(|peer| world.view(peer).forced_by.as_deref() == Some("n0")));
    world.run(ms(20));
    assert_eq!(world.states(), [Closed; 3]);
}

#[test]
fn any_node_can_release_a_force_which_shows_the_state_beneath() {
    let mut world = World::of(2, Any, policy());
    world.fail(0, 3);
    world.peers[0].breaker.force_closed("false alarm", None);
    world.run(SYNC);
    assert_eq!(world.states(), [Closed; 2]);
    world.peers[1].breaker.release();
    world.settle();
    assert_eq!(world.states(), [Open; 2]);
}

#[test]
fn a_reset_closes_every_node_and_clears_forces_and_counts() {
    let mut world = World::of(3, Majority, policy());
    world.activate();
    world.fail(0, 3);
    world.fail(1, 2);
    world.peers[0].breaker.force_open("drill", None);
    world.settle();
    world.peers[2].breaker.reset();
    world.settle();
    world.fail(1, 2);
    assert_eq!((world.states(), reasons(&world)), (vec![Closed; 3], vec![String::new(); 3]));
}

#[test]
fn a_reset_that_overtakes_its_own_nodes_trip_holds() {
    let mut world = World::of(2, Any, policy());
    (0..3).for_each(|_| _ = world.peers[0].breaker.call(|| Err::<(), _>(())));
    world.delay_request(0, ms(50));
    world.peers[0].breaker.reset();
    world.run(SYNC);
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn an_order_given_while_cut_off_goes_out_later_unless_a_newer_one_was_given() {
    for (newer, holding) in [(None, "first"), (Some("second"), "second")] {
        let mut world = World::of(2, Any, policy());
        world.peers[0].is_cut_off = true;
        world.peers[0].breaker.force_open("first", None);
        world.run(ms(2000));
        newer.inspect(|reason| world.peers[1].breaker.force_closed(*reason, None));
        world.run(SYNC);
        world.peers[0].is_cut_off = false;
        world.run(SYNC);
        assert_eq!(reasons(&world), [holding; 2]);
    }
}

#[test]
fn a_reset_that_was_held_up_does_not_close_a_later_opening() {
    let mut world = World::of(2, Any, policy());
    world.peers[0].is_cut_off = true;
    world.peers[0].breaker.reset();
    world.run(SYNC);
    world.fail(1, 3);
    world.peers[0].is_cut_off = false;
    world.run(SYNC);
    assert_eq!(world.states(), [Open; 2]);
}

#[test]
fn a_request_that_arrives_after_later_ones_is_ignored() {
    let mut world = World::of(2, Any, policy());
    world.peers[0].breaker.force_open("drill", None);
    world.delay_request(0, ms(3000));
    world.peers[0].breaker.release();
    world.run(ms(4000));
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn the_node_that_set_a_force_restores_it_after_a_flush() {
    let mut world = World::of(2, Any, policy());
    world.peers[0].breaker.force_open("maintenance", Some(ms(5000)));
    world.run(ms(1000));
    world.redis::<()>(&["FLUSHALL"]);
    world.run(ms(3900));
    assert_eq!(reasons(&world), ["maintenance"; 2]);
    world.run(ms(200));
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn turning_the_trip_rules_off_closes_the_fleet() {
    let mut world = World::of(2, Any, policy());
    world.fail(0, 3);
    world.peers[1].breaker.set_policy(policy().trip(Trip::off()).build().unwrap());
    world.settle();
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn a_breaker_that_has_left_the_fleet_goes_by_its_own_policy() {
    let mut world = World::of(2, Any, policy());
    world.fail(0, 3);
    let Peer { breaker, mailbox, .. } = &world.peers[1];
    FleetHandle::leave(breaker, mailbox.settings.id);
    breaker.set_policy(policy().open_for(ms(100)).build().unwrap());
    world.run(ms(100));
    world.fail(1, 1);
    assert_eq!(world.peers[1].breaker.snapshot().next_probe_in, Some(ms(100)));
}

#[test]
fn a_reset_made_outside_the_fleet_lifts_no_force_when_the_breaker_rejoins() {
    let mut world = World::of(2, Any, policy());
    FleetHandle::leave(&world.peers[1].breaker, world.peers[1].mailbox.settings.id);
    world.peers[0].breaker.force_open("maintenance", None);
    world.run(SYNC);
    let Peer { breaker, mailbox, .. } = &world.peers[1];
    breaker.reset();
    mailbox.share(breaker, false);
    world.run(SYNC);
    assert_eq!(reasons(&world), ["maintenance"; 2]);
}

#[test]
fn every_key_expires_later_than_the_wait_or_force_that_it_holds() {
    const DAY: u64 = 86_400_000;
    let mut world = World::of(2, Any, policy().open_for(ms(DAY)));
    world.fail(0, 3);
    assert!(world.redis::<u64>(&["PTTL", RECORD]) > DAY);
    world.peers[1].breaker.force_open("holiday", Some(ms(90 * DAY)));
    world.run(SYNC);
    assert!(world.redis::<u64>(&["PTTL", RECORD]) > 90 * DAY);
    world.peers[1].breaker.force_open("for ever", Some(std::time::Duration::MAX));
    world.run(SYNC);
    for key in world.keys() {
        assert!(key.starts_with("ampfuse:v1:{shop}:") && world.redis::<i64>(&["PTTL", &key]) > 0, "{key}");
    }
}
