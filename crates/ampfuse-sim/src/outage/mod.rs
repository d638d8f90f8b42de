//! Whole outages, and how well a policy gets callers through them.
//!
//! ```
//! use ampfuse_sim::outage::{Fault, Outage, default_policy};
//!
//! let score = Outage::new(Fault::Down).play(&default_policy(), 1).score();
//! assert!(score.served > 95.0 && score.wasted < 3.0);
//! ```

mod cases;
mod fault;

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use ampfuse::{Breaker, Event, ManualClock, Outcome, Permit, Policy};
use fastrand::Rng;

pub use self::cases::{Case, Summary, classic_policy, default_policy, main_cases, no_breaker, other_shares};
pub use self::fault::Fault;
use self::fault::Upstream;
use crate::upstream::exponential;

/// An upstream that is healthy, then faulty, and then healthy again, under Poisson arrivals. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Outage {
    /// What goes wrong.
    pub fault: Fault,
    /// Calls a second, over all nodes.
    pub rate: f64,
    /// How long it is healthy at first.
    pub before: f64,
    /// How long the fault lasts.
    pub lasts: f64,
    /// How long it is healthy afterwards.
    pub after: f64,
    /// The median latency of a healthy call.
    pub latency: f64,
    /// The standard deviation of the logarithm of latency.
    pub sigma: f64,
    /// The share of healthy calls that are answered in 5 ms, whatever `latency` is.
    pub cache_hits: f64,
    /// Above 1, calls arrive this many at once, at even intervals.
    pub batch: u64,
    /// The breakers, each of which gets an equal share of the calls, and knows nothing of the others.
    pub nodes: usize,
}

/// What became of the calls that arrived in some stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fates {
    /// They got a good answer in time.
    pub served: u64,
    /// They reached the upstream in vain.
    pub wasted: u64,
    /// The breaker did not admit them.
    pub refused: u64,
}

impl Fates {
    /// All of them.
    pub fn total(self) -> u64 {
        self.served + self.wasted + self.refused
    }
}

/// A policy's result, against a breaker that knows everything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// The calls served from the start of the fault, as a percentage of those that the all-knowing breaker gets served.
    pub served: f64,
    /// The calls sent in vain beyond that breaker's, as a percentage of the fault's calls.
    pub wasted: f64,
}

/// Everything that happened in one outage.
#[derive(Clone, Debug)]
pub struct History {
    outage: Outage,
    /// The calls of each second.
    pub seconds: Vec<Fates>,
    /// The calls of each node during the fault.
    pub nodes: Vec<Fates>,
    /// The events of all nodes.
    pub events: Vec<Event>,
}

impl History {
    /// Scores the time from the start of the fault, which begins on a whole second.
    pub fn score(&self) -> Score {
        let scored = &self.seconds[self.outage.before as usize..];
        let sum = |count: fn(&Fates) -> u64| scored.iter().map(count).sum::<u64>() as f64;
        let during = self.nodes.iter().map(|node| node.total()).sum::<u64>() as f64;
        let (servable, unavoidable) = self.outage.fault.best();
        let best = sum(|fates| fates.total()) - during * (1.0 - servable);
        Score {
            served: (100.0 * sum(|fates| fates.served) / best).min(100.0),
            wasted: (100.0 * (sum(|fates| fates.wasted) / during - unavoidable)).max(0.0),
        }
    }

    /// What the worst served node got during the fault, as a share of the mean.
    pub fn fairness(&self) -> f64 {
        let served = || self.nodes.iter().map(|node| node.served);
        served().min().unwrap_or(0) as f64 * self.nodes.len() as f64 / served().sum::<u64>() as f64
    }
}

impl Outage {
    /// 40 s of `fault` at 100 calls a second, after 5 healthy seconds and before 20 more, on one node.
    pub fn new(fault: Fault) -> Self {
        Self {
            fault,
            rate: 100.0,
            before: 5.0,
            lasts: 40.0,
            after: 20.0,
            latency: 0.02,
            sigma: 0.3,
            cache_hits: 0.0,
            batch: 1,
            nodes: 1,
        }
    }

    fn is_faulty(&self, now: f64) -> bool {
        (self.before..self.before + self.lasts).contains(&now)
    }

    /// Plays it against real breakers. The history depends on nothing but `policy` and `seed`.
    pub fn play(&self, policy: &Policy, seed: u64) -> History {
        let (clock, mut rng, (sender, events)) = (ManualClock::new(), Rng::with_seed(seed), mpsc::channel());
        let node = |number| {
            let (sender, builder) = (sender.clone(), Breaker::builder(format!("node {number}")));
            let builder = builder.policy(policy.clone()).clock(&clock).seed(rng.u64(..));
            builder.on_event(move |_, event| _ = sender.send(event.clone())).build()
        };
        let breakers: Vec<_> = (0..self.nodes).map(node).collect();
        let (mut upstream, end) = (Upstream::new(self, rng.fork()), self.before + self.lasts + self.after);
        let (mut seconds, mut nodes) =
            (vec![Fates::default(); end.ceil() as usize], vec![Fates::default(); self.nodes]);
        let mut in_flight: BTreeMap<(Duration, u64), (Permit<'_>, Outcome)> = BTreeMap::new();
        let set_clock = |to: Duration| clock.advance(to.saturating_sub(clock.elapsed()));

        let mut now = 0.0;
        for serial in 0.. {
            now += match self.batch {
                ..=1 => exponential(&mut rng) / self.rate,
                batch if serial % batch == 0 => batch as f64 / self.rate,
                _ => 0.0,
            };
            let moment = Duration::from_secs_f64(now);
            while let Some(next) = in_flight.first_entry().filter(|next| next.key().0 <= moment) {
                let ((ends, _), (mut permit, outcome)) = next.remove_entry();
                set_clock(ends);
                permit.record(outcome);
            }
            if now >= end {
                break;
            }
            set_clock(moment);
            let node = rng.usize(..self.nodes);
            let outcome = breakers[node].acquire().ok().map(|permit| {
                let (answer, timeout) = (upstream.answer(now), permit.timeout().unwrap_or(Duration::from_secs(60)));
                let (takes, outcome) = match Duration::try_from_secs_f64(answer.delay) {
                    Ok(delay) if delay <= timeout => {
                        (delay, if answer.is_good { Outcome::Success } else { Outcome::Failure })
                    }
                    _ => (timeout, Outcome::Timeout),
                };
                in_flight.insert((moment + takes, serial), (permit, outcome));
                outcome
            });
            for fates in [&mut seconds[now as usize]].into_iter().chain(self.is_faulty(now).then_some(&mut nodes[node]))
            {
                *match outcome {
                    Some(Outcome::Success) => &mut fates.served,
                    Some(_) => &mut fates.wasted,
                    None => &mut fates.refused,
                } += 1;
            }
        }
        History { outage: *self, seconds, nodes, events: events.try_iter().collect() }
    }
}
