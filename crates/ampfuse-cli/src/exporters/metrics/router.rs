//! The two metrics of the Cosmo router, under its names, so that its users' dashboards keep working.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ampfuse::State;
use ampfuse_config::Config;

use super::{Family, Label, Point, Points, Reading};

/// The value of `wg.feature_flag` for requests with no feature flag.
const BASE_GRAPH: &str = "";

/// The subgraphs that share a breaker, and the graphs that use them.
#[derive(Default)]
struct Group<'a> {
    names: Vec<String>,
    flags: BTreeSet<&'a str>,
}

pub fn families(config: &Config, readings: &[Reading]) -> [Family; 2] {
    let (mut groups, mut states, mut short_circuits) = (groups(config), Vec::new(), Vec::new());
    for reading in readings {
        let Some(Group { names, flags }) = groups.remove(&*reading.snapshot.name) else { continue };
        let (names, since) = (Label::List(names.into()), reading.entry.created);
        let labels =
            |flag: &str| vec![("wg.subgraph.name", names.clone()), ("wg.feature_flag", Label::Text(Arc::from(flag)))];
        let (mut counts, value) = (refusals_by_flag(reading), f64::from(reading.snapshot.state != State::Closed));
        for flag in flags {
            states.push(Point { labels: labels(flag), since, value });
            counts.entry(flag.to_owned()).or_default();
        }
        short_circuits.extend(counts.into_iter().map(|(flag, value)| Point { labels: labels(&flag), since, value }));
    }
    [
        Family { name: "router.circuit_breaker.state", help: "0 closed, else 1.", points: Points::Gauge(states) },
        Family {
            name: "router.circuit_breaker.short_circuits",
            help: "Calls refused while the breaker was not closed.",
            points: Points::Counter(short_circuits),
        },
    ]
}

/// By the breaker's name.
fn groups(config: &Config) -> BTreeMap<&str, Group<'_>> {
    let mut swapped_in_by = BTreeMap::<&str, Vec<&str>>::new();
    for (flag, feature_subgraph) in config.upstreams.values().flat_map(|upstream| &upstream.flags) {
        swapped_in_by.entry(feature_subgraph).or_default().push(flag);
    }
    let mut groups = BTreeMap::<&str, Group<'_>>::new();
    for (name, upstream) in &config.upstreams {
        let group = groups.entry(&upstream.breaker).or_default();
        group.names.push(name.clone());
        group.flags.extend(swapped_in_by.get(name.as_str()).map_or(&[BASE_GRAPH][..], Vec::as_slice));
    }
    groups
}

fn refusals_by_flag(Reading { entry, snapshot }: &Reading) -> BTreeMap<String, u64> {
    let mut counts = entry.metrics.short_circuits();
    // The two counts are read moments apart, and a counter must never be seen to fall.
    let unflagged = snapshot.refused.open.saturating_sub(counts.values().sum());
    let unflagged = entry.unflagged_refusals.fetch_max(unflagged, Relaxed).max(unflagged);
    if unflagged > 0 {
        counts.insert(BASE_GRAPH.to_owned(), unflagged);
    }
    counts
}
