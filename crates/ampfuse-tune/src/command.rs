//! `ampfuse replay` and `ampfuse tune`: their arguments, and the steps from logs to output.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use ampfuse_config::{self as config, BadInput, Loaded, Overrides, Source};
use anyhow::{Context, bail};

use crate::input::{InputSummary, Logs};
use crate::replay::Replay;
use crate::report::{self, Figures, Section};
use crate::tune::{self, Goal, Original, Samples};
use crate::upstreams::UpstreamIndex;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Say what a policy would have done to the calls in access logs
    #[command(after_help = "Examples:\n  ampfuse replay access.log --config ampfuse.yaml\n  \
                            ampfuse replay lb-*.log.gz --report outage.html")]
    Replay {
        #[command(flatten)]
        common: CommonArgs,
        /// Print the figures as JSON
        #[arg(long)]
        json: bool,
    },
    /// Find the policies that suit access logs best, and print them as a file
    #[command(after_help = "Example:\n  ampfuse tune access.log --config ampfuse.yaml > tuned.yaml")]
    Tune {
        #[command(flatten)]
        common: CommonArgs,
        #[command(flatten)]
        goal: Goal,
    },
}

#[derive(Debug, clap::Args)]
pub struct CommonArgs {
    #[command(flatten)]
    logs: Logs,
    #[command(flatten)]
    source: Source,
    /// Also write a report with timelines, as one HTML file. It replaces only an earlier report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Replay { common, json } => replay(&common, json),
            Self::Tune { common, goal } => tune(&common, goal),
        }
    }
}

fn replay(common: &CommonArgs, json: bool) -> anyhow::Result<()> {
    let config = common.prepare()?.config;
    let (mut index, mut replay) = (UpstreamIndex::new(&config), Replay::default());
    let mut input = common.logs.read(&mut index, |index, call| replay.offer(index, call))?;
    input.notes.extend(index.note_on_unlisted());
    let results = replay.finish(&index);
    common.write_report("Replay", &input, results.iter().map(Section::of_replay))?;

    let mut out = BufWriter::new(anstream::stdout());
    if json {
        report::text::remarks(&mut anstream::stderr(), &input)?;
        writeln!(out, "{}", serde_json::to_string_pretty(&Figures::of(&input, &results))?)?;
    } else {
        report::text::replay(&mut out, &input, &results)?;
    }
    Ok(out.flush()?)
}

fn tune(common: &CommonArgs, goal: Goal) -> anyhow::Result<()> {
    let loaded = common.prepare()?;
    let original = Original::read(&loaded);
    let route_keys = original.as_ref().map(Original::route_keys).unwrap_or_default();
    let mut index = UpstreamIndex::new(&loaded.config).keeping_paths().with_route_keys(route_keys);
    let mut samples = Samples::default();
    let mut input = common.logs.read(&mut index, |index, call| samples.add(index.breaker_of(&call), call))?;
    input.notes.extend(index.note_on_unlisted().into_iter().chain(samples.note()));
    let plans = tune::plan_all(&index, &samples, goal);
    common.write_report("Tuning", &input, plans.iter().map(Section::of_plan))?;

    let (file, note) = tune::file(&loaded.config, original.as_ref(), &plans, &input, goal);
    input.notes.extend(note);
    report::text::tune(&mut anstream::stderr(), &input, &plans)?;
    Ok(io::stdout().write_all(file.as_bytes())?)
}

impl CommonArgs {
    /// Finds what it can of bad arguments, before the logs are read.
    fn prepare(&self) -> anyhow::Result<Loaded> {
        if let Some(report) = self.report.as_ref().filter(|report| self.logs.include(report)) {
            bail!(BadInput(format!("--report {} would overwrite a log", report.display())));
        }
        if let Some(report) = self.report.as_ref().filter(|report| is_other_file(report)) {
            let report = report.display();
            bail!(BadInput(format!("--report {report} would overwrite a file that is not a report; name a new one")));
        }
        config::inspect(&self.source, &Overrides::default())
    }

    fn write_report<'a>(
        &self,
        title: &str,
        input: &InputSummary,
        sections: impl Iterator<Item = Section<'a>>,
    ) -> anyhow::Result<()> {
        let Some(path) = &self.report else { return Ok(()) };
        let page = report::Page { title, input, sections: sections.collect() };
        std::fs::write(path, page.to_string()).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn is_other_file(path: &Path) -> bool {
    let Some(file) = path.metadata().ok().filter(Metadata::is_file) else { return false };
    if file.len() == 0 {
        // A log is empty just after rotation, so only its name can show that an empty file is meant for a report.
        return !path
            .canonicalize()
            .is_ok_and(|path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("html")));
    }
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(1024).read_to_end(&mut start)).is_err()
        || !report::is_report(&String::from_utf8_lossy(&start))
}
