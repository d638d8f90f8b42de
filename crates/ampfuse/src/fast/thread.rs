//! Gives each thread its place in the stripes of every breaker.
//!
//! A locked increment costs as much as all the rest of the fast path. So the first threads to come each own a stripe,
//! and count with a plain load and store. Later ones are guests, spread over the stripes, and increment atomically.
//! A thread that ends gives up its stripe.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

pub(super) const STRIPES: usize = u8::BITS as usize;

#[derive(Clone, Copy)]
pub(super) struct ThreadStripe {
    pub stripe: u8,
    pub is_owner: bool,
}

/// A bit for each stripe that has an owner.
static OWNED: AtomicU8 = AtomicU8::new(0);
static GUESTS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static CURRENT: Cell<Option<ThreadStripe>> = const { Cell::new(None) };
    static RELEASE_AT_EXIT: ReleaseOnExit = const { ReleaseOnExit };
}

impl ThreadStripe {
    #[inline]
    pub fn current() -> Self {
        CURRENT.get().unwrap_or_else(Self::take)
    }

    #[cold]
    fn take() -> Self {
        // Loom's threads all run on one real thread, so none of them may own a stripe.
        let may_own = !cfg!(test) && RELEASE_AT_EXIT.try_with(|_| ()).is_ok();
        let claim_first_free = |owned: u8| (may_own && owned != u8::MAX).then(|| owned | (owned + 1));
        let thread = match OWNED.fetch_update(Acquire, Relaxed, claim_first_free) {
            Ok(owned) => Self { stripe: owned.trailing_ones() as u8, is_owner: true },
            Err(_) => Self { stripe: (GUESTS.fetch_add(1, Relaxed) % STRIPES) as u8, is_owner: false },
        };
        CURRENT.set(Some(thread));
        thread
    }
}

struct ReleaseOnExit;

impl Drop for ReleaseOnExit {
    fn drop(&mut self) {
        if let Some(ThreadStripe { stripe, is_owner: true }) = CURRENT.get() {
            // Other thread-locals' destructors may still make calls.
            CURRENT.set(Some(ThreadStripe { stripe, is_owner: false }));
            OWNED.fetch_and(!(1 << stripe), Release);
        }
    }
}
