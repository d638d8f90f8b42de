//! The adaptive timeout: a little above what nine calls in ten need.
//!
//! So it gives way when calls in general slow down, and stays put when only a few do. A call that it cut may have been
//! about to succeed, so that call's vote is held until scouts show which it was.

use std::collections::VecDeque;
use std::time::Duration;

use super::change::{Evidence, rounded};
use super::dial::{Aim, Controller, Dial};
use super::scouts::Scouts;
use super::{Ballot, LimitStep, Sample};
use crate::clock::{Span, Tick};
use crate::machine::Window;
use crate::policy::Horizon;
use crate::{Adaptive, Outcome};

const CALLS_KEPT: usize = 100;
/// Calls and held votes are forgotten after this many beats, but for the few calls that a quiet upstream needs.
const RECENT_BEATS: u64 = 100;
const CALLS_KEPT_HOWEVER_OLD: usize = 20;
/// With no call for this many beats, the timeout starts afresh.
const IDLE_BEATS: u64 = 6000;
/// Among few calls, the slowest would otherwise be the ninth in ten.
const OUTLIERS: usize = 2;
const HEADROOM: f64 = 1.2;
/// The timeout stays while what it wants is within these shares of it, so that noise makes no events.
const CLOSE_ENOUGH: (f64, f64) = (0.9, 1.04);
/// A timeout that came before this share of the grant was not ours, but that of a dial or a caller.
const CUT_FROM: f64 = 0.9;

#[derive(Debug, Default)]
pub(super) struct Timeout {
    /// When each of the latest calls ended, and how long it took unless it timed out.
    recent: VecDeque<(Tick, Option<Span>)>,
    scouts: Scouts,
    held: Option<Window>,
}

impl Timeout {
    pub fn grant(&mut self, now: Tick, dial: &Dial, is_probe: bool) -> Span {
        Span(if is_probe || self.scouts.pick(now, dial) { dial.bounds.max } else { dial.value() })
    }

    pub fn observe(&mut self, now: Tick, dial: &Dial, sample: &Sample) -> Ballot {
        let &Sample { grant, started, outcome, latency, may_vote } = sample;
        // A call that could not be cut may have run to the maximum unasked.
        let is_scout = grant.timeout.max(latency) >= Span(dial.bounds.max);
        let overran = latency > Span(dial.value());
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
                Ballot::default()
            }
            Outcome::Timeout if is_scout => {
                self.note_timeout(now);
                self.note_dead_scout(now, may_vote)
            }
            Outcome::Timeout if latency >= grant.timeout.times(CUT_FROM) => {
                self.note_timeout(now);
                let horizon = Horizon::Time { window: dial.beats(RECENT_BEATS).duration(), buckets: 10 };
                self.held.get_or_insert_with(|| Window::new(horizon)).add(now, may_vote.into(), true);
                Ballot { is_held: true, released: 0 }
            }
            Outcome::Failure if is_scout && overran => self.note_dead_scout(now, may_vote),
            // How long it takes to fail says nothing of how long it takes to succeed.
            _ => Ballot::default(),
        }
    }

    pub fn forget_votes(&mut self) {
        self.held = None;
    }

    fn note_timeout(&mut self, now: Tick) {
        self.remember(now, None);
        self.scouts.note_timeout();
    }

    fn note_dead_scout(&mut self, now: Tick, may_vote: bool) -> Ballot {
        self.scouts.note_overrun(None);
        let released =
            self.held.take_if(|_| may_vote && self.scouts.are_dead()).map_or(0, |mut held| held.add(now, 0, true).bad);
        Ballot { is_held: false, released: released.try_into().unwrap_or(u32::MAX) }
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

    fn stride(range: &Adaptive<Duration>) -> Duration {
        range.stride()
    }

    fn describe(from: u64, to: u64) -> LimitStep {
        LimitStep::Timeout { from: Span(from).duration(), to: Span(to).duration() }
    }

    fn aim(&mut self, now: Tick, dial: &Dial, _: u64, _: impl FnOnce() -> u64) -> Option<Aim> {
        if now - self.recent.back()?.0 > dial.beats(IDLE_BEATS) {
            // The latest stays, so that the next beat comes here too.
            self.recent.drain(..self.recent.len() - 1);
            return Some(Aim { value: dial.bounds.min, evidence: Evidence::Idle });
        }
        let old = self.recent.partition_point(|(ended, _)| now - *ended > dial.beats(RECENT_BEATS));
        self.recent.drain(..old.min(self.recent.len().saturating_sub(CALLS_KEPT_HOWEVER_OLD)));

        let (usual, timeout) = (self.usual_latency()?, Span(dial.value()));
        let wanted = rounded(usual.times(HEADROOM));
        let evidence = if wanted > timeout.times(CLOSE_ENOUGH.1) {
            Evidence::NeedLonger(usual)
        } else if wanted < timeout.times(CLOSE_ENOUGH.0) || wanted.0 <= dial.bounds.min {
            Evidence::NeedLess(usual)
        } else {
            return None;
        };
        Some(Aim { value: wanted.0, evidence })
    }
}
