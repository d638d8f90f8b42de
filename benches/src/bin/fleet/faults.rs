//! What callers notice when Redis fails under load.

use std::thread;
use std::time::{Duration, Instant};

use ampfuse_benches::{interleave, median, quantile};
use ampfuse_testkit::{Origin, Redis, Reply, Request, Sidecar, Signal};
use anyhow::Result;
use serde_json::json;

use crate::Options;
use crate::rig::{Plan, await_connected, millis, pace};

const CALLS_PER_SECOND: usize = 2000;
/// Long enough for a node to give up on a frozen Redis.
const TURN: Duration = Duration::from_millis(1600);
const FAULT_AFTER: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
enum Case {
    NoFleet,
    Healthy,
    Killed,
    Frozen,
    Flushed,
}

const CASES: [(Case, &str); 5] = [
    (Case::NoFleet, "none: no fleet"),
    (Case::Healthy, "healthy"),
    (Case::Killed, "killed"),
    (Case::Frozen, "frozen"),
    (Case::Flushed, "flushed"),
];

struct Turn {
    latencies: Vec<f64>,
    failed: usize,
}

pub fn run(options: &Options) -> Result<()> {
    let (mut redis, origin, rounds) = (Redis::start(), Origin::start(Reply::ok()), options.scaled(5));
    let start =
        |fleet| Plan { nodes: 1, breakers: 1, origin: &origin, policy: json!({}), fleet }.start(options).remove(0);
    let (alone, member) = (start(None), start(Some((&redis, "majority"))));
    let results = interleave(rounds as usize, &CASES, |&(case, _)| {
        let turn = measure(if case == Case::NoFleet { &alone } else { &member }, &redis, case);
        match case {
            Case::Killed => redis.restart(),
            Case::Frozen => redis.signal(Signal::CONT),
            _ => {}
        }
        await_connected(&member);
        anyhow::Ok(turn)
    })?;

    println!("\n## Redis fails under load\n");
    println!(
        "{CALLS_PER_SECOND} calls a second for {TURN:?}, with the fault after {FAULT_AFTER:?}. \
         Medians of {rounds} interleaved rounds.\n"
    );
    println!("| Redis | Calls | Failed | p50, ms | p99, ms | p99 over the rounds |\n|---|--:|--:|--:|--:|--:|");
    for ((_, label), turns) in CASES.iter().zip(results) {
        let by_round = |share| turns.iter().map(move |turn| quantile(turn.latencies.iter().copied(), share));
        let calls: usize = turns.iter().map(|turn| turn.latencies.len()).sum();
        let failed: usize = turns.iter().map(|turn| turn.failed).sum();
        let (p50, p99) = (median(by_round(0.5)), median(by_round(0.99)));
        let [least, most] = [0.0, 1.0].map(|share| quantile(by_round(0.99), share));
        println!("| {label} | {calls} | {failed} | {p50:.3} | {p99:.3} | {least:.3} to {most:.3} |");
    }
    Ok(())
}

fn measure(node: &Sidecar, redis: &Redis, case: Case) -> Turn {
    let (mut conn, mut turn) = (node.conn(), Turn { latencies: Vec::new(), failed: 0 });
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(FAULT_AFTER);
            match case {
                Case::NoFleet | Case::Healthy => {}
                Case::Killed => redis.kill(),
                Case::Frozen => redis.signal(Signal::STOP),
                Case::Flushed => _ = redis.cli(&["FLUSHALL"]),
            }
        });
        pace(CALLS_PER_SECOND, TURN, |_| {
            let sent = Instant::now();
            let answer = conn.try_call(&Request::get("/u0"));
            turn.latencies.push(millis(sent.elapsed()));
            turn.failed += usize::from(!answer.is_ok_and(|answer| answer.status == 200));
        });
    });
    turn
}
