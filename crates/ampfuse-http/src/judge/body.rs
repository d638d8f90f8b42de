//! The verdict on an answer whose head was good, which depends on how its body ends.

use std::time::Duration;

use ampfuse::Outcome;
use http::HeaderMap;

use super::CallEnd;
use super::grpc::GrpcCall;
use super::inspector::{Inspection, Inspector};

const STREAM_PERIOD: Duration = Duration::from_secs(60);
const PROBE_STREAM_PERIOD: Duration = Duration::from_secs(5);
/// A body has stalled if it has been silent for this long, or for half of a shorter period.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A shorter silence is ordinary, even in a body that should flow.
const MIN_STALL: Duration = Duration::from_secs(1);
/// Less than this fits in the buffers on the way, so the upstream cannot have been kept waiting by a slow reader.
const BACKPRESSURE_BYTES: u64 = 32 << 10;
/// The buffers on the way hold less than this.
const MAX_BUFFERED_BYTES: u64 = 16 << 20;
/// No server gives up on a reader sooner than this.
const MIN_SEND_TIMEOUT: Duration = Duration::from_secs(1);

/// How long after its admission a call that is still streaming gets its verdict. A probe's must not hold up recovery.
pub fn stream_period(timeout: Option<Duration>, is_probe: bool) -> Duration {
    if is_probe { PROBE_STREAM_PERIOD } else { timeout.unwrap_or_default().max(STREAM_PERIOD) }
}

fn is_stalled(period: Duration, silent_for: Duration) -> bool {
    silent_for >= STALL_TIMEOUT.min(period / 2)
}

/// Follows one body through its `on_*` methods, until one of them returns a [`CallEnd`].
///
/// `elapsed` is always the time since the call was admitted.
#[derive(Debug)]
pub struct BodyJudge {
    /// The outcome if the body gives no reason for another.
    by_status: Outcome,
    length: Option<u64>,
    received: u64,
    /// The time in which nobody was asking for the body.
    unread_for: Duration,
    /// How much had been received when the reader last came back from a long pause.
    resumed_at: Option<u64>,
    content: Content,
}

#[derive(Debug)]
pub(super) enum Content {
    /// Only whether it arrives whole matters.
    Opaque,
    Grpc(GrpcCall),
    Inspected(Box<Inspector>),
}

impl BodyJudge {
    #[inline]
    pub(super) fn new(by_status: Outcome, length: Option<u64>, content: Content) -> Self {
        Self { by_status, length, received: 0, unread_for: Duration::ZERO, resumed_at: None, content }
    }

    /// A piece of the body has arrived. That ends the call if it shows an error, or completes a known length.
    #[inline]
    pub fn on_data(&mut self, data: &[u8]) -> Option<CallEnd> {
        self.received += data.len() as u64;
        // hyper reads no further than the length, so the end of such a body may never be seen.
        let is_last = self.length.is_some_and(|length| self.received >= length);
        self.inspect(data, is_last).or_else(|| is_last.then(|| self.by_status.into()))
    }

    /// The body has ended in good order.
    #[inline]
    pub fn on_end(&mut self, trailers: Option<&HeaderMap>, elapsed: Duration) -> CallEnd {
        match &self.content {
            Content::Grpc(call) => call.judge(trailers, elapsed).map_or_else(|| self.on_caller_left(), CallEnd::from),
            _ => self.inspect(&[], true).unwrap_or_else(|| self.by_status.into()),
        }
    }

    /// The reader has come back for more, after staying away for this long.
    #[inline]
    pub fn on_reader_away(&mut self, away: Duration) {
        self.unread_for += away;
        if away >= MIN_SEND_TIMEOUT {
            self.resumed_at = Some(self.received);
        }
    }

    /// The upstream has broken the body off, which it may rightly do to a reader that keeps it waiting.
    pub fn on_break(&self, elapsed: Duration) -> CallEnd {
        let was_slow = self.received >= BACKPRESSURE_BYTES && self.unread_for >= MIN_SEND_TIMEOUT.max(elapsed / 2);
        // After a pause the reader drains the full buffers, and only then meets the break.
        let drained = self.resumed_at.map(|resumed_at| self.received - resumed_at);
        let had_paused = drained.is_some_and(|bytes| (BACKPRESSURE_BYTES..MAX_BUFFERED_BYTES).contains(&bytes));
        match &self.content {
            Content::Grpc(call) if call.request.is_at_deadline(elapsed) => self.on_caller_left(),
            _ if was_slow || had_paused => Outcome::Ignored.into(),
            _ => Outcome::Failure.because("a body that broke off").into(),
        }
    }

    /// A time limit of the caller's own has cut the body, after the reader had waited `silent_for` for more of it.
    pub fn on_callers_timeout(&self, elapsed: Duration, silent_for: Duration) -> CallEnd {
        if is_stalled(elapsed, silent_for) { self.on_idle_timeout() } else { self.on_caller_left() }
    }

    /// The body was cut because the upstream sent nothing for too long.
    pub fn on_idle_timeout(&self) -> CallEnd {
        Outcome::Timeout.because("a body that stalled").into()
    }

    /// The caller no longer wants the body.
    pub fn on_caller_left(&self) -> CallEnd {
        if self.has_answered() { self.by_status.into() } else { CallEnd::Cancelled }
    }

    /// The caller left after waiting `silent_for` for more. If the body had not begun, or had no reason to pause, the
    /// call is ignored and not a success.
    pub fn on_caller_gave_up(&self, silent_for: Duration) -> CallEnd {
        let has_stalled = self.has_answered() && (self.received == 0 || !self.may_pause()) && silent_for >= MIN_STALL;
        if has_stalled { Outcome::Ignored.into() } else { self.on_caller_left() }
    }

    /// A stream may pause for as long as it likes. A body of known length, or one JSON value, has no reason to.
    fn may_pause(&self) -> bool {
        self.length.is_none() && !self.is_inspecting_graphql()
    }

    /// Whether the upstream has shown that it does not hang, so that the permit can be told `answered`.
    ///
    /// A head shows that, except in gRPC and GraphQL, whose servers may send it before they have done any work.
    #[inline]
    pub fn has_answered(&self) -> bool {
        self.received > 0 || !(matches!(self.content, Content::Grpc(_)) || self.is_inspecting_graphql())
    }

    /// The body is still open at the end of its [`stream_period`].
    ///
    /// `silent_for` is how long the reader has now been waiting for the upstream, which is zero if it is not reading.
    pub fn on_period_end(&self, period: Duration, silent_for: Duration) -> CallEnd {
        let has_stalled = !self.may_pause() && is_stalled(period, silent_for);
        if has_stalled { self.on_idle_timeout() } else { self.by_status.into() }
    }

    /// About how many bytes of memory it holds for inspection.
    #[inline]
    pub fn buffered(&self) -> usize {
        if let Content::Inspected(inspector) = &self.content { inspector.buffered() } else { 0 }
    }

    /// Frees that memory. What the body says no longer counts, but a break or a stall still does.
    pub fn stop_inspecting(&mut self) {
        if let Content::Inspected(_) = self.content {
            self.content = Content::Opaque;
        }
    }

    /// Whether the body is a GraphQL response that may yet prove to be a failure.
    #[inline]
    pub fn is_inspecting_graphql(&self) -> bool {
        matches!(&self.content, Content::Inspected(inspector) if inspector.is_graphql())
    }

    #[inline]
    fn inspect(&mut self, data: &[u8], is_last: bool) -> Option<CallEnd> {
        let Content::Inspected(inspector) = &mut self.content else { return None };
        match inspector.push(data, is_last) {
            Inspection::Clean => {}
            Inspection::Failed(cause) => return Some(Outcome::Failure.because(cause).into()),
            Inspection::Unreadable => self.stop_inspecting(),
        }
        None
    }
}
