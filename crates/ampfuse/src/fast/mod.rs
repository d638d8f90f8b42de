//! The fast path, for an ordinary success on a closed breaker.
//!
//! It takes no lock, allocates nothing and, without a concurrency limit, writes no cache line that another thread
//! reads on the same path. It decides nothing. The machine publishes the conditions under which it need not see a call
//! (a [`FastPath`]), and takes in the counts whenever it next runs. Every other call goes to the machine.

mod stripes;
mod thread;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub(crate) use self::stripes::{Slot, Stripes};
use crate::Mode;
use crate::clock::{Clock, Span, Tick};
use crate::machine::{Admission, Role};
use crate::sync::AtomicU64;

/// The conditions under which calls may pass without the machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FastPath {
    pub generation: u64,
    pub mode: Mode,
    /// Whether some limit is too short for the coarse clock.
    pub is_precise: bool,
    pub timeout: Span,
    pub concurrency: Option<u32>,
    /// The machine wants to see any success slower than this.
    pub ordinary: Span,
    /// The next bucket edge. The machine must take in the counts before any later success.
    pub until: Tick,
}

/// The most that the coarse clock is taken to be behind: two ticks of the slowest kernels.
const COARSE_LAG: Span = Span::millis(20);

// The low bits of `Published::word`. The generation is above them, and a word of zero means that the fast path is off.
const IN_USE: u64 = 1;
const PRECISE: u64 = 2;
const OBSERVING: u64 = 4;
const FLAG_BITS: u32 = 3;

/// A [`FastPath`] in atomics. A reader that races a change may mix old and new values, which were true a moment apart.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Published {
    word: AtomicU64,
    timeout: AtomicU64,
    concurrency: AtomicU64,
    ordinary: AtomicU64,
    until: AtomicU64,
}

impl Published {
    pub fn publish(&self, path: Option<FastPath>) {
        let Some(path) = path else { return self.word.store(0, Release) };
        self.timeout.store(path.timeout.0, Relaxed);
        self.concurrency.store(path.concurrency.unwrap_or(0).into(), Relaxed);
        self.ordinary.store(path.ordinary.0, Relaxed);
        self.until.store(path.until.0, Relaxed);
        let flags = if path.is_precise { PRECISE } else { 0 } | if path.mode == Mode::Observe { OBSERVING } else { 0 };
        self.word.store(path.generation << FLAG_BITS | flags | IN_USE, Release);
    }

    pub fn is_in_use(&self) -> bool {
        self.word.load(Relaxed) != 0
    }

    /// Whether [`admit`](Self::admit) would admit a call now.
    pub fn has_room(&self, stripes: &Stripes) -> bool {
        let limit = self.concurrency.load(Relaxed);
        self.is_in_use() && (limit == 0 || stripes.admitted() < limit)
    }

    #[inline]
    pub fn admit(&self, clock: &Clock, stripes: &Stripes) -> Option<(Admission, Slot)> {
        let word = self.word.load(Acquire);
        if word == 0 {
            return None;
        }
        let limit = self.concurrency.load(Relaxed) as u32;
        let slot = stripes.enter((limit != 0).then_some(limit))?;
        let admission = Admission {
            generation: word >> FLAG_BITS,
            started: clock.read(word & PRECISE != 0),
            role: Role::Ordinary,
            timeout: Span(self.timeout.load(Relaxed)),
            mode: if word & OBSERVING != 0 { Mode::Observe } else { Mode::Enforce },
        };
        Some((admission, slot))
    }

    /// The time now, if the machine need not see a good answer that took `latency`, or the time since its admission.
    #[inline]
    pub fn covers(&self, clock: &Clock, admission: &Admission, latency: Option<Span>) -> Option<Tick> {
        let word = self.word.load(Acquire);
        if word == 0 || word >> FLAG_BITS != admission.generation || !matches!(admission.role, Role::Ordinary) {
            return None;
        }
        let (ordinary, until) =
            (Span(self.ordinary.load(Relaxed)).min(admission.timeout), Tick(self.until.load(Relaxed)));
        let is_covered = |now: Tick| latency.unwrap_or(now - admission.started) <= ordinary && now < until;
        let coarse = clock.read(false);
        if word & PRECISE == 0 {
            return is_covered(coarse).then_some(coarse);
        }
        // Most calls are so far from every limit that the cheaper clock settles it.
        if is_covered(coarse + COARSE_LAG) { Some(coarse) } else { Some(clock.now()).filter(|now| is_covered(*now)) }
    }
}
