//! The tables and sentences that the text and the page have in common.

use crate::tuning::replay::{Response, Review, Score, Story};
use crate::tuning::tune::Plan;
use crate::tuning::words::{count, moment, percent, plural, printable, span};

pub const ABRIDGED: &str = "There were too many trips and incidents to list. The figures count them all.";

/// Text in rows, for either form to lay out.
#[derive(Debug)]
pub struct Table {
    pub heads: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
    /// How many rows there was no room for.
    pub omitted: u64,
}

impl Table {
    fn new(heads: &'static [&'static str], mut rows: impl Iterator<Item = Vec<String>>, most: usize) -> Self {
        Self { heads, rows: rows.by_ref().take(most).collect(), omitted: rows.count() as u64 }
    }
}

/// The breaker's name, with its upstreams if they are not just itself.
pub fn title(review: &Review) -> String {
    printable(&match &review.upstreams[..] {
        [(only, _)] => only.clone(),
        all => format!(
            "{} (shared by {})",
            review.breaker,
            all.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(", ")
        ),
    })
}

pub fn extent(review: &Review) -> String {
    let (start, end) = (review.story.timeline.start, review.story.end);
    format!("{} over {}, from {} UTC", plural(review.total().calls, "call"), span(end - start), moment(start))
}

/// Each is a label, a figure and a remark.
pub fn figures(review: &Review) -> Vec<(&'static str, String, String)> {
    let (Review { story, .. }, Score { calls, bad, bad_spared, good_refused, good_cut }) = (review, review.total());
    let of = |part: u64, whole: u64| format!("{} of {}", percent(part as f64 / whole.max(1) as f64), count(whole));
    let open = if story.trips == 0 { "never open".into() } else { format!("open for {}", span(story.time_open)) };
    let mut figures = vec![
        ("Trips", count(story.trips), open),
        ("Bad calls spared", count(bad_spared), of(bad_spared, bad)),
        ("Good calls refused", count(good_refused), of(good_refused, calls - bad)),
    ];
    figures.extend((good_cut > 0).then(|| ("Good calls cut", count(good_cut), of(good_cut, calls - bad))));
    figures
}

pub fn incidents(story: &Story, most: usize) -> Table {
    let rows = story.incidents.iter().map(|incident| {
        let (trip, recovery) = match story.response_to(incident) {
            Response::Missed => ("never tripped".into(), "-".into()),
            Response::Tripped { after, recovered_after, trips } => {
                let again = if trips > 1 { format!(" ({} trips)", count(trips as u64)) } else { String::new() };
                (after.map_or("already open".into(), span) + &again, recovered_after.map_or("still open".into(), span))
            }
        };
        let bad = format!("{} of {}", count(incident.bad), count(incident.calls));
        vec![moment(incident.start), span(incident.end - incident.start), bad, trip, recovery]
    });
    Table::new(&["Incident", "Lasted", "Bad calls", "Time to trip", "Time to recover"], rows, most)
}

pub fn false_alarms(story: &Story, most: usize) -> Table {
    let rows = story.false_alarms().map(|episode| {
        let open = span(episode.closed.unwrap_or(story.end) - episode.opened);
        vec![moment(episode.opened), open, count(episode.good_refused), episode.why.to_string()]
    });
    Table::new(&["Trip outside any incident", "Open for", "Good refused", "Why"], rows, most)
}

/// The upstreams of a shared breaker, each by itself.
pub fn members(review: &Review, most: usize) -> Table {
    let rows = review.upstreams.iter().filter(|_| review.upstreams.len() > 1).map(|(name, score)| {
        vec![printable(name), count(score.calls), count(score.bad_spared), count(score.good_refused)]
    });
    Table::new(&["Upstream", "Calls", "Bad calls spared", "Good calls refused"], rows, most)
}

/// Before and after, on all the calls and on those that had no part in the choice.
pub fn costs(plan: &Plan) -> Table {
    let row = |label: &str, score: Score, trips: String| {
        let cost = count(score.cost(plan.weight).round() as u64);
        vec![label.into(), trips, count(score.bad_let_through()), count(score.good_lost()), cost]
    };
    let whole = [("Whole log, before", &plan.before), ("Whole log, after", &plan.after)];
    let whole = whole.map(|(label, review)| row(label, review.total(), count(review.story.trips)));
    let unseen = ["Unfitted part, before", "Unfitted part, after"].into_iter().zip(plan.held_out.into_iter().flatten());
    let rows = whole.into_iter().chain(unseen.map(|(label, score)| row(label, score, String::new()))).collect();
    Table { heads: &["", "Trips", "Bad let through", "Good refused or cut", "Cost"], rows, omitted: 0 }
}
