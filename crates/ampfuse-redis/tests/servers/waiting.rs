//! Short-lived programs, which must hear the fleet before their first call and tell it before they end.

use std::time::Duration;

use ampfuse::{Breaker, State};
use ampfuse_redis::{Fleet, Redis};
use ampfuse_testkit::{self as kit, Redis as Server, free_port};

use crate::{breaker, builder, fail};

const HOUR: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(60);

fn program(url: &str, name: &str) -> (Fleet, Breaker) {
    let fleet = builder(&Redis::single(url).unwrap()).sync(HOUR).plain_keys(true).start().unwrap();
    let breaker = breaker(name);
    fleet.share(&breaker);
    (fleet, breaker)
}

#[test]
fn a_program_that_waits_for_its_first_sync_obeys_the_fleet() {
    let server = Server::start();
    server.cli(&["SET", "u", "OPEN"]);
    let without_timer = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for round in 0..20 {
        let (fleet, breaker) = program(&server.url(), "u");
        let is_synced = match round % 2 {
            0 => fleet.wait_for_sync(PATIENCE),
            _ => without_timer.block_on(fleet.wait_for_sync_async(PATIENCE)),
        };
        assert_eq!((is_synced, breaker.state()), (true, State::Open));
    }
}

#[test]
fn a_trip_is_in_redis_when_the_drop_returns_even_if_the_breaker_went_first() {
    let server = Server::start();
    for round in 0..20 {
        let name = format!("u{round}");
        let (fleet, breaker) = program(&server.url(), &name);
        assert!(round % 2 == 0 || fleet.wait_for_sync(PATIENCE));
        fail(&breaker);
        drop(breaker);
        drop(fleet);
        assert_eq!(server.cli(&["GET", &name]), "OPEN");
    }
}

#[tokio::test]
async fn a_flush_tries_again_after_a_failed_sync() {
    let mut server = Server::start();
    server.kill();
    let (fleet, breaker) = program(&server.url(), "u");
    fail(&breaker);
    assert!(!fleet.flush_async(PATIENCE).await);
    server.restart();
    assert!(fleet.flush(PATIENCE));
    assert_eq!(server.cli(&["GET", "u"]), "OPEN");
}

#[test]
fn no_wait_outlasts_a_dead_or_silent_redis() {
    let (fleet, _breaker) = program(&format!("redis://127.0.0.1:{}", free_port()), "u");
    assert_eq!([fleet.wait_for_sync(HOUR), fleet.flush(HOUR)], [false; 2]);

    let silent = kit::Server::start(|_| {
        std::thread::sleep(PATIENCE);
        Ok(())
    });
    let (fleet, breaker) = program(&format!("redis://{}", silent.authority()), "u");
    fail(&breaker);
    assert_eq!([fleet.wait_for_sync(Duration::from_millis(20)), fleet.flush(Duration::from_millis(20))], [false; 2]);
}
