//! What happened in a run.

use ampfuse::LimitChange;

/// How a call ended for its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It got a good answer.
    Served,
    /// It got an error.
    Failed,
    /// It reached its timeout.
    Cut,
    /// The breaker did not admit it.
    Refused,
}

/// One call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    /// When it arrived.
    pub at: f64,
    /// How long its caller waited.
    pub latency: f64,
    /// How it ended.
    pub fate: Fate,
    /// Whether it drew its phase's [exception](crate::Phase::except).
    pub is_exception: bool,
}

/// The limits at one moment. One that is off is infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The moment.
    pub at: f64,
    /// The timeout.
    pub timeout: f64,
    /// The concurrency limit.
    pub concurrency: f64,
}

/// Everything that happened in a run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The calls, in the order in which they ended.
    pub calls: Vec<Call>,
    /// The limits at each beat.
    pub limits: Vec<Limits>,
    /// Each move of an adaptive limit, and when it was.
    pub changes: Vec<(f64, LimitChange)>,
    /// When the breaker opened.
    pub openings: Vec<f64>,
    /// When the run ended.
    pub end: f64,
    /// The calls a second that the upstream could serve in the last phase.
    pub capacity: f64,
}

impl Record {
    /// The calls that arrived from `since` on.
    pub fn calls_since(&self, since: f64) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.at >= since)
    }

    /// The limits from `since` on.
    pub fn limits_since(&self, since: f64) -> impl Iterator<Item = &Limits> {
        self.limits.iter().filter(move |limits| limits.at >= since)
    }

    /// The share of calls with this fate, of those that arrived from `since` on.
    pub fn share(&self, fate: Fate, since: f64) -> f64 {
        share(self.calls_since(since), fate)
    }

    /// The 99th percentile of the latency of the admitted among `calls`, if there are any.
    pub fn p99<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Option<f64> {
        let admitted = calls.into_iter().filter(|call| call.fate != Fate::Refused);
        let mut latencies: Vec<_> = admitted.map(|call| call.latency).collect();
        let rank = (latencies.len() * 99).div_ceil(100).checked_sub(1)?;
        Some(*latencies.select_nth_unstable_by(rank, f64::total_cmp).1)
    }
}

/// Not a number if there are no calls, which meets no requirement.
pub(crate) fn share<'a>(calls: impl Iterator<Item = &'a Call>, fate: Fate) -> f64 {
    let (some, all) = calls.fold((0, 0), |(some, all), call| (some + u32::from(call.fate == fate), all + 1));
    f64::from(some) / f64::from(all)
}
