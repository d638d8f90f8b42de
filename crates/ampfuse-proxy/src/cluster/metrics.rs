//! What the sidecar counts for a breaker, beyond the engine's own counts.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// The upper bounds of the histogram's buckets, in microseconds. One more bucket holds the rest.
pub const BOUNDS_MICROS: [u64; 15] = [
    1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
    10_000_000, 30_000_000, 60_000_000,
];

#[derive(Debug)]
pub struct Metrics {
    /// One for each worker, so that a call writes no shared cache line.
    durations: Box<[WorkerDurations]>,
    pub retries: AtomicU64,
    pub fallbacks: AtomicU64,
    short_circuits: Mutex<BTreeMap<String, u64>>,
}

#[derive(Debug, Default)]
#[repr(C, align(64))]
struct WorkerDurations {
    sum_micros: AtomicU64,
    buckets: [AtomicU64; BOUNDS_MICROS.len() + 1],
}

/// The durations of all calls so far. The buckets are not cumulative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Durations {
    pub sum_micros: u64,
    pub buckets: [u64; BOUNDS_MICROS.len() + 1],
}

impl Metrics {
    pub fn new(workers: usize) -> Self {
        Self {
            durations: std::iter::repeat_with(WorkerDurations::default).take(workers).collect(),
            retries: AtomicU64::new(0),
            fallbacks: AtomicU64::new(0),
            short_circuits: Mutex::default(),
        }
    }

    /// Only `worker` itself may call this: with one writer, a load and a store do for an atomic addition.
    #[inline]
    pub fn observe(&self, worker: usize, duration: Duration) {
        let add = |counter: &AtomicU64, amount| counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
        let (own, micros) = (&self.durations[worker], duration.as_micros() as u64);
        add(&own.sum_micros, micros);
        add(&own.buckets[BOUNDS_MICROS.iter().take_while(|&&bound| micros > bound).count()], 1);
    }

    pub fn count_retry(&self) {
        self.retries.fetch_add(1, Relaxed);
    }

    pub fn count_fallback(&self) {
        self.fallbacks.fetch_add(1, Relaxed);
    }

    pub fn durations(&self) -> Durations {
        let mut total = Durations::default();
        for worker in &self.durations {
            total.sum_micros += worker.sum_micros.load(Relaxed);
            total.buckets.iter_mut().zip(&worker.buckets).for_each(|(sum, count)| *sum += count.load(Relaxed));
        }
        total
    }

    /// Counts a refusal while not closed, of a request with a flag that the configuration knows.
    ///
    /// The base graph's count is the rest of the engine's refusals, so that the usual refusal takes no second lock.
    pub fn short_circuit(&self, flag: &str) {
        *self.short_circuits.lock().unwrap_or_else(PoisonError::into_inner).entry(flag.to_owned()).or_default() += 1;
    }

    pub fn short_circuits(&self) -> BTreeMap<String, u64> {
        self.short_circuits.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
