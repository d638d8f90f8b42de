//! The command of `ampfuse run -- CMD`.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::{ExitCode, ExitStatus};

use ampfuse_config::{BadInput, Identity};
use anyhow::Context;
use tokio::process::Command;

use super::listeners::url_of;
use super::signals::Signals;
use super::trust::Bundles;

/// Both spellings are set, since some clients read only the lower case and some only the upper.
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
/// Without it, Node ignores the proxy variables.
const NODE_SWITCH: &str = "NODE_USE_ENV_PROXY";

/// A command that has yet to start. Signals that come meanwhile are kept for it.
#[derive(Debug)]
pub struct PendingChild {
    command: Command,
    signals: Signals,
}

impl PendingChild {
    /// `None` if there are no `words`.
    pub fn of(words: &[OsString]) -> anyhow::Result<Option<Self>> {
        let Some((program, args)) = words.split_first() else { return Ok(None) };
        let mut command = Command::new(program);
        command.args(args);
        Ok(Some(Self { command, signals: Signals::for_child()? }))
    }

    /// `ca` is the certificate authority that it is to trust, if its calls are intercepted.
    pub fn spawn(self, proxy: SocketAddr, ca: Option<&Identity>) -> anyhow::Result<Child> {
        let (Self { mut command, signals }, url) = (self, url_of(proxy));
        let bundles = ca.map(|ca| Bundles::write(&ca.cert.content)).transpose()?;
        command.envs(bundles.iter().flat_map(|bundles| bundles.variables.iter().cloned()));
        if std::env::var_os(NODE_SWITCH).is_none() {
            command.env(NODE_SWITCH, "1");
        }
        match command.envs(PROXY_VARIABLES.map(|name| (name, &url))).spawn() {
            Ok(process) => Ok(Child { process, signals, _bundles: bundles }),
            Err(error) => Err(BadInput(format!("cannot run {:?}: {error}", command.as_std().get_program())).into()),
        }
    }
}

#[derive(Debug)]
pub struct Child {
    process: tokio::process::Child,
    signals: Signals,
    _bundles: Option<Bundles>,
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
