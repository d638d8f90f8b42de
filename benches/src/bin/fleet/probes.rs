//! How many probes a dead upstream gets.

use std::time::Duration;

use ampfuse_testkit::{Origin, Redis, Reply, Sidecar};
use serde_json::json;

use crate::Options;
use crate::rig::{NODES, Plan, pace};

const CALLS_PER_SECOND: usize = 1000;

pub fn run(options: &Options) {
    // The extra half of a wait keeps the last probe clear of the end.
    let lasting = Duration::from_secs(options.scaled(6).into()) + Duration::from_millis(250);
    println!("\n## Probes of a dead upstream\n");
    println!(
        "{CALLS_PER_SECOND} calls a second for {lasting:?} after the trip, spread over the nodes; `open_for: 500ms`.\n"
    );
    println!("| Nodes | Probes |\n|---|--:|");
    for (nodes, is_fleet) in [(1, false), (NODES, true), (NODES, false)] {
        let (redis, origin) = (Redis::start(), Origin::start(Reply::status(500)));
        let (policy, fleet) =
            (json!({"trip": {"consecutive": 1}, "open_for": "500ms"}), is_fleet.then_some((&redis, "any")));
        let sidecars = Plan { nodes, breakers: 1, origin: &origin, policy, fleet }.start(options);
        let mut conns: Vec<_> = sidecars.iter().map(Sidecar::conn).collect();
        conns.iter_mut().for_each(|conn| _ = conn.get("/u0"));
        let before = origin.hits();
        pace(CALLS_PER_SECOND, lasting, |call| _ = conns[call % nodes].get("/u0"));
        println!(
            "| {nodes}, {} | {} |",
            if is_fleet { "in a fleet" } else { "without a fleet" },
            origin.hits() - before
        );
    }
}
