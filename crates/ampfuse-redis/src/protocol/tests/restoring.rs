//! Redis forgets an operator's order, and the node on which it was given is gone.

use ampfuse::Outcome::Success;
use ampfuse::State::{Closed, Open};

use super::world::{RECORD, SYNC, World, ms, policy};
use crate::Decide::Any;

type Snapshot = Vec<(String, Vec<u8>)>;

fn snapshot(world: &mut World) -> Snapshot {
    world.keys().into_iter().map(|key| (key.clone(), world.redis(&["DUMP", &key]))).collect()
}

fn restart_from(world: &mut World, snapshot: &Snapshot) {
    world.redis::<()>(&["FLUSHALL"]);
    snapshot.iter().for_each(|(key, dump)| world.command(redis::cmd("RESTORE").arg(key).arg(600_000).arg(dump)));
}

/// The first node is dead from now on, and the last is one that never heard the order.
fn replace_first_node(world: &mut World) {
    world.peers[0].is_dead = true;
    world.join(policy());
}

#[test]
fn an_old_snapshot_does_not_bring_a_released_force_back() {
    for plain_keys in [false, true] {
        let mut world = World::new(Any);
        world.plain_keys = plain_keys;
        (0..2).for_each(|_| _ = world.join(policy()));
        world.peers[0].breaker.force_open("maintenance", None);
        world.run(SYNC);
        let old = snapshot(&mut world);
        world.peers[0].breaker.release();
        world.run(ms(60_000));
        restart_from(&mut world, &old);
        replace_first_node(&mut world);
        assert_eq!(world.load(SYNC * 2, |_| Success).iter().filter(|peer| **peer == 1).count(), 50);
        assert_eq!(world.states(), [Closed; 2]);
    }
}

#[test]
fn an_old_snapshot_does_not_undo_a_reset() {
    let mut world = World::of(2, Any, policy().open_for(ms(3_600_000)));
    world.fail(0, 3);
    let old = snapshot(&mut world);
    world.run(SYNC);
    world.peers[0].breaker.reset();
    world.run(SYNC);
    restart_from(&mut world, &old);
    replace_first_node(&mut world);
    world.run(SYNC * 2);
    assert_eq!((world.states(), world.peers[1].breaker.snapshot().transitions.open), (vec![Closed; 2], 1));
    world.fail(2, 3);
    assert_eq!(world.states(), [Open; 2]);
}

#[test]
fn an_evicted_or_flushed_force_is_restored_with_its_reason_author_and_expiry() {
    for loss in [&["DEL", RECORD][..], &["FLUSHALL"]] {
        let mut world = World::of(2, Any, policy());
        world.peers[0].breaker.force_open("maintenance", Some(ms(10_000)));
        world.run(ms(1000));
        world.redis::<()>(loss);
        replace_first_node(&mut world);
        assert!(!world.load(ms(8900), |_| Success).contains(&1));
        let force = world.peers[2].breaker.snapshot().forced.unwrap();
        assert_eq!((&*force.reason, world.view(2).forced_by.as_deref()), ("maintenance", Some("n0")));
        world.run(ms(200));
        assert_eq!(world.states(), [Closed; 2]);
    }
}

#[test]
fn a_node_that_missed_the_release_does_not_restore_the_force_over_it() {
    let mut world = World::of(3, Any, policy());
    world.peers[0].breaker.force_open("maintenance", None);
    world.run(SYNC);
    world.peers[2].is_cut_off = true;
    world.peers[0].breaker.release();
    world.run(SYNC);
    world.redis::<()>(&["FLUSHALL"]);
    (world.peers[0].is_dead, world.peers[1].is_cut_off, world.peers[2].is_cut_off) = (true, true, false);
    world.run(SYNC);
    world.peers[1].is_cut_off = false;
    world.run(SYNC);
    assert_eq!(world.states(), [Closed; 2]);
}
