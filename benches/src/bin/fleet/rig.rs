//! Starting nodes, and calling them at a steady rate.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ampfuse_testkit::{Origin, Redis, Sidecar, eventually};
use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::Options;

/// The size of fleet that the results are given for.
pub const NODES: usize = 20;

pub struct Plan<'a> {
    pub nodes: usize,
    /// They are called `u0`, `u1` and so on.
    pub breakers: usize,
    pub origin: &'a Origin,
    pub policy: Value,
    /// The Redis and `decide`, unless the nodes are to stand alone.
    pub fleet: Option<(&'a Redis, &'a str)>,
}

impl Plan<'_> {
    pub fn start(&self, options: &Options) -> Vec<Sidecar> {
        let upstream = |number| (format!("u{number}"), json!({"url": self.origin.url()}));
        let mut config =
            json!({"defaults": self.policy, "upstreams": (0..self.breakers).map(upstream).collect::<Map<_, _>>()});
        if let Some((redis, decide)) = self.fleet {
            config["fleet"] = json!({"name": "bench", "redis": redis.url(), "decide": decide});
        }
        let nodes: Vec<_> = (0..self.nodes).map(|_| Sidecar::start(&options.binary, &config.to_string())).collect();
        nodes.iter().filter(|_| self.fleet.is_some()).for_each(await_connected);
        nodes
    }
}

pub fn await_connected(node: &Sidecar) {
    eventually("the node is connected", || node.metric("ampfuse_fleet_connected", &[]) == Some(1.0));
}

/// Makes calls number 0, 1 and so on, each when it is due or as soon after as it can. Returns how many.
pub fn pace(per_second: usize, lasting: Duration, mut call: impl FnMut(usize)) -> usize {
    let (began, mut made) = (Instant::now(), 0);
    while began.elapsed() < lasting {
        call(made);
        made += 1;
        sleep(Duration::from_secs_f64(made as f64 / per_second as f64).saturating_sub(began.elapsed()));
    }
    made
}

/// A field of what `INFO` printed.
pub fn field<'a>(info: &'a str, name: &str) -> Result<&'a str> {
    let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Ok(value.with_context(|| format!("INFO has no {name}"))?.trim_end())
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
