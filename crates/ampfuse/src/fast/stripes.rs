//! Counts of successes and of calls in flight, spread over cache lines.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::thread::{STRIPES, ThreadStripe};
use crate::clock::Tick;
use crate::machine::Load;
use crate::sync::AtomicU64;

/// Where a call in flight is counted, and so where it must be counted out.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Slot {
    Striped,
    /// Admitted under a concurrency limit, which needs one count that all threads agree on.
    Limited,
    /// Would have been refused, but for observe mode, so it uses up none of the limit.
    Shadow,
}

/// These only ever grow.
#[derive(Debug, Default)]
struct Counts {
    entered: AtomicU64,
    left: AtomicU64,
    succeeded: AtomicU64,
}

#[derive(Debug, Default)]
#[repr(align(64))]
struct Stripe {
    owner: Counts,
    guests: Counts,
    last_success: AtomicU64,
    /// A stream may end on another thread than it began, so only the wrapping sum over all stripes means anything.
    streaming: AtomicU64,
}

#[derive(Debug, Default)]
pub(crate) struct Stripes {
    stripes: [Stripe; STRIPES],
    limited: AtomicU64,
    shadows: AtomicU64,
    /// Calls that have failed, and whose permits are still held.
    failed: AtomicU64,
}

impl Stripes {
    /// Counts a call in, unless that would pass `limit`.
    #[inline]
    pub fn enter(&self, limit: Option<u32>) -> Option<Slot> {
        match limit {
            Some(limit) => self.enter_limited(limit),
            None => {
                self.increment(|counts| &counts.entered);
                Some(Slot::Striped)
            }
        }
    }

    fn enter_limited(&self, limit: u32) -> Option<Slot> {
        // Calls from before the limit was set use it up too.
        let room = u64::from(limit).saturating_sub(self.striped_in_flight());
        self.limited.fetch_update(AcqRel, Acquire, |taken| (taken < room).then_some(taken + 1)).ok()?;
        Some(Slot::Limited)
    }

    pub fn enter_as_shadow(&self) -> Slot {
        self.shadows.fetch_add(1, Relaxed);
        Slot::Shadow
    }

    #[inline]
    pub fn leave(&self, slot: Slot) {
        match slot {
            Slot::Striped => _ = self.increment(|counts| &counts.left),
            Slot::Limited => _ = self.limited.fetch_sub(1, Release),
            Slot::Shadow => _ = self.shadows.fetch_sub(1, Relaxed),
        }
    }

    pub fn note_failure(&self) {
        self.failed.fetch_add(1, Relaxed);
    }

    pub fn forget_failure(&self) {
        self.failed.fetch_sub(1, Relaxed);
    }

    #[inline]
    pub fn succeed(&self, now: Tick) {
        self.increment(|counts| &counts.succeeded).last_success.store(now.0, Relaxed);
    }

    /// A good answer has begun. `at` is when, unless the machine has been told.
    pub fn begin_stream(&self, at: Option<Tick>) {
        let stripe = self.stripe(ThreadStripe::current());
        stripe.streaming.fetch_add(1, Relaxed);
        at.inspect(|at| stripe.last_success.store(at.0, Relaxed));
    }

    pub fn end_stream(&self) {
        self.stripe(ThreadStripe::current()).streaming.fetch_sub(1, Relaxed);
    }

    /// How many successes there have ever been, and when the latest good answer was.
    pub fn successes(&self) -> (u64, Tick) {
        let total = self.sum(|counts| &counts.succeeded);
        (total, Tick(self.stripes.iter().fold(0, |latest, stripe| latest.max(stripe.last_success.load(Relaxed)))))
    }

    pub fn load(&self) -> Load {
        let sum = self.stripes.iter().fold(0_u64, |sum, stripe| sum.wrapping_add(stripe.streaming.load(Relaxed)));
        // The sum is negative if a stream's end was read and its beginning was not.
        let (streaming, in_flight) = (sum.cast_signed().max(0).cast_unsigned(), self.admitted());
        Load { in_flight, streaming, pending: in_flight.saturating_sub(streaming + self.failed.load(Relaxed)) }
    }

    /// The calls in flight that a concurrency limit counts.
    pub fn admitted(&self) -> u64 {
        self.striped_in_flight() + self.limited.load(Relaxed)
    }

    pub fn in_flight(&self) -> u64 {
        self.admitted() + self.shadows.load(Relaxed)
    }

    fn striped_in_flight(&self) -> u64 {
        // Departures are read first, so that each one's arrival is seen too.
        let left = self.sum(|counts| &counts.left);
        self.sum(|counts| &counts.entered).saturating_sub(left)
    }

    fn sum(&self, which: impl Fn(&Counts) -> &AtomicU64) -> u64 {
        self.stripes.iter().map(|stripe| which(&stripe.owner).load(Acquire) + which(&stripe.guests).load(Acquire)).sum()
    }

    #[inline]
    fn increment(&self, which: impl FnOnce(&Counts) -> &AtomicU64) -> &Stripe {
        let thread = ThreadStripe::current();
        let stripe = self.stripe(thread);
        if thread.is_owner {
            let count = which(&stripe.owner);
            count.store(count.load(Relaxed) + 1, Release);
        } else {
            which(&stripe.guests).fetch_add(1, Release);
        }
        stripe
    }

    #[inline]
    fn stripe(&self, thread: ThreadStripe) -> &Stripe {
        &self.stripes[usize::from(thread.stripe) % STRIPES]
    }
}
