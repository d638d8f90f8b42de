//! Shares calls among the endpoints of one priority, and keeps them from one that does far worse than its peers.
//!
//! An endpoint is only ever compared with its peers. When all of them fail or slow down together, as in an overload,
//! none is avoided, since moving its calls to the others would make things worse.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{Call, Member};

/// The averages follow about this many of an endpoint's latest calls.
const SAMPLES: u32 = 16;
/// An avoided endpoint gets few calls, so its averages follow fewer, or its recovery would long go unnoticed.
const SAMPLES_WHILE_AVOIDED: u32 = 3;
/// A latency is not judged on fewer calls than this, since the first ones wait for new connections.
const MIN_LATENCY_SAMPLES: u32 = 8;
/// An endpoint is failing if its share of failures is this much above twice its peers'.
const FAILURE_MARGIN: f32 = 0.2;
/// An endpoint is slow if its calls take this many times as long as its peers'.
const SLOW_FACTOR: f32 = 4.0;
/// Added to every latency, so that 0.1 ms against 1 ms is not slow.
const LATENCY_FLOOR: Duration = Duration::from_millis(5);
/// An avoided endpoint gets one call in this many, or one in 16 of its fair share if that is fewer. The number is odd,
/// so that its trials do not all meet the same one of a caller's two alternating calls.
const TRIAL_INTERVAL: u64 = 51;
/// An endpoint is passed over while it has this many more calls in flight than twice those of its least busy peer.
/// That limits the calls that a hung endpoint can take before the first of them times out.
const IN_FLIGHT_MARGIN: u32 = 4;

/// Why an endpoint whose breaker is closed gets only enough calls to notice its recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Avoided {
    /// Far more of its calls fail than of its peers'.
    Failing = 1,
    /// Its calls take over four times as long as its peers'.
    Slow,
}

impl Avoided {
    /// The name in the admin API: `failing` or `slow`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::Slow => "slow",
        }
    }
}

impl fmt::Display for Avoided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How an endpoint has done lately. Threads that race may lose a sample, which an average can bear.
#[derive(Debug, Default)]
pub(super) struct Health {
    failures: Average,
    /// Of logarithms, so that one very slow call does not make a slow endpoint.
    latency: Average,
    latency_samples: AtomicU32,
    in_flight: AtomicU32,
    last_turn: AtomicU64,
    /// The latest round in which it had a call.
    round: AtomicU64,
    avoided: AtomicU8,
    #[cfg(feature = "tracing")]
    next_warning: AtomicU64,
}

impl Health {
    pub fn avoided(&self) -> Option<Avoided> {
        [Avoided::Failing, Avoided::Slow].into_iter().find(|&why| why as u8 == self.avoided.load(Relaxed))
    }

    /// One that has missed rounds joins the latest, and does not make them up.
    pub fn enter(&self, turn: u64, latest_round: u64) {
        self.last_turn.store(turn, Relaxed);
        self.round.store(latest_round.max(self.round() + 1), Relaxed);
        self.in_flight.fetch_add(1, Relaxed);
    }

    pub fn round(&self) -> u64 {
        self.round.load(Relaxed)
    }

    pub fn leave(&self) {
        self.in_flight.fetch_sub(1, Relaxed);
    }

    pub fn note_result(&self, has_failed: bool) {
        self.failures.add(has_failed.into(), self.samples());
    }

    pub fn note_latency(&self, latency: Duration) {
        let samples = (self.latency_samples.load(Relaxed) + 1).min(SAMPLES);
        self.latency_samples.store(samples, Relaxed);
        self.latency.add(log(latency), samples.min(self.samples()));
    }

    /// An abandoned call would have taken at least `waited`. That counts as a latency only if it is above the usual
    /// one.
    pub fn note_abandoned(&self, waited: Duration) {
        if self.latency().is_none_or(|usual| log(waited) > usual) {
            self.note_latency(waited);
        }
    }

    pub fn forget(&self) {
        self.failures.add(0.0, 1);
        self.latency_samples.store(0, Relaxed);
        self.avoided.store(0, Relaxed);
    }

    fn samples(&self) -> u32 {
        if self.avoided().is_some() { SAMPLES_WHILE_AVOIDED } else { SAMPLES }
    }

    fn latency(&self) -> Option<f32> {
        (self.latency_samples.load(Relaxed) >= MIN_LATENCY_SAMPLES).then(|| self.latency.get())
    }
}

fn log(latency: Duration) -> f32 {
    latency.saturating_add(LATENCY_FLOOR).as_secs_f32().ln()
}

/// An exponentially weighted moving average.
#[derive(Debug, Default)]
struct Average(AtomicU32);

impl Average {
    fn get(&self) -> f32 {
        f32::from_bits(self.0.load(Relaxed))
    }

    fn add(&self, sample: f32, samples: u32) {
        let average = self.get() + (sample - self.get()) / samples as f32;
        // An average that decays for ever would end among the subnormal numbers, which are slow to compute with.
        self.0.store(if average.abs() < 1e-6 { 0 } else { average.to_bits() }, Relaxed);
    }
}

/// Decides which endpoints are avoided, once in as many turns as there are endpoints.
pub(super) fn review<T, B>(members: &[Arc<Member<T, B>>], turn: u64) {
    if !turn.is_multiple_of(members.len() as u64) {
        return;
    }
    let mut values = Vec::with_capacity(members.len());
    for peers in members.chunk_by(|a, b| a.endpoint.priority == b.endpoint.priority) {
        let all = || peers.iter().map(|member| &member.state.health);
        // Both are medians of all but the worst. Where that falls between two values, latency takes the higher, so
        // that one endpoint that answers quickly, but wrongly, does not make the rest look slow.
        let usual_failures = ranked(&mut values, all().map(|health| health.failures.get()), 2);
        let usual_latency = ranked(&mut values, all().filter_map(Health::latency), 1);
        for member in peers {
            let health = &member.state.health;
            let is_failing = usual_failures.is_some_and(|usual| health.failures.get() > 2.0 * usual + FAILURE_MARGIN);
            let is_slow =
                usual_latency.zip(health.latency()).is_some_and(|(usual, own)| own > usual + SLOW_FACTOR.ln());
            let why = is_failing.then_some(Avoided::Failing).or(is_slow.then_some(Avoided::Slow));
            if why != health.avoided() {
                health.avoided.store(why.map_or(0, |why| why as u8), Relaxed);
                #[cfg(feature = "tracing")]
                why.inspect(|&why| warn_of(member, why));
            }
        }
    }
}

/// An avoided endpoint's breaker may never open, so nothing else would log its trouble.
#[cfg(feature = "tracing")]
fn warn_of<T, B>(member: &Member<T, B>, why: Avoided) {
    use crate::clock::Span;

    const BETWEEN_WARNINGS: Span = Span::secs(60);
    let (name, now) = (&*member.state.node.name, member.tree.inherited.clock.now());
    let postpone = |next| (now.0 >= next).then_some((now + BETWEEN_WARNINGS).0);
    if member.state.health.next_warning.fetch_update(Relaxed, Relaxed, postpone).is_ok() {
        tracing::warn!(
            target: "ampfuse",
            breaker = name,
            "Endpoint {name:?} is {why}, so other endpoints get most calls.",
        );
    }
}

/// The middle of `values` without the highest `dropped` of them, rounding up.
fn ranked(buffer: &mut Vec<f32>, values: impl Iterator<Item = f32>, dropped: usize) -> Option<f32> {
    buffer.clear();
    buffer.extend(values);
    let middle = buffer.len().checked_sub(dropped)? / 2;
    Some(*buffer.select_nth_unstable_by(middle, f32::total_cmp).1)
}

/// The index of the best endpoint for `call` among those that are left.
///
/// Equals get a call each in every round. An endpoint that refuses stays first in line, so its breaker is asked by
/// every call, and sees the true demand.
pub(super) fn choose<T, B>(
    members: &[Arc<Member<T, B>>],
    call: &Call<'_>,
    turn: u64,
    is_left: impl Fn(usize) -> bool,
) -> Option<usize> {
    let left = || members.iter().enumerate().filter(|(index, _)| is_left(*index));
    let tier = |member: &Member<T, B>| (call.has_tried(member.endpoint.name()), member.endpoint.priority);
    let best_tier = left().map(|(_, member)| tier(member)).min()?;
    let peers = || left().filter(|(_, member)| tier(member) == best_tier).map(|(index, it)| (index, &it.state.health));

    let healthy = peers().filter(|(_, health)| health.avoided().is_none());
    let least_busy = healthy.map(|(_, health)| health.in_flight.load(Relaxed)).min().unwrap_or(u32::MAX);
    let too_busy = least_busy.saturating_mul(2).saturating_add(IN_FLIGHT_MARGIN);
    let trial_interval = TRIAL_INTERVAL.max(16 * members.len() as u64 + 1);
    let count = peers().count() as u64;
    let rank = |place: usize, health: &Health| {
        // A call that has already failed once is not risked on a trial.
        let is_due = turn.saturating_sub(health.last_turn.load(Relaxed)) >= trial_interval && !call.is_repeat();
        let place_in_line = (health.round(), (place as u64 + rotation(health.round(), count)) % count);
        (health.avoided().is_some() && !is_due, health.in_flight.load(Relaxed) > too_busy, place_in_line)
    };
    peers().enumerate().min_by_key(|&(place, (_, health))| rank(place, health)).map(|(_, (index, _))| index)
}

/// The latest round among the endpoint at `index` and its peers.
pub(super) fn latest_round<T, B>(members: &[Arc<Member<T, B>>], index: usize) -> u64 {
    let peers = members.iter().filter(|member| member.endpoint.priority == members[index].endpoint.priority);
    peers.map(|member| member.state.health.round()).max().unwrap_or_default()
}

/// By how many places the order of `count` endpoints is turned in this round.
///
/// In a fixed order, a caller that alternates slow and quick calls would give one endpoint all the slow ones. Multiples
/// of the golden ratio spread evenly, and follow no cycle.
fn rotation(round: u64, count: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
    ((u128::from(round.wrapping_mul(GOLDEN_RATIO)) * u128::from(count)) >> u64::BITS) as u64
}
