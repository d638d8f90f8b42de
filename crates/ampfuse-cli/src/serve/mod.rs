//! `ampfuse run`: start-up, reloads, signals and shutdown.
//!
//! All of that shares the main thread with the admin API and the exporters. Calls are served by the proxy's workers.

mod banner;
pub mod ca;
mod child;
mod listeners;
mod reload;
mod server;
mod signals;
mod trust;
mod watch;

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use ampfuse_config::{self as config, Loaded, Overrides};
use anyhow::Context;

use self::child::PendingChild;
use self::reload::Reloader;
use self::server::Server;
pub use self::server::Serving;
use self::signals::Signals;
use crate::env::unless_empty;
use crate::logging::AccessLog;
use crate::logging::main_log::{self, Stream};

/// A sidecar has one application's calls to serve, however large the machine.
const MAX_WORKERS_BY_DEFAULT: usize = 4;
/// The stack of the thread on which a reload parses. It matches the main thread's, so a file that loaded at start-up
/// loads again.
const STACK_BYTES: usize = 8 << 20;

/// Serve as a proxy (the default)
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  ampfuse run --config ampfuse.yaml\n  ampfuse run -- python3 app.py")]
pub struct Args {
    #[command(flatten)]
    source: config::Source,
    #[command(flatten)]
    overrides: Overrides,
    /// Threads that serve calls [default: one for each core, at most 4]
    #[arg(long, env = unless_empty("AMPFUSE_WORKERS"), value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    workers: Option<u16>,
    /// Append a line of JSON for each attempt to this file, or to stdout for `-`
    #[arg(long, env = unless_empty("AMPFUSE_ACCESS_LOG"), value_name = "FILE")]
    access_log: Option<PathBuf>,
    #[command(flatten)]
    logs: main_log::Options,
    /// A command to run with the proxy variables set. Its exit status becomes ours
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut reloader, loaded) =
        Reloader::load(args.source, Overrides { has_command: !args.command.is_empty(), ..args.overrides })?;
    let _logs = main_log::start(args.logs, if args.command.is_empty() { Stream::Stdout } else { Stream::Stderr })?;
    let access_log = args.access_log.as_deref().map(AccessLog::open).transpose()?.unwrap_or_default();
    let cores = || thread::available_parallelism().map_or(1, NonZero::get);
    let workers = args.workers.map_or_else(|| cores().min(MAX_WORKERS_BY_DEFAULT), usize::from);

    block_on_main_thread(async {
        // The handlers are installed before `/healthz` answers, so that a process that looks healthy always drains on a
        // signal.
        let (mut signals, mut hangups) = (Signals::stops()?, Signals::hangups()?);
        let command = PendingChild::of(&args.command)?;
        if command.is_some() && loaded.config.intercepts() {
            ampfuse_proxy::add_system_roots(trust::child_roots().as_bytes());
        }
        let server = Server::start(&loaded, workers, access_log)?;
        banner::log(&loaded, &server.serving, workers, args.command.is_empty());
        let ca = loaded.config.intercept_ca.as_ref();
        // The child starts before the limit on open files is raised, since a program that uses `select` breaks on a
        // high one.
        let child = command.map(|command| command.spawn(server.serving.proxy, ca)).transpose()?;
        drop(loaded);
        raise_descriptor_limit();

        let until_stopped = async {
            let Some(child) = child else {
                return Ok((ExitCode::SUCCESS, server.wait_for_stop_signal(&mut signals).await));
            };
            let status = child.supervise().await?;
            // The signals so far were the command's, and must not cut the drain short.
            signals = Signals::stops()?;
            anyhow::Ok((status, true))
        };
        let (status, may_drain) = tokio::select! {
            end = until_stopped => end?,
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
    let _logs = main_log::start(main_log::Options::default(), Stream::Stdout)?;
    block_on_main_thread(async {
        let mut signals = Signals::stops()?;
        let server = Server::start(&loaded, 1, AccessLog::default())?;
        raise_descriptor_limit();
        let may_drain = tokio::select! {
            result = beside(server.serving.clone()) => result.map(|()| true)?,
            may_drain = server.wait_for_stop_signal(&mut signals) => may_drain,
        };
        server.stop(may_drain, &mut signals).await;
        Ok(ExitCode::SUCCESS)
    })
}

fn block_on_main_thread(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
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
