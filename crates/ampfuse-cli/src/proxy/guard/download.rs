//! An upstream's body on its way to the caller. It holds the call's concurrency slot and its connection.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ampfuse::Outcome;
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep, sleep};

use super::Call;
use super::deferred::{Deferred, Judgement};
use crate::proxy::fault::{Fault, Kind};
use crate::proxy::message::{Source, Upload};
use crate::proxy::upstream::Lease;

/// How long an HTTP/2 stream that nobody wants may stand still before its connection is given up.
const STREAM_WIND_DOWN: Duration = Duration::from_secs(2);

type Next = Option<Result<Frame<Bytes>, Fault>>;

pub struct Download {
    body: Incoming,
    call: Call,
    deferred: Option<Box<Deferred>>,
    /// What goes to the caller before anything more is read.
    held: VecDeque<Next>,
    is_whole: bool,
    silence: Silence,
    lease: Option<Lease>,
}

/// The `idle_timeout`. A body that arrives with its head never starts the timer.
struct Silence {
    limit: Option<Duration>,
    timer: Option<Pin<Box<Sleep>>>,
    /// While the timer runs: how much the caller had sent when it was set.
    uploaded: Option<u64>,
}

impl Download {
    pub fn new(
        body: Incoming,
        call: Call,
        deferred: Option<Box<Deferred>>,
        lease: Option<Lease>,
        idle_timeout: Option<Duration>,
    ) -> Box<Self> {
        let silence = Silence { limit: idle_timeout, timer: None, uploaded: None };
        Box::new(Self { is_whole: body.is_end_stream(), body, call, deferred, held: VecDeque::new(), silence, lease })
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.call.outcome()
    }

    pub fn idle_timeout(&self) -> Option<Duration> {
        self.silence.limit
    }

    pub fn awaits_inspection(&self) -> bool {
        self.deferred.as_ref().is_some_and(|deferred| deferred.is_inspection())
    }

    pub fn vacate(&mut self) {
        if self.deferred.is_none() {
            self.call.vacate();
        }
    }

    /// For a body that is not being read, and so cannot notice the time.
    pub fn judge_if_late(&mut self) {
        self.judge(|deferred, call| deferred.if_late(call));
    }

    /// Reads ahead until the verdict falls, which bounds what is held by the limits of inspection.
    pub async fn hold_until_judged(&mut self) -> Result<(), Fault> {
        let mut data = Vec::new();
        let last = poll_fn(|cx| {
            while self.deferred.is_some() {
                match self.poll_upstream(cx) {
                    Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                        data.extend_from_slice(frame.data_ref().map_or(&[], |data| data))
                    }
                    Poll::Ready(last) => return Poll::Ready(Some(last)),
                    Poll::Pending if self.deferred.is_some() => return Poll::Pending,
                    Poll::Pending => {}
                }
            }
            Poll::Ready(None)
        });
        let last = last.await.map(Option::transpose).transpose()?;
        self.held.extend((!data.is_empty()).then(|| Some(Ok(Frame::data(data.into())))));
        self.held.extend(last.map(Ok).map(Result::transpose));
        Ok(())
    }

    #[inline]
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if let Some(next) = self.held.pop_front() {
            return Poll::Ready(next);
        }
        match ready!(self.poll_upstream(cx)) {
            // On an error hyper drops what it has not yet written, so let it write first.
            error @ Some(Err(_)) => {
                self.held.push_back(error);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            next => Poll::Ready(next),
        }
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.held.is_empty() && self.is_whole
    }

    pub fn size_hint(&self) -> SizeHint {
        if self.held.is_empty() {
            return self.body.size_hint();
        }
        let held: usize = self.held.iter().flatten().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum();
        self.body.size_hint().exact().map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + held as u64))
    }

    fn poll_upstream(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        self.deferred.iter_mut().for_each(|deferred| deferred.on_demand());
        let Poll::Ready(next) = Pin::new(&mut self.body).poll_frame(cx) else {
            self.judge(|deferred, call| deferred.poll_limit(cx, call));
            let limit = ready!(self.silence.poll(cx, self.call.upload()));
            self.judge(|deferred, _| Some(deferred.as_of_head()));
            let silent = Kind::ResponseTimeout.because(format_args!("its body was silent for {limit:?}"));
            return Poll::Ready(Some(Err(silent)));
        };
        self.silence.uploaded = None;
        Poll::Ready(match next.transpose() {
            Ok(frame) => {
                let is_last = frame.as_ref().is_none_or(Frame::is_trailers) || self.body.is_end_stream();
                self.is_whole = is_last;
                let is_last = is_last || (self.awaits_inspection() && self.is_at_its_length());
                self.judge(|deferred, call| deferred.on_frame(frame.as_ref(), is_last, call));
                frame.map(Ok)
            }
            Err(error) => {
                let is_callers = self.call.upload().is_some_and(Source::is_broken);
                let fault = if is_callers { Upload::broken() } else { Fault::of_connection(&error) };
                self.judge(|deferred, call| Some(deferred.now(fault.kind.verdict(), call)));
                Some(Err(fault))
            }
        })
    }

    /// Over HTTP/2 the end may come apart from the last byte, and hyper reads no further than the length.
    fn is_at_its_length(&self) -> bool {
        self.body.size_hint().exact() == Some(0)
    }

    /// Casts a vote that was waiting, if `ask` now has one.
    #[inline]
    fn judge(&mut self, ask: impl FnOnce(&mut Deferred, &Call) -> Option<Judgement>) {
        if let Some(judgement) = self.deferred.as_mut().and_then(|deferred| ask(deferred, &self.call)) {
            self.deferred = None;
            judgement.cast(&mut self.call);
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.judge(|deferred, _| Some(deferred.on_hang_up()));
        let Some((upload, lease)) = self.call.upload().zip(self.lease.take()) else { return };
        if self.call.status < 300 && (self.is_whole || self.is_at_its_length()) {
            // An upstream may accept a request in full before it has read the body, and still want that body.
            lease.end_after(upload, self.silence.limit.unwrap_or(Duration::MAX));
        } else if lease.is_multiplexed() {
            lease.end_after(upload, STREAM_WIND_DOWN);
        }
    }
}

impl Silence {
    /// Ready with the limit once neither body has moved for that long.
    fn poll(&mut self, cx: &mut Context<'_>, upload: Option<&Source>) -> Poll<Duration> {
        let Some(limit) = self.limit else { return Poll::Pending };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(limit)));
        let uploaded = Some(upload.map_or(0, Source::bytes_read));
        if std::mem::replace(&mut self.uploaded, uploaded) != uploaded {
            timer.as_mut().reset(Instant::now() + limit);
        }
        timer.as_mut().poll(cx).map(|()| limit)
    }
}
