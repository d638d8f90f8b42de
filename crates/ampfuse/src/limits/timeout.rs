//! The adaptive timeout: a little above what nine calls in ten need.
//!
//! So it gives way when calls in general slow down, and stays put when only a few do. A call that it cut may have been
//! about to succeed, so that call's vote is held until scouts show which it was.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::change::{Evidence, rounded};
use super::scouts::Scouts;
use super::value::{Bounded, Controller, Target};
use super::{HeldVotes, LimitStep, Sample};
use crate::clock::{Span, Tick};
use crate::window::{Horizon, Window};
use crate::{Adaptive, Outcome};

const CALLS_KEPT: usize = 100;
/// Calls and held votes are forgotten after this many beats, but for the few calls that a quiet upstream needs.
const RECENT_BEATS: u64 = 100;
const CALLS_KEPT_HOWEVER_OLD: usize = 20;
/// With no call for this many beats, the timeout starts afresh.
const IDLE_BEATS: u64 = 6000;
/// This many of the slowest calls are left out, or among few calls the slowest one would set the 90th percentile.
const OUTLIERS: usize = 2;
const HEADROOM: f64 = 1.2;
/// A success within this share of `min` cannot lift the timeout above `min`, so its exact latency does not matter.
const NEGLIGIBLE: f64 = 0.8;
/// The timeout stays while what it wants is within these shares of it, so that noise makes no events.
const DEADBAND: Range<f64> = 0.9..1.04;
/// A timeout that came before this share of the time granted was not ours, but that of a dial or a caller.
const CUT_FROM: f64 = 0.9;

#[derive(Debug, Default)]
pub(super) struct Timeout {
    /// When each of the latest calls ended, and how long it took unless it timed out.
    recent: VecDeque<(Tick, Option<Span>)>,
    scouts: Scouts,
    held: Option<Window>,
}

impl Timeout {
    pub fn grant(&mut self, now: Tick, limit: &Bounded, is_probe: bool) -> Span {
        Span(if is_probe || self.scouts.pick(now, limit) { limit.bounds.max } else { limit.value() })
    }

    pub fn observe(&mut self, now: Tick, limit: &Bounded, sample: &Sample) -> HeldVotes {
        let &Sample { timeout, started, outcome, latency, may_vote } = sample;
        // A call that could not be cut may have run to the maximum unasked.
        let is_scout = timeout.max(latency) >= Span(limit.bounds.max);
        let overran = latency > Span(limit.value());
        if is_scout {
            self.scouts.note_return(started);
        }
        match outcome {
            Outcome::Success => {
                self.remember(now, Some(latency));
                if is_scout && overran {
                    self.scouts.note_overrun(Some(latency));
                    self.forget_votes();
                }
                HeldVotes::default()
            }
            Outcome::Timeout if is_scout => {
                self.note_timeout(now);
                self.note_dead_scout(now, may_vote)
            }
            Outcome::Timeout if latency >= timeout.times(CUT_FROM) => {
                self.note_timeout(now);
                let horizon = Horizon::Time { window: limit.beats(RECENT_BEATS).duration(), buckets: 10 };
                self.held.get_or_insert_with(|| Window::new(horizon)).add(now, may_vote.into(), true);
                HeldVotes { is_held: true, released: 0 }
            }
            Outcome::Failure if is_scout && overran => self.note_dead_scout(now, may_vote),
            // How long it takes to fail says nothing of how long it takes to succeed.
            _ => HeldVotes::default(),
        }
    }

    /// The latency up to which successes need only be counted. `None` while each call must be seen, to pick scouts.
    pub fn negligible(&self, limit: &Bounded) -> Option<Span> {
        (!self.scouts.are_wanted()).then(|| Span(limit.bounds.min).times(NEGLIGIBLE))
    }

    pub fn note_quick_successes(&mut self, now: Tick, limit: &Bounded, calls: u64) {
        let latency = Span(limit.bounds.min).times(NEGLIGIBLE);
        (0..calls).take(CALLS_KEPT).for_each(|_| self.remember(now, Some(latency)));
    }

    pub fn forget_votes(&mut self) {
        self.held = None;
    }

    fn note_timeout(&mut self, now: Tick) {
        self.remember(now, None);
        self.scouts.note_timeout();
    }

    fn note_dead_scout(&mut self, now: Tick, may_vote: bool) -> HeldVotes {
        self.scouts.note_overrun(None);
        let released =
            self.held.take_if(|_| may_vote && self.scouts.are_dead()).map_or(0, |mut held| held.add(now, 0, true).bad);
        HeldVotes { is_held: false, released: released.try_into().unwrap_or(u32::MAX) }
    }

    fn remember(&mut self, now: Tick, latency: Option<Span>) {
        if self.recent.len() == CALLS_KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back((now, latency));
    }

    /// The time within which nine calls in ten succeed, of those that ever would.
    fn usual_latency(&self) -> Option<Span> {
        let estimate = self.scouts.estimate();
        let mut latencies: Vec<_> = self.recent.iter().filter_map(|(_, latency)| latency.or(estimate)).collect();
        let rank = (latencies.len().saturating_sub(OUTLIERS) * 9).div_ceil(10);
        Some(*latencies.select_nth_unstable(rank.checked_sub(1)?).1)
    }
}

impl Controller for Timeout {
    type Unit = Duration;

    fn number(value: Duration) -> u64 {
        Span::from(value).0
    }

    fn step_or_default(range: &Adaptive<Duration>) -> Duration {
        range.step_or_default()
    }

    fn describe(from: u64, to: u64) -> LimitStep {
        LimitStep::Timeout { from: Span(from).duration(), to: Span(to).duration() }
    }

    fn target(&mut self, now: Tick, limit: &Bounded, _: u64, _: u64) -> Option<Target> {
        if now - self.recent.back()?.0 > limit.beats(IDLE_BEATS) {
            // The latest call is kept, so that the next beat also finds the upstream idle and goes on lowering the
            // timeout.
            self.recent.drain(..self.recent.len() - 1);
            return Some(Target { value: limit.bounds.min, evidence: Evidence::Idle });
        }
        let old = self.recent.partition_point(|(ended, _)| now - *ended > limit.beats(RECENT_BEATS));
        self.recent.drain(..old.min(self.recent.len().saturating_sub(CALLS_KEPT_HOWEVER_OLD)));

        let (usual, timeout) = (self.usual_latency()?, Span(limit.value()));
        let wanted = rounded(usual.times(HEADROOM));
        let evidence = if wanted > timeout.times(DEADBAND.end) {
            Evidence::NeedLonger(usual)
        } else if wanted < timeout.times(DEADBAND.start) || wanted.0 <= limit.bounds.min {
            Evidence::NeedLess(usual)
        } else {
            return None;
        };
        Some(Target { value: wanted.0, evidence })
    }
}
