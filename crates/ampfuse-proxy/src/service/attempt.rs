//! An admitted attempt: its permits, its time, and its one entry in the metrics and the access log.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use ampfuse::{Outcome, Verdict};
use tokio::time::Instant;

use super::log::PendingRecord;
use crate::cluster::{CallSettings, Permits};
use crate::error::{ErrorKind, ProxyError};
use crate::http::{ProxyRequest, ReplayBody};
use crate::net::clock::{Alarm, Stopwatch};

/// The timeout is paused while we wait for the caller's body. One that is nearly up is checked no more often than this.
const PAUSED_DEADLINE_POLL: Duration = Duration::from_millis(5);

/// No server gives up on a request's body sooner than this.
const MIN_READ_TIMEOUT: Duration = Duration::from_millis(250);

/// If it is dropped with no verdict, the caller has hung up.
pub(super) struct Attempt {
    /// The upstream's status, for the log. It is 0 until there is one.
    pub status: u16,
    worker: usize,
    pub permits: Permits,
    stopwatch: Stopwatch,
    /// The request's body, and how long earlier attempts had waited for it.
    upload: Option<(ReplayBody, Duration)>,
    /// Fixed once the upstream has answered, since the rest of the time depends on the body and its reader.
    latency: Option<Duration>,
    log_record: Option<Box<PendingRecord>>,
    outcome: Option<Outcome>,
    /// It was a probe, and gave up that role so that another call could take it.
    probe_released: bool,
}

impl Attempt {
    /// It is boxed because it is large, and is handed on several times in each call.
    #[inline]
    pub fn new(
        worker: usize,
        permits: Permits,
        request: &ProxyRequest,
        log_record: Option<Box<PendingRecord>>,
    ) -> Box<Self> {
        let (stopwatch, upload) = (Stopwatch::start(), request.body.as_ref().map(|body| (body.clone(), body.waited())));
        Box::new(Self {
            status: 0,
            worker,
            permits,
            stopwatch,
            upload,
            latency: None,
            log_record,
            outcome: None,
            probe_released: false,
        })
    }

    pub fn started(&self) -> Instant {
        self.stopwatch.started()
    }

    /// The time since its admission.
    pub fn elapsed(&self) -> Duration {
        self.stopwatch.elapsed()
    }

    /// The time that the upstream has had, which leaves out waits for the caller's body.
    pub fn spent(&self) -> Duration {
        self.elapsed().saturating_sub(self.waited_for_caller())
    }

    fn waited_for_caller(&self) -> Duration {
        self.upload.as_ref().map_or(Duration::ZERO, |(body, before)| body.waited().saturating_sub(*before))
    }

    /// Whether it has spent most of its time waiting for a body that is still unfinished. An upstream may then rightly
    /// give up on the request.
    pub fn was_kept_waiting_by_caller(&self) -> bool {
        let is_unfinished = self.upload().is_some_and(|body| !body.has_ended());
        is_unfinished && self.waited_for_caller() >= MIN_READ_TIMEOUT.max(self.elapsed() / 2)
    }

    /// After how long to cut it. There is no such time in observe mode.
    pub fn timeout(&self) -> Option<Duration> {
        self.permits.timeout()
    }

    pub fn is_probe(&self) -> bool {
        !self.probe_released && self.permits.is_probe()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.outcome
    }

    pub fn upload(&self) -> Option<&ReplayBody> {
        self.upload.as_ref().map(|(body, _)| body)
    }

    /// Runs `work` until the upstream has used up its timeout, or the caller's body has been silent too long.
    pub fn limit<T>(
        &mut self,
        settings: &CallSettings,
        mut work: Pin<&mut impl Future<Output = Result<T, ProxyError>>>,
    ) -> impl Future<Output = Result<T, ProxyError>> {
        let limit = self.timeout().filter(|_| self.upload.is_none());
        let mut alarm = limit.map_or_else(Alarm::default, |limit| Alarm::after(self.started(), limit));
        poll_fn(move |cx| {
            if let Poll::Ready(result) = work.as_mut().poll(cx) {
                return Poll::Ready(result);
            }
            ready!(alarm.poll(cx, || self.time_left(settings)));
            Poll::Ready(Err(match (self.timeout().filter(|&limit| self.spent() >= limit), settings.idle_timeout) {
                (None, Some(limit)) => ProxyError::caller_silent(limit),
                (limit, _) => ProxyError::timeout(limit.unwrap_or_else(|| self.spent())),
            }))
        })
    }

    fn time_left(&mut self, settings: &CallSettings) -> Option<Duration> {
        let for_upstream = self.timeout().map(|limit| limit.saturating_sub(self.spent()));
        let Some(upload) = self.upload().filter(|body| !body.has_ended()) else { return for_upstream };
        let for_upstream = for_upstream.map(|left| if left.is_zero() { left } else { left.max(PAUSED_DEADLINE_POLL) });
        let for_caller = settings.idle_timeout.map(|limit| limit.saturating_sub(upload.silence().unwrap_or_default()));
        [for_upstream, for_caller, self.time_left_as_probe(settings)].into_iter().flatten().min()
    }

    /// A slow upload must not hold up recovery, or run into the probe's deadline. So once a probe has waited for its
    /// caller for a quarter of that deadline, the request goes on but stops being the probe.
    fn time_left_as_probe(&mut self, settings: &CallSettings) -> Option<Duration> {
        if !self.is_probe() {
            return None;
        }
        let left = (settings.policy.probe_deadline() / 4).checked_sub(self.waited_for_caller());
        if left.is_none() {
            self.permits.record(Verdict::from(Outcome::Ignored).after(Duration::ZERO));
            self.probe_released = true;
        }
        left.map(|left| left.max(PAUSED_DEADLINE_POLL))
    }

    /// Says what went wrong, for the access log.
    pub fn note_cause(&mut self, cause: &'static str) {
        if let Some(record) = &mut self.log_record {
            record.entry.cause.get_or_insert(cause);
        }
    }

    /// The upstream has answered, and only the body can still show a failure.
    #[inline]
    pub fn mark_answered(&mut self) {
        if self.latency.is_none() {
            let latency = self.latency_so_far();
            self.latency = Some(latency);
            self.permits.answered(latency);
        }
    }

    /// An answer that arrived before the attempt was cut is in time, however late we came to read it.
    fn latency_so_far(&self) -> Duration {
        self.spent().min(self.timeout().unwrap_or(Duration::MAX))
    }

    /// Gives the verdict. Only the first one counts.
    #[inline]
    pub fn record(&mut self, verdict: Verdict) {
        self.record_after(verdict, self.latency.unwrap_or_else(|| self.latency_so_far()));
    }

    pub fn record_after(&mut self, verdict: Verdict, latency: Duration) {
        self.end(latency, verdict.outcome(), |permits| permits.record(verdict.after(latency)));
    }

    /// Gives the verdict that `error` calls for, and hands it back.
    pub fn fail(&mut self, error: ProxyError) -> ProxyError {
        // A request's body that breaks off is a caller that hung up, which is how a dropped attempt is counted.
        if error.kind != ErrorKind::BadRequest {
            self.note_cause(error.kind.status_and_token().1);
            let is_excused = error.kind == ErrorKind::Terminated && self.was_kept_waiting_by_caller();
            self.record(if is_excused { Outcome::Ignored.into() } else { error.kind.verdict() });
        }
        error
    }

    /// The caller gave up after it had `waited` on the upstream.
    pub fn cancel(&mut self, waited: Duration) {
        self.end(waited, Outcome::Ignored, |permits| permits.cancel(waited));
    }

    /// Gives up the concurrency slot of an attempt that has its verdict.
    pub fn release_slot(&mut self) {
        if self.outcome.is_some() {
            self.permits = Permits::default();
        }
    }

    #[inline]
    fn end(&mut self, latency: Duration, as_seen: Outcome, tell: impl FnOnce(&mut Permits) -> Outcome) {
        if self.outcome.is_some() {
            return;
        }
        self.permits.observe(self.worker, latency);
        let outcome = if self.probe_released { as_seen } else { tell(&mut self.permits) };
        self.outcome = Some(outcome);
        if let Some(record) = self.log_record.take() {
            record.end(self.status, Some(outcome), latency);
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if self.outcome.is_none() {
            self.cancel(self.spent());
        }
    }
}
