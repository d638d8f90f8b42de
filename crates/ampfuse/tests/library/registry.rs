//! The bounded table of breakers.

use std::sync::Barrier;
use std::thread;

use ampfuse::{Breaker, Registry, State};

use crate::{WAIT, fail, fragile};

fn entry(registry: &Registry, key: &str) -> Option<Breaker> {
    registry.get_or_insert_with(key, || fragile().0)
}

#[test]
fn a_key_keeps_its_breaker_until_it_is_removed() {
    let registry = Registry::new(2);
    fail(&entry(&registry, "a").unwrap());
    assert_eq!(entry(&registry, "a").unwrap().state(), State::Open);
    assert!(registry.remove("a").is_some() && registry.is_empty());
    assert_eq!(entry(&registry, "a").unwrap().state(), State::Closed);
}

#[test]
fn the_least_recently_used_idle_breaker_makes_way() {
    let registry = Registry::new(3);
    for key in ["a", "b", "c", "a", "d"] {
        entry(&registry, key).unwrap();
    }
    assert_eq!(["a", "b", "c", "d"].map(|key| registry.get(key).is_some()), [true, false, true, true]);
}

#[test]
fn an_open_forced_or_busy_breaker_never_makes_way() {
    let registry = Registry::new(3);
    fail(&entry(&registry, "open").unwrap());
    entry(&registry, "forced").unwrap().force_closed("test", None);
    let permit = entry(&registry, "busy").unwrap().acquire_owned().unwrap();
    assert!(registry.get_or_insert_with("new", || panic!("made with no room for it")).is_none());

    drop(permit);
    assert!(entry(&registry, "new").is_some());
    assert_eq!(["open", "forced", "busy"].map(|key| registry.get(key).is_some()), [true, true, false]);
}

#[test]
fn an_open_breaker_that_nobody_calls_makes_way_once_its_wait_has_ended() {
    let (registry, (abandoned, clock)) = (Registry::new(1), fragile());
    fail(&registry.get_or_insert_with("abandoned", || abandoned).unwrap());
    assert!(entry(&registry, "new").is_none());
    clock.advance(WAIT);
    assert!(entry(&registry, "new").is_some() && registry.get("abandoned").is_none());
}

#[test]
fn a_table_that_had_nothing_idle_soon_searches_again() {
    let registry = Registry::new(40);
    (0..40).for_each(|key| fail(&entry(&registry, &key.to_string()).unwrap()));
    assert!(entry(&registry, "new").is_none());
    registry.get("7").unwrap().reset();
    assert!((0..=10).any(|_| entry(&registry, "new").is_some()));
}

#[test]
fn a_table_with_no_capacity_holds_nothing() {
    assert!(entry(&Registry::new(0), "a").is_none());
}

#[test]
fn a_key_whose_room_is_taken_while_its_breaker_is_made_makes_room_again() {
    let registry = Registry::new(1);
    let made = registry.get_or_insert_with("slow", || {
        entry(&registry, "quick").unwrap();
        fragile().0
    });
    assert!(made.is_some() && registry.get("slow").is_some() && registry.len() == 1);
}

#[test]
fn threads_that_race_for_a_key_get_one_breaker() {
    let (registry, all_making) = (Registry::new(1), Barrier::new(4));
    let make = || {
        all_making.wait();
        fragile().0
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| registry.get_or_insert_with("a", make).unwrap().call(|| Ok::<_, ()>(())));
        }
    });
    assert_eq!(registry.get("a").unwrap().snapshot().calls.success, 4);
}

#[test]
fn a_flood_of_keys_from_several_threads_stays_within_the_capacity() {
    let registry = &Registry::new(100);
    fail(&entry(registry, "open").unwrap());
    thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for key in 0..2500 {
                    entry(registry, &format!("{thread}.{key}"));
                    assert!(registry.len() <= 100);
                }
            });
        }
    });
    assert_eq!(registry.get("open").unwrap().state(), State::Open);
}
