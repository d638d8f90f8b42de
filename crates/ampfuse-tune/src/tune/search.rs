//! Searches one key at a time, trying that key's values on all cores, and takes the simplest of the nearly best.

use std::collections::BTreeMap;

use ampfuse::Rule;
use rayon::prelude::*;

use super::patch::{PolicyPatch, Probing, Rules, Wait, WindowRule};
use super::{Evaluator, Reason};
use crate::call::{Micros, longest_timeout};
use crate::words::{how_often, span};

const ROUNDS: usize = 2;
/// A rule that calm traffic would trip more often is not tried, however cheap each false trip might be.
const MIN_SECONDS_BETWEEN_FALSE_TRIPS: f64 = 86_400.0;
/// Costs this close to the lowest are as good as it.
pub const NEAR: f64 = 1.05;
/// Costs within this share of the incidents' bad calls are also as good, which matters when the lowest is small.
const NEGLIGIBLE: f64 = 0.02;

const STREAKS: [u32; 10] = [2, 3, 4, 5, 6, 8, 10, 15, 20, 40];
/// Percentages of so many calls.
const SHARES: [(u32, u32); 14] = [
    (60, 5),
    (80, 5),
    (40, 10),
    (60, 10),
    (80, 10),
    (30, 20),
    (50, 20),
    (70, 20),
    (90, 20),
    (20, 50),
    (40, 50),
    (60, 50),
    (80, 50),
    (50, 200),
];
const WAITS: [(u64, u64); 12] = [
    (250, 250),
    (500, 500),
    (1000, 1000),
    (2000, 2000),
    (5000, 5000),
    (10_000, 10_000),
    (30_000, 30_000),
    (250, 2000),
    (1000, 5000),
    (2000, 10_000),
    (1000, 30_000),
    (10_000, 120_000),
];
/// Probes at a time, and successes to close.
const PROBINGS: [(u32, u32); 7] = [(1, 1), (1, 2), (1, 3), (1, 5), (3, 3), (3, 5), (3, 10)];

/// The best patch, and the reason for each of its keys.
pub fn search(evaluator: &Evaluator<'_>) -> (PolicyPatch, Vec<Reason>) {
    let mut trials = Trials { evaluator, costs: BTreeMap::new() };
    let timeouts = timeouts(evaluator);
    let defaults = evaluator.defaults();
    let drops_slow = defaults.trip.is_some_and(|rules| rules.drops_slow);
    // A very long timeout would hide the slowdowns from every rule.
    let mut best = PolicyPatch { timeout: timeouts.first().copied(), ..defaults };
    for _ in 0..ROUNDS {
        let rules = single_rules().map(|rules| Rules { drops_slow, ..rules });
        best = trials.vary(best, |patch| &mut patch.trip, defaults.trip.into_iter().chain(rules));
        let waits = WAITS.map(|(min, max)| Wait::Between(min, max));
        best = trials.vary(best, |patch| &mut patch.open_for, defaults.open_for.into_iter().chain(waits));
        let probings = PROBINGS.map(|(probes, successes)| Probing::Fixed { probes, successes });
        best = trials.vary(best, |patch| &mut patch.half_open, defaults.half_open.into_iter().chain(probings));
        best = trials.vary(best, |patch| &mut patch.timeout, timeouts.iter().copied());
    }
    best = trials.vary(best, |patch| &mut patch.trip, paired_rules(best.trip));

    let simpler = mixtures(best, defaults).flat_map(|patch| mixtures(patch, PolicyPatch::default()));
    trials.try_all(simpler.filter(|patch| is_steady(evaluator, *patch)).collect());
    let chosen = trials.simplest_near_best();
    (chosen, reasons(evaluator, chosen))
}

struct Trials<'a> {
    evaluator: &'a Evaluator<'a>,
    costs: BTreeMap<PolicyPatch, f64>,
}

impl Trials<'_> {
    /// The cheapest of `base` with each of `values` for one key, or with that key left alone.
    fn vary<T>(
        &mut self,
        base: PolicyPatch,
        key: fn(&mut PolicyPatch) -> &mut Option<T>,
        values: impl IntoIterator<Item = T>,
    ) -> PolicyPatch {
        let with = |value| {
            let mut patch = base;
            *key(&mut patch) = value;
            patch
        };
        let patches = [with(None), base].into_iter().chain(values.into_iter().map(Some).map(with));
        let patches: Vec<_> = patches.filter(|patch| is_steady(self.evaluator, *patch)).collect();
        self.try_all(patches.clone());
        patches.into_iter().min_by(|a, b| self.costs[a].total_cmp(&self.costs[b])).unwrap_or(base)
    }

    fn try_all(&mut self, mut patches: Vec<PolicyPatch>) {
        patches.sort();
        patches.dedup();
        patches.retain(|patch| !self.costs.contains_key(patch));
        let costs: Vec<_> = patches.into_par_iter().map(|patch| (patch, fair_cost(self.evaluator, patch))).collect();
        self.costs.extend(costs);
    }

    fn simplest_near_best(&self) -> PolicyPatch {
        let lowest = self.costs.values().copied().fold(f64::INFINITY, f64::min);
        let bad: u64 = self.evaluator.profile.incidents.iter().map(|incident| incident.bad).sum();
        let limit = (lowest * NEAR).max(lowest + NEGLIGIBLE * bad as f64) + 1.0;
        let near = self.costs.iter().filter(|(_, cost)| **cost <= limit);
        let simplest = near.min_by(|a, b| a.0.complexity().cmp(&b.0.complexity()).then(a.1.total_cmp(b.1)));
        simplest.map(|(patch, _)| *patch).unwrap_or_default()
    }
}

/// A long wait looks cheap if it happens to end just as the log's few incidents do, so its cost is averaged over three
/// nearby waits.
fn fair_cost(evaluator: &Evaluator<'_>, patch: PolicyPatch) -> f64 {
    let Some(Wait::Between(min, max @ 2000..)) = patch.open_for else { return evaluator.cost(patch) };
    let stretched =
        |percent| PolicyPatch { open_for: Some(Wait::Between(min * percent / 100, max * percent / 100)), ..patch };
    [87, 97, 116].map(|percent| evaluator.cost(stretched(percent))).iter().sum::<f64>() / 3.0
}

fn seconds_between_false_trips(evaluator: &Evaluator<'_>, patch: PolicyPatch) -> f64 {
    evaluator.profile.traffic().odds(&patch.apply(evaluator.current)).seconds_between_trips()
}

/// `auto` is exempt, since it follows the error rate itself and the search must be able to fall back on it.
fn is_steady(evaluator: &Evaluator<'_>, patch: PolicyPatch) -> bool {
    let (policy, traffic) = (patch.apply(evaluator.current), evaluator.profile.traffic());
    let mut waits =
        policy.trip().rules().iter().filter(|rule| rule.kind() != Rule::Auto).filter_map(|rule| traffic.wait(rule));
    waits.all(|wait| wait >= MIN_SECONDS_BETWEEN_FALSE_TRIPS)
}

fn window_rules() -> impl Iterator<Item = WindowRule> {
    let of_last = SHARES.map(|(percent, calls)| WindowRule::ShareOfLast { percent, calls });
    let of_window =
        [(25, 10), (50, 2), (50, 10)].map(|(percent, seconds)| WindowRule::ShareOfWindow { percent, seconds });
    let failures = [(3, 10), (5, 10), (5, 60)].map(|(count, seconds)| WindowRule::Failures { count, seconds });
    of_last.into_iter().chain(of_window).chain(failures)
}

fn single_rules() -> impl Iterator<Item = Rules> {
    STREAKS.into_iter().map(Rules::streak).chain(window_rules().map(Rules::window))
}

/// The best rule with each of the other kind. A streak is quick in an outage, and a share catches a partial one.
fn paired_rules(best: Option<Rules>) -> Vec<Rules> {
    match best {
        None | Some(Rules { streak: None, window: None, .. }) => Vec::new(),
        Some(best @ Rules { streak: None, .. }) => STREAKS.map(|streak| Rules { streak: Some(streak), ..best }).into(),
        Some(best) => window_rules().map(|rule| Rules { window: Some(rule), ..best }).collect(),
    }
}

/// A shorter timeout than `slow_after` would cut good calls, for little gain.
fn timeouts(evaluator: &Evaluator<'_>) -> Vec<Micros> {
    if evaluator.slow_after == longest_timeout(evaluator.current) {
        Vec::new()
    } else {
        vec![evaluator.slow_after, 2 * evaluator.slow_after]
    }
}

/// Every patch that takes each key from one of the two.
fn mixtures(first: PolicyPatch, second: PolicyPatch) -> impl Iterator<Item = PolicyPatch> {
    (0..16).map(move |keys| {
        let source = |key: u8| if keys & key == 0 { first } else { second };
        PolicyPatch {
            trip: source(1).trip,
            open_for: source(2).open_for,
            half_open: source(4).half_open,
            timeout: source(8).timeout,
        }
    })
}

/// Says what each key does, and what it would cost to undo it alone.
fn reasons(evaluator: &Evaluator<'_>, chosen: PolicyPatch) -> Vec<Reason> {
    let chance = |patch| how_often(seconds_between_false_trips(evaluator, patch));
    let trip = chosen.trip.map(|rules| {
        let former = chance(PolicyPatch { trip: None, ..chosen });
        let rules = rules.describe(evaluator.current);
        format!("{rules}\nCalm traffic would trip it {}; the former rules, {former}.", chance(chosen))
    });
    let timeout =
        chosen.timeout.map(|time| format!("Cuts a call after {}, so that a slowdown counts as failures.", span(time)));
    let keys = [
        ("trip", trip, PolicyPatch { trip: None, ..chosen }),
        ("open_for", chosen.open_for.map(|wait| wait.to_string()), PolicyPatch { open_for: None, ..chosen }),
        ("half_open", chosen.half_open.map(|probing| probing.to_string()), PolicyPatch { half_open: None, ..chosen }),
        ("timeout", timeout, PolicyPatch { timeout: None, ..chosen }),
    ];
    let cost = evaluator.cost(chosen);
    let reason = |(key, what, undone): (_, Option<String>, _)| {
        let (what, other) = (what?, evaluator.cost(undone));
        Some(Reason {
            key,
            text: format!("{what}\nThe fitted calls cost {cost:.0}, and {other:.0} with the former {key}."),
        })
    };
    keys.into_par_iter().filter_map(reason).collect()
}
