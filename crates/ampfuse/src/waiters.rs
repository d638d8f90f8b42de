//! The tasks and threads that wait for a breaker to change. None of this needs a runtime.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use crate::Breaker;

/// A breaker's list of wakers, which it wakes and empties at each event.
#[derive(Debug, Default)]
pub(crate) struct Waiters(Mutex<BTreeMap<u64, Waker>>);

impl Waiters {
    pub fn wake_all(&self) {
        let woken = std::mem::take(&mut *self.lock());
        woken.into_values().for_each(Waker::wake);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Waker>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One place in a breaker's [`Waiters`], given up when it is dropped.
#[derive(Debug)]
pub(crate) struct Waiter {
    breaker: Breaker,
    id: u64,
}

impl Waiter {
    pub fn new(breaker: Breaker) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { breaker, id: NEXT_ID.fetch_add(1, Relaxed) }
    }

    /// Wakes `waker` at the next event. Call it before looking at the breaker, or an event in between would be missed.
    pub fn register(&mut self, waker: &Waker) {
        // The old waker is dropped after the lock, since dropping it may drop a task that holds another waiter.
        let _replaced = self.breaker.waiters().lock().insert(self.id, waker.clone());
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let _removed = self.breaker.waiters().lock().remove(&self.id);
    }
}
