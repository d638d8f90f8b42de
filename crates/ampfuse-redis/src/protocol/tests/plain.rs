use ampfuse::Breaker;
use ampfuse::Outcome::Success;
use ampfuse::State::{Closed, HalfOpen, Open};

use super::world::{SYNC, WAIT, World, ms, policy};
use crate::Decide::{self, Any, Majority};

fn mirroring(decide: Decide) -> World {
    let mut world = World::new(decide);
    world.plain_keys = true;
    (0..2).for_each(|_| _ = world.join(policy()));
    world
}

fn key(world: &mut World) -> String {
    world.redis(&["GET", "u"])
}

fn write(world: &mut World, value: &str) {
    world.redis::<()>(&["SET", "u", value]);
    world.run(SYNC);
}

#[test]
fn the_key_mirrors_the_state_and_our_open_expires_soon_after_its_wait() {
    let mut world = mirroring(Any);
    assert_eq!(key(&mut world), "CLOSED");
    world.fail(0, 3);
    assert!((1..=4000).contains(&world.redis::<i64>(&["PTTL", "u"])));
    assert_eq!(key(&mut world), "OPEN");
    world.run(WAIT + SYNC);
    assert_eq!(key(&mut world), "HALF OPEN");
    world.probe(1, Success);
    assert_eq!(key(&mut world), "CLOSED");
}

#[test]
fn a_force_is_mirrored_and_its_open_is_not_taken_for_another_writers() {
    let mut world = mirroring(Any);
    world.peers[0].breaker.force_open("drill", Some(ms(500)));
    world.settle();
    assert_eq!(key(&mut world), "OPEN");
    world.run(ms(1000));
    assert_eq!((key(&mut world).as_str(), world.states()), ("CLOSED", vec![Closed; 2]));
}

#[test]
fn another_writers_open_trips_the_fleet_and_its_closed_closes_a_half_open_one() {
    let mut world = mirroring(Majority);
    write(&mut world, "OPEN");
    assert_eq!(world.states(), [Open; 2]);
    write(&mut world, "CLOSED");
    assert_eq!((key(&mut world).as_str(), world.states()), ("OPEN", vec![Open; 2]));

    world.run(WAIT);
    assert_eq!(world.states(), [HalfOpen; 2]);
    write(&mut world, "OPEN");
    assert_eq!(world.states(), [Open; 2]);

    world.run(WAIT + SYNC);
    write(&mut world, "CLOSED");
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn a_misspelled_state_is_overwritten() {
    let mut world = mirroring(Any);
    for value in ["HALF OPEN", "open", "half_open", ""] {
        write(&mut world, value);
        assert_eq!((key(&mut world).as_str(), world.states()), ("CLOSED", vec![Closed; 2]));
    }
}

#[test]
fn another_programs_data_is_left_alone_and_the_fleet_works_without_the_key() {
    for command in [&["RPUSH", "u", "OPEN"][..], &["HSET", "u", "name", "x"], &["SET", "u", "session data"]] {
        let mut world = mirroring(Any);
        world.redis::<()>(&["DEL", "u"]);
        world.redis::<()>(command);
        let before: Vec<u8> = world.redis(&["DUMP", "u"]);
        world.run(SYNC);
        world.fail(0, 3);
        assert_eq!(world.states(), [Open; 2]);
        world.probe(1, Success);
        assert_eq!((world.redis::<Vec<u8>>(&["DUMP", "u"]), world.redis::<i64>(&["PTTL", "u"])), (before, -1));

        world.redis::<()>(&["DEL", "u"]);
        world.run(SYNC);
        assert_eq!(key(&mut world), "CLOSED");
    }
}

#[test]
fn a_breaker_that_opts_out_or_is_named_as_one_of_our_keys_has_none() {
    let mut world = mirroring(Any);
    let breakers = ["session:1", "ampfuse:v1:{other}:fleet"].map(|name| Breaker::new(name, policy().build().unwrap()));
    world.peers[0].mailbox.share(&breakers[0], true);
    world.peers[0].mailbox.share(&breakers[1], false);
    world.run(SYNC * 2);
    assert_eq!(world.redis::<u64>(&["EXISTS", breakers[0].name(), breakers[1].name()]), 0);
}
