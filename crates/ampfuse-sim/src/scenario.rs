//! What happens in a simulation, and what faces it.

use std::time::Duration;

use ampfuse::{Adaptive, Limit, Mode, Policy, Rate, Trip};

use crate::Requirement;

/// The bounds of the timeout, in seconds, and its step.
pub(crate) const TIMEOUT: [f64; 3] = [0.1, 0.3, 0.01];
/// The bounds of the concurrency limit, and its default step.
pub(crate) const CONCURRENCY: [u32; 3] = [10, 200, 9];
pub(crate) const EVERY: f64 = 0.1;

/// What the upstream does with a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    /// Succeeds after about this much work.
    After(f64),
    /// Fails at once.
    Fail,
    /// Never answers, and keeps its worker.
    Hang,
}

/// A stretch of steady demand on a steady upstream.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Phase {
    pub(crate) lasts: f64,
    pub(crate) rate: f64,
    pub(crate) workers: usize,
    pub(crate) usual: Reply,
    pub(crate) exception: Option<(f64, Reply)>,
}

impl Phase {
    /// Poisson arrivals at 200 calls a second, with a worker for every call.
    pub fn new(lasts: f64, usual: Reply) -> Self {
        Self { lasts, rate: 200.0, workers: usize::MAX, usual, exception: None }
    }

    /// Calls a second.
    pub fn rate(self, rate: f64) -> Self {
        Self { rate, ..self }
    }

    /// Calls beyond this many wait in a queue, which they do not leave when they are cut.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Gives a share of the calls another reply.
    pub fn except(self, share: f64, reply: Reply) -> Self {
        Self { exception: Some((share, reply)), ..self }
    }

    /// The calls a second that the workers can serve.
    pub(crate) fn capacity(&self) -> f64 {
        if let Reply::After(work) = self.usual { self.workers as f64 / work } else { 0.0 }
    }
}

/// A script, the limits that are set, and what is required of them.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// A short name, such as `T1`.
    pub name: &'static str,
    /// What happens, in a few words.
    pub story: &'static str,
    /// Whether there is a timeout from 100 to 300 ms, in place of the default 60 s.
    pub has_timeout: bool,
    /// Whether there is a concurrency limit from 10 to 200.
    pub has_concurrency: bool,
    /// The phases. Time 0 is the end of the first.
    pub phases: Vec<Phase>,
    /// What must hold.
    pub requirements: Vec<Requirement>,
}

/// How the limits are set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limiter {
    /// By the engine.
    Adaptive,
    /// Fixed at the minimum.
    Min,
    /// Fixed at the maximum.
    Max,
    /// By additive increase and multiplicative decrease, as a baseline.
    Aimd,
}

/// How the work for a call varies around its mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    /// Evenly, within a tenth either way.
    Narrow,
    /// Log-normally, with this standard deviation of the logarithm.
    LogNormal(f64),
}

/// What may vary between runs of one scenario.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Seeds the arrivals, the upstream and the breaker.
    pub seed: u64,
    /// Multiplies every duration, those of the limits too, and divides every rate. The record is scaled back.
    pub scale: u32,
    /// How the limits are set.
    pub limiter: Limiter,
    /// How latency varies.
    pub spread: Spread,
    /// Replaces the default trip rules. It is not scaled.
    pub trip: Option<Trip>,
    /// Whether the breaker acts or only watches.
    pub mode: Mode,
}

impl Default for Setup {
    fn default() -> Self {
        Self { seed: 0, scale: 1, limiter: Limiter::Adaptive, spread: Spread::Narrow, trip: None, mode: Mode::Enforce }
    }
}

impl Setup {
    pub(crate) fn duration(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds) * self.scale
    }

    pub(crate) fn seconds(&self, duration: Duration) -> f64 {
        (duration / self.scale).as_secs_f64()
    }

    /// The default policy, with the limits that this setup starts with.
    pub(crate) fn policy(&self, scenario: &Scenario) -> Policy {
        let [min, max, step] = TIMEOUT.map(|seconds| self.duration(seconds));
        self.policy_with(scenario, self.limit([min, max, step]), self.limit(CONCURRENCY))
    }

    pub(crate) fn policy_with(&self, scenario: &Scenario, timeout: Limit<Duration>, concurrency: Limit<u32>) -> Policy {
        let rate = Trip::rate(Rate::percent(50.0).window(self.duration(10.0), 10));
        // AIMD holds back no votes, so a streak of cuts would open the breaker before it could show what it does.
        let is_spared = self.limiter == Limiter::Aimd && !scenario.requirements.iter().any(Requirement::wants_opening);
        let default_trip = if is_spared { rate } else { Trip::default() };
        Policy::builder()
            .trip(self.trip.clone().unwrap_or(default_trip))
            .timeout(if scenario.has_timeout { timeout } else { self.duration(60.0).into() })
            .concurrency(if scenario.has_concurrency { concurrency } else { Limit::Off })
            .mode(self.mode)
            .build()
            .expect("the setup's trip rules and scale are valid")
    }

    fn limit<T>(&self, [min, max, step]: [T; 3]) -> Limit<T> {
        match self.limiter {
            Limiter::Adaptive => Adaptive::between(min, max).step(step).every(self.duration(EVERY)).into(),
            Limiter::Min | Limiter::Aimd => Limit::Fixed(min),
            Limiter::Max => Limit::Fixed(max),
        }
    }
}
