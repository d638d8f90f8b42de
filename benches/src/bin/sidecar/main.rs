//! What the sidecar costs beside HAProxy and nginx, as Markdown. Linux only.
//!
//! The proxy under test has one core. This program, wrk and an nginx origin share another.

mod load;
mod memory;
mod report;
mod rig;
mod sections;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::rig::Rig;
use crate::sections::Section;

/// Measures the sidecar beside HAProxy and nginx. Needs haproxy, nginx, wrk, taskset, GNU time and redis-server.
#[derive(Debug, Parser)]
struct Options {
    /// The ampfuse binary, built with optimisations.
    binary: PathBuf,
    /// The sections to run; all by default.
    sections: Vec<Section>,
    /// Rounds in each section.
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Seconds of load on each contender in each round.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=600))]
    seconds: u32,
    /// The core of the proxy under test.
    #[arg(long, default_value_t = 0)]
    proxy_core: usize,
    /// The core of the load generator and the origin.
    #[arg(long, default_value_t = 1)]
    load_core: usize,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let sections = if options.sections.is_empty() { Section::value_variants() } else { &options.sections };
    let rig = Rig::start(&options)?;
    report::introduction(&options)?;
    sections.iter().try_for_each(|section| section.run(&rig))
}
