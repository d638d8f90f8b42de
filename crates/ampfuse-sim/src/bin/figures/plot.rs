//! Rows of charts with three lines each, and a scenario of the adaptive limits drawn as such a row.

use std::error::Error;
use std::ops::Range;
use std::path::Path;

use ampfuse_sim::{Call, Fate, Limiter, Record, Scenario, Setup};
use plotters::prelude::*;

const SIZE: (u32, u32) = (960, 300);
const FONT: &str = "sans-serif";
/// Each chart begins with this share of healthy time.
const LEAD_IN: f64 = 0.25;
const SLICES: u32 = 25;
/// The widest is drawn first, so that lines that coincide all show. The colours suit colour-blind readers.
const STYLES: [(RGBColor, u32); 3] =
    [(RGBColor(190, 190, 190), 7), (RGBColor(230, 159, 0), 4), (RGBColor(0, 90, 170), 2)];

/// Runs of points, with gaps between them where there was nothing to measure.
pub type Line = Vec<Vec<(f64, f64)>>;

pub fn draw(scenario: &Scenario, until: f64, path: &Path) -> Result<(), Box<dyn Error>> {
    let records = [Limiter::Max, Limiter::Min, Limiter::Adaptive]
        .map(|limiter| scenario.run(Setup { limiter, ..Setup::default() }));
    let from = -until * LEAD_IN;
    let limit = |record: &Record| -> Line {
        let shown = record.limits_since(from).take_while(|limits| limits.at <= until);
        vec![
            shown
                .map(|now| (now.at, if scenario.has_timeout { now.timeout * 1000.0 } else { now.concurrency }))
                .collect(),
        ]
    };
    let latency = |record: &Record| sliced(record, from, until, |calls, _| Some(Record::p99(calls)? * 1000.0));
    let served = |record: &Record| {
        let rate =
            |calls: Vec<&Call>, width| calls.iter().filter(|call| call.fate == Fate::Served).count() as f64 / width;
        sliced(record, from, until, |calls, width| Some(rate(calls, width)))
    };
    let charts = [
        (if scenario.has_timeout { "Timeout, ms" } else { "Concurrency limit" }, records.each_ref().map(limit)),
        ("p99 latency of admitted calls, ms", records.each_ref().map(latency)),
        ("Calls served a second", records.each_ref().map(served)),
    ];
    let title = format!("{}: {}", scenario.name, scenario.story);
    draw_charts(&title, ["fixed at max", "fixed at min", "adaptive"], from..until, charts, path)
}

/// Draws `charts` side by side over the same `seconds`. Each has a title, and a line for each of `names`.
pub fn draw_charts<const N: usize>(
    title: &str,
    names: [&str; 3],
    seconds: Range<f64>,
    charts: [(&str, [Line; 3]); N],
    path: &Path,
) -> Result<(), Box<dyn Error>> {
    let page = SVGBackend::new(path, SIZE).into_drawing_area();
    page.fill(&WHITE)?;
    let (header, body) = page.split_vertically(36);
    header.draw(&Text::new(title, (12, 12), (FONT, 19, FontStyle::Bold)))?;
    for ((name, (colour, width)), x) in names.into_iter().zip(STYLES).rev().zip((570..).step_by(128)) {
        header.draw(&PathElement::new([(x, 18), (x + 24, 18)], colour.stroke_width(width)))?;
        header.draw(&Text::new(name, (x + 30, 13), (FONT, 16)))?;
    }
    for (area, (title, lines)) in body.split_evenly((1, charts.len())).iter().zip(charts) {
        let highest = lines.iter().flatten().flatten().fold(0.0, |highest, point| point.1.max(highest));
        let mut chart = ChartBuilder::on(area)
            .caption(title, (FONT, 16))
            .margin(10)
            .x_label_area_size(38)
            .y_label_area_size(36)
            .build_cartesian_2d(seconds.clone(), 0.0..highest * 1.08)?;
        let whole = |value: &f64| format!("{value:.0}");
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .x_labels(6)
            .y_labels(7)
            .x_label_formatter(&whole)
            .y_label_formatter(&whole)
            .label_style((FONT, 14))
            .x_desc("seconds since the change")
            .draw()?;
        for (line, (colour, width)) in lines.into_iter().zip(STYLES) {
            chart.draw_series(line.into_iter().map(|points| PathElement::new(points, colour.stroke_width(width))))?;
        }
    }
    Ok(page.present()?)
}

/// A level for each slice of time, from the calls that ended in it and its width.
fn sliced(record: &Record, from: f64, until: f64, level: impl Fn(Vec<&Call>, f64) -> Option<f64>) -> Line {
    let width = (until - from) / f64::from(SLICES);
    let step = |slice| {
        let begins = from + f64::from(slice) * width;
        let level = level(
            record.calls.iter().filter(|call| (begins..begins + width).contains(&(call.at + call.latency))).collect(),
            width,
        )?;
        Some([(begins, level), (begins + width, level)])
    };
    let steps: Vec<_> = (0..SLICES).map(step).collect();
    steps.split(Option::is_none).map(|run| run.iter().flatten().flatten().copied().collect()).collect()
}
