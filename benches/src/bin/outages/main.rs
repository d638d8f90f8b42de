//! How well each breaker gets callers through eleven kinds of outage, as Markdown. Linux only.
//!
//! A trial plays one scenario against one contender over loopback sockets. It sends only 100 calls a second, so many
//! trials run at the same time.

mod contender;
mod origin;
mod scenario;
mod trial;

use std::path::PathBuf;
use std::time::Duration;

use ampfuse_benches::{describe_machine, median, raise_descriptor_limit};
use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::contender::Contender;
use crate::scenario::{CALLS_PER_SECOND, Scenario, Score, TIMEOUT, Timeline};
use crate::trial::Trial;

/// Plays outages against the sidecar and its peers. Needs haproxy and nginx, and adds envoy and traefik if they are
/// on the PATH.
#[derive(Debug, Parser)]
struct Options {
    /// The ampfuse binary.
    binary: PathBuf,
    /// The scenarios to play; all by default.
    scenarios: Vec<Scenario>,
    /// The contenders, separated by commas; by default, all that are installed.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// Rounds, each with other random numbers. The table has their median.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100))]
    rounds: u64,
    /// How long the fault lasts. Calls go on for half as long after it.
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..=600))]
    seconds: u32,
    /// Trials to play at once. A machine that cannot keep up spoils the figures, and the report says how late it ran.
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    at_once: u16,
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    if options.scenarios.is_empty() {
        options.scenarios = Scenario::value_variants().to_vec();
    }
    if options.only.is_empty() {
        options.only = Contender::value_variants().iter().copied().filter(|it| it.is_available()).collect();
    }
    raise_descriptor_limit()?;
    let mut rounds = Vec::new();
    for seed in 1..=options.rounds {
        rounds.push(play_round(&options, seed)?);
    }
    report(&options, &rounds)
}

#[derive(Default)]
struct Round {
    /// Row by row.
    scores: Vec<Score>,
    /// The most that the rig itself delayed a call.
    lateness: Duration,
}

fn play_round(options: &Options, seed: u64) -> Result<Round> {
    let timeline = Timeline::with_fault_of(options.seconds.into());
    let row = |&scenario| options.only.iter().map(move |&contender| (scenario, contender));
    let cells: Vec<_> = options.scenarios.iter().flat_map(row).collect();
    let mut round = Round::default();
    for batch in cells.chunks(options.at_once.into()) {
        eprintln!("Round {seed} of {}: {} of {} trials are done", options.rounds, round.scores.len(), cells.len());
        // Every contender is started before any is measured, since starting one takes more CPU than a trial does.
        let prepare = |&(scenario, contender)| Trial::prepare(scenario, contender, timeline, seed, &options.binary);
        let trials = batch.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(play_batch(trials, &mut round))?;
    }
    Ok(round)
}

async fn play_batch(trials: Vec<Trial>, round: &mut Round) -> Result<()> {
    let running: Vec<_> = trials.into_iter().map(|trial| (trial.label(), tokio::spawn(trial.play()))).collect();
    for (label, trial) in running {
        let (score, lateness) = trial.await?.context(label)?;
        round.scores.push(score);
        round.lateness = round.lateness.max(lateness);
    }
    Ok(())
}

fn report(options: &Options, rounds: &[Round]) -> Result<()> {
    let (fault, after) = (options.seconds, f64::from(options.seconds) / 2.0);
    let lateness = rounds.iter().map(|round| round.lateness).max().unwrap_or_default();
    let rounds_played = match rounds.len() {
        1 => "This is one round, and a figure can move by tens of points with where a wait ends.".into(),
        count => format!("Each figure is the median of {count} rounds."),
    };
    println!("## Outages\n");
    println!(
        "{}. {CALLS_PER_SECOND} calls a second at random times, a timeout of {TIMEOUT:?}, and a fault of {fault} s. \
         {rounds_played} The rig sent no call more than {} ms late.\n",
        describe_machine()?,
        lateness.as_millis() + 1,
    );
    println!(
        "*Served* is a percentage of what an all-knowing breaker gets served, from the start of the fault until \
         {after} s after it. *Wasted* is the calls sent in vain beyond that breaker's, as a percentage of the fault's \
         calls.\n"
    );
    let labels: Vec<_> = options.only.iter().map(|contender| contender.label()).collect();
    println!("| Served / wasted | {} |\n|---|{}", labels.join(" | "), "---|".repeat(labels.len()));
    for (row, scenario) in options.scenarios.iter().enumerate() {
        let cell = |column: usize| {
            let scores = || rounds.iter().map(|round| round.scores[row * labels.len() + column]);
            format!("{:.0} / {:.0}", median(scores().map(|it| it.served)), median(scores().map(|it| it.wasted)))
        };
        let cells: Vec<_> = (0..labels.len()).map(cell).collect();
        println!("| `{scenario:?}`: {} | {} |", scenario.description(), cells.join(" | "));
    }
    println!();
    for contender in &options.only {
        println!("- {}{}: {}", contender.label(), contender.version(), contender.settings());
    }
    Ok(())
}
