//! The last 15 minutes of every breaker, so that the dashboard has them as soon as it opens.
//!
//! Once a second, each breaker's counts are compared with the last ones. The difference is added to two series of
//! 60 steps, one fine and one coarse. A step in which a closed breaker saw no call is not stored.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use ampfuse::{Snapshot, State};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::state::meters::{BOUNDS_MICROS, Durations};
use crate::state::{Breakers, Watched};

pub const STEPS: u32 = 60;
/// How many of the fine steps count as recent.
const RECENT_STEPS: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    TwoMinutes,
    FifteenMinutes,
}

impl Scale {
    pub fn step_seconds(self) -> u32 {
        match self {
            Self::TwoMinutes => 2,
            Self::FifteenMinutes => 15,
        }
    }
}

/// What a breaker did in one step. It is small, since a busy breaker has 120 of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub step: u32,
    /// The worst state that it was in.
    pub state: State,
    pub success: u32,
    /// Timeouts included.
    pub failed: u32,
    pub refused: u32,
    /// The calls whose durations are summed in `total_ms`.
    timed: u32,
    total_ms: f32,
    /// The bucket of the histogram within which 99% of them ended.
    p99_bucket: u8,
    /// The highest that was sampled, or zero for none.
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

    fn followed_by(self, later: Self) -> Self {
        Self {
            state: if later.state == State::Closed || self.state == State::Open { self.state } else { later.state },
            success: self.success.saturating_add(later.success),
            failed: self.failed.saturating_add(later.failed),
            refused: self.refused.saturating_add(later.refused),
            timed: self.timed.saturating_add(later.timed),
            total_ms: self.total_ms + later.total_ms,
            // A bound on each part is a bound on the whole.
            p99_bucket: self.p99_bucket.max(later.p99_bucket),
            timeout_ms: self.timeout_ms.max(later.timeout_ms),
            step: later.step,
        }
    }
}

fn from_millis(millis: f32) -> Duration {
    Duration::from_micros((f64::from(millis) * 1000.0).round() as u64)
}

/// A breaker's lifetime counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Totals {
    success: u64,
    failed: u64,
    refused: u64,
    openings: u64,
    durations: Durations,
}

impl Totals {
    fn of(snapshot: &Snapshot, durations: Durations) -> Self {
        Self {
            success: snapshot.calls.success,
            failed: snapshot.calls.failure + snapshot.calls.timeout,
            refused: snapshot.refused.total(),
            openings: snapshot.transitions.open,
            durations,
        }
    }

    fn since(&self, before: &Self, snapshot: &Snapshot) -> Point {
        let growth = |now: u64, before: u64| u32::try_from(now.wrapping_sub(before)).unwrap_or(u32::MAX);
        let buckets = self.durations.buckets.iter().zip(before.durations.buckets).map(|(now, before)| now - before);
        let timed: u64 = buckets.clone().sum();
        let so_far = buckets.scan(0, |sum, count| {
            *sum += count;
            Some(*sum)
        });
        Point {
            step: 0,
            // An opening may have come and gone between two samples.
            state: if self.openings > before.openings { State::Open } else { snapshot.state },
            success: growth(self.success, before.success),
            failed: growth(self.failed, before.failed),
            refused: growth(self.refused, before.refused),
            timed: growth(timed, 0),
            total_ms: self.durations.sum_micros.wrapping_sub(before.durations.sum_micros) as f32 / 1000.0,
            p99_bucket: so_far.take_while(|sum| sum * 100 < timed * 99).count() as u8,
            timeout_ms: snapshot.timeout.map_or(0.0, |timeout| timeout.as_secs_f32() * 1000.0),
        }
    }
}

#[derive(Debug, Default)]
struct Track {
    /// A breaker that was dropped and made again under the same name counts from nothing.
    of: Weak<Watched>,
    totals: Totals,
    fine: VecDeque<Point>,
    coarse: VecDeque<Point>,
}

impl Track {
    fn advance(&mut self, second: u32, news: Option<Point>) {
        for (series, scale) in [(&mut self.fine, Scale::TwoMinutes), (&mut self.coarse, Scale::FifteenMinutes)] {
            let step = second / scale.step_seconds();
            series.drain(..series.partition_point(|point| point.step + STEPS <= step));
            match (news.map(|news| Point { step, ..news }), series.back_mut()) {
                (Some(news), Some(last)) if last.step == step => *last = last.followed_by(news),
                (Some(news), _) => series.push_back(news),
                (None, Some(_)) => {}
                (None, None) => series.shrink_to_fit(),
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Samples {
    /// The latest second that was sampled, counted from 0 at start-up.
    second: u32,
    tracks: HashMap<Arc<str>, Track>,
}

impl Samples {
    /// How much of the time since start-up has been sampled.
    pub fn seconds(&self) -> u32 {
        self.second + 1
    }

    /// The step that is being filled.
    pub fn latest_step(&self, scale: Scale) -> u32 {
        self.second / scale.step_seconds()
    }

    /// Oldest first.
    pub fn points(&self, name: &str, scale: Scale) -> impl DoubleEndedIterator<Item = Point> {
        let series = self.tracks.get(name).map(|track| match scale {
            Scale::TwoMinutes => &track.fine,
            Scale::FifteenMinutes => &track.coarse,
        });
        series.into_iter().flatten().copied()
    }

    /// The last ten seconds or so as one point, unless nothing happened, and how many seconds that is.
    pub fn recent(&self, name: &str) -> (Option<Point>, u32) {
        let first = (self.latest_step(Scale::TwoMinutes) + 1).saturating_sub(RECENT_STEPS);
        let points = self.points(name, Scale::TwoMinutes).rev().take_while(|point| point.step >= first);
        let sum = points.reduce(|later, earlier| earlier.followed_by(later));
        (sum, self.seconds() - first * Scale::TwoMinutes.step_seconds())
    }

    fn take(&mut self, second: u32, breakers: &[Arc<Watched>]) {
        self.second = second;
        let mut before = std::mem::take(&mut self.tracks);
        self.tracks.reserve(before.len());
        for watched in breakers {
            // This also makes a breaker that nobody calls announce the end of its wait or of its force.
            let snapshot = watched.breaker.snapshot();
            let totals = Totals::of(&snapshot, watched.meters.durations());
            let kept = before.remove(&snapshot.name).filter(|track| track.of.as_ptr() == Arc::as_ptr(watched));
            let last = kept.as_ref().map(|track| track.totals).unwrap_or_default();
            let news = (totals != last || snapshot.state != State::Closed).then(|| totals.since(&last, &snapshot));
            if let Some(mut track) =
                kept.or_else(|| news.map(|_| Track { of: Arc::downgrade(watched), ..Track::default() }))
            {
                track.totals = totals;
                track.advance(second, news);
                self.tracks.insert(snapshot.name, track);
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct History(Mutex<Samples>);

impl History {
    pub fn samples(&self) -> MutexGuard<'_, Samples> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Samples until dropped.
    pub async fn record(&self, breakers: &Breakers) {
        let period = Duration::from_secs(1);
        let first = Instant::now() + period;
        let mut ticks = interval_at(first, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let second = (ticks.tick().await - first).as_secs() as u32;
            self.samples().take(second, &breakers.all());
        }
    }
}

#[cfg(test)]
mod tests;
