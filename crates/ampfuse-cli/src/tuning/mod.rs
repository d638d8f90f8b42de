//! Replays access logs through the engine, and recommends policies.

pub mod chance;
mod words;

#[derive(Debug, clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {}
    }
}
