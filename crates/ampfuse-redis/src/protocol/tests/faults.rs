use std::cell::RefCell;

use ampfuse::Breaker;
use ampfuse::Outcome::{Failure, Success};
use ampfuse::State::{Closed, HalfOpen, Open};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use super::world::{RECORD, SYNC, WAIT, World, ms, policy};
use crate::Decide::{Any, Majority};

fn cut_off(world: &mut World, is_cut_off: bool) {
    world.peers.iter_mut().for_each(|peer| peer.is_cut_off = is_cut_off);
}

#[test]
fn nodes_probe_alone_after_four_failed_syncs_and_not_before() {
    let mut world = World::of(2, Any, policy());
    world.fail(0, 3);
    world.run(WAIT);
    cut_off(&mut world, true);
    world.run(SYNC * 3);
    assert!(world.peers[1].breaker.acquire().is_err());
    world.run(SYNC);
    assert!(world.call(1, Success));
    assert_eq!(world.states(), [HalfOpen, Closed]);
}

#[test]
fn a_fleet_that_recovered_without_redis_does_not_open_again_when_it_returns() {
    let mut world = World::of(3, Any, policy());
    world.fail(0, 3);
    cut_off(&mut world, true);
    world.load(WAIT + SYNC, |_| Success);
    cut_off(&mut world, false);
    assert_eq!(world.load(ms(1000), |_| Success).len(), 300);
}

#[test]
fn a_trip_made_without_redis_is_shared_when_it_returns() {
    let mut world = World::of(2, Any, policy());
    cut_off(&mut world, true);
    world.fail(0, 3);
    world.run(SYNC * 5);
    cut_off(&mut world, false);
    world.run(SYNC);
    assert_eq!(world.states(), [Open; 2]);
}

#[test]
fn a_vote_from_before_the_fleets_verdict_is_void() {
    let mut world = World::of(2, Any, policy());
    world.peers[1].is_cut_off = true;
    world.fail(1, 3);
    world.fail(0, 3);
    world.probe(0, Success);
    world.peers[1].is_cut_off = false;
    world.run(SYNC * 2);
    assert_eq!(world.states(), [Closed; 2]);
}

#[test]
fn after_a_flush_absent_means_closed_until_a_node_that_tripped_says_otherwise() {
    let mut world = World::of(2, Any, policy());
    world.fail(0, 3);
    let epoch = world.peers[1].heard.0.clone();
    world.peers[0].is_cut_off = true;
    world.redis::<()>(&["FLUSHALL"]);
    world.run(SYNC);
    assert_eq!(world.states(), [Open, Closed]);
    assert_ne!(world.peers[1].heard.0, epoch);
    world.peers[0].is_cut_off = false;
    world.run(SYNC);
    assert_eq!(world.states(), [Open; 2]);
}

#[test]
fn an_unreadable_record_counts_as_absent() {
    let mut world = World::of(2, Any, policy().open_for(ms(60_000)));
    world.fail(0, 3);
    world.peers[0].is_dead = true;
    world.redis::<()>(&["SET", RECORD, r#"{"state": "open", "ends": "soon"}"#]);
    world.run(ms(2500));
    assert_eq!(world.states(), [Closed]);
}

#[test]
fn an_epoch_that_is_not_text_is_replaced() {
    let mut world = World::of(2, Any, policy());
    world.command::<()>(redis::cmd("SET").arg("ampfuse:v1:{shop}:fleet").arg(b"{\"epoch\": \"\x80\"}"));
    world.run(SYNC);
    world.fail(0, 3);
    assert_eq!(world.states(), [Open; 2]);
}

#[test]
fn a_node_that_has_missed_more_than_the_log_keeps_reads_everything() {
    let mut world = World::of(2, Any, policy());
    world.peers[1].is_dead = true;
    world.fail(0, 3);
    let others: Vec<_> = (0..1100).map(|n| Breaker::new(n.to_string(), policy().build().unwrap())).collect();
    for breaker in &others {
        breaker.force_open("set before it was shared", None);
        world.peers[0].mailbox.share(breaker, false);
    }
    world.settle();
    assert_eq!(world.redis::<u64>(&["LLEN", "ampfuse:v1:{shop}:changes"]), 1024);
    world.peers[1].is_dead = false;
    world.settle();
    assert_eq!(world.states(), [Open; 2]);
}

#[derive(Clone, Debug)]
enum Damage {
    Bytes(Vec<u8>),
    OtherType(&'static [&'static str]),
    Byte(prop::sample::Index, u8),
    Field(prop::sample::Index, Value),
}

fn damage() -> impl Strategy<Value = Damage> {
    let types: &[&[&str]] = &[&["RPUSH", "x"], &["HSET", "x", "y"], &["SADD", "x"], &["ZADD", "1", "x"], &["SET", "7"]];
    let values = json!([null, true, -1, 0, 0.5, 99_999_999_999_999_u64, 1e300, "", "open", [], [1, 2], [2, 1], {}]);
    let values = prop::sample::select(values.as_array().unwrap().clone());
    prop_oneof![
        1 => any::<Vec<u8>>().prop_map(Damage::Bytes),
        1 => prop::sample::select(types).prop_map(Damage::OtherType),
        2 => any::<(prop::sample::Index, u8)>().prop_map(|(at, byte)| Damage::Byte(at, byte)),
        4 => (any::<prop::sample::Index>(), values).prop_map(|(at, value)| Damage::Field(at, value)),
    ]
}

fn spoil(mut stored: Vec<u8>, damage: &Damage) -> Vec<u8> {
    match (damage, serde_json::from_slice(&stored)) {
        (Damage::Bytes(bytes), _) => stored.clone_from(bytes),
        (Damage::Byte(at, byte), Ok(_)) => *at.get_mut(&mut stored) = *byte,
        (Damage::Field(at, value), Ok(Value::Object(mut fields))) if !fields.is_empty() => {
            let field = at.index(fields.len());
            *fields.values_mut().nth(field).unwrap() = value.clone();
            stored = serde_json::to_vec(&fields).unwrap();
        }
        _ => {}
    }
    stored
}

fn inflict(world: &mut World, key: &str, damage: &Damage) {
    match (damage, world.redis::<String>(&["TYPE", key]).as_str()) {
        (Damage::OtherType(words), _) => {
            world.redis::<()>(&["DEL", key]);
            world.command(redis::cmd(words[0]).arg(key).arg(&words[1..]))
        }
        (_, "string") => {
            let spoilt = spoil(world.redis(&["GET", key]), damage);
            world.command(redis::cmd("SET").arg(key).arg(spoilt))
        }
        (_, "hash") => {
            for field in world.redis::<Vec<String>>(&["HKEYS", key]) {
                let spoilt = spoil(world.redis(&["HGET", key, &field]), damage);
                world.command::<()>(redis::cmd("HSET").arg(key).arg(field).arg(spoilt));
            }
        }
        (_, "list") => world.command(redis::cmd("RPUSH").arg(key).arg(spoil(Vec::new(), damage))),
        _ => {}
    }
}

/// The world panics if the script fails, if its reply cannot be read, or if the nodes never stop syncing.
#[test]
fn garbage_in_any_key_fails_no_sync_and_a_reset_mends_it() {
    let world = RefCell::new(World::new(Majority));
    let config =
        ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() };
    let check = |damages: Vec<Damage>| {
        let world = &mut *world.borrow_mut();
        world.peers.clear();
        world.redis::<()>(&["FLUSHALL"]);
        (0..2).for_each(|_| _ = world.join(policy().open_for(ms(100)).half_open(ampfuse::HalfOpen::per_wait(1))));
        world.peers[0].breaker.force_closed("drill", Some(ms(10)));
        world.load(ms(300), |_| Failure);
        world.keys().iter().zip(&damages).for_each(|(key, damage)| inflict(world, key, damage));
        world.load(ms(300), |_| Failure);

        world.peers[0].breaker.reset();
        world.run(SYNC);
        prop_assert_eq!(world.states()[0], Closed);
        world.peers[0].breaker.force_open("mended", None);
        world.run(ms(2500));
        prop_assert_eq!(world.states(), [Open; 2]);
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(damage(), 6), check).unwrap();
}
