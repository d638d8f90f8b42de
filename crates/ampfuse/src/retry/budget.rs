//! Keeps retries to a share of first attempts, so that they cannot multiply the load on a failing upstream.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::clock::{Clock, Tick};
use crate::window::{Horizon, Window};

const WINDOW: Duration = Duration::from_secs(10);
/// Allowed on top of the percentage, so that a quiet caller can retry at all.
const FREE_RETRIES: u64 = 10 * WINDOW.as_secs();

#[derive(Debug)]
pub(super) struct Budget {
    clock: Clock,
    /// First attempts that the window has yet to take in, so that a call with no retry takes no lock.
    uncounted: AtomicU64,
    /// When the window's current bucket ends, to which those attempts belong.
    bucket_ends: AtomicU64,
    /// Recent attempts, whose `bad` count is the retries among them, and when they were last brought up to date.
    attempts: Mutex<(Window, Tick)>,
}

impl Budget {
    pub fn new(clock: Clock) -> Self {
        let attempts = Mutex::new((Window::new(Horizon::Time { window: WINDOW, buckets: 10 }), Tick(0)));
        Self { clock, uncounted: 0.into(), bucket_ends: 0.into(), attempts }
    }

    #[inline]
    pub fn count_first_attempt(&self) {
        if self.clock.read(false).0 < self.bucket_ends.load(Relaxed) {
            self.uncounted.fetch_add(1, Relaxed);
        } else {
            self.with_attempts(|attempts, now| attempts.add(now, 1, false));
        }
    }

    /// Takes one retry, if that keeps them within `percent` of first attempts.
    pub fn spend(&self, percent: u32) -> bool {
        self.with_attempts(|attempts, now| {
            let recent = attempts.add(now, 0, false);
            let allowed = (recent.calls - recent.bad) * u64::from(percent) / 100 + FREE_RETRIES;
            attempts.add(now, (recent.bad < allowed).into(), true);
            recent.bad < allowed
        })
    }

    fn with_attempts<T>(&self, act: impl FnOnce(&mut Window, Tick) -> T) -> T {
        let (attempts, updated) = &mut *self.attempts.lock().unwrap_or_else(PoisonError::into_inner);
        attempts.add(*updated, self.uncounted.swap(0, Relaxed), false);
        // Read under the lock, so that the window never sees time run backwards.
        *updated = self.clock.read(false);
        self.bucket_ends.store(attempts.next_edge(*updated).0, Relaxed);
        act(attempts, *updated)
    }
}
