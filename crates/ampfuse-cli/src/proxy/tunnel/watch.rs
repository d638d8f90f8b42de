//! Judging a tunnel, of which all that can be seen is who sent bytes, who closed, and when.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use ampfuse::{Outcome, Verdict};
use tokio::time::{Instant, sleep_until};

use crate::config::TlsTunnel;
use crate::proxy::guard::Call;
use crate::proxy::route::Upstream;

/// The first byte of a TLS handshake record.
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Caller,
    Upstream,
}

/// Dropping it casts the vote of a tunnel that ended with none.
pub struct Watch {
    call: Call,
    tls_tunnel: TlsTunnel,
    idle_timeout: Option<Duration>,
    dial_time: Duration,
    last_moved: Instant,
    /// When the caller first sent bytes.
    asked: Option<Instant>,
    is_tls: bool,
    is_answered: bool,
    /// When the caller closed, if the upstream had not.
    abandoned: Option<Instant>,
}

impl Watch {
    pub fn new(call: Call, upstream: &Upstream) -> Self {
        let now = Instant::now();
        Self {
            dial_time: call.spent(now),
            call,
            tls_tunnel: upstream.tls_tunnel,
            idle_timeout: upstream.idle_timeout,
            last_moved: now,
            asked: None,
            is_tls: false,
            is_answered: false,
            abandoned: None,
        }
    }

    #[cfg(target_os = "linux")]
    pub fn worker(&self) -> std::rc::Rc<crate::proxy::worker::Worker> {
        self.call.worker.clone()
    }

    pub fn on_bytes(&mut self, from: Side, start: &[u8]) {
        self.last_moved = Instant::now();
        match from {
            Side::Caller if self.asked.is_none() => {
                self.asked = Some(self.last_moved);
                self.is_tls = start.first() == Some(&TLS_HANDSHAKE);
            }
            Side::Upstream if !self.is_answered => {
                self.is_answered = true;
                self.call.status = 200;
                if !self.is_judged_whole() {
                    self.vote(Outcome::Success.into());
                }
            }
            _ => {}
        }
    }

    /// Says whether the other direction may still be of use.
    pub fn on_close(&mut self, side: Side) -> bool {
        match side {
            _ if self.is_answered => self.vote(Outcome::Success.into()),
            Side::Caller => {
                self.abandoned.get_or_insert_with(Instant::now);
                // Other protocols may close their half and wait for the reply, but no handshake can end that way.
                return !self.is_tls;
            }
            Side::Upstream => {
                // If the caller closed first, the upstream only followed.
                if self.asked.is_some() && self.abandoned.is_none() {
                    self.vote(Outcome::Failure.because("a tunnel that closed unanswered"));
                }
            }
        }
        true
    }

    /// Whether it is the tunnel's whole life that must fit in the timeout.
    fn is_judged_whole(&self) -> bool {
        self.is_tls && self.tls_tunnel == TlsTunnel::Lifetime
    }

    /// The time that the upstream had by `then`, which leaves out the wait for the caller to speak.
    fn spent(&self, then: Instant) -> Duration {
        self.dial_time + self.asked.map_or(Duration::ZERO, |asked| then.duration_since(asked))
    }

    fn vote(&mut self, verdict: Verdict) {
        self.call.vote_after(verdict, self.spent(Instant::now()));
    }

    /// When the upstream's time is up.
    fn deadline(&self) -> Option<Instant> {
        let limit = self.call.timeout().filter(|_| self.call.outcome().is_none())?;
        match self.asked {
            Some(asked) => Some(asked + limit.saturating_sub(self.dial_time)),
            // A probe that nobody uses must make way for one that can tell.
            None => self.call.is_probe().then(|| self.call.began + limit),
        }
    }

    /// When to look again, or `Err` if the tunnel is to be cut.
    fn check(&mut self, now: Instant) -> Result<Option<Instant>, Cut> {
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            if self.asked.is_some() {
                self.call.status = 0;
                self.vote(Outcome::Timeout.into());
                return Err(Cut);
            }
            self.vote(Outcome::Ignored.into());
        }
        let idle_at = self.idle_timeout.map(|limit| self.last_moved + limit);
        if idle_at.is_some_and(|idle_at| idle_at <= now) {
            if self.asked.is_some() && !self.is_answered && self.abandoned.is_none() {
                self.vote(Outcome::Timeout.into());
            }
            return Err(Cut);
        }
        Ok(idle_at.into_iter().chain(self.deadline()).min())
    }
}

struct Cut;

impl Drop for Watch {
    fn drop(&mut self) {
        match self.asked {
            Some(_) if !self.is_answered => {
                _ = self.call.cancel(self.spent(self.abandoned.unwrap_or_else(Instant::now)))
            }
            _ => self.vote(Outcome::Ignored.into()),
        }
    }
}

/// Must be polled after the relay and in its task, since that is how it hears of a new deadline.
pub async fn until_cut(watch: &RefCell<Watch>) {
    let mut timer = pin!(sleep_until(Instant::now()));
    let mut is_set = false;
    poll_fn(|cx| {
        loop {
            let mut watch = watch.borrow_mut();
            // The idle limit only ever moves later, so the timer is left to ring early rather than reset on each read.
            let is_due_sooner = watch.deadline().is_some_and(|deadline| deadline < timer.deadline());
            if is_set && !is_due_sooner && timer.as_mut().poll(cx).is_pending() {
                return Poll::Pending;
            }
            match watch.check(Instant::now()) {
                Ok(Some(next)) => timer.as_mut().reset(next),
                Ok(None) => {
                    is_set = false;
                    return Poll::Pending;
                }
                Err(Cut) => return Poll::Ready(()),
            }
            is_set = true;
        }
    })
    .await;
}
