//! The command of `ampfuse run -- CMD`.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::{ExitCode, ExitStatus};

use anyhow::Context;
use tokio::process::Command;

use super::listeners::url_of;
use super::signals::Signals;
use crate::BadInput;

/// Clients disagree on the letter case.
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];

#[derive(Debug)]
pub struct Child {
    process: tokio::process::Child,
    signals: Signals,
}

impl Child {
    /// `None` if `command` is empty.
    pub fn spawn(command: &[OsString], proxy: SocketAddr) -> anyhow::Result<Option<Self>> {
        let Some((program, args)) = command.split_first() else { return Ok(None) };
        let (signals, url) = (Signals::for_a_command()?, url_of(proxy));
        let process = Command::new(program).args(args).envs(PROXY_VARIABLES.map(|name| (name, &url))).spawn();
        let process = process.map_err(|error| BadInput(format!("cannot run {program:?}: {error}")))?;
        Ok(Some(Self { process, signals }))
    }

    /// Passes signals on until it has ended, and returns its status as a shell would.
    pub async fn supervise(mut self) -> anyhow::Result<ExitCode> {
        loop {
            tokio::select! {
                signal = self.signals.next() => signal.pass_to(&self.process),
                status = self.process.wait() => {
                    let status = status.context("cannot wait for the command")?;
                    tracing::info!("The command has ended ({status}).");
                    return Ok(exit_code(status));
                }
            }
        }
    }
}

fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code();
    #[cfg(unix)]
    let code = code.or_else(|| std::os::unix::process::ExitStatusExt::signal(&status).map(|number| 128 + number));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
