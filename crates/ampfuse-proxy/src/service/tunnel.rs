//! A tunnel and its verdict. All that can be seen of one is who sent bytes, who closed, and when.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use ampfuse::{Outcome, Verdict};
use ampfuse_config::TlsTunnel;
use http::StatusCode;
use tracing::debug;

use super::attempt::Attempt;
use crate::cluster::CallSettings;
use crate::net::Stream;
use crate::net::clock::Alarm;
use crate::net::relay::{Observer, Side, relay};

/// The first byte of a TLS handshake record.
const TLS_HANDSHAKE: u8 = 0x16;

/// A tunnel whose upstream end is open.
pub struct Tunnel {
    upstream: Stream,
    judge: TunnelJudge,
}

impl Tunnel {
    pub(super) fn new(upstream: Stream, attempt: Box<Attempt>, settings: &CallSettings) -> Box<Self> {
        let dial_time = attempt.elapsed();
        let judge = TunnelJudge {
            attempt,
            tls_tunnel: settings.tls_tunnel,
            idle_timeout: settings.idle_timeout,
            dial_time,
            last_activity: dial_time,
            caller_spoke: None,
            caller_closed: None,
            is_tls: false,
            is_answered: false,
        };
        Box::new(Self { upstream, judge })
    }

    /// Waits for the upstream to send bytes or close. `false` if the tunnel runs out of time first.
    pub async fn upstream_speaks(&mut self) -> bool {
        let mut alarm = Alarm::default();
        poll_fn(|cx| match self.upstream.poll_readable(cx) {
            Poll::Pending => alarm.poll(cx, || self.judge.time_left()).map(|()| false),
            Poll::Ready(()) => Poll::Ready(true),
        })
        .await
    }

    pub async fn run(self, caller: Stream) {
        // Calls go on passing through a tunnel after a force, where we cannot refuse them. A WebSocket is one call.
        let is_websocket = self.judge.attempt.status == StatusCode::SWITCHING_PROTOCOLS;
        let forced_open = self.judge.attempt.permits.forced_open();
        let (judge, mut alarm, mut caller_spoke) = (RefCell::new(self.judge), Alarm::default(), None);
        // This is polled after the relay and in its task, and so sees each change that the relay makes.
        let cut = poll_fn(|cx| {
            let mut judge = judge.borrow_mut();
            if std::mem::replace(&mut caller_spoke, judge.caller_spoke) != judge.caller_spoke {
                alarm.reconsider();
            }
            alarm.poll(cx, || judge.time_left()).map(|()| judge.on_cut())
        });
        tokio::select! {
            biased;
            () = relay(caller, self.upstream, &judge) => {}
            () = cut => debug!("Closing a tunnel, which has run into its timeout or idle_timeout."),
            () = forced_open, if !is_websocket => {
                debug!("Closing a tunnel, whose breaker is forced open.");
                judge.borrow_mut().record(Outcome::Ignored.into());
            }
        }
    }
}

/// Its times are measured from the attempt's admission. Dropping it gives a verdict if there was none.
struct TunnelJudge {
    attempt: Box<Attempt>,
    tls_tunnel: TlsTunnel,
    idle_timeout: Option<Duration>,
    dial_time: Duration,
    last_activity: Duration,
    /// When the caller first sent bytes.
    caller_spoke: Option<Duration>,
    /// When the caller closed, if the upstream had not answered.
    caller_closed: Option<Duration>,
    is_tls: bool,
    is_answered: bool,
}

impl Observer for RefCell<TunnelJudge> {
    fn on_bytes(&self, from: Side, start: &[u8]) {
        let judge = &mut *self.borrow_mut();
        judge.last_activity = judge.attempt.elapsed();
        match from {
            Side::Caller if judge.caller_spoke.is_none() => {
                judge.caller_spoke = Some(judge.last_activity);
                judge.is_tls = start.first() == Some(&TLS_HANDSHAKE);
            }
            Side::Upstream if !judge.is_answered => {
                judge.is_answered = true;
                judge.attempt.status = 200;
                if !(judge.is_tls && judge.tls_tunnel == TlsTunnel::Lifetime) {
                    judge.record(Outcome::Success.into());
                }
            }
            _ => {}
        }
    }

    fn on_close(&self, side: Side) -> bool {
        let judge = &mut *self.borrow_mut();
        match side {
            _ if judge.is_answered => judge.record(Outcome::Success.into()),
            Side::Caller => {
                judge.caller_closed.get_or_insert(judge.attempt.elapsed());
                // Other protocols may close their half and wait for the reply, but no handshake can end that way.
                return !judge.is_tls;
            }
            Side::Upstream if judge.is_caller_waiting() => {
                judge.record(Outcome::Failure.because("a tunnel that closed unanswered"));
            }
            Side::Upstream => {}
        }
        true
    }
}

impl TunnelJudge {
    fn is_caller_waiting(&self) -> bool {
        self.caller_spoke.is_some() && !self.is_answered && self.caller_closed.is_none()
    }

    /// The time charged to the upstream up to `then`: the dial, and the time since the caller first sent bytes.
    fn spent(&self, then: Duration) -> Duration {
        self.dial_time + self.caller_spoke.map_or(Duration::ZERO, |spoke| then.saturating_sub(spoke))
    }

    fn record(&mut self, verdict: Verdict) {
        let latency = self.spent(self.attempt.elapsed());
        self.attempt.record_after(verdict, latency.min(self.attempt.timeout().unwrap_or(Duration::MAX)));
    }

    /// What is left of `timeout`, while that applies.
    fn time_left_to_answer(&self, now: Duration) -> Option<Duration> {
        let limit =
            self.attempt.timeout().filter(|_| self.attempt.outcome().is_none() && self.caller_spoke.is_some())?;
        Some(limit.saturating_sub(self.spent(now)))
    }

    /// Zero once the tunnel is to be cut.
    fn time_left(&mut self) -> Option<Duration> {
        let now = self.attempt.elapsed();
        let of_silence = self.idle_timeout.map(|limit| limit.saturating_sub(now.saturating_sub(self.last_activity)));
        [self.time_left_to_answer(now), self.time_left_as_unused_probe(now), of_silence].into_iter().flatten().min()
    }

    /// A probe on which the caller sends nothing shows nothing. After `timeout` it is ignored, so another can be made.
    fn time_left_as_unused_probe(&mut self, now: Duration) -> Option<Duration> {
        let is_unused_probe =
            self.attempt.is_probe() && self.caller_spoke.is_none() && self.attempt.outcome().is_none();
        let left = self.attempt.timeout().filter(|_| is_unused_probe)?.saturating_sub(now);
        if left.is_zero() {
            self.record(Outcome::Ignored.into());
        }
        Some(left).filter(|left| !left.is_zero())
    }

    fn on_cut(&mut self) {
        if self.time_left_to_answer(self.attempt.elapsed()) == Some(Duration::ZERO) || self.is_caller_waiting() {
            self.attempt.status = 0;
            self.record(Outcome::Timeout.into());
        }
    }
}

impl Drop for TunnelJudge {
    fn drop(&mut self) {
        if self.caller_spoke.is_some() && !self.is_answered {
            let waited = self.spent(self.caller_closed.unwrap_or_else(|| self.attempt.elapsed()));
            self.attempt.cancel(waited);
        } else {
            self.record(Outcome::Ignored.into());
        }
    }
}
