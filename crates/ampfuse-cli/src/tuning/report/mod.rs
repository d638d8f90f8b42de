//! The results as text, JSON and a page.

mod chart;
mod html;
mod phrases;
pub mod text;

use serde::Serialize;

pub use self::html::{Page, Section};
use super::call::MILLISECOND;
use super::input::Tally;
use super::replay::Review;

pub const LIMIT_OF_METHOD: &str = "A log cannot show how the upstream would have behaved under less load: \
                                   every call is taken to end as it did, whatever was refused before it.";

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
    bad_calls: u64,
    bad_calls_spared: u64,
    good_calls_refused: u64,
    good_calls_cut: u64,
}

impl<'a> Figures<'a> {
    pub fn of(tally: &Tally, reviews: &'a [Review]) -> Self {
        let upstreams = reviews.iter().flat_map(|Review { upstreams, story, .. }| {
            upstreams.iter().map(|(name, score)| UpstreamFigures {
                name,
                calls: score.calls,
                trips: story.trips,
                open_seconds: (story.time_open / MILLISECOND) as f64 / 1000.0,
                bad_calls: score.bad,
                bad_calls_spared: score.bad_spared,
                good_calls_refused: score.good_refused,
                good_calls_cut: score.good_cut,
            })
        });
        let mut upstreams: Vec<_> = upstreams.collect();
        upstreams.sort_by_key(|upstream| upstream.name);
        Self { lines: tally.lines(), skipped: tally.skipped, left_out: tally.left_out, upstreams }
    }
}
