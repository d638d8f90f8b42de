//! The results for a terminal.

use std::io::{self, Write};

use anstyle::Style;

use super::LIMIT_OF_METHOD;
use super::phrases::{self, Table};
use crate::tuning::call::Micros;
use crate::tuning::input::Tally;
use crate::tuning::replay::{Review, Story};
use crate::tuning::tune::Plan;
use crate::tuning::words::{count, percent, span};

const BOLD: Style = Style::new().bold();
const MAX_ROWS: usize = 20;
const COLUMNS: u64 = 64;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn replay(out: &mut impl Write, tally: &Tally, reviews: &[Review]) -> io::Result<()> {
    writeln!(out, "Read {}", tally.summary())?;
    remarks(out, tally)?;
    for review in reviews {
        writeln!(out, "\n{BOLD}{}{BOLD:#}: {}", phrases::title(review), phrases::extent(review))?;
        for (label, figure, remark) in phrases::figures(review) {
            writeln!(out, "  {label:18} {BOLD}{figure:>9}{BOLD:#}  {remark}")?;
        }
        timeline(out, &review.story)?;
        table(out, &phrases::members(review, MAX_ROWS))?;
        table(out, &phrases::incidents(&review.story, MAX_ROWS))?;
        table(out, &phrases::false_alarms(&review.story, MAX_ROWS))?;
        if review.story.is_abridged {
            writeln!(out, "  {}", phrases::ABRIDGED)?;
        }
    }
    writeln!(out, "\n{}", LIMIT_OF_METHOD.replace(": ", ":\n"))
}

pub fn tune(out: &mut impl Write, tally: &Tally, plans: &[Plan]) -> io::Result<()> {
    writeln!(out, "Read {}", tally.summary())?;
    remarks(out, tally)?;
    for plan in plans {
        writeln!(out, "\n{BOLD}{}{BOLD:#}", phrases::title(&plan.before))?;
        plan.findings.iter().try_for_each(|finding| writeln!(out, "  {finding}"))?;
        table(out, &phrases::costs(plan))?;
    }
    Ok(())
}

/// The first skipped lines, and what the logs cannot tell.
pub fn remarks(out: &mut impl Write, tally: &Tally) -> io::Result<()> {
    tally.examples.iter().try_for_each(|example| writeln!(out, "Skipped {example}"))?;
    tally.notes.iter().try_for_each(|note| writeln!(out, "{note}"))
}

fn table(out: &mut impl Write, Table { heads, rows, omitted }: &Table) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(heads[column].len(), usize::max);
    let line = |cells: &mut dyn Iterator<Item = &str>| {
        cells.enumerate().map(|(column, cell)| format!("  {cell:0$}", width(column))).collect::<String>()
    };
    writeln!(out, "\n{BOLD}{}{BOLD:#}", line(&mut heads.iter().copied()).trim_end())?;
    for row in rows {
        writeln!(out, "{}", line(&mut row.iter().map(String::as_str)).trim_end())?;
    }
    if *omitted > 0 { writeln!(out, "  and {} more", count(*omitted)) } else { Ok(()) }
}

/// Each column shows the worst of its slots.
fn timeline(out: &mut impl Write, story: &Story) -> io::Result<()> {
    let timeline = &story.timeline;
    let slots = timeline.slots.last().map_or(1, |slot| u64::from(slot.number) + 1);
    let slots_per_column = slots.div_ceil(COLUMNS);
    let mut columns = vec![None::<(f64, Micros)>; slots.div_ceil(slots_per_column) as usize];
    for slot in &timeline.slots {
        let (errors, latency) = columns[(u64::from(slot.number) / slots_per_column) as usize].get_or_insert_default();
        (*errors, *latency) = (errors.max(slot.bad as f64 / slot.calls as f64), slot.mean_time().max(*latency));
    }
    let worst_errors = columns.iter().flatten().map(|column| column.0).fold(0.0, f64::max);
    let worst_latency = columns.iter().flatten().map(|column| column.1).max().unwrap_or(0);
    let bars = |height: &dyn Fn((f64, Micros)) -> f64| -> String {
        columns
            .iter()
            .map(|column| column.map_or(' ', |column| BARS[(height(column) * 7.0).round() as usize]))
            .collect()
    };
    let width = slots_per_column * timeline.slot_width;
    let state = (0..columns.len() as u64).map(|column| {
        let from = timeline.start + column * width;
        if story.episodes_between(from, from + width - 1).is_empty() { '·' } else { '█' }
    });

    writeln!(out, "\n  Error rate  {}  up to {}", bars(&|(errors, _)| errors), percent(worst_errors))?;
    if worst_latency > 0 {
        let latency = bars(&|(_, latency)| latency as f64 / worst_latency as f64);
        writeln!(out, "  Latency     {latency}  mean, up to {}", span(worst_latency))?;
    }
    writeln!(out, "  Open        {}  {} a column", state.collect::<String>(), span(width))
}
