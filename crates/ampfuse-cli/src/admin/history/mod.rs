//! The last 15 minutes of every breaker, so that the dashboard has them as soon as it opens.
//!
//! Once a second, each breaker's counts are compared with the last ones. The difference is added to two series of
//! 60 steps, one fine and one coarse. A step in which a closed breaker saw no call is not stored.

mod point;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use ampfuse::{Snapshot, State};
use ampfuse_proxy::{BreakerEntry, Breakers};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use self::point::Totals;
pub use self::point::{Point, traffic};
use crate::api::Condition;

pub const STEPS: u32 = 60;
/// How many of the fine steps count as recent.
const RECENT_STEPS: u32 = 5;
/// A closed breaker is failing when one in this many of its recent calls has failed.
const FAILING_ONE_IN: u64 = 10;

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

#[derive(Debug, Default)]
struct Track {
    /// Tells apart a new breaker that has an evicted one's name, since its counts start from zero.
    entry: Weak<BreakerEntry>,
    totals: Totals,
    fine: VecDeque<Point>,
    coarse: VecDeque<Point>,
}

impl Track {
    fn advance(&mut self, second: u32, sample: Option<Point>) {
        for (series, scale) in [(&mut self.fine, Scale::TwoMinutes), (&mut self.coarse, Scale::FifteenMinutes)] {
            let step = second / scale.step_seconds();
            series.drain(..series.partition_point(|point| point.step + STEPS <= step));
            match (sample.map(|sample| sample.in_step(step)), series.back_mut()) {
                (Some(sample), Some(last)) if last.step == step => *last = last.merge(sample),
                (Some(sample), _) => series.push_back(sample),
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
        let sum = points.reduce(|later, earlier| earlier.merge(later));
        (sum, self.seconds() - first * Scale::TwoMinutes.step_seconds())
    }

    pub fn condition(&self, snapshot: &Snapshot) -> Condition {
        match (snapshot.state, self.recent(&snapshot.name).0) {
            (State::Open, _) => Condition::Open,
            (State::HalfOpen, _) => Condition::HalfOpen,
            _ if snapshot.throttle.is_some() => Condition::Throttled,
            (_, None | Some(Point { success: 0, failed: 0, refused: 0, .. })) => Condition::Idle,
            (_, Some(Point { refusing: Some(condition), .. })) => condition,
            (_, Some(Point { success, failed, .. })) => {
                // The latest calls must have failed too, so that a breaker that has just recovered is not shown as
                // failing.
                let mut steps = self.points(&snapshot.name, Scale::TwoMinutes).rev();
                let still_fails =
                    steps.find(|step| step.success > 0 || step.failed > 0).is_some_and(|it| it.failed > 0);
                let (success, failed) = (u64::from(success), u64::from(failed));
                let fails_often = failed > 0 && failed * FAILING_ONE_IN >= success + failed;
                if fails_often && still_fails { Condition::Failing } else { Condition::Healthy }
            }
        }
    }

    fn record(&mut self, second: u32, breakers: &[Arc<BreakerEntry>]) {
        self.second = second;
        let mut before = std::mem::take(&mut self.tracks);
        self.tracks.reserve(before.len());
        for entry in breakers {
            let snapshot = entry.snapshot();
            let totals = Totals::of(&snapshot, entry.metrics.durations());
            let kept = before.remove(&snapshot.name).filter(|track| track.entry.as_ptr() == Arc::as_ptr(entry));
            let last = kept.as_ref().map(|track| track.totals).unwrap_or_default();
            let sample = (totals != last || snapshot.state != State::Closed).then(|| totals.since(&last, &snapshot));
            if let Some(mut track) =
                kept.or_else(|| sample.map(|_| Track { entry: Arc::downgrade(entry), ..Track::default() }))
            {
                track.totals = totals;
                track.advance(second, sample);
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
    pub async fn run(&self, breakers: &Breakers) {
        let period = Duration::from_secs(1);
        let first = Instant::now() + period;
        let mut ticks = interval_at(first, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let second = (ticks.tick().await - first).as_secs() as u32;
            self.samples().record(second, &breakers.all());
        }
    }
}

#[cfg(test)]
mod tests;
