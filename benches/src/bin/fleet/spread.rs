//! How long a trip takes to reach the other nodes.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ampfuse_benches::quantile;
use ampfuse_testkit::{Origin, PATIENCE, Redis, Reply, Request, Sidecar};
use anyhow::{Result, ensure};
use serde_json::json;

use crate::Options;
use crate::rig::{NODES, Plan, millis};

pub fn run(options: &Options) -> Result<()> {
    let (redis, origin, trips) = (Redis::start(), Origin::start(Reply::status(500)), options.scaled(200));
    let policy = json!({"trip": {"consecutive": 1}, "open_for": "1h"});
    let nodes =
        Plan { nodes: NODES, breakers: 1, origin: &origin, policy, fleet: Some((&redis, "any")) }.start(options);
    let (sender, transitions) = mpsc::channel();
    nodes[1..].iter().try_for_each(|node| watch(node, sender.clone()))?;
    let all_have_moved = || (1..NODES).map(|_| transitions.recv_timeout(PATIENCE)).collect::<Result<Vec<_>, _>>();

    let (mut conn, mut each, mut last) = (nodes[0].conn(), Vec::new(), Vec::new());
    for _ in 0..trips {
        // Trips fall anywhere between two syncs.
        thread::sleep(Duration::from_millis(fastrand::u64(10..40)));
        let sent = Instant::now();
        ensure!(conn.get("/u0").status == 500, "the call did not reach the upstream");
        let delays: Vec<_> = all_have_moved()?.into_iter().map(|at| millis(at - sent)).collect();
        last.push(quantile(delays.iter().copied(), 1.0));
        each.extend(delays);
        nodes[0].admin(Request::post("/api/breakers/u0/reset", ""));
        all_have_moved()?;
    }

    println!("\n## A trip reaches the other nodes\n");
    println!(
        "{trips} trips among {NODES} nodes, from sending the failing call to the event on another node's admin API.\n"
    );
    println!("| Milliseconds until | p50 | p99 | Longest |\n|---|--:|--:|--:|");
    for (label, delays) in [("a given node is open", each), ("every node is open", last)] {
        let [p50, p99, longest] = [0.5, 0.99, 1.0].map(|share| quantile(delays.iter().copied(), share));
        println!("| {label} | {p50:.1} | {p99:.1} | {longest:.1} |");
    }
    Ok(())
}

/// Sends the time of each of the node's transitions, until the node ends.
fn watch(node: &Sidecar, transitions: mpsc::Sender<Instant>) -> Result<()> {
    let mut events = ampfuse_testkit::Conn::open(node.admin_port);
    events.send_request(&Request::get("/api/events"))?;
    events.head()?;
    thread::spawn(
        move || {
            while events.until(r#""type":"transition""#).is_ok() && transitions.send(Instant::now()).is_ok() {}
        },
    );
    Ok(())
}
