//! `ampfuse run`: start-up, reloads, signals and shutdown.
//!
//! All of that shares the main thread with the admin API and the exporters. Calls are served by the proxy's workers.

mod child;
mod greeting;
mod listeners;
mod reload;
mod server;
mod signals;
mod watch;

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::Context;

use self::child::Pending;
use self::reload::Reloader;
use self::server::Server;
pub use self::server::Serving;
use self::signals::Signals;
use crate::config::{self, Loaded};
use crate::telemetry::AccessLog;
use crate::telemetry::logs::{self, Stream};

/// A sidecar has one application's calls to serve, however large the machine.
const MOST_WORKERS_BY_DEFAULT: usize = 4;
/// A reload parses on another thread, which must manage whatever the main one did at start-up.
const STACK_BYTES: usize = 8 << 20;

/// Serve as a proxy (the default)
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  ampfuse run --config ampfuse.yaml\n  ampfuse run -- python3 app.py")]
pub struct Args {
    #[command(flatten)]
    source: config::Source,
    #[command(flatten)]
    overrides: config::Overrides,
    /// Threads that serve calls [default: one for each core, at most 4]
    #[arg(long, env = unless_empty("AMPFUSE_WORKERS"), value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    workers: Option<u16>,
    /// Append a line of JSON for each attempt to this file, or to stdout for `-`
    #[arg(long, env = unless_empty("AMPFUSE_ACCESS_LOG"), value_name = "FILE")]
    access_log: Option<PathBuf>,
    #[command(flatten)]
    logs: logs::Options,
    /// A command to run with the proxy variables set. Its exit status becomes ours
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// For clap, which would take an empty variable for a value.
pub fn unless_empty(variable: &'static str) -> Option<&'static str> {
    std::env::var_os(variable).is_none_or(|value| !value.is_empty()).then_some(variable)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut reloader, loaded) = Reloader::load(args.source, args.overrides)?;
    let _logs = logs::start(args.logs, if args.command.is_empty() { Stream::Stdout } else { Stream::Stderr })?;
    let access_log = args.access_log.as_deref().map(AccessLog::open).transpose()?.unwrap_or_default();
    let cores = || thread::available_parallelism().map_or(1, NonZero::get);
    let workers = args.workers.map_or_else(|| cores().min(MOST_WORKERS_BY_DEFAULT), usize::from);

    on_the_main_thread(async {
        // Before `/healthz` answers, so that no signal finds a healthy process unprepared.
        let (mut signals, mut hangups) = (Signals::stops()?, Signals::hangups()?);
        let command = Pending::of(&args.command)?;
        let server = Server::start(&loaded, workers, access_log).await?;
        greeting::greet(&loaded, &server.serving, workers, args.command.is_empty());
        drop(loaded);
        // Before the limit is raised: a program that uses `select` relies on the one that it inherits.
        let child = command.map(|command| command.spawn(server.serving.proxy)).transpose()?;
        raise_descriptor_limit();

        let until_the_end = async {
            let Some(child) = child else {
                return Ok((ExitCode::SUCCESS, server.until_told_to_stop(&mut signals).await));
            };
            let status = child.supervise().await?;
            // The signals so far were the command's, and must not cut the drain short.
            signals = Signals::stops()?;
            anyhow::Ok((status, true))
        };
        let (status, may_drain) = tokio::select! {
            end = until_the_end => end?,
            never = reloader.follow(&server, &mut hangups) => match never {},
        };
        server.stop(may_drain, &mut signals).await;
        Ok(status)
    })
}

/// Serves `loaded`, which is never reloaded, until `beside` returns or a signal says to stop.
///
/// `beside` starts once every listener is bound. It runs on the main thread, so it must not block.
pub fn run_beside(loaded: Loaded, beside: impl AsyncFnOnce(Serving) -> anyhow::Result<()>) -> anyhow::Result<ExitCode> {
    let _logs = logs::start(logs::Options::default(), Stream::Stdout)?;
    on_the_main_thread(async {
        let mut signals = Signals::stops()?;
        let server = Server::start(&loaded, 1, AccessLog::default()).await?;
        raise_descriptor_limit();
        let may_drain = tokio::select! {
            result = beside(server.serving.clone()) => result.map(|()| true)?,
            may_drain = server.until_told_to_stop(&mut signals) => may_drain,
        };
        server.stop(may_drain, &mut signals).await;
        Ok(ExitCode::SUCCESS)
    })
}

fn on_the_main_thread(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(STACK_BYTES).build();
    let runtime = runtime.context("cannot start the runtime")?;
    let result = runtime.block_on(work);
    // A look-up or a read that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Each call takes two descriptors, and the usual soft limit is 1,024.
fn raise_descriptor_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

        let maximum = getrlimit(Resource::Nofile).maximum;
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
            tracing::debug!("The limit on open files stays as it is: {error}.");
        }
    }
}
