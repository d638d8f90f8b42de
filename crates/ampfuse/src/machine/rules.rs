//! The trip rules of a breaker, taken together.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem;

use crate::clock::{Span, Tick};
use crate::policy::{Breach, Counter, Vote};
use crate::{Outcome, Rule, Trip};

/// How many of the latest failures are asked for the commonest cause.
const CAUSES_KEPT: usize = 32;

/// The counts behind each trip rule, since the breaker last closed.
#[derive(Debug, Default)]
pub(crate) struct Rules {
    counters: Vec<(Rule, Box<dyn Counter>)>,
    streams: Streams,
    bad_calls: u64,
    causes: VecDeque<Option<Cow<'static, str>>>,
}

/// A stream's success is known long after the quick errors that came with it, and that would make them look like a
/// streak. So the rules are told of a success in advance for each stream under way, and not again when it ends.
///
/// When a stream breaks, its advance success is not taken back, but is reused for the next stream. An upstream that
/// breaks every stream therefore earns no more successes than it has streams at once.
#[derive(Debug, Default)]
struct Streams {
    /// The successes that the rules have been told of in advance.
    advanced: u64,
    /// Whether some of those were for streams that have since broken.
    is_overdrawn: bool,
}

impl Streams {
    /// How many successes the rules are to be told of, now that `successes` more have ended and `streaming` are under
    /// way. `Some(0)` adds to no count, but ends a streak.
    fn settle(&mut self, successes: u64, streaming: u64) -> Option<u64> {
        let advanced = self.advanced.saturating_sub(successes).max(streaming);
        let (new, ends_streak) = (successes + advanced - self.advanced, successes > 0 && self.is_overdrawn);
        *self = Self { advanced, is_overdrawn: advanced > streaming };
        (new > 0 || ends_streak).then_some(new)
    }
}

impl Rules {
    pub fn new(trip: &Trip) -> Self {
        let mut rules = Self::default();
        rules.reconfigure(trip);
        rules
    }

    /// Keeps every count that still means the same.
    pub fn reconfigure(&mut self, trip: &Trip) {
        let mut old = mem::take(&mut self.counters);
        for rule in trip.rules() {
            let kept = old.iter_mut().position(|(_, counter)| counter.adopt(rule));
            self.counters.push(kept.map_or_else(|| (rule.kind(), rule.counter()), |index| old.remove(index)));
        }
    }

    /// Clears the counts at a closing. The `streaming` calls began before it, and have no vote.
    pub fn restart(&mut self, trip: &Trip, streaming: u64) {
        self.counters.retain_mut(|(_, counter)| counter.restart());
        let streams = Streams { advanced: streaming, is_overdrawn: false };
        *self = Self { counters: mem::take(&mut self.counters), streams, ..Self::default() };
        self.reconfigure(trip);
    }

    /// Adds successes that were not slow. No rule can come to hold by them.
    pub fn add_successes(&mut self, now: Tick, calls: u64, streaming: u64) {
        if let Some(calls) = self.streams.settle(calls, streaming) {
            self.counters.iter_mut().for_each(|(_, counter)| counter.add_successes(now, calls));
        }
    }

    /// A stream has ended without a vote, so no success will make up for its advance.
    pub fn forget_stream(&mut self, streaming: u64) {
        self.streams.advanced -= u64::from(self.streams.advanced > streaming);
    }

    /// Returns the first rule that holds after this vote.
    pub fn vote(&mut self, now: Tick, vote: &Vote, streaming: u64) -> Option<Breach> {
        let is_bad = vote.outcome.is_failure() || vote.latency > self.slow_after();
        self.add_successes(now, (!is_bad).into(), streaming);
        if !is_bad {
            return None;
        }
        self.bad_calls += 1;
        if vote.outcome.is_failure() {
            let cause = vote.cause.clone().or((vote.outcome == Outcome::Timeout).then_some("timeout".into()));
            (0..vote.calls).take(CAUSES_KEPT).for_each(|_| {
                self.causes.truncate(CAUSES_KEPT - 1);
                self.causes.push_front(cause.clone());
            });
        }
        self.counters.iter_mut().find_map(|(_, counter)| counter.add(now, vote))
    }

    /// The rules must see any success slower than this, with its latency.
    pub fn slow_after(&self) -> Span {
        self.counters.iter().map(|(_, counter)| counter.slow_after()).min().unwrap_or(Span::FOREVER)
    }

    /// When successes begin to belong to another bucket.
    pub fn next_edge(&self, now: Tick) -> Tick {
        self.counters.iter().map(|(_, counter)| counter.next_edge(now)).min().unwrap_or(Tick::NEVER)
    }

    /// Changes whenever a rule has been checked.
    pub fn bad_calls(&self) -> u64 {
        self.bad_calls
    }

    /// The first rule of a kind, which is the one whose counts a fleet adds up.
    pub fn first(&mut self, kind: Rule) -> Option<&mut dyn Counter> {
        Some(&mut *self.counters.iter_mut().find(|(rule, _)| *rule == kind)?.1)
    }

    /// One sentence: what was observed, the threshold, and the commonest cause.
    pub fn explain(&self, breach: &Breach) -> String {
        let causes = || self.causes.iter().take(breach.count.bad as usize).rev().flatten();
        match causes().max_by_key(|cause| causes().filter(|other| other == cause).count()) {
            Some(cause) if breach.has_causes => format!("{}; the commonest cause was {cause}.", breach.observed),
            _ => format!("{}.", breach.observed),
        }
    }
}
