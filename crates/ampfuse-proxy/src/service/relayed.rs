//! An upstream's body on its way to the caller. It is judged as it passes, and holds the attempt's concurrency slot.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use ampfuse::Outcome;
use ampfuse_http::internal::{Blocks, BodyJudge, CallEnd, Judged, RequestKind, ResponseHead, stream_period};
use bytes::Bytes;
use http::{Response, StatusCode, Version};
use http_body::{Body, Frame, SizeHint};

use super::attempt::Attempt;
use crate::client::UpstreamBody;
use crate::cluster::CallSettings;
use crate::error::{ErrorKind, ProxyError};
use crate::http::{BUFFER_BUDGET, ProxyRequest, ReplayBody, Reservation, answer};
use crate::net::clock::{Alarm, Stopwatch};

pub(super) type NextFrame = Option<Result<Frame<Bytes>, ProxyError>>;

pub(super) struct RelayedBody {
    body: UpstreamBody,
    attempt: Box<Attempt>,
    /// `None` once the attempt has its verdict.
    judge: Option<BodyJudge>,
    /// A body that is still open this long after its admission gets its verdict then.
    period: Duration,
    /// What goes to the caller before anything more is read.
    read_ahead: VecDeque<NextFrame>,
    /// Covers what the judge holds, and what was read ahead.
    reservation: Reservation,
    idle_timeout: Option<Duration>,
    /// While we wait for the upstream: for how long, and how much the caller had sent when that began.
    silence: Option<(Stopwatch, u64)>,
    /// When the caller was given its last frame, if it has not asked for the next.
    unread_since: Option<Instant>,
    /// A body that arrives with its head never sets it.
    alarm: Alarm,
    /// A gRPC caller is told in trailers why its stream was cut.
    is_grpc: bool,
    is_cut: bool,
}

impl RelayedBody {
    /// Gives the verdict on an answer's head, or leaves that to its body. It is boxed because it is large, and is
    /// handed on several times in each call.
    #[inline]
    pub fn judge(
        response: Response<UpstreamBody>,
        mut attempt: Box<Attempt>,
        settings: &CallSettings,
        request: &ProxyRequest,
    ) -> Response<Box<Self>> {
        let (status, headers, body) = (response.status(), response.headers(), response.body());
        attempt.status = status.as_u16();
        let kind = RequestKind::of(&request.headers);
        let head = ResponseHead {
            status,
            headers,
            length: if body.is_end_stream() { Some(0) } else { body.size_hint().exact() },
            is_early: request.body.as_ref().is_some_and(|body| !body.has_ended()),
            // Only a gRPC call has a deadline to compare it with.
            elapsed: if kind.is_grpc() { attempt.elapsed() } else { Duration::ZERO },
        };
        let judge = match settings.rules.judge(kind, head) {
            Judged::AtHead(end) => {
                conclude(&mut attempt, end);
                None
            }
            Judged::ByBody(judge) => Some(judge),
        };
        let period = stream_period(attempt.timeout().or(settings.policy.timeout().ceiling()), attempt.is_probe());
        let reads_trailers = kind.is_grpc() && status == StatusCode::OK && request.version == Version::HTTP_2;
        response.map(|body| {
            let mut relayed = Box::new(Self {
                body,
                attempt,
                judge,
                period,
                read_ahead: VecDeque::new(),
                reservation: BUFFER_BUDGET.reserve(),
                idle_timeout: settings.idle_timeout,
                silence: None,
                unread_since: None,
                alarm: Alarm::default(),
                is_grpc: reads_trailers,
                is_cut: false,
            });
            relayed.ask_judge(|_, _| None);
            relayed.report_success();
            relayed
        })
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.attempt.outcome()
    }

    pub fn idle_timeout(&self) -> Option<Duration> {
        self.idle_timeout
    }

    pub fn awaits_inspection(&self) -> bool {
        self.judge.as_ref().is_some_and(BodyJudge::is_inspecting_graphql)
    }

    pub fn release_slot(&mut self) {
        self.attempt.release_slot();
    }

    /// Whether the caller has asked for more, and we are waiting for the upstream.
    pub fn is_awaited(&self) -> bool {
        self.silence.is_some()
    }

    /// Gives the verdict on a body that is still open at the end of its period.
    pub fn judge_if_period_is_over(&mut self) {
        let (period, silent_for) = (self.period, self.silent_for());
        self.ask_judge(|judge, attempt| (attempt.elapsed() >= period).then(|| judge.on_period_end(period, silent_for)));
    }

    /// Reads ahead for as long as the body is being inspected, so what is held is within the limits of inspection.
    pub async fn read_until_judged(&mut self) -> Result<(), ProxyError> {
        let mut data = Blocks::default();
        let last = poll_fn(|cx| {
            while self.awaits_inspection() && self.reserve(data.capacity()) {
                match self.poll_upstream(cx) {
                    Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                        data.push(frame.data_ref().map_or(&[], |data| data));
                    }
                    Poll::Ready(last) => return Poll::Ready(Some(last)),
                    Poll::Pending if self.awaits_inspection() => return Poll::Pending,
                    Poll::Pending => {}
                }
            }
            Poll::Ready(None)
        });
        let last = last.await.map(Option::transpose).transpose()?;
        self.read_ahead.extend(data.into_pieces().map(|piece| Some(Ok(Frame::data(piece.into())))));
        self.read_ahead.extend(last.map(Ok).map(Result::transpose));
        Ok(())
    }

    #[inline]
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<NextFrame> {
        if let Some(next) = self.read_ahead.pop_front() {
            return Poll::Ready(next);
        }
        if self.is_cut {
            return Poll::Ready(None);
        }
        let next = self.poll_upstream(cx);
        // A stalled caller never polls again, so what the judge has just kept is charged now.
        self.reserve(0);
        match ready!(next) {
            Some(Err(error)) if self.is_grpc && error.kind == ErrorKind::ResponseTimeout => {
                self.is_cut = true;
                Poll::Ready(Some(Ok(Frame::trailers(answer::grpc_unavailable(&format!(
                    "The upstream was cut off: {error}"
                ))))))
            }
            // On an error hyper drops what it has not yet written, so let it write first.
            error @ Some(Err(_)) => {
                self.read_ahead.push_back(error);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            next => Poll::Ready(next),
        }
    }

    #[inline]
    pub fn is_end_stream(&self) -> bool {
        self.read_ahead.is_empty() && (self.is_cut || self.body.is_end_stream())
    }

    pub fn size_hint(&self) -> SizeHint {
        let held: usize = self.read_ahead.iter().flatten().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum();
        self.body.size_hint().exact().map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + held as u64))
    }

    fn poll_upstream(&mut self, cx: &mut Context<'_>) -> Poll<NextFrame> {
        if let Some((since, judge)) = self.unread_since.take().zip(self.judge.as_mut()) {
            judge.on_reader_away(since.elapsed());
        }
        let Poll::Ready(next) = Pin::new(&mut self.body).poll_frame(cx) else {
            let limit = ready!(self.poll_idle_timeout(cx));
            self.ask_judge(|judge, attempt| {
                let is_caller_silent = attempt.upload().and_then(ReplayBody::silence).is_some();
                Some(if is_caller_silent { judge.on_caller_left() } else { judge.on_idle_timeout() })
            });
            let silent = ErrorKind::ResponseTimeout.because(format_args!("its body was silent for {limit:?}"));
            return Poll::Ready(Some(Err(silent)));
        };
        self.silence = None;
        let (is_last, is_grpc) = (self.body.is_end_stream(), self.is_grpc);
        self.ask_judge(|judge, attempt| match &next {
            Some(Ok(frame)) => {
                let end = frame.data_ref().and_then(|data| judge.on_data(data));
                end.or_else(|| is_last.then(|| judge.on_end(frame.trailers_ref(), attempt.elapsed())))
            }
            Some(Err(error)) if error.kind.blames_upstream() => {
                attempt.note_cause("body_truncated");
                // A gRPC stream may stay open and quiet for ever, so its server has no reason to give up on it.
                let is_excused = !is_grpc && attempt.was_kept_waiting_by_caller();
                Some(if is_excused { Outcome::Ignored.into() } else { judge.on_break(attempt.elapsed()) })
            }
            Some(Err(_)) => Some(judge.on_caller_left()),
            None => Some(judge.on_end(None, attempt.elapsed())),
        });
        self.unread_since = self.judge.is_some().then(Instant::now);
        Poll::Ready(next)
    }

    /// Ready with `idle_timeout` once neither body has moved for that long. It also gives the verdict at the end of the
    /// period.
    fn poll_idle_timeout(&mut self, cx: &mut Context<'_>) -> Poll<Duration> {
        let uploaded = self.attempt.upload().map_or(0, ReplayBody::bytes_read);
        if self.silence.as_ref().is_none_or(|(_, before)| *before != uploaded) {
            self.silence = Some((Stopwatch::start(), uploaded));
        }
        let mut alarm = std::mem::take(&mut self.alarm);
        let rung = alarm.poll(cx, || {
            self.judge_if_period_is_over();
            let of_period = self.judge.as_ref().map(|_| self.period.saturating_sub(self.attempt.elapsed()));
            let of_silence = self.idle_timeout.map(|limit| limit.saturating_sub(self.silent_for()));
            of_period.into_iter().chain(of_silence).min()
        });
        self.alarm = alarm;
        rung.map(|()| self.idle_timeout.unwrap_or_default())
    }

    /// Charges the budget for what the judge holds and `held` bytes more. With no room for that, inspection ends.
    #[inline]
    fn reserve(&mut self, held: usize) -> bool {
        let has_room = self.reservation.resize(held + self.judge.as_ref().map_or(0, BodyJudge::buffered));
        if let Some(judge) = self.judge.as_mut().filter(|_| !has_room) {
            judge.stop_inspecting();
        }
        has_room
    }

    #[inline]
    fn report_success(&mut self) {
        if self.outcome() == Some(Outcome::Success) {
            self.body.note_success();
        }
    }

    fn silent_for(&self) -> Duration {
        self.silence.as_ref().map_or(Duration::ZERO, |(stopwatch, _)| stopwatch.elapsed())
    }

    /// Gives the verdict that was waiting, if `ask` now has one.
    #[inline]
    fn ask_judge(&mut self, ask: impl FnOnce(&mut BodyJudge, &mut Attempt) -> Option<CallEnd>) {
        let Some(judge) = &mut self.judge else { return };
        match ask(judge, &mut self.attempt) {
            Some(end) => {
                self.judge = None;
                match &end {
                    CallEnd::Verdict(verdict) if verdict.outcome() == Outcome::Timeout => {
                        self.attempt.note_cause("body_timeout")
                    }
                    CallEnd::Verdict(verdict) if verdict.outcome().is_failure() => {
                        self.attempt.note_cause("error_in_body")
                    }
                    _ => {}
                }
                conclude(&mut self.attempt, end);
                self.report_success();
            }
            None if judge.has_answered() => self.attempt.mark_answered(),
            None => {}
        }
    }
}

impl Drop for RelayedBody {
    fn drop(&mut self) {
        let silent_for = self.silent_for();
        self.ask_judge(|judge, _| Some(judge.on_caller_gave_up(silent_for)));
    }
}

#[inline]
fn conclude(attempt: &mut Attempt, end: CallEnd) {
    match end {
        CallEnd::Verdict(verdict) => attempt.record(verdict),
        CallEnd::Cancelled => attempt.cancel(attempt.spent()),
    }
}
