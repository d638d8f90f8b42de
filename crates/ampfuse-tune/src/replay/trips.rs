//! A breaker's trips, set against the log's incidents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ampfuse::Tripped;

use super::events::{Change, ChangeKind};
use super::simulation::Handling;
use super::{Detector, Incident, Timeline};
use crate::call::{Call, Micros};

/// From a trip until the breaker has closed again.
#[derive(Clone, Debug)]
pub struct OpenPeriod {
    /// The upstream's own, or that of an endpoint or a part.
    pub breaker: Arc<str>,
    pub opened: Micros,
    /// `None` if the log ends first.
    pub closed: Option<Micros>,
    pub why: Tripped,
    pub good_refused: u64,
}

#[derive(Debug)]
pub struct TripLog {
    pub trips: u64,
    /// The time for which any of the upstream's breakers was open or half-open.
    pub time_open: Micros,
    /// The same for throttling, which `throttles` lists.
    pub time_throttled: Micros,
    pub throttles: Vec<(Micros, Micros)>,
    pub end: Micros,
    pub timeline: Timeline,
    /// In the order in which they began.
    pub periods: Vec<OpenPeriod>,
    pub incidents: Vec<Incident>,
    /// Whether the lists stop before the log does.
    pub is_abridged: bool,
}

/// How the breaker met an incident.
#[derive(Debug)]
pub enum Reaction<'a> {
    Missed,
    Throttled,
    Tripped {
        /// From the incident's start. `None` if it was open already.
        after: Option<Micros>,
        /// From the incident's end. `None` if the log ends first.
        recovered_after: Option<Micros>,
        trips: usize,
        first: &'a OpenPeriod,
    },
}

impl TripLog {
    /// Those that were open at some time from `from` to `to`.
    pub fn periods_between(&self, from: Micros, to: Micros) -> impl Iterator<Item = &OpenPeriod> {
        let begun = self.periods.iter().take_while(move |period| period.opened <= to);
        begun.filter(move |period| period.closed.is_none_or(|closed| closed > from))
    }

    pub fn throttled_between(&self, from: Micros, to: Micros) -> bool {
        self.throttles.iter().any(|&(start, end)| start <= to && end > from)
    }

    pub fn reaction_to(&self, incident: &Incident) -> Reaction<'_> {
        let mut during: Vec<_> = self.periods_between(incident.start, incident.settled).collect();
        // A part that nobody has called since an earlier incident is still open, and says nothing of this one.
        if during.last().is_some_and(|last| last.opened >= incident.start) {
            during.retain(|period| period.opened >= incident.start || period.closed.is_some());
        }
        let Some(first) = during.first() else {
            let has_throttled = self.throttled_between(incident.start, incident.settled);
            return if has_throttled { Reaction::Throttled } else { Reaction::Missed };
        };
        let closed = during.iter().try_fold(0, |latest, period| Some(period.closed?.max(latest)));
        Reaction::Tripped {
            after: first.opened.checked_sub(incident.start),
            recovered_after: closed.map(|closed| closed.saturating_sub(incident.end)),
            trips: during.len(),
            first,
        }
    }

    /// The trips outside any incident.
    pub fn false_alarms(&self) -> impl Iterator<Item = &OpenPeriod> {
        self.periods.iter().filter(|period| {
            let begun = &self.incidents[..self.incidents.partition_point(|incident| incident.start <= period.opened)];
            begun.last().is_none_or(|incident| incident.settled < period.opened)
        })
    }

    fn spend(&mut self, budget: &mut usize) -> bool {
        self.is_abridged |= *budget == 0;
        *budget = budget.saturating_sub(1);
        !self.is_abridged
    }
}

/// Writes a [`TripLog`] as the calls and the breakers' events come.
///
/// Its methods take a `budget`: how many more periods and incidents may be kept.
#[derive(Debug)]
pub struct TripRecorder {
    log: TripLog,
    open: BTreeMap<Arc<str>, OpenPeriod>,
    /// Since when `open` has not been empty.
    open_since: Micros,
    throttling: BTreeSet<Arc<str>>,
    throttling_since: Micros,
    /// The good calls refused so far.
    good_refused: u64,
    detector: Detector,
}

impl TripRecorder {
    pub fn new(start: Micros) -> Self {
        let log = TripLog {
            trips: 0,
            time_open: 0,
            time_throttled: 0,
            throttles: Vec::new(),
            end: start,
            timeline: Timeline::new(start),
            periods: Vec::new(),
            incidents: Vec::new(),
            is_abridged: false,
        };
        let (open, throttling, detector) = Default::default();
        Self { log, open, open_since: start, throttling, throttling_since: start, good_refused: 0, detector }
    }

    pub fn note_call(&mut self, call: &Call, handling: Handling, is_bad: bool, budget: &mut usize, max_slots: u64) {
        self.good_refused += u64::from(handling == Handling::Refused && !is_bad);
        self.log.timeline.add(call, is_bad, max_slots);
        if let Some(incident) = self.detector.note(call, is_bad).filter(|_| self.log.spend(budget)) {
            self.log.incidents.push(incident);
        }
    }

    pub fn note_change(&mut self, Change { at, breaker, kind }: Change, budget: &mut usize) {
        match kind {
            ChangeKind::Tripped(why) => {
                self.end_period(&breaker, at, true, budget);
                if self.open.is_empty() {
                    self.open_since = at;
                }
                self.log.trips += 1;
                // `good_refused` starts as the running total, and `end_period` turns it into the period's own count.
                let period = OpenPeriod {
                    breaker: breaker.clone(),
                    opened: at,
                    closed: None,
                    why,
                    good_refused: self.good_refused,
                };
                self.open.insert(breaker, period);
            }
            ChangeKind::Closed => self.end_period(&breaker, at, true, budget),
            ChangeKind::Throttle(true) => {
                if self.throttling.is_empty() {
                    self.throttling_since = at;
                }
                self.throttling.insert(breaker);
            }
            ChangeKind::Throttle(false) => self.end_throttle(&breaker, at, budget),
        }
    }

    pub fn finish(mut self, end: Micros) -> TripLog {
        let budget = &mut { usize::MAX };
        for breaker in self.open.keys().cloned().collect::<Vec<_>>() {
            self.end_period(&breaker, end, false, budget);
        }
        self.throttling.clone().iter().for_each(|breaker| self.end_throttle(breaker, end, budget));
        self.log.incidents.extend(self.detector.finish().filter(|_| !self.log.is_abridged));
        self.log.periods.sort_by_key(|period| period.opened);
        TripLog { end, ..self.log }
    }

    fn end_period(&mut self, breaker: &str, at: Micros, has_closed: bool, budget: &mut usize) {
        let Some(period) = self.open.remove(breaker) else { return };
        if self.open.is_empty() {
            self.log.time_open += at.saturating_sub(self.open_since);
        }
        if self.log.spend(budget) {
            let (closed, good_refused) = (has_closed.then_some(at), self.good_refused - period.good_refused);
            self.log.periods.push(OpenPeriod { closed, good_refused, ..period });
        }
    }

    fn end_throttle(&mut self, breaker: &str, at: Micros, budget: &mut usize) {
        if self.throttling.remove(breaker) && self.throttling.is_empty() {
            self.log.time_throttled += at.saturating_sub(self.throttling_since);
            if self.log.spend(budget) {
                self.log.throttles.push((self.throttling_since, at));
            }
        }
    }
}
