//! The fast path: a thin front to the machine for an ordinary success on a closed breaker.
//!
//! It takes no lock, allocates nothing and, without a concurrency limit, writes no cache line that another thread
//! reads on the same path. It decides nothing. The machine publishes the terms on which it has nothing to say (a
//! [`Lane`]), and takes in the counts whenever it next runs. Whatever falls outside those terms goes to the machine.

mod seat;
mod stripes;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub(crate) use self::stripes::{Slot, Stripes};
use crate::Mode;
use crate::clock::{Clock, Span, Tick};
use crate::limits::Grant;
use crate::machine::{Role, Ticket};
use crate::sync::AtomicU64;

/// The terms on which calls may pass without the machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lane {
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

// The low bits of the gate's word. The generation is above them, and a word of zero means that there is no lane.
const IN_USE: u64 = 1;
const PRECISE: u64 = 2;
const OBSERVING: u64 = 4;
const FLAG_BITS: u32 = 3;

/// The published lane. A reader that races a change may mix two lanes' terms, each of which was true a moment apart.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Gate {
    word: AtomicU64,
    timeout: AtomicU64,
    concurrency: AtomicU64,
    ordinary: AtomicU64,
    until: AtomicU64,
}

impl Gate {
    pub fn publish(&self, lane: Option<Lane>) {
        let Some(lane) = lane else { return self.word.store(0, Release) };
        self.timeout.store(lane.timeout.0, Relaxed);
        self.concurrency.store(lane.concurrency.unwrap_or(0).into(), Relaxed);
        self.ordinary.store(lane.ordinary.0, Relaxed);
        self.until.store(lane.until.0, Relaxed);
        let flags = if lane.is_precise { PRECISE } else { 0 } | if lane.mode == Mode::Observe { OBSERVING } else { 0 };
        self.word.store(lane.generation << FLAG_BITS | flags | IN_USE, Release);
    }

    pub fn is_in_use(&self) -> bool {
        self.word.load(Relaxed) != 0
    }

    #[inline]
    pub fn admit(&self, clock: &Clock, stripes: &Stripes) -> Option<(Ticket, Slot)> {
        let word = self.word.load(Acquire);
        if word == 0 {
            return None;
        }
        let limit = self.concurrency.load(Relaxed) as u32;
        let slot = stripes.enter((limit != 0).then_some(limit))?;
        let ticket = Ticket {
            generation: word >> FLAG_BITS,
            started: clock.read(word & PRECISE != 0),
            role: Role::Voter,
            grant: Grant::fixed(Span(self.timeout.load(Relaxed))),
            mode: if word & OBSERVING != 0 { Mode::Observe } else { Mode::Enforce },
        };
        Some((ticket, slot))
    }

    /// Counts a success, unless the machine must see it.
    #[inline]
    pub fn succeed(&self, clock: &Clock, stripes: &Stripes, ticket: &Ticket, latency: Option<Span>) -> bool {
        let word = self.word.load(Acquire);
        if word == 0 || word >> FLAG_BITS != ticket.generation || !matches!(ticket.role, Role::Voter) {
            return false;
        }
        let now = clock.read(word & PRECISE != 0);
        let ordinary = Span(self.ordinary.load(Relaxed)).min(ticket.grant.timeout);
        let is_covered = latency.unwrap_or(now - ticket.started) <= ordinary && now.0 < self.until.load(Relaxed);
        if is_covered {
            stripes.succeed(now);
        }
        is_covered
    }
}
