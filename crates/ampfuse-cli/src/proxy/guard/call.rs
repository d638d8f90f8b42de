//! An admitted attempt: its permit, its clock, and its one entry in the metrics and the access log.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::{Outcome, Permit, Refusal, Verdict};
use http::Method;
use tokio::time::Instant;

use crate::proxy::fault::{Fault, Kind};
use crate::proxy::message::{Outbound, Source};
use crate::proxy::route::{Target, Upstream};
use crate::proxy::worker::Worker;
use crate::state::Watched;
use crate::telemetry::Attempt;

/// While the caller keeps us waiting the clock stands still, and is looked at no more often than this.
const LEAST_PAUSE: Duration = Duration::from_millis(5);

/// Dropped with no vote, it is a caller that hung up.
pub struct Call {
    pub worker: Rc<Worker>,
    pub began: Instant,
    /// The upstream's status, for the log. It is 0 until there is one.
    pub status: u16,
    /// `None` for a host that is only forwarded.
    guard: Option<(Permit<'static>, Arc<Watched>)>,
    /// The request's body, and how long it had kept earlier attempts waiting.
    upload: Option<(Source, Duration)>,
    label: Option<Box<Label>>,
    outcome: Option<Outcome>,
    /// It was a probe, and has spent its vote on making way for another.
    has_made_way: bool,
}

/// What the access log says of a request.
struct Label {
    upstream: String,
    method: Method,
    path: String,
}

impl Call {
    pub fn admit(worker: &Rc<Worker>, target: &Target<'_>, request: &Outbound) -> Result<Self, Refusal> {
        let label = worker.shared.sidecar.access_log.is_on().then(|| Label::new(target, request));
        let guard = target.watched.as_deref().map(|watched| Ok((watched.breaker.acquire_owned()?, watched.clone())));
        let guard = guard.transpose().inspect_err(|_: &Refusal| {
            label.iter().for_each(|label| label.log(worker, 0, None, Duration::ZERO, Duration::ZERO));
        })?;
        let began = Instant::now();
        let upload = request.body.as_ref().map(|body| (body.clone(), body.waited(began)));
        Ok(Self { worker: worker.clone(), began, status: 0, guard, upload, label, outcome: None, has_made_way: false })
    }

    /// After how long to cut it. There is no such time in observe mode.
    pub fn timeout(&self) -> Option<Duration> {
        self.guard.as_ref()?.0.timeout()
    }

    pub fn is_probe(&self) -> bool {
        self.guard.as_ref().is_some_and(|(permit, _)| permit.is_probe())
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.outcome
    }

    pub fn upload(&self) -> Option<&Source> {
        self.upload.as_ref().map(|(body, _)| body)
    }

    /// The time that the upstream has had, which leaves out waits for the caller's body.
    pub fn spent(&self, now: Instant) -> Duration {
        now.duration_since(self.began).saturating_sub(self.waited(now))
    }

    fn waited(&self, now: Instant) -> Duration {
        self.upload.as_ref().map_or(Duration::ZERO, |(body, before)| body.waited(now) - *before)
    }

    /// Runs `work` until the upstream has used up its timeout, or the caller's body has been idle too long.
    pub async fn within<T>(
        &mut self,
        upstream: &Upstream,
        mut work: Pin<&mut impl Future<Output = Result<T, Fault>>>,
    ) -> Result<T, Fault> {
        let mut now = self.began;
        while let Some(time_left) = self.time_left(now, upstream)? {
            match self.worker.timers.until(now + time_left, work.as_mut()).await {
                Some(result) => return result,
                None => now = Instant::now(),
            }
        }
        work.await
    }

    fn time_left(&mut self, now: Instant, upstream: &Upstream) -> Result<Option<Duration>, Fault> {
        let silence = self.upload().and_then(|body| body.silence(now));
        let for_upstream = self.timeout().map(|limit| match limit.saturating_sub(self.spent(now)) {
            Duration::ZERO => Err(Fault::timeout(limit)),
            left => Ok(if silence.is_some() { left.max(LEAST_PAUSE) } else { left }),
        });
        let is_uploading = self.upload().is_some_and(|body| !body.has_ended());
        let for_caller = upstream.idle_timeout.filter(|_| is_uploading).map(|limit| {
            let silent = || Kind::CallerSilent.because(format_args!("the request's body was silent for {limit:?}"));
            limit.checked_sub(silence.unwrap_or_default()).filter(|left| !left.is_zero()).ok_or_else(silent)
        });
        let (for_upstream, for_caller) = (for_upstream.transpose()?, for_caller.transpose()?);
        let as_probe = if is_uploading && self.is_probe() { self.time_left_as_probe(now, upstream) } else { None };
        Ok([for_upstream, for_caller, as_probe].into_iter().flatten().min())
    }

    /// A probe's deadline runs on while its caller dawdles. Well before that could fail it, it makes way for another.
    fn time_left_as_probe(&mut self, now: Instant, upstream: &Upstream) -> Option<Duration> {
        if let Some(left) = (upstream.probe_deadline() / 4).checked_sub(self.waited(now)) {
            return Some(left.max(LEAST_PAUSE));
        }
        let (permit, _) = self.guard.as_mut()?;
        permit.record(Outcome::Ignored);
        self.has_made_way = true;
        None
    }

    /// Votes, with the time spent so far as the latency.
    pub fn vote(&mut self, verdict: Verdict) -> Outcome {
        self.vote_after(verdict, self.spent(Instant::now()))
    }

    pub fn vote_after(&mut self, verdict: Verdict, latency: Duration) -> Outcome {
        self.end(latency, verdict.outcome(), |permit| permit.record(verdict.after(latency)))
    }

    /// The caller gave up after it had `waited` on the upstream.
    pub fn cancel(&mut self, waited: Duration) -> Outcome {
        self.end(waited, Outcome::Ignored, |permit| permit.cancel(waited))
    }

    /// Gives up the concurrency slot of a call that has voted.
    pub fn vacate(&mut self) {
        self.guard = None;
    }

    fn end(&mut self, latency: Duration, unguarded: Outcome, vote: impl FnOnce(&mut Permit<'_>) -> Outcome) -> Outcome {
        *self.outcome.get_or_insert_with(|| {
            let outcome = self.guard.as_mut().map_or(unguarded, |(permit, watched)| {
                watched.meters.observe(self.worker.index, latency);
                if self.has_made_way { unguarded } else { vote(permit) }
            });
            if let Some(label) = self.label.take() {
                label.log(&self.worker, self.status, Some(outcome), latency, self.began.elapsed());
            }
            outcome
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.outcome.is_none() {
            self.cancel(self.spent(Instant::now()));
        }
    }
}

impl Label {
    fn new(target: &Target<'_>, request: &Outbound) -> Box<Self> {
        let path = match request.method {
            Method::CONNECT => target.endpoint.origin.name(),
            _ => Some(target.rest(&request.uri)).filter(|rest| !rest.is_empty()).unwrap_or("/"),
        };
        Box::new(Self { upstream: target.name().into(), method: request.method.clone(), path: path.into() })
    }

    fn log(&self, worker: &Worker, status: u16, outcome: Option<Outcome>, duration: Duration, age: Duration) {
        let Self { upstream, method, path } = self;
        worker.shared.sidecar.access_log.record(&Attempt { upstream, method, path, status, outcome, duration, age });
    }
}
