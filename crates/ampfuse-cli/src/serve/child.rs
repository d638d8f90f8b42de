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

/// A command that has yet to start. Signals that come meanwhile are kept for it.
#[derive(Debug)]
pub struct Pending {
    command: Command,
    signals: Signals,
}

impl Pending {
    /// `None` if there are no `words`.
    pub fn of(words: &[OsString]) -> anyhow::Result<Option<Self>> {
        let Some((program, args)) = words.split_first() else { return Ok(None) };
        let mut command = Command::new(program);
        command.args(args);
        Ok(Some(Self { command, signals: Signals::for_a_command()? }))
    }

    pub fn spawn(self, proxy: SocketAddr) -> Result<Child, BadInput> {
        let (Self { mut command, signals }, url) = (self, url_of(proxy));
        match command.envs(PROXY_VARIABLES.map(|name| (name, &url))).spawn() {
            Ok(process) => Ok(Child { process, signals }),
            Err(error) => Err(BadInput(format!("cannot run {:?}: {error}", command.as_std().get_program()))),
        }
    }
}

#[derive(Debug)]
pub struct Child {
    process: tokio::process::Child,
    signals: Signals,
}

impl Child {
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
