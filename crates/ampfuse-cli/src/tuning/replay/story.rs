//! A breaker's trips, set against the log's incidents.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use ampfuse::{Breaker, Cause, Event, EventKind, State, Tripped};

use super::run::Fate;
use super::{Detector, Incident, Timeline};
use crate::tuning::call::{Call, Micros, micros};

/// From a trip until the breaker has closed again.
#[derive(Clone, Debug)]
pub struct Episode {
    pub opened: Micros,
    /// `None` if the log ends first.
    pub closed: Option<Micros>,
    pub why: Tripped,
    pub good_refused: u64,
}

#[derive(Debug)]
pub struct Story {
    pub trips: u64,
    /// Half-open too.
    pub time_open: Micros,
    pub end: Micros,
    pub timeline: Timeline,
    pub episodes: Vec<Episode>,
    pub incidents: Vec<Incident>,
    /// Whether `episodes` and `incidents` stop before the log does.
    pub is_abridged: bool,
}

/// How the breaker met an incident.
#[derive(Debug, PartialEq, Eq)]
pub enum Response {
    Missed,
    Tripped {
        /// From the incident's start. `None` if it was open already.
        after: Option<Micros>,
        /// From the incident's end. `None` if the log ends first.
        recovered_after: Option<Micros>,
        trips: usize,
    },
}

impl Story {
    /// Those that were open at some time from `from` to `to`.
    pub fn episodes_between(&self, from: Micros, to: Micros) -> &[Episode] {
        let begun = &self.episodes[..self.episodes.partition_point(|episode| episode.opened <= to)];
        &begun[begun.partition_point(|episode| episode.closed.is_some_and(|closed| closed <= from))..]
    }

    pub fn response_to(&self, incident: &Incident) -> Response {
        let during = self.episodes_between(incident.start, incident.settled);
        let Some((first, last)) = during.first().zip(during.last()) else { return Response::Missed };
        Response::Tripped {
            after: first.opened.checked_sub(incident.start),
            recovered_after: last.closed.map(|closed| closed.saturating_sub(incident.end)),
            trips: during.len(),
        }
    }

    /// The trips outside any incident.
    pub fn false_alarms(&self) -> impl Iterator<Item = &Episode> {
        self.episodes.iter().filter(|episode| {
            let begun = &self.incidents[..self.incidents.partition_point(|incident| incident.start <= episode.opened)];
            begun.last().is_none_or(|incident| incident.settled < episode.opened)
        })
    }

    fn claim(&mut self, room: &mut usize) -> bool {
        self.is_abridged |= *room == 0;
        *room = room.saturating_sub(1);
        !self.is_abridged
    }
}

/// When a breaker tripped and why, or when it closed.
type Change = (Micros, Option<Tripped>);

/// Writes a [`Story`] as the calls and the breaker's events come.
#[derive(Debug)]
pub struct Narrator {
    story: Story,
    /// A channel would take kilobytes for each breaker.
    changes: Arc<Mutex<Vec<Change>>>,
    open: Option<Episode>,
    detector: Detector,
}

impl Narrator {
    /// Also returns the listener that the breaker needs.
    pub fn new(start: Micros) -> (Self, impl Fn(&Breaker, &Event) + Send + Sync + 'static) {
        let changes = Arc::<Mutex<Vec<Change>>>::default();
        let inbox = changes.clone();
        let listener = move |_: &Breaker, event: &Event| {
            let why = match &event.kind {
                EventKind::Transition { cause: Cause::Tripped(why), .. } => Some(why.clone()),
                EventKind::Transition { to: State::Closed, .. } => None,
                _ => return,
            };
            let at = micros(event.at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
            inbox.lock().unwrap_or_else(PoisonError::into_inner).push((at, why));
        };
        let story = Story {
            trips: 0,
            time_open: 0,
            end: start,
            timeline: Timeline::new(start),
            episodes: Vec::new(),
            incidents: Vec::new(),
            is_abridged: false,
        };
        (Self { story, changes, open: None, detector: Detector::default() }, listener)
    }

    /// `room` is how many more episodes and incidents may be kept.
    pub fn note(&mut self, call: &Call, fate: Fate, is_bad: bool, room: &mut usize, most_slots: u64) {
        self.catch_up(room);
        if let Some(episode) = &mut self.open {
            episode.good_refused += u64::from(fate == Fate::Refused && !is_bad);
        }
        self.story.timeline.add(call, is_bad, most_slots);
        if let Some(incident) = self.detector.note(call, is_bad).filter(|_| self.story.claim(room)) {
            self.story.incidents.push(incident);
        }
    }

    pub fn finish(mut self, end: Micros) -> Story {
        self.catch_up(&mut { usize::MAX });
        let mut story = Story { end, ..self.story };
        story.time_open += self.open.as_ref().map_or(0, |episode| end - episode.opened);
        if !story.is_abridged {
            story.episodes.extend(self.open);
            story.incidents.extend(self.detector.finish());
        }
        story
    }

    fn catch_up(&mut self, room: &mut usize) {
        for (at, why) in self.changes.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
            if let Some(why) = why {
                self.story.trips += 1;
                self.open = Some(Episode { opened: at, closed: None, why, good_refused: 0 });
            } else if let Some(episode) = self.open.take() {
                self.story.time_open += at - episode.opened;
                if self.story.claim(room) {
                    self.story.episodes.push(Episode { closed: Some(at), ..episode });
                }
            }
        }
    }
}
