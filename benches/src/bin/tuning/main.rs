//! Measures `replay` and `tune` on synthetic logs: their speed, their memory, and how good the tuned policies are.
//!
//! It needs GNU time and gzip, and about 2 GB in the temporary folder.

mod logs;
#[path = "../../../../crates/ampfuse-cli/tests/tuning/synthetic.rs"]
mod synthetic;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use ampfuse_benches::describe_machine;
use ampfuse_testkit::clean_command;
use anyhow::{Context, Result, ensure};
use clap::Parser;

use self::logs::Format;
use self::synthetic::KINDS;

const SEEDS: u64 = 3;
const MINUTES: f64 = 60.0;

#[derive(Parser)]
struct Args {
    /// An optimised ampfuse binary
    binary: PathBuf,
    /// The lines of a usual log
    #[arg(long, default_value_t = 1_000_000)]
    lines: usize,
    /// Compare the tuned policies with the defaults, in place of measuring speed
    #[arg(long)]
    quality: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let binary = args.binary.canonicalize().with_context(|| format!("cannot find {}", args.binary.display()))?;
    if args.quality {
        quality(&binary);
        return Ok(());
    }
    println!("{}\n", describe_machine()?);
    speed(&binary, args.lines)
}

fn speed(binary: &Path, lines: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("log");
    let write = |format: Format, lines, rate| {
        let mut busy_with_outages = KINDS[5];
        busy_with_outages.rate = rate;
        format.write(&log, busy_with_outages.rows(1).take(lines))
    };
    let row = |command: &str, what: &str, log: &Path, lines: usize| {
        let runs = if command == "replay" { 3 } else { 1 };
        let mut runs = (0..runs).map(|_| measure(binary, command, log)).collect::<Result<Vec<_>>>()?;
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (seconds, mebibytes) = runs[runs.len() / 2];
        println!(
            "| `{command}` | {what} | {lines} | {seconds:.2} | {:.2} | {mebibytes:.0} |",
            lines as f64 / seconds / 1e6
        );
        anyhow::Ok(())
    };

    println!("| Command | Log | Lines | Seconds | Million lines a second | Peak MiB |\n|---|---|--:|--:|--:|--:|");
    for (format, name) in Format::ALL {
        write(format, lines, 100.0)?;
        row("replay", name, &log, lines)?;
    }
    for (command, lines) in [("replay", 10 * lines), ("tune", lines / 10), ("tune", lines)] {
        write(Format::AccessLog, lines, 100.0)?;
        row(command, "access log", &log, lines)?;
    }
    ensure!(Command::new("gzip").arg("-1").arg(&log).status().context("cannot run gzip")?.success(), "gzip failed");
    row("replay", "access log, gzipped", &log.with_extension("gz"), lines)?;
    write(Format::Csv, 6 * lines, 20_000.0)?;
    row("replay", "CSV, 20,000 calls a second", &log, 6 * lines)?;
    Ok(())
}

/// Seconds, and peak memory in MiB.
fn measure(binary: &Path, command: &str, log: &Path) -> Result<(f64, f64)> {
    let mut timed = clean_command("time");
    timed.args(["-f", "%M"]).arg(binary).arg(command).arg(log).stdout(Stdio::null());
    let start = Instant::now();
    let output = timed.current_dir(log.with_file_name("")).output().context("cannot run GNU time")?;
    let (seconds, stderr) = (start.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "ampfuse {command} failed: {stderr}");
    Ok((seconds, stderr.lines().last().unwrap_or_default().parse::<f64>()? / 1024.0))
}

fn quality(binary: &Path) {
    let row = |name: &str, [defaults, with_timeout, tuned]: [u64; 3]| {
        let change = (tuned as f64 / defaults as f64 - 1.0) * 100.0;
        println!("| {name} | {defaults} | {with_timeout} | {tuned} | {change:+.0}% |");
    };
    println!(
        "| Traffic | Defaults | Defaults, `timeout: 1s` | Tuned | Tuned against defaults |\n|---|--:|--:|--:|--:|"
    );
    let mut totals = [0; 3];
    for (place, kind) in (0..).zip(KINDS) {
        let mut sums = [0; 3];
        for seed in 0..SEEDS {
            let costs = kind.costs(binary, place * SEEDS + seed, MINUTES, &["{}", "defaults: {timeout: 1s}"]);
            for (column, cost) in costs.into_iter().enumerate() {
                sums[column] += cost;
                totals[column] += cost;
            }
        }
        row(kind.name, sums);
    }
    row("all", totals);
}
