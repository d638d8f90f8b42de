//! `ampfuse run`: start-up, reloads, signals and shutdown.

use std::process::ExitCode;

use crate::config;

/// Serve as a proxy (the default)
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: config::Source,
    #[command(flatten)]
    overrides: config::Overrides,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    config::load(&args.source, &args.overrides)?;
    Ok(ExitCode::SUCCESS)
}
