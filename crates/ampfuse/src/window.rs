//! Counts recent calls, and how many of them were bad.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::{Span, Tick};

/// Which calls are recent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Horizon {
    Time { window: Duration, buckets: u32 },
    LastCalls(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Count {
    pub calls: u64,
    pub bad: u64,
}

#[derive(Debug)]
pub(crate) enum Window {
    /// Holds only the buckets that saw a call, each with its number since the breaker's creation.
    Time { length: Span, buckets: u32, filled: VecDeque<(u64, Count)>, total: Count },
    /// Holds the serial numbers of the bad calls, so that any run of good ones is added in one step.
    LastCalls { length: u64, seen: u64, bad: VecDeque<u64> },
}

impl Window {
    pub fn new(horizon: Horizon) -> Self {
        match horizon {
            Horizon::Time { window, buckets } => {
                // Sized now, so that no success has to allocate.
                let filled = VecDeque::with_capacity(buckets as usize);
                Self::Time { length: window.into(), buckets, filled, total: Count::default() }
            }
            Horizon::LastCalls(length) => Self::LastCalls { length: length.into(), seen: 0, bad: VecDeque::new() },
        }
    }

    /// Adds `calls` calls that were all bad or all good, and returns what the window then holds.
    pub fn add(&mut self, now: Tick, calls: u64, are_bad: bool) -> Count {
        match self {
            Self::Time { length, buckets, filled, total } => {
                let current = bucket_at(now, *length, *buckets);
                while let Some((_, aged)) = filled.pop_front_if(|(number, _)| current - *number >= (*buckets).into()) {
                    total.calls -= aged.calls;
                    total.bad -= aged.bad;
                }
                let (_, mut bucket) = filled.pop_back_if(|(number, _)| *number == current).unwrap_or_default();
                for count in [&mut bucket, &mut *total] {
                    count.calls += calls;
                    count.bad += if are_bad { calls } else { 0 };
                }
                filled.push_back((current, bucket));
                *total
            }
            Self::LastCalls { length, seen, bad } => {
                if are_bad {
                    bad.extend(*seen..*seen + calls);
                }
                *seen += calls;
                while bad.pop_front_if(|serial| *seen - *serial > *length).is_some() {}
                Count { calls: (*seen).min(*length), bad: bad.len() as u64 }
            }
        }
    }

    /// What a fleet may add to other nodes' counts. The last calls of a node that is not active are too old for that.
    pub fn for_fleet(&mut self, now: Tick, is_active: bool) -> Count {
        if is_active || matches!(self, Self::Time { .. }) { self.add(now, 0, false) } else { Count::default() }
    }

    /// The first moment after `now` that belongs to another bucket.
    pub fn next_edge(&self, now: Tick) -> Tick {
        let Self::Time { length, buckets, .. } = *self else { return Tick::NEVER };
        let next = u128::from(bucket_at(now, length, buckets)) + 1;
        (next * u128::from(length.0)).div_ceil(buckets.into()).try_into().map_or(Tick::NEVER, Tick)
    }
}

/// Multiplies first, so that a length that does not divide by its buckets does not drift.
fn bucket_at(now: Tick, length: Span, buckets: u32) -> u64 {
    (u128::from(now.0) * u128::from(buckets) / u128::from(length.0)).try_into().unwrap_or(u64::MAX)
}
