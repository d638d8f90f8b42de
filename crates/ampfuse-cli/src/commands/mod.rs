//! The command line, and the commands other than `run`.

mod ca;
mod demo;
mod files;
mod operate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::serve;

/// Circuit breaking for outbound calls.
#[derive(Debug, Parser)]
#[command(name = "ampfuse", version, args_conflicts_with_subcommands = true)]
#[command(after_help = "Examples:\n  ampfuse demo\n  ampfuse run --config ampfuse.yaml")]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: serve::Args,
}

#[derive(Debug, Subcommand)]
enum Command {
    Run(serve::Args),
    Demo(demo::Args),
    #[command(flatten)]
    Operate(operate::Command),
    Ca(ca::Args),
    #[command(flatten)]
    Files(files::Command),
    #[command(flatten)]
    Tuning(ampfuse_tune::Command),
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command.unwrap_or(Command::Run(self.run)) {
            Command::Run(args) => serve::run(args),
            Command::Demo(args) => demo::run(args),
            Command::Operate(command) => command.run().map(|()| ExitCode::SUCCESS),
            Command::Ca(args) => ca::run(args).map(|()| ExitCode::SUCCESS),
            Command::Files(command) => command.run().map(|()| ExitCode::SUCCESS),
            Command::Tuning(command) => command.run().map(|()| ExitCode::SUCCESS),
        }
    }
}
