//! `max_buffered`: one bound on all the memory that holds bodies for replay, for inspection and for keys.
//!
//! Memory belongs to the process, so the budget does too. A body that finds no room still streams through, and loses
//! only what the copy was for.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// The process's one budget. It has no limit until a configuration sets one.
pub static BUFFER_BUDGET: BufferBudget = BufferBudget::new(usize::MAX);

#[derive(Debug)]
pub struct BufferBudget {
    limit: AtomicUsize,
    used: AtomicUsize,
    overflows: AtomicU64,
    warned: Mutex<Option<Instant>>,
}

impl BufferBudget {
    const fn new(limit: usize) -> Self {
        let (used, overflows) = (AtomicUsize::new(0), AtomicU64::new(0));
        Self { limit: AtomicUsize::new(limit), used, overflows, warned: Mutex::new(None) }
    }

    /// Bytes that are held now.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// How many bodies have found no room.
    pub fn overflows(&self) -> u64 {
        self.overflows.load(Relaxed)
    }

    pub(crate) fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    /// An empty reservation.
    pub(crate) fn reserve(&'static self) -> Reservation {
        Reservation { budget: self, bytes: 0 }
    }

    #[cold]
    fn overflowed(&self) {
        self.overflows.fetch_add(1, Relaxed);
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        if warned.is_none_or(|at| at.elapsed() > BETWEEN_WARNINGS) {
            *warned = Some(Instant::now());
            let limit = self.limit.load(Relaxed);
            tracing::warn!(
                "max_buffered ({limit} bytes) is used up, so further bodies pass with no retry or inspection."
            );
        }
    }
}

/// A share of the budget, which is given back when this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: &'static BufferBudget,
    bytes: usize,
}

impl Reservation {
    /// Says whether there was room. If not, the reservation keeps its size.
    #[inline]
    pub fn resize(&mut self, bytes: usize) -> bool {
        let BufferBudget { limit, used, .. } = self.budget;
        if bytes > self.bytes {
            let grown = |used: usize| used.checked_add(bytes - self.bytes).filter(|&used| used <= limit.load(Relaxed));
            if used.fetch_update(Relaxed, Relaxed, grown).is_err() {
                self.budget.overflowed();
                return false;
            }
        } else if bytes < self.bytes {
            used.fetch_sub(self.bytes - bytes, Relaxed);
        }
        self.bytes = bytes;
        true
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_share_the_limit_and_give_their_room_back() {
        static BUDGET: BufferBudget = BufferBudget::new(100);
        let (mut first, mut second) = (BUDGET.reserve(), BUDGET.reserve());
        assert_eq!([first.resize(60), second.resize(40), second.resize(41)], [true, true, false]);
        assert_eq!((BUDGET.used(), BUDGET.overflows()), (100, 1));
        drop(first);
        assert!(second.resize(100));
    }
}
