//! What a policy would have done to the calls of a log.

mod events;
mod incidents;
mod score;
mod simulation;
mod timeline;
mod trips;

use ampfuse::Policy;

pub use self::events::ChangeKind;
pub use self::incidents::{Detector, Incident};
pub use self::score::Score;
pub use self::simulation::Simulation;
pub use self::timeline::{Slot, Timeline};
use self::trips::TripRecorder;
pub use self::trips::{OpenPeriod, Reaction, TripLog};
use super::call::{Call, Micros, longest_timeout};
use super::upstreams::{BreakerConfig, UpstreamIndex};

pub const LIMIT_OF_METHOD: &str = "A log cannot show how the upstream would have behaved under less load: \
                                   every call is taken to end as it did, whatever was refused before it.";

/// The trips and incidents that are kept in detail. Later ones are only counted.
const MAX_DETAILS: usize = 100_000;

/// What became of one breaker's calls.
#[derive(Debug)]
pub struct Replayed {
    pub breaker: String,
    pub policy: Policy,
    /// Sorted by name.
    pub upstreams: Vec<(String, Score)>,
    pub trip_log: TripLog,
}

impl Replayed {
    /// Replays the calls of the breaker at `id`, under another policy than its own.
    pub fn of(index: &UpstreamIndex<'_>, id: usize, policy: &Policy, slow_after: Micros, calls: &[Call]) -> Self {
        let mut breaker =
            BreakerReplay::new(&index.breakers[id], policy, slow_after, calls.first().map_or(0, |call| call.start));
        let mut budget = MAX_DETAILS;
        calls.iter().for_each(|call| breaker.offer(index, call, &mut budget));
        breaker.finish(index, id, policy)
    }

    pub fn total(&self) -> Score {
        self.upstreams.iter().map(|(_, score)| *score).sum()
    }
}

/// Every breaker of a log, driven at once as the calls stream by.
#[derive(Debug)]
pub struct Replay {
    /// By their ids in the index. A breaker begins with its first call.
    breakers: Vec<Option<Box<BreakerReplay>>>,
    budget: usize,
}

impl Default for Replay {
    fn default() -> Self {
        Self { breakers: Vec::new(), budget: MAX_DETAILS }
    }
}

impl Replay {
    pub fn offer(&mut self, index: &UpstreamIndex<'_>, call: Call) {
        let id = index.breaker_of(&call);
        if id >= self.breakers.len() {
            self.breakers.resize_with(id + 1, || None);
        }
        let policy = index.breakers[id].policy;
        let breaker = self.breakers[id].get_or_insert_with(|| {
            BreakerReplay::new(&index.breakers[id], policy, longest_timeout(policy), call.start).into()
        });
        breaker.offer(index, &call, &mut self.budget);
    }

    /// Sorted by name.
    pub fn finish(self, index: &UpstreamIndex<'_>) -> Vec<Replayed> {
        let breakers = self.breakers.into_iter().enumerate();
        let mut results: Vec<_> =
            breakers.filter_map(|(id, breaker)| Some(breaker?.finish(index, id, index.breakers[id].policy))).collect();
        results.sort_by(|a, b| a.breaker.cmp(&b.breaker));
        results
    }
}

/// One breaker, with the figures of its upstreams.
#[derive(Debug)]
struct BreakerReplay {
    simulation: Simulation,
    /// A call that takes longer is a bad one.
    slow_after: Micros,
    scores: foldhash::HashMap<u16, Score>,
    recorder: TripRecorder,
}

impl BreakerReplay {
    fn new(breaker: &BreakerConfig<'_>, policy: &Policy, slow_after: Micros, start: Micros) -> Self {
        let (simulation, recorder) = (Simulation::new(breaker, policy, start), TripRecorder::new(start));
        Self { simulation, slow_after, scores: Default::default(), recorder }
    }

    fn offer(&mut self, index: &UpstreamIndex<'_>, call: &Call, budget: &mut usize) {
        let handling = self.simulation.offer(call, index.destinations.get(call.destination));
        let is_bad = call.is_bad(self.slow_after);
        self.scores.entry(call.upstream).or_default().add(handling, is_bad);
        self.note_changes(budget);
        self.recorder.note_call(call, handling, is_bad, budget, Timeline::max_slots(index.breakers.len()));
    }

    fn note_changes(&mut self, budget: &mut usize) {
        self.simulation.take_changes().into_iter().for_each(|change| self.recorder.note_change(change, budget));
    }

    fn finish(mut self, index: &UpstreamIndex<'_>, id: usize, policy: &Policy) -> Replayed {
        let breaker = &index.breakers[id];
        let score =
            |&id: &usize| (index.upstreams[id].name.clone(), self.scores.remove(&(id as u16)).unwrap_or_default());
        let mut upstreams: Vec<_> = breaker.upstreams.iter().map(score).collect();
        upstreams.sort_by(|a, b| a.0.cmp(&b.0));
        let end = self.simulation.finish();
        self.note_changes(&mut { usize::MAX });
        let trip_log = self.recorder.finish(end);
        Replayed { breaker: breaker.name.clone(), policy: policy.clone(), upstreams, trip_log }
    }
}
