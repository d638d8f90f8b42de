//! Replays access logs through the engine, and recommends policies.
//!
//! `input` turns logs into calls in time order, `replay` drives a breaker with them on a manual clock, `tune` does so
//! for many policies, and `report` shows the results.

mod call;
pub mod chance;
#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod fuzz;
mod input;
mod replay;
mod report;
mod roster;
mod tune;
mod words;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, bail};

use self::input::{Logs, Tally};
use self::replay::Replay;
use self::report::{Figures, Section};
use self::roster::Roster;
use self::tune::{Goal, Samples};
use crate::BadInput;
use crate::config::{self, Config, Overrides, Source};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Say what a policy would have done to the calls in access logs
    #[command(after_help = "Examples:\n  ampfuse replay access.log --config ampfuse.yaml\n  \
                            ampfuse replay lb-*.log.gz --report outage.html")]
    Replay {
        #[command(flatten)]
        shared: Shared,
        /// Print the figures as JSON
        #[arg(long)]
        json: bool,
    },
    /// Find the policies that suit access logs best, and print them as a file
    #[command(after_help = "Example:\n  ampfuse tune access.log --config ampfuse.yaml > tuned.yaml")]
    Tune {
        #[command(flatten)]
        shared: Shared,
        #[command(flatten)]
        goal: Goal,
    },
}

#[derive(Debug, clap::Args)]
pub struct Shared {
    #[command(flatten)]
    logs: Logs,
    #[command(flatten)]
    source: Source,
    /// Also write a report with timelines, as one HTML file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Replay { shared, json } => replay(&shared, json),
            Self::Tune { shared, goal } => tune(&shared, goal),
        }
    }
}

fn replay(shared: &Shared, json: bool) -> anyhow::Result<()> {
    let config = shared.prepare()?;
    let (mut roster, mut replay) = (Roster::new(&config), Replay::default());
    let mut tally = shared.logs.read(&mut roster, |roster, call| replay.offer(roster, call))?;
    tally.notes.extend(roster.note_on_unlisted());
    let reviews = replay.finish(&roster);
    shared.write_report("Replay", &tally, reviews.iter().map(Section::of_replay))?;

    let mut out = BufWriter::new(anstream::stdout());
    if json {
        report::text::remarks(&mut anstream::stderr(), &tally)?;
        writeln!(out, "{}", serde_json::to_string_pretty(&Figures::of(&tally, &reviews))?)?;
    } else {
        report::text::replay(&mut out, &tally, &reviews)?;
    }
    Ok(out.flush()?)
}

fn tune(shared: &Shared, goal: Goal) -> anyhow::Result<()> {
    let config = shared.prepare()?;
    let (mut roster, mut samples) = (Roster::new(&config), Samples::default());
    let mut tally = shared.logs.read(&mut roster, |roster, call| samples.add(roster.breaker_of(&call), call))?;
    tally.notes.extend(roster.note_on_unlisted().into_iter().chain(samples.note()));
    let plans = tune::plan_all(&roster, &samples, goal);
    shared.write_report("Tuning", &tally, plans.iter().map(Section::of_plan))?;

    report::text::tune(&mut anstream::stderr(), &tally, &plans)?;
    Ok(io::stdout().write_all(tune::file(&config, &plans, &tally, goal).as_bytes())?)
}

impl Shared {
    /// Finds what it can of bad arguments, before the logs are read.
    fn prepare(&self) -> anyhow::Result<Config> {
        if let Some(report) = self.report.as_ref().filter(|report| self.logs.include(report)) {
            bail!(BadInput(format!("--report {} would overwrite a log", report.display())));
        }
        Ok(config::inspect(&self.source, &Overrides::default())?.config)
    }

    fn write_report<'a>(
        &self,
        title: &str,
        tally: &Tally,
        sections: impl Iterator<Item = Section<'a>>,
    ) -> anyhow::Result<()> {
        let Some(path) = &self.report else { return Ok(()) };
        let page = report::Page { title, tally, sections: sections.collect() };
        std::fs::write(path, page.to_string()).with_context(|| format!("cannot write {}", path.display()))
    }
}
