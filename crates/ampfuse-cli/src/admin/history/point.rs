//! One step of a breaker's history, which is the difference between two readings of its lifetime counts.

use std::time::Duration;

use ampfuse::{Refusals, Snapshot, State};
use ampfuse_proxy::{BOUNDS_MICROS, Durations};

use crate::api::{Condition, Millis, Traffic};

/// What a breaker did in one step. It is small, since a busy breaker has 120 of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub step: u32,
    /// The worst state that it was in.
    pub state: State,
    /// The worst of the reasons for which it refused calls while it was closed.
    pub(super) refusing: Option<Condition>,
    pub success: u32,
    /// Timeouts included.
    pub failed: u32,
    pub refused: u32,
    /// The calls whose durations are summed in `total_ms`.
    timed: u32,
    total_ms: f32,
    /// The bucket of the histogram within which 99% of them ended.
    p99_bucket: u8,
    /// The highest timeout that was sampled, or zero if the timeout is off.
    timeout_ms: f32,
}

impl Point {
    pub fn mean(&self) -> Option<Duration> {
        (self.timed > 0).then(|| from_millis(self.total_ms / self.timed as f32))
    }

    /// `None` without calls, or beyond the last bucket.
    pub fn p99_within(&self) -> Option<Duration> {
        BOUNDS_MICROS.get(usize::from(self.p99_bucket)).filter(|_| self.timed > 0).copied().map(Duration::from_micros)
    }

    pub fn timeout(&self) -> Option<Duration> {
        (self.timeout_ms > 0.0).then(|| from_millis(self.timeout_ms))
    }

    pub(super) fn in_step(self, step: u32) -> Self {
        Self { step, ..self }
    }

    pub(super) fn merge(self, later: Self) -> Self {
        Self {
            state: if later.state == State::Closed || self.state == State::Open { self.state } else { later.state },
            refusing: self.refusing.into_iter().chain(later.refusing).min(),
            success: self.success.saturating_add(later.success),
            failed: self.failed.saturating_add(later.failed),
            refused: self.refused.saturating_add(later.refused),
            timed: self.timed.saturating_add(later.timed),
            total_ms: self.total_ms + later.total_ms,
            // If 99% of each step's calls are within this bucket, so are 99% of both together.
            p99_bucket: self.p99_bucket.max(later.p99_bucket),
            timeout_ms: self.timeout_ms.max(later.timeout_ms),
            step: later.step,
        }
    }
}

/// A point as the API shows it, over a period of `seconds`. `None` is a period with no calls.
pub fn traffic(point: Option<Point>, seconds: u32) -> Traffic {
    Traffic {
        seconds,
        success: point.map_or(0, |point| point.success.into()),
        failed: point.map_or(0, |point| point.failed.into()),
        refused: point.map_or(0, |point| point.refused.into()),
        mean_ms: point.and_then(|point| point.mean()).map(Millis),
        p99_within_ms: point.and_then(|point| point.p99_within()).map(Millis),
    }
}

fn from_millis(millis: f32) -> Duration {
    Duration::from_micros((f64::from(millis) * 1000.0).round() as u64)
}

/// A breaker's lifetime counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Totals {
    success: u64,
    failed: u64,
    refused: Refusals,
    openings: u64,
    durations: Durations,
}

impl Totals {
    pub(super) fn of(snapshot: &Snapshot, durations: Durations) -> Self {
        Self {
            success: snapshot.calls.success,
            failed: snapshot.calls.failure + snapshot.calls.timeout,
            refused: snapshot.refused,
            openings: snapshot.transitions.open,
            durations,
        }
    }

    pub(super) fn since(&self, before: &Self, snapshot: &Snapshot) -> Point {
        let growth = |now: u64, before: u64| u32::try_from(now.wrapping_sub(before)).unwrap_or(u32::MAX);
        let buckets = self.durations.buckets.iter().zip(before.durations.buckets).map(|(now, before)| now - before);
        let timed: u64 = buckets.clone().sum();
        let so_far = buckets.scan(0, |sum, count| {
            *sum += count;
            Some(*sum)
        });
        let reasons = [
            (Condition::AtLimit, self.refused.limit > before.refused.limit),
            (Condition::CoolingDown, self.refused.cooldown > before.refused.cooldown),
            (Condition::Ramping, self.refused.ramp > before.refused.ramp),
        ];
        Point {
            step: 0,
            refusing: reasons.into_iter().find_map(|(condition, has_grown)| has_grown.then_some(condition)),
            // An opening may have come and gone between two samples.
            state: if self.openings > before.openings { State::Open } else { snapshot.state },
            success: growth(self.success, before.success),
            failed: growth(self.failed, before.failed),
            refused: growth(self.refused.total(), before.refused.total()),
            timed: growth(timed, 0),
            total_ms: self.durations.sum_micros.wrapping_sub(before.durations.sum_micros) as f32 / 1000.0,
            p99_bucket: so_far.take_while(|sum| sum * 100 < timed * 99).count() as u8,
            timeout_ms: snapshot.timeout.map_or(0.0, |timeout| timeout.as_secs_f32() * 1000.0),
        }
    }
}
