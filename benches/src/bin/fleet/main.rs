//! What a fleet of real sidecars achieves, and what it costs Redis, as Markdown. Linux only.

mod cost;
mod faults;
mod probes;
mod rig;
mod spread;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

/// Measures fleets of sidecars on loopback, in under two minutes. Needs redis-server and redis-cli.
#[derive(Debug, Parser)]
struct Options {
    /// The ampfuse binary, built with optimisations.
    binary: PathBuf,
    /// Runs a fifth as long, only to see that it works.
    #[arg(long)]
    quick: bool,
}

impl Options {
    fn scaled(&self, count: u32) -> u32 {
        if self.quick { count.div_ceil(5) } else { count }
    }
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    options.binary = options.binary.canonicalize()?;
    let info = ampfuse_testkit::Redis::start().cli(&["INFO"]);
    let version = rig::field(&info, "redis_version")?;
    println!("# The fleet\n\n{}; Redis {version}; `sync: 250ms`.", ampfuse_benches::describe_machine()?);
    spread::run(&options)?;
    probes::run(&options);
    faults::run(&options)?;
    cost::run(&options)
}
