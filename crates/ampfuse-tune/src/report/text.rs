//! The results for a terminal.

use std::io::{self, Write};

use anstyle::Style;

use super::phrases::{self, Table};
use crate::input::InputSummary;
use crate::replay::{LIMIT_OF_METHOD, Replayed, Slot, TripLog};
use crate::tune::Plan;
use crate::words::{count, percent, span};

const BOLD: Style = Style::new().bold();
const MAX_ROWS: usize = 20;
const COLUMNS: u64 = 64;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn replay(out: &mut impl Write, input: &InputSummary, results: &[Replayed]) -> io::Result<()> {
    writeln!(out, "Read {}", input.summary())?;
    remarks(out, input)?;
    for replayed in results {
        writeln!(out, "\n{BOLD}{}{BOLD:#}: {}", phrases::title(replayed), phrases::extent(replayed))?;
        for (label, figure, remark) in phrases::figures(replayed) {
            writeln!(out, "  {label:18} {BOLD}{figure:>9}{BOLD:#}  {remark}")?;
        }
        timeline(out, &replayed.trip_log)?;
        table(out, &phrases::members(replayed, MAX_ROWS))?;
        table(out, &phrases::incidents(replayed, MAX_ROWS))?;
        table(out, &phrases::false_alarms(replayed, MAX_ROWS))?;
        if replayed.trip_log.is_abridged {
            writeln!(out, "  {}", phrases::ABRIDGED)?;
        }
    }
    writeln!(out, "\n{}", LIMIT_OF_METHOD.replace(": ", ":\n"))
}

pub fn tune(out: &mut impl Write, input: &InputSummary, plans: &[Plan]) -> io::Result<()> {
    writeln!(out, "Read {}", input.summary())?;
    remarks(out, input)?;
    for plan in plans {
        writeln!(out, "\n{BOLD}{}{BOLD:#}", phrases::title(&plan.before))?;
        plan.findings.iter().try_for_each(|finding| writeln!(out, "  {finding}"))?;
        table(out, &phrases::costs(plan))?;
    }
    Ok(())
}

/// Any warning, the first skipped lines, and what the logs cannot tell.
pub fn remarks(out: &mut impl Write, input: &InputSummary) -> io::Result<()> {
    input.warning.iter().try_for_each(|warning| writeln!(out, "\n{BOLD}{warning}{BOLD:#}"))?;
    input.examples.iter().try_for_each(|example| writeln!(out, "Skipped {example}"))?;
    input.notes.iter().try_for_each(|note| writeln!(out, "{note}"))
}

fn table(out: &mut impl Write, Table { heads, rows, omitted }: &Table) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    // A reason is too long for a column, so it stands under its row.
    let heads = heads.strip_suffix(&[phrases::WHY]).unwrap_or(heads);
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(heads[column].len(), usize::max);
    let line = |cells: &mut dyn Iterator<Item = &str>| {
        cells.enumerate().map(|(column, cell)| format!("  {cell:0$}", width(column))).collect::<String>()
    };
    writeln!(out, "\n{BOLD}{}{BOLD:#}", line(&mut heads.iter().copied()).trim_end())?;
    for (cells, reason) in rows.iter().map(|row| row.split_at(heads.len())) {
        writeln!(out, "{}", line(&mut cells.iter().map(String::as_str)).trim_end())?;
        reason.iter().filter(|reason| *reason != "-").try_for_each(|reason| writeln!(out, "    {reason}"))?;
    }
    if *omitted > 0 { writeln!(out, "  and {} more", count(*omitted)) } else { Ok(()) }
}

/// Each column shows the worst of its slots.
fn timeline(out: &mut impl Write, trip_log: &TripLog) -> io::Result<()> {
    let timeline = &trip_log.timeline;
    let slots = timeline.slots.last().map_or(1, |slot| u64::from(slot.number) + 1);
    let slots_per_column = slots.div_ceil(COLUMNS);
    let worst_of = |measure: fn(&Slot) -> Option<f64>| {
        let mut columns = vec![None::<f64>; slots.div_ceil(slots_per_column) as usize];
        for (slot, value) in timeline.slots.iter().filter_map(|slot| Some((slot, measure(slot)?))) {
            let worst = columns[(u64::from(slot.number) / slots_per_column) as usize].get_or_insert(value);
            *worst = worst.max(value);
        }
        let worst = columns.iter().flatten().copied().fold(0.0, f64::max);
        (columns, worst)
    };
    let bars = |columns: &[Option<f64>], top: f64| -> String {
        columns.iter().map(|value| value.map_or(' ', |value| BARS[(value / top * 7.0).round() as usize])).collect()
    };

    let (errors, worst) = worst_of(|slot| (slot.calls > 0).then(|| slot.bad as f64 / slot.calls as f64));
    writeln!(out, "\n  Error rate  {}  up to {}", bars(&errors, 1.0), percent(worst))?;
    let (refused, worst) = worst_of(|slot| (slot.refused > 0).then(|| slot.shares().1));
    if worst > 0.0 {
        writeln!(out, "  Unknown     {}  refused in the log, up to {}", bars(&refused, 1.0), percent(worst))?;
    }
    let (latency, worst) = worst_of(|slot| (slot.calls > 0).then(|| slot.mean_time() as f64));
    if worst > 0.0 {
        writeln!(out, "  Latency     {}  mean, up to {}", bars(&latency, worst), span(worst as u64))?;
    }
    let width = slots_per_column * timeline.slot_width;
    let state = (0..errors.len() as u64).map(|column| timeline.start + column * width).map(|from| {
        match trip_log.periods_between(from, from + width - 1).next() {
            Some(_) => '█',
            None if trip_log.throttled_between(from, from + width - 1) => '▒',
            None => '·',
        }
    });
    let legend = if trip_log.throttles.is_empty() { "" } else { ", ▒ throttled" };
    writeln!(out, "  Open        {}  {} a column{legend}", state.collect::<String>(), span(width))
}
