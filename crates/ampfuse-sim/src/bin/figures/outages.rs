//! The tables and the plot of `docs/default-policy.md`.

use std::error::Error;
use std::path::Path;

use ampfuse_sim::outage::Fault::{Collapse, Down, Noise, Overload};
use ampfuse_sim::outage::{
    Case, Fates, Outage, Score, classic_policy, default_policy, main_cases, no_breaker, other_shares,
};

use crate::plot::{Line, draw_charts};

/// A column's title, and how its outages differ from the main ones.
type Variation = (&'static str, fn(Outage) -> Outage);

const RATES: [Variation; 4] = [
    ("5 calls/s", |outage| Outage { rate: 5.0, ..outage }),
    ("40 calls/s", |outage| Outage { rate: 40.0, ..outage }),
    ("1,000 calls/s", |outage| Outage { rate: 1000.0, ..outage }),
    ("5,000 calls/s", |outage| Outage { rate: 5000.0, ..outage }),
];
const SHAPES: [Variation; 3] = [
    ("For 20 s", |outage| Outage { lasts: 20.0, ..outage }),
    ("For 300 s", |outage| Outage { lasts: 300.0, ..outage }),
    ("150 ms, σ = 0.6", |outage| Outage { latency: 0.15, sigma: 0.6, ..outage }),
];
/// The goals apply from this many calls a second.
const LOWEST_RATE_WITH_GOAL: f64 = 100.0;
const NODES: usize = 20;
const DAY: f64 = 86_400.0;

fn shown(Score { served, wasted }: Score) -> String {
    format!("{served:.0} / {wasted:.0}")
}

/// The median and the worst of the default policy, in bold if they miss the goal.
fn cell(case: &Case, seeds: u64) -> String {
    let summary = case.summarise(&default_policy(), seeds);
    let text = format!("{} ({})", shown(summary.median), shown(summary.worst));
    if case.is_met(summary) || case.outage.rate < LOWEST_RATE_WITH_GOAL { text } else { format!("**{text}**") }
}

fn table(titles: &[&str], rows: impl IntoIterator<Item = (String, Vec<String>)>) -> String {
    let head = format!("| | {} |\n|---|{}\n", titles.join(" | "), "--:|".repeat(titles.len()));
    rows.into_iter().fold(head, |table, (name, cells)| table + &format!("| {name} | {} |\n", cells.join(" | ")))
}

fn against_others(seeds: u64) -> String {
    let row = |case: Case| {
        let [none, classic] = [no_breaker(), classic_policy()].map(|other| shown(case.summarise(&other, seeds).median));
        (case.name.clone(), vec![shown(case.goal), cell(&case, seeds), none, classic])
    };
    table(&["Goal", "Default", "No breaker", "Classic"], main_cases().into_iter().chain(other_shares()).map(row))
}

fn varied(variations: &[Variation], seeds: u64) -> String {
    let row = |case: Case| {
        (case.name, variations.iter().map(|(_, vary)| cell(&Case::new(vary(case.outage)), seeds)).collect())
    };
    table(&variations.iter().map(|(title, _)| *title).collect::<Vec<_>>(), main_cases().into_iter().map(row))
}

fn many_nodes(seeds: u64) -> String {
    let row = |each: f64| {
        let rate = each * NODES as f64;
        // As many workers for each call a second as in the main case, so that a call takes as long.
        let faults = [Overload { capacity: 0.3, noise: 0.0 }, Collapse { capacity: 0.3, workers: rate as usize / 25 }];
        let cells = faults.map(|fault| {
            let outage = Outage { rate, nodes: NODES, ..Outage::new(fault) };
            let mut least: Vec<_> =
                (0..seeds).map(|seed| 100.0 * outage.play(&default_policy(), seed).fairness()).collect();
            least.sort_by(f64::total_cmp);
            let score = shown(Case::new(outage).summarise(&default_policy(), seeds).median);
            format!("{score}; {:.0}% ({:.0}%)", least[least.len() / 2], least[0])
        });
        (format!("{each} calls/s each"), cells.into())
    };
    table(&["Overload", "Collapse"], [100.0, 10.0].map(row))
}

pub fn results(seeds: u64) -> String {
    let day = Outage { lasts: DAY, ..Outage::new(Noise(0.1)) }.play(&default_policy(), 0).nodes[0];
    [
        format!("Each cell is served / wasted at the median of {seeds} seeds, with the worst of each in brackets.\n"),
        against_others(seeds),
        varied(&RATES, seeds),
        varied(&SHAPES, seeds),
        "Twenty nodes on one upstream, with what the worst served node got as a share of the mean:\n".into(),
        many_nodes(seeds),
        format!("In a day with 10% of calls failing at random, it refused {} of {} calls.\n", day.refused, day.total()),
    ]
    .join("\n")
}

/// Draws a picture for each of four kinds of outage.
pub fn draw_all(images: &Path) -> Result<(), Box<dyn Error>> {
    let faults = [
        ("outage", Down),
        ("noise", Noise(0.6)),
        ("overload", Overload { capacity: 0.3, noise: 0.0 }),
        ("collapse", Collapse { capacity: 0.3, workers: 4 }),
    ];
    for (name, fault) in faults {
        let Case { name: title, outage, .. } = Case::new(Outage::new(fault));
        let histories = [no_breaker(), classic_policy(), default_policy()].map(|policy| outage.play(&policy, 1));
        let lines = |count: fn(&Fates) -> u64| -> [Line; 3] {
            histories.each_ref().map(|history| {
                let points = history
                    .seconds
                    .iter()
                    .zip(0..)
                    .map(|(fates, second)| (f64::from(second) + 0.5 - outage.before, count(fates) as f64));
                vec![points.collect()]
            })
        };
        let charts = [
            ("Calls served a second", lines(|fates| fates.served)),
            ("Calls sent in vain a second", lines(|fates| fates.wasted)),
        ];
        draw_charts(
            &title,
            ["no breaker", "classic", "default"],
            -outage.before..outage.lasts + outage.after,
            charts,
            &images.join(format!("default-{name}.svg")),
        )?;
    }
    Ok(())
}
