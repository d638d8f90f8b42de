//! The results as text, JSON and a page.

mod chart;
mod html;
mod phrases;
pub mod text;

use serde_json::{Value, json};

pub use self::html::{Page, Section};
use super::call::MILLISECOND;
use super::input::Tally;
use super::replay::Review;

pub const LIMIT_OF_METHOD: &str = "A log cannot show how the upstream would have behaved under less load: \
                                   every call is taken to end as it did, whatever was refused before it.";

/// Upstreams that share a breaker each have its trips and its time open.
pub fn json(tally: &Tally, reviews: &[Review]) -> Value {
    let mut upstreams: Vec<_> =
        reviews.iter().flat_map(|review| review.upstreams.iter().map(|upstream| (upstream, &review.story))).collect();
    upstreams.sort_by_key(|((name, _), _)| name);
    let upstreams = upstreams.into_iter().map(|((name, score), story)| {
        json!({
            "name": name,
            "calls": score.calls,
            "trips": story.trips,
            "open_seconds": (story.time_open / MILLISECOND) as f64 / 1000.0,
            "bad_calls": score.bad,
            "bad_calls_spared": score.bad_spared,
            "good_calls_refused": score.good_refused,
            "good_calls_cut": score.good_cut,
        })
    });
    json!({
        "lines": tally.lines(),
        "skipped": tally.skipped,
        "left_out": tally.left_out,
        "upstreams": upstreams.collect::<Value>(),
    })
}
