//! With no incident to learn from: the quickest rules that calm traffic will not trip, and a timeout to match.

use ampfuse::Limit;

use super::profile::Latency;
use super::recipe::{Count, Recipe, Rules};
use super::{Bench, Reason};
use crate::tuning::chance::Traffic;
use crate::tuning::replay::longest_timeout;
use crate::tuning::words::{YEAR, how_often, percent, span};

const STREAKS: [u32; 8] = [5, 7, 10, 15, 20, 30, 50, 100];
const SHARES: [(u32, u32); 6] = [(50, 20), (50, 50), (50, 100), (70, 100), (70, 200), (90, 200)];

pub fn advise(bench: &Bench<'_>) -> (Recipe, Vec<Reason>) {
    let is_adaptive = matches!(bench.current.timeout(), Limit::Adaptive(_));
    let timeout = Some(bench.patience).filter(|&time| time != longest_timeout(bench.current) && !is_adaptive);
    let with = |rules| Recipe { trip: Some(rules), timeout, ..Recipe::default() };

    // The log may have caught a good day.
    let calm = bench.profile.traffic();
    let worse = Traffic { errors: (2.0 * calm.errors).min(calm.errors + 0.1).min(1.0), ..calm };
    let wait = |rules| worse.odds(&with(rules).apply(bench.current)).seconds_between_trips();
    let is_safe = |rules| wait(rules) >= YEAR && bench.stays_closed(with(rules));

    let streak = STREAKS.into_iter().find(|&count| is_safe(Rules::streak(count)));
    let shares = SHARES.map(|(percent, calls)| Count::ShareOfLast { percent, calls });
    let count = shares.into_iter().find(|&count| is_safe(Rules::count(count)));
    let trip = (streak.is_some() || count.is_some()).then_some(Rules { streak, count });

    let for_trip = trip.map(|rules| {
        let (errors, often) = (percent(worse.errors), how_often(wait(rules)));
        Reason {
            key: "trip",
            text: format!("{rules}\nEven with {errors} of calls failing, chance would trip it {often}."),
        }
    });
    let for_timeout = timeout.map(|time| {
        let seen = Latency::when_calm(bench.calls)
            .map(|calm| format!(" 99.9% of successes took {} or less.", span(calm.p999)));
        Reason { key: "timeout", text: format!("Cuts a call after {}.{}", span(time), seen.unwrap_or_default()) }
    });
    (Recipe { trip, timeout, ..Recipe::default() }, for_trip.into_iter().chain(for_timeout).collect())
}
