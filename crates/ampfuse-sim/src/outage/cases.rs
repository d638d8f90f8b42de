//! The outages that the default policy is held to, each with its goal.

use std::time::Duration;

use ampfuse::{HalfOpen, OpenFor, Policy, PolicyBuilder, Rate, Trip};

use super::Fault::{Blips, Collapse, Down, Flapping, Hang, Noise, Overload, Slowdown, Stragglers};
use super::{Fault, Outage, Score};

/// An outage with a name, and the least that must be served and the most that may be wasted.
#[derive(Clone, Debug)]
pub struct Case {
    /// What happens, in a few words.
    pub name: String,
    /// The outage.
    pub outage: Outage,
    /// The goal for the median seed. The worst may be ten points off.
    pub goal: Score,
}

/// The scores of many seeds.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// The median of each figure.
    pub median: Score,
    /// The worst of each figure.
    pub worst: Score,
}

impl Case {
    /// Names the outage after its fault, and gives it the goal for that kind of fault.
    pub fn new(outage: Outage) -> Self {
        let percent = |share: f64| (100.0 * share).round();
        let (name, served, wasted) = match outage.fault {
            Down => ("Outage: every call fails".into(), 95.0, 3.0),
            Hang => ("Hang: none is answered".into(), 90.0, 6.0),
            Flapping(period) => (format!("Flapping: {period} s down, {period} s up"), 90.0, 5.0),
            Noise(share) => (format!("Noise: {}% fail", percent(share)), 93.0, 3.0),
            Blips(share) => (format!("Blips: {}% fail for 1.5 s in 8", percent(share)), 93.0, 3.0),
            Stragglers(share) => (format!("Stragglers: {}% hang", percent(share)), 93.0, 3.0),
            Slowdown(share) => (format!("Slowdown: {}% time out", percent(share)), 93.0, 3.0),
            Overload { capacity, noise: 0.0 } => (format!("Overload: it takes {}%", percent(capacity)), 93.0, 10.0),
            Overload { capacity, noise } => {
                (format!("Overload: it takes {}%, of which {}% fail", percent(capacity), percent(noise)), 93.0, 10.0)
            }
            Collapse { capacity, .. } => {
                (format!("Collapse: it serves {}%, and queues", percent(capacity)), 80.0, 15.0)
            }
        };
        Self { name, outage, goal: Score { served, wasted } }
    }

    /// Plays it with each seed below `seeds`, of which there must be one.
    pub fn summarise(&self, policy: &Policy, seeds: u64) -> Summary {
        let scores = (0..seeds).map(|seed| self.outage.play(policy, seed).score());
        let (mut served, mut wasted): (Vec<_>, Vec<_>) = scores.map(|score| (score.served, score.wasted)).unzip();
        served.sort_by(f64::total_cmp);
        wasted.sort_by(|one, other| other.total_cmp(one));
        let at = |rank: usize| Score { served: served[rank], wasted: wasted[rank] };
        Summary { median: at((served.len() - 1) / 2), worst: at(0) }
    }

    /// Whether the median meets the goal and the worst is within ten points of it, in whole percentages.
    pub fn is_met(&self, Summary { median, worst }: Summary) -> bool {
        let is_within = |score: Score, slack: f64| {
            score.served.round() >= self.goal.served - slack && score.wasted.round() <= self.goal.wasted + slack
        };
        is_within(median, 0.0) && is_within(worst, 10.0)
    }
}

fn case(fault: Fault) -> Case {
    Case::new(Outage::new(fault))
}

fn overload(capacity: f64, noise: f64) -> Case {
    case(Overload { capacity, noise })
}

fn collapse(capacity: f64) -> Case {
    case(Collapse { capacity, workers: 4 })
}

/// One of each kind, at 100 calls a second.
pub fn main_cases() -> Vec<Case> {
    let simple = [Down, Hang, Flapping(5.0), Noise(0.6)].map(case);
    simple.into_iter().chain([overload(0.3, 0.0), overload(0.3, 0.3), collapse(0.3)]).collect()
}

/// Other shares, at 100 calls a second.
pub fn other_shares() -> Vec<Case> {
    let mut cases =
        [Flapping(10.0), Noise(0.25), Noise(0.4), Noise(0.55), Noise(0.8), Blips(0.6), Stragglers(0.3), Slowdown(0.3)]
            .map(case)
            .to_vec();
    cases.extend(
        [(0.1, 0.0), (0.5, 0.0), (0.7, 0.0), (0.5, 0.2), (0.3, 0.5)].map(|(takes, noise)| overload(takes, noise)),
    );
    cases.extend([0.1, 0.6, 0.8].map(collapse));
    cases
}

fn with_timeout(policy: PolicyBuilder) -> Policy {
    policy.timeout(Duration::from_secs(1)).build().expect("these settings are valid")
}

/// The default policy, with a timeout of 1 s.
pub fn default_policy() -> Policy {
    with_timeout(Policy::builder())
}

/// Ten failures in a row or half of the calls, a wait from 1 s to 30 s, and one probe at a time.
pub fn classic_policy() -> Policy {
    let (trip, second) = (Trip::consecutive(10).or(Trip::rate(Rate::percent(50.0))), Duration::from_secs(1));
    with_timeout(
        Policy::builder().trip(trip).open_for(OpenFor::between(second, 30 * second)).half_open(HalfOpen::probes(1)),
    )
}

/// Nothing but the timeout.
pub fn no_breaker() -> Policy {
    with_timeout(Policy::builder().trip(Trip::off()))
}
