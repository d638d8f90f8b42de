//! The commands that talk to a running sidecar.

pub(super) mod client;
mod drill;
mod report;

use std::io::Write;

use clap::builder::NonEmptyStringValueParser;
use http::Method;
use serde_json::json;

use self::client::{Address, Client};
use crate::api::{ForcedState, positive_duration};
use crate::env::unless_empty;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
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
        #[arg(long = "for", value_name = "DURATION", value_parser = duration_text)]
        lasting: String,
        /// Why, for whoever finds the breaker forced
        #[arg(long)]
        reason: String,
    },
    /// End a force, and leave the breaker in the state beneath it
    #[command(after_help = "Example:\n  ampfuse release payments --reason \"maintenance is over\"")]
    Release(TargetWithReason),
    /// Close a breaker now, and clear its force and its rules' counts
    #[command(after_help = "Example:\n  ampfuse reset payments --reason \"the fix is deployed\"")]
    Reset(TargetWithReason),
    Drill(drill::Args),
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
pub struct TargetWithReason {
    #[command(flatten)]
    target: Target,
    /// Why, for the log and the list of events
    #[arg(long)]
    reason: Option<String>,
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Status { name: None, remote } => {
                remote.ask(Method::GET, &[], None, |_, all: Vec<_>| Ok(report::overview(&all)))
            }
            Self::Status { name: Some(name), remote } => remote.ask(Method::GET, &[&name], None, |client, breaker| {
                let all: Vec<_> = client.interpret(client.call(Method::GET, &[], None)?)?;
                Ok(report::details(&breaker, &all))
            }),
            Self::Force { target, state, lasting, reason } => {
                target.change(Method::PUT, "force", json!({"state": state, "for": lasting, "reason": reason}))
            }
            Self::Release(TargetWithReason { target, reason }) => {
                target.change(Method::DELETE, "force", json!({"reason": reason}))
            }
            Self::Reset(TargetWithReason { target, reason }) => {
                target.change(Method::POST, "reset", json!({"reason": reason}))
            }
            Self::Drill(args) => drill::run(args),
        }
    }
}

/// Checks a duration, and leaves it as the text that the API takes.
fn duration_text(text: &str) -> Result<String, String> {
    positive_duration(text).map(|_| text.to_owned())
}

impl Target {
    fn change(&self, method: Method, route: &str, body: serde_json::Value) -> anyhow::Result<()> {
        self.remote.ask(method, &[&self.name, route], Some(body), |_, breaker| Ok(report::after_change(&breaker)))
    }
}

impl Remote {
    /// Calls `path` under `/api/breakers`, and prints the answer.
    fn ask<T: serde::de::DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Option<serde_json::Value>,
        render: impl FnOnce(&Client, T) -> anyhow::Result<String>,
    ) -> anyhow::Result<()> {
        let client = Client::new(self.admin.parse::<Address>()?)?;
        let answer = client.call(method, path, body)?;
        let text = if self.json { format!("{answer:#}") } else { render(&client, client.interpret(answer)?)? };
        Ok(writeln!(anstream::stdout(), "{text}")?)
    }
}
