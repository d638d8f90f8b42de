//! The tables and sentences that the text and the page have in common.

use crate::replay::{OpenPeriod, Reaction, Replayed, Score};
use crate::tune::Plan;
use crate::words::{count, moment, percent, plural, printable, span};

pub const ABRIDGED: &str = "There were too many trips and incidents to list. The figures count them all.";

/// The head of a last column that holds a sentence.
pub const WHY: &str = "Why";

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
pub fn title(replayed: &Replayed) -> String {
    printable(&match &replayed.upstreams[..] {
        [(only, _)] => only.clone(),
        all => format!(
            "{} (shared by {})",
            replayed.breaker,
            all.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(", ")
        ),
    })
}

pub fn extent(replayed: &Replayed) -> String {
    let (start, end) = (replayed.trip_log.timeline.start, replayed.trip_log.end);
    format!("{} over {}, from {} UTC", plural(replayed.total().calls, "call"), span(end - start), moment(start))
}

/// Each is a label, a figure and a remark.
pub fn figures(replayed: &Replayed) -> Vec<(&'static str, String, String)> {
    let (Replayed { trip_log, .. }, Score { calls, bad, bad_spared, good_refused, good_cut, moved, refused_in_log }) =
        (replayed, replayed.total());
    let of = |part: u64, whole: u64| format!("{} of {}", percent(part as f64 / whole.max(1) as f64), count(whole));
    let open = if trip_log.trips == 0 { "never open".into() } else { format!("open for {}", span(trip_log.time_open)) };
    let mut figures = vec![
        ("Trips", count(trip_log.trips), open),
        ("Bad calls spared", count(bad_spared), of(bad_spared, bad)),
        ("Good calls refused", count(good_refused), of(good_refused, calls - bad)),
    ];
    figures.extend((good_cut > 0).then(|| ("Good calls cut", count(good_cut), of(good_cut, calls - bad))));
    figures.extend((moved > 0).then(|| ("Calls moved", count(moved), "to another endpoint".into())));
    let throttled = trip_log.time_throttled;
    figures.extend((throttled > 0).then(|| ("Throttled", span(throttled), "a log cannot show if it helps".into())));
    figures
        .extend((refused_in_log > 0).then(|| ("Refused in the log", count(refused_in_log), "outcomes unknown".into())));
    figures
}

pub fn incidents(replayed: &Replayed, most: usize) -> Table {
    let incidents = &replayed.trip_log.incidents;
    let rows = incidents.iter().take(most).map(|incident| {
        let (trip, recovery, why) = match replayed.trip_log.reaction_to(incident) {
            Reaction::Missed => ("never tripped".into(), "-".into(), "-".into()),
            Reaction::Throttled => ("only throttled".into(), "-".into(), "-".into()),
            Reaction::Tripped { after, recovered_after, trips, first } => {
                let again = if trips > 1 { format!(" ({} trips)", count(trips as u64)) } else { String::new() };
                let trip = after.map_or("already open".into(), span) + &again;
                (trip, recovered_after.map_or("still open".into(), span), why(replayed, first))
            }
        };
        let refused =
            if incident.refused > 0 { format!(", and {} unknown", count(incident.refused)) } else { String::new() };
        let bad = format!("{} of {}{refused}", count(incident.bad), count(incident.calls));
        vec![moment(incident.start), span(incident.end - incident.start), bad, trip, recovery, why]
    });
    let heads = &["Incident", "Lasted", "Bad calls", "Time to trip", "Time to recover", WHY];
    Table { heads, rows: rows.collect(), omitted: incidents.len().saturating_sub(most) as u64 }
}

pub fn false_alarms(replayed: &Replayed, most: usize) -> Table {
    let rows = replayed.trip_log.false_alarms().map(|period| {
        let open = span(period.closed.unwrap_or(replayed.trip_log.end).saturating_sub(period.opened));
        vec![moment(period.opened), open, count(period.good_refused), why(replayed, period)]
    });
    Table::new(&["Trip outside any incident", "Open for", "Good refused", WHY], rows, most)
}

/// The reason for a trip, after the breaker's name if that is an endpoint's or a part's.
fn why(replayed: &Replayed, OpenPeriod { breaker, why, .. }: &OpenPeriod) -> String {
    if **breaker == replayed.breaker { why.to_string() } else { format!("{}: {why}", printable(breaker)) }
}

/// The upstreams of a shared breaker, each by itself.
pub fn members(replayed: &Replayed, most: usize) -> Table {
    let rows = replayed.upstreams.iter().filter(|_| replayed.upstreams.len() > 1).map(|(name, score)| {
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
    let whole = whole.map(|(label, replayed)| row(label, replayed.total(), count(replayed.trip_log.trips)));
    let unseen =
        ["Part set aside, before", "Part set aside, after"].into_iter().zip(plan.held_out.into_iter().flatten());
    let rows = whole.into_iter().chain(unseen.map(|(label, score)| row(label, score, "-".into()))).collect();
    Table { heads: &["", "Trips", "Bad let through", "Good refused or cut", "Cost"], rows, omitted: 0 }
}
