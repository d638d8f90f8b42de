//! Users' code runs outside every lock.

use std::sync::{Arc, mpsc};

use ampfuse::{Breaker, BreakerBuilder, EventKind, ManualClock, Registry, State};

use crate::{WAIT, calls, fail, fragile, fragile_policy};

fn builder() -> BreakerBuilder {
    Breaker::builder("u").policy(fragile_policy().build().expect("a valid policy"))
}

#[test]
fn a_listener_may_read_call_and_reset_its_breaker() {
    let (sender, seen) = mpsc::channel();
    let breaker = builder()
        .on_event(move |breaker, event| {
            sender.send((breaker.snapshot().state, breaker.call(|| Ok::<_, ()>(())).is_ok())).unwrap();
            if matches!(event.kind, EventKind::Transition { to: State::Open, .. }) {
                breaker.reset();
            }
        })
        .build();
    fail(&breaker);
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [(State::Open, false), (State::Closed, true)]);
}

#[test]
fn a_listener_that_panics_harms_neither_the_call_nor_the_breaker_nor_the_next_listener() {
    let (sender, seen) = mpsc::channel();
    let breaker =
        builder().on_event(|_, _| panic!("a bug")).on_event(move |_, event| _ = sender.send(event.seq)).build();
    fail(&breaker);
    breaker.reset();
    assert_eq!(breaker.call(|| Ok::<_, ()>(7)), Ok(7));
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn a_listener_that_an_eviction_wakes_may_use_the_registry() {
    let (registry, clock, (sender, seen)) =
        (Arc::new(Registry::<Breaker>::new(1)), ManualClock::new(), mpsc::channel());
    let own = Arc::downgrade(&registry);
    let listening = builder().clock(&clock).on_event(move |_, event| {
        _ = sender.send((event.seq, own.upgrade().unwrap().remove("absent").is_none()));
    });
    fail(&registry.get_or_insert_with("u", || listening.build()).unwrap());
    clock.advance(WAIT);
    assert!(registry.get_or_insert_with("other", || fragile().0).is_some());
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [(1, true), (2, true)]);
}

#[test]
fn guarding_a_call_twice_does_not_deadlock_but_starves_the_probe() {
    let (breaker, clock) = fragile();
    let nested = || breaker.call(|| breaker.call(|| Ok::<_, ()>(())));
    assert_eq!(nested(), Ok(()));
    fail(&breaker);
    clock.advance(WAIT);
    assert!(nested().unwrap_err().into_inner().unwrap().refusal().is_some());
    assert_eq!((breaker.state(), calls(&breaker)), (State::Open, [2, 2, 0, 0]));
}
