//! The checks at the end. Each prints its figures and returns what is wrong with them.

use std::thread::sleep;
use std::time::Duration;

use ampfuse_benches::peak_resident_kib;
use ampfuse_testkit::{Sidecar, eventually};
use anyhow::Result;

use crate::callers::Kind;
use crate::ledger::{Ending, Ledger};
use crate::world::World;

/// What the allocator may keep beyond the warm-up's figure: a fifth of it, and this many KiB.
const MEMORY_SLACK_KIB: u64 = 2048;
/// Room for a few cached pipes. A leak of even one call in a hundred is larger.
const DESCRIPTOR_SLACK: usize = 4;
/// The limit of the Kubernetes example.
const MEMORY_CAP_KIB: u64 = 256 << 10;
/// How long freed memory and closed connections may take to return to the system.
const RETURN_WITHIN: Duration = Duration::from_secs(8);

pub struct Footprint {
    resident_kib: u64,
    descriptors: usize,
}

impl Footprint {
    /// Measures once the calls have ended, the pools are empty and the fleet is back.
    pub fn at_rest(World { sidecar, upstreams, .. }: &World) -> Self {
        eventually("no call is in flight", || sidecar.metric("ampfuse_in_flight", &[]) == Some(0.0));
        eventually("the fleet is connected", || sidecar.metric("ampfuse_fleet_connected", &[]) == Some(1.0));
        upstreams.close_connections();
        sleep(RETURN_WITHIN);
        Self { resident_kib: sidecar.resident_kib(), descriptors: sidecar.descriptors() }
    }
}

pub fn growth(warm: &Footprint, end: &Footprint) -> Vec<String> {
    println!("\n| At rest | Resident KiB | Descriptors |\n|---|--:|--:|");
    for (when, footprint) in [("after the warm-up", warm), ("at the end", end)] {
        println!("| {when} | {} | {} |", footprint.resident_kib, footprint.descriptors);
    }
    broken([
        ("memory ends flat", end.resident_kib <= warm.resident_kib * 6 / 5 + MEMORY_SLACK_KIB),
        ("descriptors end flat", end.descriptors <= warm.descriptors + DESCRIPTOR_SLACK),
    ])
}

pub fn peak(sidecar: &Sidecar) -> Result<Vec<String>> {
    let peak = peak_resident_kib(sidecar.id())?;
    println!("\nAt its peak {peak} KiB were resident, under a cap of {MEMORY_CAP_KIB}.");
    Ok(broken([("memory stays under the cap", peak < MEMORY_CAP_KIB)]))
}

pub fn counters(sidecar: &Sidecar, ledger: &Ledger) -> Vec<String> {
    println!("\n| Callers | Echoed | Late | Failed | Refused | Cut | Abandoned | The breaker's counts | Retries |");
    println!("|---|--:|--:|--:|--:|--:|--:|---|--:|");
    Kind::all().flat_map(|kind| reconcile(kind, sidecar, ledger)).collect()
}

fn reconcile(kind: Kind, sidecar: &Sidecar, ledger: &Ledger) -> Vec<String> {
    let name = kind.name();
    let [echoed, late, failed, turned_away, cut, abandoned] =
        [Ending::Echoed, Ending::Late, Ending::Failed, Ending::Refused, Ending::Cut, Ending::Abandoned]
            .map(|ending| ledger.count(kind, ending));
    let [success, failure, timeout, ignored, refused] =
        ["success", "failure", "timeout", "ignored", "refused"].map(|outcome| sidecar.calls(&name, outcome));
    let metric = |series| sidecar.metric(series, &[("breaker", &name)]).map(|value| value as u64);
    let retries = metric("ampfuse_retries_total").unwrap_or(0);
    let attempts = success + failure + timeout + ignored;
    println!(
        "| {name} | {echoed} | {late} | {failed} | {turned_away} | {cut} | {abandoned} | {success} success, \
         {failure} failure, {timeout} timeout, {ignored} ignored, {refused} refused | {retries} |"
    );

    let mut rules = vec![
        ("/metrics counts the same calls as the API", metric("ampfuse_calls_total") == Some(attempts)),
        ("/metrics counts the same refusals as the API", metric("ampfuse_refused_total") == Some(refused)),
    ];
    if kind == Kind::Vanishing {
        rules.push(("callers that vanish are not the upstream's failures", failure + refused == 0));
        rules.push(("some of their calls are counted, and none twice", (1..=abandoned).contains(&attempts)));
    } else if kind == Kind::Stalled {
        rules
            .push(("each call is a success, however it is read", (success, attempts) == (echoed + abandoned, success)));
    } else if kind == Kind::Endpoints {
        // A call that cannot connect to one endpoint moves on to the next, which is an attempt but no retry.
        rules.push(("each call is an outcome", attempts >= echoed + late + failed + cut));
        rules.push(("each echo is a success", (echoed..=echoed + late + cut).contains(&success)));
        rules.push(("the healthy endpoint takes over", turned_away == 0 && echoed > failed));
    } else {
        rules.push(("each attempt is one outcome", attempts == echoed + late + failed + cut + retries));
        rules.push(("each echo is a success", (echoed..=echoed + late + cut).contains(&success)));
        // A retry that the breaker refuses is counted, but its caller gets the last real result.
        rules.push((
            "each refusal is counted",
            refused == turned_away || kind == Kind::Retried && refused > turned_away,
        ));
        rules.push(if kind.is_never_affected() {
            ("a healthy upstream is never affected", echoed > 0 && failed + turned_away + cut == 0)
        } else {
            ("the breaker both served and refused", echoed > 0 && turned_away > 0)
        });
    }
    broken(rules).into_iter().map(|rule| format!("{name}: {rule}")).collect()
}

fn broken<'a>(rules: impl IntoIterator<Item = (&'a str, bool)>) -> Vec<String> {
    rules.into_iter().filter(|(_, holds)| !holds).map(|(rule, _)| format!("not true: {rule}")).collect()
}
