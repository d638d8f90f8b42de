//! Notices that an upstream's failures keep to one path, which then should have a breaker of its own.

use std::collections::BTreeMap;

use crate::call::{Call, LoggedOutcome, Micros};
use crate::replay::Incident;
use crate::upstreams::UpstreamIndex;
use crate::words::{percent, printable};

/// With fewer bad calls, their paths may be chance.
const MIN_BAD_CALLS: u64 = 20;
/// The share of the bad calls that a path must have.
const MIN_SHARE: f64 = 0.9;

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    calls: u64,
    bad: u64,
}

/// Looks at all calls, and then at those outside incidents, since an outage of the whole upstream would hide a path
/// that always fails.
pub fn advise(index: &UpstreamIndex<'_>, calls: &[Call], incidents: &[Incident], slow_after: Micros) -> Option<String> {
    let is_undivided = |call: &&Call| {
        let destination = index.destinations.get(call.destination);
        destination.route.is_none() && destination.key.is_none() && call.outcome != LoggedOutcome::Refused
    };
    let is_calm = |call: &&Call| {
        let begun = &incidents[..incidents.partition_point(|incident| incident.start <= call.start)];
        begun.last().is_none_or(|incident| incident.end < call.start)
    };
    let undivided = || calls.iter().filter(is_undivided);
    advise_on(index, undivided(), slow_after, "")
        .or_else(|| advise_on(index, undivided().filter(is_calm), slow_after, " outside incidents"))
}

fn advise_on<'a>(
    index: &UpstreamIndex<'_>,
    calls: impl Iterator<Item = &'a Call>,
    slow_after: Micros,
    when: &str,
) -> Option<String> {
    let (mut by_path, mut all) = (BTreeMap::<u16, Count>::new(), Count::default());
    for call in calls {
        let count = Count { calls: 1, bad: call.is_bad(slow_after).into() };
        by_path.entry(call.path).or_default().add(count);
        all.add(count);
    }
    let mut by_prefix = BTreeMap::<&str, Count>::new();
    for (path, count) in
        by_path.into_iter().map(|(id, count)| (index.paths.get(id.into()).trim_end_matches('/'), count))
    {
        let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]).filter(|end| *end > 0);
        ends.for_each(|end| by_prefix.entry(&path[..end]).or_default().add(count));
    }
    let stands_out = |(_, under): &(&str, Count)| {
        // The bad calls that the other paths would have had if they were as bad as this one.
        let expected = (all.calls - under.calls) as f64 * under.bad as f64 / under.calls as f64;
        under.bad >= MIN_BAD_CALLS
            && under.bad as f64 >= MIN_SHARE * all.bad as f64
            && expected >= (5 * (all.bad - under.bad)).max(MIN_BAD_CALLS) as f64
    };
    let (prefix, under) = by_prefix.into_iter().filter(stands_out).max_by_key(|(prefix, _)| prefix.len())?;
    let (bad, calls) = (percent(under.bad as f64 / all.bad as f64), percent(under.calls as f64 / all.calls as f64));
    let (path, route) = (printable(prefix), format!("{}/*", prefix.trim_end_matches("/*")));
    Some(format!(
        "{bad} of the bad calls{when} were to {path}, which has {calls} of the calls. To keep its failures from \
         shutting off the rest, add `split: [path]`, or `routes: {{{route:?}: {{}}}}`."
    ))
}

impl Count {
    fn add(&mut self, other: Self) {
        (self.calls, self.bad) = (self.calls + other.calls, self.bad + other.bad);
    }
}
