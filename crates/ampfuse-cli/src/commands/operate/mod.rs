//! The commands that talk to a running sidecar, and the demo.

mod client;
mod demo;
mod report;

use std::io::Write;
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use http::Method;
use serde_json::json;

use self::client::{Address, Client};
use crate::admin::view::{ForcedState, force_length};
use crate::serve::unless_empty;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Watch breakers handle an outage and a slowdown, with nothing to set up
    #[command(after_help = "Example:\n  ampfuse demo")]
    Demo(demo::Args),
    /// Show a running sidecar's breakers, worst first, or one of them in full
    #[command(after_help = "Examples:\n  ampfuse status\n  ampfuse status payments --json")]
    Status {
        /// A breaker's name
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Hold a breaker open or closed for a time
    #[command(after_help = "Example:\n  ampfuse force payments open --for 10m --reason \"provider maintenance\"")]
    Force {
        #[command(flatten)]
        target: Target,
        /// The state to hold it in
        state: ForcedState,
        /// When the force expires, such as 90s, 10m or 1h30m
        #[arg(long = "for", value_name = "DURATION", value_parser = |text: &str| force_length(text).map(|_| text.to_owned()))]
        lasting: String,
        /// Why, for whoever finds the breaker forced
        #[arg(long)]
        reason: String,
    },
    /// End a force, and leave the breaker in the state beneath it
    #[command(after_help = "Example:\n  ampfuse release payments --reason \"maintenance is over\"")]
    Release(Undo),
    /// Close a breaker now, and clear its force and its rules' counts
    #[command(after_help = "Example:\n  ampfuse reset payments --reason \"the fix is deployed\"")]
    Reset(Undo),
}

#[derive(Debug, clap::Args)]
pub struct Remote {
    /// The sidecar's admin listener. Its token, if it has one, is read from AMPFUSE_TOKEN
    #[arg(long, env = unless_empty("AMPFUSE_ADMIN"), hide_env_values = true, value_name = "ADDR")]
    #[arg(default_value = "127.0.0.1:9129")]
    admin: String,
    /// Print the API's answer
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
pub struct Target {
    /// A breaker's name, as `ampfuse status` lists it
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Debug, clap::Args)]
pub struct Undo {
    #[command(flatten)]
    target: Target,
    /// Why, for the log and the list of events
    #[arg(long)]
    reason: Option<String>,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(args) => return demo::run(args),
            Self::Status { name: None, remote } => remote.ask(Method::GET, &[], None, report::table),
            Self::Status { name: Some(name), remote } => remote.ask(Method::GET, &[&name], None, report::details),
            Self::Force { target, state, lasting, reason } => {
                target.order(Method::PUT, "force", json!({"state": state, "for": lasting, "reason": reason}))
            }
            Self::Release(Undo { target, reason }) => target.order(Method::DELETE, "force", json!({"reason": reason})),
            Self::Reset(Undo { target, reason }) => target.order(Method::POST, "reset", json!({"reason": reason})),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Target {
    fn order(&self, method: Method, route: &str, body: serde_json::Value) -> anyhow::Result<()> {
        self.remote.ask(method, &[&self.name, route], Some(body), |breaker| report::explanation(&breaker))
    }
}

impl Remote {
    /// Calls `path` under `/api/breakers`, and prints the answer.
    fn ask<T: serde::de::DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Option<serde_json::Value>,
        render: impl FnOnce(T) -> String,
    ) -> anyhow::Result<()> {
        let client = Client::new(self.admin.parse::<Address>()?)?;
        let answer = client.call(method, path, body)?;
        let text = if self.json { format!("{answer:#}") } else { render(client.interpret(answer)?) };
        Ok(writeln!(anstream::stdout(), "{text}")?)
    }
}
