//! The `ampfuse` binary: a circuit-breaking proxy, and the commands that go with it.

mod admin;
mod commands;
mod config;
mod proxy;
mod serve;
mod state;
mod telemetry;
mod text;
mod tuning;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// hyper takes and frees buffers too large for glibc's per-thread cache on every call.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Circuit breaking for outbound calls.
#[derive(Debug, Parser)]
#[command(name = "ampfuse", version, args_conflicts_with_subcommands = true)]
#[command(after_help = "Examples:\n  ampfuse demo\n  ampfuse run --config ampfuse.yaml")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: serve::Args,
}

#[derive(Debug, Subcommand)]
enum Command {
    Run(serve::Args),
    #[command(flatten)]
    Operate(commands::operate::Command),
    #[command(flatten)]
    Files(commands::files::Command),
    #[command(flatten)]
    Tuning(tuning::Command),
}

/// The arguments or a file are at fault, which is exit status 2. Any other error is 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadInput(String);

fn main() -> ExitCode {
    let cli = Cli::parse();
    // Fails only if there already is one.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let result = match cli.command.unwrap_or(Command::Run(cli.run)) {
        Command::Run(args) => serve::run(args),
        Command::Operate(command) => command.run(),
        Command::Files(command) => command.run().map(|()| ExitCode::SUCCESS),
        Command::Tuning(command) => command.run().map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| report(&error))
}

fn report(error: &anyhow::Error) -> ExitCode {
    // The reader of our output, such as `head`, has seen enough.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let label = anstyle::AnsiColor::Red.on_default().bold();
    anstream::eprintln!("{label}error:{label:#} {error:#}");
    ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
}
