//! The permits that one attempt holds: of its part, its endpoint and its upstream.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::cluster::{Attempt, Call};
use ampfuse::{Mode, Outcome, State, Verdict};
use futures_util::future::select_all;

use super::entry::SharedEntry;
use super::group::Chosen;
use super::{BreakerEntry, Drill};

const DRILL_POLL: Duration = Duration::from_millis(100);

/// It is empty for a host that is only forwarded. Dropping it frees the concurrency slots.
#[derive(Default)]
pub struct Permits {
    attempt: Option<Attempt<Chosen, SharedEntry>>,
    is_unreachable: bool,
}

impl Permits {
    #[inline]
    pub(super) fn new(attempt: Attempt<Chosen, SharedEntry>) -> Self {
        Self { attempt: Some(attempt), is_unreachable: false }
    }

    /// After how long to cut the attempt. There is no such time in observe mode.
    #[inline]
    pub fn timeout(&self) -> Option<Duration> {
        self.attempt.as_ref()?.timeout()
    }

    #[inline]
    pub fn is_probe(&self) -> bool {
        self.attempt.as_ref().is_some_and(Attempt::is_probe)
    }

    /// The name of the endpoint that was chosen, if the upstream has `endpoints`.
    pub fn endpoint(&self) -> Option<&str> {
        self.attempt.as_ref()?.endpoint().name()
    }

    /// What stands in the brackets of the name of the attempt's narrowest breaker.
    pub fn part(&self) -> Option<&str> {
        self.entries().next()?.part()
    }

    /// The drill of the narrowest breaker that has one.
    #[inline]
    pub fn drill(&self) -> Option<Arc<Drill>> {
        self.entries().find_map(|entry| entry.drill.get())
    }

    /// Ready once none of the attempt's breakers has a drill, because it was stopped or its time is over.
    pub fn drill_ended(&self) -> impl Future<Output = ()> + use<> {
        let entries: Vec<_> = self.entries().cloned().collect();
        async move {
            while entries.iter().any(|entry| entry.drill.get().is_some()) {
                tokio::time::sleep(DRILL_POLL).await;
            }
        }
    }

    /// A good answer began after `latency`, and its body is still to be judged.
    #[inline]
    pub fn answered(&mut self, latency: Duration) {
        if let Some(attempt) = &mut self.attempt {
            attempt.answered(latency);
        }
    }

    /// Nothing of the request was sent, so its verdict will be about the endpoint and not about its part.
    pub fn mark_unreachable(&mut self) {
        self.is_unreachable = true;
    }

    pub(super) fn rate_limited(&mut self, call: &Call<'_>, retry_after: Option<Duration>) {
        if let Some(attempt) = &mut self.attempt {
            attempt.rate_limited(call, retry_after);
        }
    }

    /// Returns the outcome that the attempt was counted as.
    #[inline]
    pub fn record(&mut self, verdict: Verdict) -> Outcome {
        match &mut self.attempt {
            Some(attempt) if self.is_unreachable => attempt.record_unreachable(verdict),
            Some(attempt) => attempt.record(verdict),
            None => verdict.outcome(),
        }
    }

    /// The caller gave up after it had `waited` on the upstream.
    pub fn cancel(&mut self, waited: Duration) -> Outcome {
        self.attempt.as_mut().map_or(Outcome::Ignored, |attempt| attempt.cancel(waited))
    }

    /// Adds the attempt to the histograms. `worker` is the index of the calling thread.
    #[inline]
    pub fn observe(&self, worker: usize, latency: Duration) {
        self.entries().for_each(|entry| entry.metrics.observe(worker, latency));
    }

    /// Ready once an operator has forced any of the attempt's breakers open.
    pub fn forced_open(&self) -> impl Future<Output = ()> + use<> {
        let each: Vec<_> = self.entries().map(|entry| Box::pin(forced_open(entry.clone()))).collect();
        async move {
            if each.is_empty() {
                pending::<()>().await;
            }
            select_all(each).await;
        }
    }

    /// From the narrowest up.
    #[inline]
    pub(super) fn entries(&self) -> impl Iterator<Item = &Arc<BreakerEntry>> {
        self.attempt.iter().flat_map(Attempt::breakers).map(|entry| &entry.0)
    }
}

async fn forced_open(entry: Arc<BreakerEntry>) {
    let breaker = &entry.breaker;
    loop {
        let opening = pin!(entry.openings.notify.notified());
        let is_enforced = || breaker.policy().mode() == Mode::Enforce;
        if breaker.state() == State::Open && breaker.snapshot().forced.is_some() && is_enforced() {
            return;
        }
        opening.await;
    }
}
