//! The results as text, JSON and a page.

mod chart;
mod html;
mod phrases;
pub mod text;

use serde::Serialize;

pub use self::html::{Page, Section, is_report};
use super::call::MILLISECOND;
use super::input::InputSummary;
use super::replay::Replayed;

/// What `--json` prints.
#[derive(Debug, Serialize)]
pub struct Figures<'a> {
    lines: u64,
    skipped: u64,
    left_out: u64,
    upstreams: Vec<UpstreamFigures<'a>>,
}

/// Upstreams that share a breaker each have its trips and its time open.
#[derive(Debug, Serialize)]
struct UpstreamFigures<'a> {
    name: &'a str,
    calls: u64,
    trips: u64,
    open_seconds: f64,
    throttled_seconds: f64,
    bad_calls: u64,
    bad_calls_spared: u64,
    good_calls_refused: u64,
    good_calls_cut: u64,
    calls_moved: u64,
    refused_in_log: u64,
}

impl<'a> Figures<'a> {
    pub fn of(input: &InputSummary, results: &'a [Replayed]) -> Self {
        let upstreams = results.iter().flat_map(|Replayed { upstreams, trip_log, .. }| {
            upstreams.iter().map(|(name, score)| UpstreamFigures {
                name,
                calls: score.calls,
                trips: trip_log.trips,
                open_seconds: (trip_log.time_open / MILLISECOND) as f64 / 1000.0,
                throttled_seconds: (trip_log.time_throttled / MILLISECOND) as f64 / 1000.0,
                bad_calls: score.bad,
                bad_calls_spared: score.bad_spared,
                good_calls_refused: score.good_refused,
                good_calls_cut: score.good_cut,
                calls_moved: score.moved,
                refused_in_log: score.refused_in_log,
            })
        });
        let mut upstreams: Vec<_> = upstreams.collect();
        upstreams.sort_by_key(|upstream| upstream.name);
        Self { lines: input.lines(), skipped: input.skipped, left_out: input.left_out, upstreams }
    }
}
