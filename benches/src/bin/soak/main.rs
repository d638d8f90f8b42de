//! Mixed traffic through the sidecar while everything around it fails and recovers. Linux only.
//!
//! It exits non-zero unless every request got its own answer or a clear error, the sidecar's counters agree
//! with the callers', memory never passed 256 MiB, and memory and descriptors ended where they stood after the warm-up.

mod audit;
mod callers;
mod ledger;
mod upstreams;
mod world;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::audit::Footprint;
use crate::ledger::Ledger;
use crate::world::{CYCLE, World};

/// Soaks the sidecar in mixed traffic and faults. Needs redis-server.
#[derive(Debug, Parser)]
struct Options {
    /// The ampfuse binary.
    binary: PathBuf,
    /// How long to run, rounded up to whole cycles of 10 s. The first quarter, and at least 20 s, is the warm-up.
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(30..=86_400))]
    seconds: u64,
}

fn main() -> Result<()> {
    let options = Options::parse();
    ampfuse_benches::raise_descriptor_limit()?;
    let cycles = options.seconds.div_ceil(CYCLE.as_secs());
    // The allocator takes a few surges to reach the most that it keeps.
    let warm_up = cycles.div_ceil(4).max(2);
    let (mut world, ledger) = (World::start(&options.binary)?, Ledger::default());

    world.run(0..warm_up, &ledger)?;
    let warm = Footprint::at_rest(&world);
    world.run(warm_up..cycles, &ledger)?;
    let end = Footprint::at_rest(&world);

    println!("## Soak\n\n{cycles} cycles of {CYCLE:?}. Each has four outages, a freeze, reloads and a Redis restart,");
    println!("a surge of connections, 200 uploads of 1 MiB and 100 stalled readers.");
    let mut faults = ledger.faults();
    faults.extend(audit::counters(&world.sidecar, &ledger));
    faults.extend(audit::growth(&warm, &end));
    faults.extend(audit::peak(&world.sidecar)?);
    faults.extend(world.sidecar.log().lines().filter(|line| line.contains("panicked")).map(String::from));
    ensure!(faults.is_empty(), "the soak failed:\n{}", faults.join("\n"));
    println!("\nPassed.");
    Ok(())
}
