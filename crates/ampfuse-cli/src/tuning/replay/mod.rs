//! What a policy would have done to the calls of a log.

mod incidents;
mod run;
mod score;
mod story;
mod timeline;

use ampfuse::Policy;

pub use self::incidents::{Detector, Incident};
pub use self::run::Run;
pub use self::score::Score;
use self::story::Narrator;
pub use self::story::{Response, Story};
pub use self::timeline::{Slot, Timeline};
use super::call::{Call, Micros, micros};
use super::roster::Roster;

/// The trips and incidents that are kept in detail. Later ones are only counted.
const MAX_DETAILS: usize = 100_000;

/// What became of one breaker's calls.
#[derive(Debug)]
pub struct Review {
    pub breaker: String,
    pub policy: Policy,
    /// Sorted by name.
    pub upstreams: Vec<(String, Score)>,
    pub story: Story,
}

impl Review {
    /// Replays the calls of the breaker at `place`, under another policy than its own.
    pub fn of(roster: &Roster<'_>, place: usize, policy: &Policy, patience: Micros, calls: &[Call]) -> Self {
        let mut lane = Lane::new(policy, patience, calls.first().map_or(0, |call| call.start));
        let mut room = MAX_DETAILS;
        calls.iter().for_each(|call| lane.offer(roster, call, &mut room));
        lane.finish(roster, place, policy)
    }

    pub fn total(&self) -> Score {
        self.upstreams.iter().map(|(_, score)| *score).sum()
    }
}

/// Every breaker of a log, driven at once as the calls stream by.
#[derive(Debug)]
pub struct Replay {
    /// By the roster's places. A breaker begins with its first call.
    lanes: Vec<Option<Box<Lane>>>,
    room: usize,
}

impl Default for Replay {
    fn default() -> Self {
        Self { lanes: Vec::new(), room: MAX_DETAILS }
    }
}

impl Replay {
    pub fn offer(&mut self, roster: &Roster<'_>, call: Call) {
        let place = roster.breaker_of(&call);
        if place >= self.lanes.len() {
            self.lanes.resize_with(place + 1, || None);
        }
        let policy = roster.breakers[place].policy;
        let lane =
            self.lanes[place].get_or_insert_with(|| Lane::new(policy, longest_timeout(policy), call.start).into());
        lane.offer(roster, &call, &mut self.room);
    }

    /// Sorted by name.
    pub fn finish(self, roster: &Roster<'_>) -> Vec<Review> {
        let lanes = self.lanes.into_iter().enumerate();
        let mut reviews: Vec<_> = lanes
            .filter_map(|(place, lane)| Some(lane?.finish(roster, place, roster.breakers[place].policy)))
            .collect();
        reviews.sort_by(|a, b| a.breaker.cmp(&b.breaker));
        reviews
    }
}

pub fn longest_timeout(policy: &Policy) -> Micros {
    policy.timeout().ceiling().map_or(Micros::MAX, micros)
}

/// One breaker, with the figures of its upstreams.
#[derive(Debug)]
struct Lane {
    run: Run,
    /// A call that takes longer is a bad one.
    patience: Micros,
    scores: foldhash::HashMap<u16, Score>,
    narrator: Narrator,
}

impl Lane {
    fn new(policy: &Policy, patience: Micros, start: Micros) -> Self {
        let (narrator, listener) = Narrator::new(start);
        let run = Run::with(policy, start, |breaker| breaker.on_event(listener));
        Self { run, patience, scores: Default::default(), narrator }
    }

    fn offer(&mut self, roster: &Roster<'_>, call: &Call, room: &mut usize) {
        let (fate, is_bad) = (self.run.offer(call), call.is_bad(self.patience));
        self.scores.entry(call.upstream).or_default().add(fate, is_bad);
        self.narrator.note(call, fate, is_bad, room, Timeline::most_slots(roster.breakers.len()));
    }

    fn finish(mut self, roster: &Roster<'_>, place: usize, policy: &Policy) -> Review {
        let breaker = &roster.breakers[place];
        let score = |&place: &usize| {
            (roster.upstreams[place].name.clone(), self.scores.remove(&(place as u16)).unwrap_or_default())
        };
        let mut upstreams: Vec<_> = breaker.upstreams.iter().map(score).collect();
        upstreams.sort_by(|a, b| a.0.cmp(&b.0));
        let story = self.narrator.finish(self.run.finish());
        Review { breaker: breaker.name.clone(), policy: policy.clone(), upstreams, story }
    }
}
