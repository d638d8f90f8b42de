//! Holds back the calls of one credential after the upstream has told it, again and again, that it is over its quota.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::clock::{Span, Tick};

/// The rate-limited answers in a row that begin a cooldown.
const RUN: u32 = 10;
/// Where such answers are scattered among successes, runs arise by chance. A run must then be this many times the
/// longest that a success has ended, up to [`LONGEST_RUN`].
const TIMES_CHANCE: u32 = 4;
const LONGEST_RUN: u32 = 40;
const LONGEST_COOLDOWN: Span = Span::secs(120);
/// Without a wait from the upstream, each cooldown is twice the last, between these.
const FIRST_GUESS: Span = Span::millis(500);
const LONGEST_GUESS: Span = Span::secs(8);
/// A quota is forgotten this long after its last rate-limited answer, or after its cooldown.
const MEMORY: Span = Span::secs(60);
/// An endpoint logs at most one cooldown in this time, since thousands of credentials may be over their quotas.
const LOG_INTERVAL: Span = Span::secs(10);
/// For each endpoint. Calls of further quotas are not held back.
const MAX_QUOTAS: usize = 10_000;

/// An endpoint's quotas that have lately been exceeded, by a hash of the credential and the part.
#[derive(Debug, Default)]
pub(super) struct Quotas {
    /// Spares every call the lock while the table is empty.
    is_in_use: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Debug, Default)]
struct Table {
    quotas: HashMap<u64, Quota>,
    next_sweep: Tick,
    next_log: Tick,
}

#[derive(Debug, Default)]
struct Quota {
    run: u32,
    longest_by_chance: u32,
    /// The end of the cooldown, or else the time of the last rate-limited answer.
    until: Tick,
    last_guess: Span,
}

impl Quota {
    fn is_spent(&self) -> bool {
        self.run >= (self.longest_by_chance * TIMES_CHANCE).clamp(RUN, LONGEST_RUN)
    }
}

impl Quotas {
    pub fn is_empty(&self) -> bool {
        !self.is_in_use.load(Relaxed)
    }

    /// What is left of this quota's cooldown, if it has one.
    pub fn cooldown(&self, key: u64, now: Tick) -> Option<Duration> {
        let mut table = self.table();
        if table.next_sweep <= now {
            table.next_sweep = now + Span::secs(1);
            table.quotas.retain(|_, quota| now - quota.until < MEMORY);
            self.is_in_use.store(!table.quotas.is_empty(), Relaxed);
        }
        table.quotas.get(&key).filter(|quota| now < quota.until).map(|quota| (quota.until - now).duration())
    }

    /// Returns the length of a cooldown that this begins, if it is time to log one.
    pub fn note_limited(&self, key: u64, now: Tick, requested: Option<Duration>) -> Option<Duration> {
        let Table { quotas, next_log, .. } = &mut *self.table();
        if quotas.len() >= MAX_QUOTAS && !quotas.contains_key(&key) {
            return None;
        }
        self.is_in_use.store(true, Relaxed);
        let quota = quotas.entry(key).or_default();
        quota.run = quota.run.saturating_add(1);
        let wait = match requested.filter(|wait| !wait.is_zero()) {
            _ if !quota.is_spent() => Span(0),
            Some(wait) => Span::from(wait).min(LONGEST_COOLDOWN),
            // A call that was in flight when the cooldown began is no reason for a longer one.
            None if now < quota.until => Span(0),
            None => {
                quota.last_guess = quota.last_guess.times(2.0).clamp(FIRST_GUESS, LONGEST_GUESS);
                quota.last_guess
            }
        };
        let has_begun = quota.until <= now && wait > Span(0);
        quota.until = quota.until.max(now + wait);
        (has_begun && *next_log <= now).then(|| {
            *next_log = now + LOG_INTERVAL;
            wait.duration()
        })
    }

    pub fn note_success(&self, key: u64, now: Tick) {
        // A success during a cooldown was sent before it, and does not show that the quota is back.
        if let Some(quota) = self.table().quotas.get_mut(&key).filter(|quota| quota.until <= now) {
            quota.longest_by_chance = if quota.is_spent() { 0 } else { quota.longest_by_chance.max(quota.run) };
            (quota.run, quota.last_guess) = (0, Span(0));
        }
    }

    pub fn clear(&self) {
        self.table().quotas.clear();
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
