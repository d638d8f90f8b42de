//! A response body that holds its call's permit, and tells the judge what becomes of it.

use std::fmt;
use std::future::pending;
use std::io::IoSlice;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ampfuse::Permit;
use ampfuse::timer::{self, Timed};
use bytes::Buf;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::time::Instant;

use crate::judge::{BodyJudge, CallEnd, Judged, ResponseHead, stream_period};

type Polled<B> = Poll<Option<Result<Frame<<B as Body>::Data>, <B as Body>::Error>>>;

pin_project! {
    /// A response body that counts as a call in flight until it ends or is dropped, and gives the call its outcome.
    #[derive(Debug)]
    pub struct HttpBody<B> {
        #[pin]
        inner: B,
        call: Option<Call>,
    }
}

/// A call whose head has arrived.
struct Call {
    permit: Permit<'static>,
    /// `None` once the outcome is recorded.
    judge: Option<BodyJudge>,
    admitted: Instant,
    head_latency: Duration,
    period: Duration,
    /// Made when the reader first has to wait, which for a short body it never does.
    period_timer: Option<Pin<Box<dyn Future<Output = Timed<()>> + Send + Sync>>>,
    /// Since when the reader has been waiting for the upstream or, if not `is_waiting`, busy with something else.
    since: Instant,
    is_waiting: bool,
}

impl<B: Body> HttpBody<B> {
    /// Has `judge` look at the head of a response, and watches the body if that is not enough.
    pub(crate) fn wrap(
        response: Response<B>,
        permit: Permit<'static>,
        is_early: bool,
        judge: impl FnOnce(ResponseHead<'_>) -> Judged,
    ) -> Response<Self> {
        let (status, headers, body, now) = (response.status(), response.headers(), response.body(), Instant::now());
        let latency = permit.elapsed();
        let length = if body.is_end_stream() { Some(0) } else { body.size_hint().exact() };
        let mut call = Call {
            period: stream_period(permit.timeout(), permit.is_probe()),
            permit,
            judge: None,
            admitted: now.checked_sub(latency).unwrap_or(now),
            head_latency: latency,
            period_timer: None,
            since: now,
            is_waiting: false,
        };
        match judge(ResponseHead { status, headers, length, is_early, elapsed: latency }) {
            Judged::AtHead(end) => call.record(end),
            Judged::ByBody(judge) => {
                if judge.has_answered() {
                    call.permit.answered(latency);
                }
                call.judge = Some(judge);
            }
        }
        response.map(|inner| Self { call: (!inner.is_end_stream()).then_some(call), inner })
    }

    /// `is_own_timeout` says whether an error is the caller's own time limit, and not a break by the upstream.
    pub(crate) fn poll_judged(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        is_own_timeout: impl FnOnce(&B::Error) -> bool,
    ) -> Polled<B> {
        let mut this = self.project();
        let polled = this.inner.as_mut().poll_frame(cx);
        let Some(call) = this.call else { return polled };
        let is_last = match &polled {
            Poll::Ready(Some(Ok(frame))) => frame.is_trailers() || this.inner.is_end_stream(),
            other => other.is_ready(),
        };
        if let Some(end) = call.observe::<B>(cx, &polled, is_last, is_own_timeout) {
            call.record(end);
        }
        if is_last {
            *this.call = None;
        }
        polled
    }
}

impl Call {
    fn observe<B: Body>(
        &mut self,
        cx: &mut Context<'_>,
        polled: &Polled<B>,
        is_last: bool,
        is_own_timeout: impl FnOnce(&B::Error) -> bool,
    ) -> Option<CallEnd> {
        let (judge, now) = (self.judge.as_mut()?, Instant::now());
        if !self.is_waiting {
            judge.on_reader_away(now - self.since);
            self.since = now;
        }
        self.is_waiting = polled.is_pending();
        let (elapsed, silent_for) = (now - self.admitted, now - self.since);
        let frame = match polled {
            Poll::Pending => {
                let left = self.period.saturating_sub(elapsed);
                let timer = self.period_timer.get_or_insert_with(|| Box::pin(timer::within(Some(left), pending())));
                return timer.as_mut().poll(cx).is_ready().then(|| judge.on_period_end(self.period, silent_for));
            }
            Poll::Ready(_) if elapsed >= self.period => return Some(judge.on_period_end(self.period, Duration::ZERO)),
            Poll::Ready(Some(Err(error))) => {
                let is_own = is_own_timeout(error);
                return Some(if is_own {
                    judge.on_callers_timeout(elapsed, silent_for)
                } else {
                    judge.on_break(elapsed)
                });
            }
            Poll::Ready(Some(Ok(frame))) => Some(frame),
            Poll::Ready(None) => None,
        };
        self.since = now;
        let had_answered = judge.has_answered();
        let end = frame.and_then(Frame::data_ref).and_then(|data| on_data(judge, data));
        if judge.has_answered() && !had_answered {
            self.permit.answered(self.head_latency);
        }
        end.or_else(|| is_last.then(|| judge.on_end(frame.and_then(Frame::trailers_ref), elapsed)))
    }

    fn record(&mut self, end: CallEnd) {
        (self.judge, self.period_timer) = (None, None);
        match end {
            CallEnd::Verdict(verdict) => self.permit.record(verdict.after(self.head_latency)),
            // A reader that never waited for the body has seen no hang.
            CallEnd::Cancelled if !self.is_waiting => self.permit.cancel(self.head_latency),
            CallEnd::Cancelled => self.permit.cancel(self.admitted.elapsed()),
        };
    }
}

/// Shows the judge a buffer, which may be in several pieces, without consuming it.
fn on_data(judge: &mut BodyJudge, data: &impl Buf) -> Option<CallEnd> {
    let mut pieces = [IoSlice::new(&[]); 16];
    let count = data.chunks_vectored(&mut pieces);
    let end = pieces[..count].iter().find_map(|piece| judge.on_data(piece));
    if pieces.iter().map(|piece| piece.len()).sum::<usize>() < data.remaining() {
        judge.stop_inspecting();
    }
    end
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("permit", &self.permit).field("judge", &self.judge).finish_non_exhaustive()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(judge) = &self.judge {
            let silent_for = if self.is_waiting { self.since.elapsed() } else { Duration::ZERO };
            self.record(judge.on_caller_gave_up(silent_for));
        }
    }
}

impl<B: Body> Body for HttpBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<B> {
        self.poll_judged(cx, |_| false)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
