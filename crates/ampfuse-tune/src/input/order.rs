//! Puts calls in the order in which they began.

use std::collections::BTreeMap;

use crate::call::{Call, MINUTE, Micros};

/// How far out of order a line may be.
pub const TOLERANCE: Micros = 10 * MINUTE;

/// A bucket spans about a second. Sorting each by itself stays in the cache, and takes linear time in all.
const BUCKET_BITS: u32 = 20;
/// The calls that the buckets may hold, which take 64 MiB. A denser log gets less than [`TOLERANCE`].
const MAX_CAPACITY: usize = (64 << 20) / size_of::<Call>();

#[derive(Debug, Default)]
pub struct Sorter {
    buckets: BTreeMap<u64, Vec<Call>>,
    capacity: usize,
    released_until: Micros,
}

impl Sorter {
    /// No call that began before this can be put in order any more.
    pub fn floor(&self) -> Micros {
        self.released_until
    }

    pub fn insert(&mut self, call: Call) {
        let bucket = self.buckets.entry(call.start >> BUCKET_BITS).or_default();
        let before = bucket.capacity();
        if bucket.len() == before {
            // Doubling would waste up to half of the room.
            bucket.reserve_exact(before / 4 + 16);
        }
        bucket.push(call);
        self.capacity += bucket.capacity() - before;
    }

    /// Hands over the buckets that end before `horizon`, and any more that it takes to stay within the capacity.
    pub fn release_before(&mut self, horizon: Micros, mut take: impl FnMut(Call)) {
        while let Some(first) = self.buckets.first_entry()
            && (*first.key() < horizon >> BUCKET_BITS || self.capacity > MAX_CAPACITY)
        {
            let mut calls = first.remove();
            self.capacity -= calls.capacity();
            calls.sort_by_key(|call| call.start);
            self.released_until = calls.last().map_or(self.released_until, |call| call.start);
            calls.into_iter().for_each(&mut take);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::LoggedOutcome;

    #[test]
    fn a_dense_log_is_released_early_and_still_in_order() {
        let (mut sorter, mut released) = (Sorter::default(), 0);
        let total = MAX_CAPACITY as u64 + 100_000;
        for start in 0..total {
            sorter.insert(Call::at(start * 10, LoggedOutcome::Success));
        }
        sorter.release_before(0, |call| {
            assert_eq!(call.start, released * 10);
            released += 1;
        });
        assert!(sorter.capacity <= MAX_CAPACITY && released < total / 4, "{released}");
        assert_eq!(sorter.floor(), (released - 1) * 10);
    }
}
