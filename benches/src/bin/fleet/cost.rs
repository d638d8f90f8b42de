//! What a node costs Redis, and so how many one Redis carries.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ampfuse_testkit::{Origin, Redis, Reply, together};
use anyhow::Result;
use serde_json::json;

use crate::Options;
use crate::rig::{Plan, field, pace};

const NODES: usize = 2;
const SYNCS_PER_SECOND: usize = 4;
const WARM_UP: Duration = Duration::from_secs(1);
/// The share of its one core that Redis may use.
const BUDGET: f64 = 0.5;

pub fn run(options: &Options) -> Result<()> {
    let lasting = Duration::from_secs(options.scaled(4).into());
    let (_, [_, resting_cpu]) = usage(&Redis::start(), || sleep(lasting))?;
    println!("\n## Load on Redis\n");
    println!(
        "{NODES} nodes under `majority`, for {lasting:?}. A busy breaker has a call in every sync, and more calls would"
    );
    println!("cost no more. Commands include those that the script runs. CPU is net of an empty Redis's.\n");
    println!("| Breakers | Calls/s per node | Commands/s per node | Redis CPU per node, ms/s | Nodes on half a core |");
    println!("|---|--:|--:|--:|--:|");
    for (breakers, is_busy) in [(10, false), (10, true), (1000, false), (1000, true)] {
        let (redis, origin) = (Redis::start(), Origin::start(Reply::ok()));
        let plan =
            Plan { nodes: NODES, breakers, origin: &origin, policy: json!({}), fleet: Some((&redis, "majority")) };
        let nodes = plan.start(options);
        let load = |lasting| {
            let made = together(NODES, |node| {
                if !is_busy {
                    sleep(lasting);
                    return 0;
                }
                let mut conn = nodes[node].conn();
                pace(breakers * SYNCS_PER_SECOND, lasting, |call| _ = conn.get(&format!("/u{}", call % breakers)))
            });
            made.iter().sum::<usize>() as f64 / lasting.as_secs_f64()
        };
        load(WARM_UP);
        let (calls, [commands, cpu]) = usage(&redis, || load(lasting))?;
        let [calls, commands, cpu] = [calls, commands, cpu - resting_cpu].map(|total| total / NODES as f64);
        let (label, carried) = (if is_busy { "busy" } else { "idle" }, BUDGET / cpu);
        println!("| {breakers}, {label} | {calls:.0} | {commands:.0} | {:.2} | {carried:.0} |", cpu * 1000.0);
    }
    Ok(())
}

/// Redis's commands and CPU seconds, per second of `work`.
fn usage<T>(redis: &Redis, work: impl FnOnce() -> T) -> Result<(T, [f64; 2])> {
    let totals = || {
        let info = redis.cli(&["INFO", "stats", "cpu"]);
        let read = |name| anyhow::Ok(field(&info, name)?.parse::<f64>()?);
        anyhow::Ok([read("total_commands_processed")?, read("used_cpu_sys")? + read("used_cpu_user")?])
    };
    let (before, began) = (totals()?, Instant::now());
    let result = work();
    let (after, seconds) = (totals()?, began.elapsed().as_secs_f64());
    Ok((result, [0, 1].map(|which| (after[which] - before[which]) / seconds)))
}
