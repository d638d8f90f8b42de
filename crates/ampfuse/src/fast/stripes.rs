//! Counts of successes and of calls in flight, spread over cache lines. The striped counts only ever grow.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::seat::{STRIPES, Seat};
use crate::clock::Tick;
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

#[derive(Debug, Default)]
struct Counts {
    entered: AtomicU64,
    left: AtomicU64,
    succeeded: AtomicU64,
    last_success: AtomicU64,
}

#[derive(Debug, Default)]
#[repr(align(64))]
struct Stripe {
    owner: Counts,
    guests: Counts,
}

#[derive(Debug, Default)]
pub(crate) struct Stripes {
    stripes: [Stripe; STRIPES],
    limited: AtomicU64,
    shadows: AtomicU64,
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

    #[inline]
    pub fn succeed(&self, now: Tick) {
        self.increment(|counts| &counts.succeeded).last_success.store(now.0, Relaxed);
    }

    /// How many successes there have ever been, and when the latest was.
    pub fn successes(&self) -> (u64, Tick) {
        self.all().fold((0, Tick(0)), |(total, latest), counts| {
            (total + counts.succeeded.load(Acquire), latest.max(Tick(counts.last_success.load(Relaxed))))
        })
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
        let left: u64 = self.all().map(|counts| counts.left.load(Acquire)).sum();
        self.all().map(|counts| counts.entered.load(Acquire)).sum::<u64>().saturating_sub(left)
    }

    fn all(&self) -> impl Iterator<Item = &Counts> {
        self.stripes.iter().flat_map(|stripe| [&stripe.owner, &stripe.guests])
    }

    #[inline]
    fn increment(&self, which: impl FnOnce(&Counts) -> &AtomicU64) -> &Counts {
        let seat = Seat::current();
        let stripe = &self.stripes[usize::from(seat.stripe) % STRIPES];
        if seat.is_owner {
            let count = which(&stripe.owner);
            count.store(count.load(Relaxed) + 1, Release);
            &stripe.owner
        } else {
            which(&stripe.guests).fetch_add(1, Release);
            &stripe.guests
        }
    }
}
