//! Searches one key at a time, trying that key's values on all cores, and takes the simplest of the nearly best.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::recipe::{Count, Probing, Recipe, Rules, Wait};
use super::{Bench, Reason};
use crate::tuning::call::Micros;
use crate::tuning::replay::longest_timeout;
use crate::tuning::words::{how_often, span};

const ROUNDS: usize = 2;
/// A rule that calm traffic would trip more often is not tried, however cheap each false trip might be.
const LEAST_SECONDS_BETWEEN_FALSE_TRIPS: f64 = 86_400.0;
/// Costs this close to the lowest are as good as it.
const NEAR: f64 = 1.03;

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

/// The recipe, and the reason for each of its keys.
pub fn search(bench: &Bench<'_>) -> (Recipe, Vec<Reason>) {
    let mut trials = Trials { bench, costs: BTreeMap::new() };
    let timeouts = timeouts(bench);
    // A very long wait would hide the worth of every rule, and a very long timeout would hide the slowdowns.
    let open_for = Some(Wait { min: 1000, max: 1000 });
    let mut best = Recipe { open_for, timeout: timeouts.first().copied(), ..Recipe::default() };
    for _ in 0..ROUNDS {
        best = trials.vary(best, |recipe| &mut recipe.trip, single_rules());
        best = trials.vary(best, |recipe| &mut recipe.open_for, WAITS.map(|(min, max)| Wait { min, max }));
        let probings = PROBINGS.map(|(probes, successes)| Probing { probes, successes });
        best = trials.vary(best, |recipe| &mut recipe.half_open, probings);
        best = trials.vary(best, |recipe| &mut recipe.timeout, timeouts.iter().copied());
    }
    best = trials.vary(best, |recipe| &mut recipe.trip, paired_rules(best.trip));

    trials.try_all(subsets(best).filter(|recipe| is_steady(bench, *recipe)).collect());
    let chosen = trials.simplest_near_best();
    (chosen, reasons(bench, chosen))
}

struct Trials<'a> {
    bench: &'a Bench<'a>,
    costs: BTreeMap<Recipe, f64>,
}

impl Trials<'_> {
    /// The cheapest of `base` with each of `values` for one key, or with that key left alone.
    fn vary<T>(
        &mut self,
        base: Recipe,
        key: fn(&mut Recipe) -> &mut Option<T>,
        values: impl IntoIterator<Item = T>,
    ) -> Recipe {
        let with = |value| {
            let mut recipe = base;
            *key(&mut recipe) = value;
            recipe
        };
        let recipes = [with(None), base].into_iter().chain(values.into_iter().map(Some).map(with));
        let recipes: Vec<_> = recipes.filter(|recipe| is_steady(self.bench, *recipe)).collect();
        self.try_all(recipes.clone());
        recipes.into_iter().min_by(|a, b| self.costs[a].total_cmp(&self.costs[b])).unwrap_or(base)
    }

    fn try_all(&mut self, mut recipes: Vec<Recipe>) {
        recipes.sort();
        recipes.dedup();
        recipes.retain(|recipe| !self.costs.contains_key(recipe));
        let costs: Vec<_> = recipes.into_par_iter().map(|recipe| (recipe, fair_cost(self.bench, recipe))).collect();
        self.costs.extend(costs);
    }

    fn simplest_near_best(&self) -> Recipe {
        let lowest = self.costs.values().copied().fold(f64::INFINITY, f64::min);
        let near = self.costs.iter().filter(|(_, cost)| **cost <= lowest * NEAR + 1.0);
        let simplest = near.min_by(|a, b| a.0.complexity().cmp(&b.0.complexity()).then(a.1.total_cmp(b.1)));
        simplest.map(|(recipe, _)| *recipe).unwrap_or_default()
    }
}

/// A long wait looks cheap if it happens to end just as the log's few incidents do. Nearby waits have other luck.
fn fair_cost(bench: &Bench<'_>, recipe: Recipe) -> f64 {
    let Some(Wait { min, max: max @ 2000.. }) = recipe.open_for else { return bench.cost(recipe) };
    let stretched =
        |percent| Recipe { open_for: Some(Wait { min: min * percent / 100, max: max * percent / 100 }), ..recipe };
    [87, 97, 116].map(|percent| bench.cost(stretched(percent))).iter().sum::<f64>() / 3.0
}

fn seconds_between_false_trips(bench: &Bench<'_>, recipe: Recipe) -> f64 {
    bench.profile.traffic().odds(&recipe.apply(bench.current)).seconds_between_trips()
}

fn is_steady(bench: &Bench<'_>, recipe: Recipe) -> bool {
    seconds_between_false_trips(bench, recipe) >= LEAST_SECONDS_BETWEEN_FALSE_TRIPS
}

fn counts() -> impl Iterator<Item = Count> {
    let of_last = SHARES.map(|(percent, calls)| Count::ShareOfLast { percent, calls });
    let of_window = [(25, 10), (50, 2), (50, 10)].map(|(percent, seconds)| Count::ShareOfWindow { percent, seconds });
    let failures = [(3, 10), (5, 10), (5, 60)].map(|(count, seconds)| Count::Failures { count, seconds });
    of_last.into_iter().chain(of_window).chain(failures)
}

fn single_rules() -> impl Iterator<Item = Rules> {
    STREAKS.into_iter().map(Rules::streak).chain(counts().map(Rules::count))
}

/// The best rule with each of the other kind. A streak is quick in an outage, and a share catches a partial one.
fn paired_rules(best: Option<Rules>) -> Vec<Rules> {
    match best {
        Some(Rules { streak: None, count }) => STREAKS.map(|streak| Rules { streak: Some(streak), count }).into(),
        Some(Rules { streak, .. }) => counts().map(|count| Rules { streak, count: Some(count) }).collect(),
        None => Vec::new(),
    }
}

/// A shorter timeout than the patience would cut good calls, for little gain.
fn timeouts(bench: &Bench<'_>) -> Vec<Micros> {
    if bench.patience == longest_timeout(bench.current) { Vec::new() } else { vec![bench.patience, 2 * bench.patience] }
}

/// `recipe` with any of its keys left alone.
fn subsets(recipe: Recipe) -> impl Iterator<Item = Recipe> {
    (0..16).map(move |keys| Recipe {
        trip: recipe.trip.filter(|_| keys & 1 == 0),
        open_for: recipe.open_for.filter(|_| keys & 2 == 0),
        half_open: recipe.half_open.filter(|_| keys & 4 == 0),
        timeout: recipe.timeout.filter(|_| keys & 8 == 0),
    })
}

/// Says what each key does, and what it would cost to undo it alone.
fn reasons(bench: &Bench<'_>, chosen: Recipe) -> Vec<Reason> {
    let chance = |recipe| how_often(seconds_between_false_trips(bench, recipe));
    let trip = chosen.trip.map(|rules| {
        let former = chance(Recipe { trip: None, ..chosen });
        format!("{rules}\nCalm traffic would trip it {}; the former rules, {former}.", chance(chosen))
    });
    let timeout =
        chosen.timeout.map(|time| format!("Cuts a call after {}, so that a slowdown counts as failures.", span(time)));
    let keys = [
        ("trip", trip, Recipe { trip: None, ..chosen }),
        ("open_for", chosen.open_for.map(|wait| wait.to_string()), Recipe { open_for: None, ..chosen }),
        ("half_open", chosen.half_open.map(|probing| probing.to_string()), Recipe { half_open: None, ..chosen }),
        ("timeout", timeout, Recipe { timeout: None, ..chosen }),
    ];
    let cost = bench.cost(chosen);
    let reason = |(key, what, undone): (_, Option<String>, _)| {
        let (what, other) = (what?, bench.cost(undone));
        Some(Reason {
            key,
            text: format!("{what}\nThe fitted calls cost {cost:.0}, and {other:.0} with the former {key}."),
        })
    };
    keys.into_par_iter().filter_map(reason).collect()
}
