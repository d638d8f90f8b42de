//! The `ampfuse` binary: a circuit-breaking proxy, and the commands that go with it.
//!
//! A module imports only those after it: `commands`, `serve`, `admin`, `exporters`, `state`, `logging`, `api`, `env`.

mod admin;
mod api;
mod commands;
mod env;
mod exporters;
mod logging;
mod serve;
mod state;

use std::process::ExitCode;

use ampfuse_config::BadInput;
use clap::Parser;

use self::commands::Cli;

/// mimalloc replaces glibc's allocator, because on every call hyper allocates buffers too large for glibc's per-thread
/// cache.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    // This fails only if a provider is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    cli.run().unwrap_or_else(|error| report(&error))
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
