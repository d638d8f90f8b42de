//! The Go client's example, as a process that makes one call and exits.

use ampfuse_testkit::{Finished, Origin, Process, Redis, Reply, clean_command};

fn run(redis: &Redis, origin: &Origin) -> Finished {
    Process::run(clean_command(env!("CARGO_BIN_EXE_client_redis")).args([redis.url(), origin.url()]))
}

#[test]
fn twenty_fresh_processes_fall_back_when_the_key_is_open() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::ok()));
    assert!(run(&redis, &origin).stdout.contains(r#""response-type":"success""#));
    redis.cli(&["SET", "example", "OPEN"]);
    let fell_back = (0..20).filter(|_| run(&redis, &origin).stdout.contains(r#""response-type":"fallback""#));
    assert_eq!((fell_back.count(), origin.hits()), (20, 1));
}

#[test]
fn a_trip_reaches_redis_although_the_process_exits_without_dropping_its_client() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::status(500)));
    assert_eq!((run(&redis, &origin).code, origin.hits()), (Some(1), 3));
    assert_eq!(redis.cli(&["GET", "example"]).trim(), "OPEN");
}
