//! Tells the failure of one part from a failure of the whole.
//!
//! A whole, such as an endpoint, remembers the last 16 of its parts to fail, and their further failures count only
//! against them. When another part fails while at least four are remembered, that failure counts against the whole too.
//! So a few broken parts never open the whole, however many calls they have, and an outage of many is seen just four
//! calls late.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const PARTS_REMEMBERED: usize = 16;
const PARTS_EXCUSED: usize = 4;
/// A part's failure is forgotten after this many successes of the whole, so that unrelated ones do not add up.
const SUCCESSES_TO_FORGET: u64 = 20;

#[derive(Debug, Default)]
pub(super) struct Spread {
    /// Spares a success the lock while no part has failed lately.
    has_failures: AtomicBool,
    recent: Mutex<Recent>,
}

#[derive(Debug, Default)]
struct Recent {
    successes: u64,
    /// Oldest first, each with the count of successes at its latest failure.
    failed: VecDeque<(Arc<str>, u64)>,
}

impl Spread {
    /// Notes a failure of `part`, and says whether it counts against the whole.
    pub fn note_failure(&self, part: &Arc<str>) -> bool {
        let Recent { successes, failed } = &mut *self.recent();
        let before = failed.len();
        failed.retain(|(other, _)| other != part);
        let is_spreading = failed.len() == before && before >= PARTS_EXCUSED;
        if failed.len() == PARTS_REMEMBERED {
            failed.pop_front();
        }
        failed.push_back((part.clone(), *successes));
        self.has_failures.store(true, Relaxed);
        is_spreading
    }

    pub fn note_success(&self) {
        if self.has_failures.load(Relaxed) {
            let Recent { successes, failed } = &mut *self.recent();
            *successes += 1;
            failed.retain(|(_, then)| *successes - then < SUCCESSES_TO_FORGET);
            self.has_failures.store(!failed.is_empty(), Relaxed);
        }
    }

    pub fn forget(&self) {
        self.recent().failed.clear();
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
