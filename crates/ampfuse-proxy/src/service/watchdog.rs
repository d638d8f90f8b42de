//! Times out the response bodies whose callers have stopped reading.
//!
//! hyper does not poll such a body, so no timer inside it can fire. The watchdog therefore owns every relayed body of
//! its worker, and reaches them from outside at each sweep.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use http_body::SizeHint;
use slab::Slab;

use super::relayed::{NextFrame, RelayedBody};
use crate::error::ErrorKind;

#[derive(Default)]
pub(super) struct StallWatchdog(RefCell<Slab<Entry>>);

struct Entry {
    /// `None` once the watchdog has cut it.
    body: Option<Box<RelayedBody>>,
    /// For how long the caller has not asked for more.
    unread_for: Duration,
}

impl StallWatchdog {
    #[inline]
    pub fn watch(self: &Rc<Self>, body: Box<RelayedBody>) -> WatchedBody {
        let key = self.0.borrow_mut().insert(Entry { body: Some(body), unread_for: Duration::ZERO });
        WatchedBody { watchdog: self.clone(), key }
    }

    /// Drops each body whose caller has stayed away for its `idle_timeout`.
    pub fn sweep(&self, interval: Duration) {
        let mut entries = self.0.borrow_mut();
        for (_, Entry { body, unread_for }) in entries.iter_mut() {
            body.take_if(|body| {
                body.judge_if_period_is_over();
                !body.is_awaited() && body.idle_timeout().is_some_and(|limit| *unread_for >= limit)
            });
            // Added last, because the first sweep may come just after a read.
            *unread_for += interval;
        }
        entries.shrink_to_fit();
    }
}

/// The handle to a body that the watchdog owns.
pub struct WatchedBody {
    watchdog: Rc<StallWatchdog>,
    key: usize,
}

impl WatchedBody {
    #[inline]
    pub fn poll_frame(&self, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let entry = &mut self.watchdog.0.borrow_mut()[self.key];
        entry.unread_for = Duration::ZERO;
        match &mut entry.body {
            Some(body) => body.poll_frame(cx),
            None => Poll::Ready(Some(Err(ErrorKind::CallerSilent.because("the caller stopped reading")))),
        }
    }

    #[inline]
    pub fn is_end_stream(&self) -> bool {
        self.with(|body| body.is_end_stream()).unwrap_or(false)
    }

    pub fn size_hint(&self) -> SizeHint {
        self.with(|body| body.size_hint()).unwrap_or_default()
    }

    pub fn idle_timeout(&self) -> Option<Duration> {
        self.with(|body| body.idle_timeout())?
    }

    pub fn release_slot(&self) {
        self.with(RelayedBody::release_slot);
    }

    #[inline]
    fn with<T>(&self, act: impl FnOnce(&mut RelayedBody) -> T) -> Option<T> {
        self.watchdog.0.borrow_mut()[self.key].body.as_deref_mut().map(act)
    }
}

impl Drop for WatchedBody {
    #[inline]
    fn drop(&mut self) {
        self.watchdog.0.borrow_mut().remove(self.key);
    }
}
