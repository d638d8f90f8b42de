//! Drives a real breaker on a manual clock, with calls that overlap as they did in the log.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, SystemTime};

use ampfuse::{Breaker, BreakerBuilder, ManualClock, Mode, Outcome, Permit, Policy, State};

use crate::tuning::call::{Call, Ending, Micros, micros};

/// With more calls in flight, the one that would end first ends at once.
const MAX_IN_FLIGHT: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Refused,
    /// Admitted, and cut by the timeout.
    Cut,
    Completed,
}

#[derive(Debug)]
struct Flight {
    permit: Permit<'static>,
    ending: Ending,
    took: Micros,
}

#[derive(Debug)]
pub struct Run {
    clock: ManualClock,
    breaker: Breaker,
    now: Micros,
    /// When each flight ends, its number to break ties, and its seat. Permits are too large to sift through a heap.
    landings: BinaryHeap<Reverse<(Micros, u32, u32)>>,
    seats: Vec<Option<Flight>>,
    free_seats: Vec<u32>,
    admitted: u32,
}

impl Run {
    pub fn new(policy: &Policy, start: Micros) -> Self {
        Self::with(policy, start, |breaker| breaker)
    }

    pub fn with(policy: &Policy, start: Micros, adapt: impl FnOnce(BreakerBuilder) -> BreakerBuilder) -> Self {
        let clock = ManualClock::starting_at(SystemTime::UNIX_EPOCH + Duration::from_micros(start));
        let enforced = policy.to_builder().mode(Mode::Enforce).build().expect("the mode bears on no other setting");
        let breaker = adapt(Breaker::builder("replay").policy(enforced).clock(&clock)).build();
        Self {
            clock,
            breaker,
            now: start,
            landings: BinaryHeap::new(),
            seats: Vec::new(),
            free_seats: Vec::new(),
            admitted: 0,
        }
    }

    /// Calls must come in the order in which they began.
    pub fn offer(&mut self, call: &Call) -> Fate {
        self.land_until(call.start);
        self.advance_to(call.start);
        let Ok(permit) = self.breaker.acquire_owned() else { return Fate::Refused };
        let (flight, fate) = match permit.timeout().map(micros) {
            Some(limit) if call.took() > limit => (Flight { permit, ending: Ending::Timeout, took: limit }, Fate::Cut),
            _ => (Flight { permit, ending: call.ending, took: call.took() }, Fate::Completed),
        };
        let seat = self.free_seats.pop().unwrap_or_else(|| {
            self.seats.push(None);
            self.seats.len() as u32 - 1
        });
        self.admitted = self.admitted.wrapping_add(1);
        self.landings.push(Reverse((call.start + flight.took, self.admitted, seat)));
        self.seats[seat as usize] = Some(flight);
        fate
    }

    /// Lets every call end, and says when the last one did.
    pub fn finish(&mut self) -> Micros {
        self.land_until(Micros::MAX);
        self.now
    }

    pub fn has_tripped(&self) -> bool {
        self.breaker.state() != State::Closed || self.breaker.snapshot().transitions.open > 0
    }

    fn land_until(&mut self, time: Micros) {
        while let Some(&Reverse((end, _, seat))) = self.landings.peek()
            && (end <= time || self.landings.len() >= MAX_IN_FLIGHT)
        {
            self.landings.pop();
            self.advance_to(end.min(time));
            if let Some(flight) = self.seats[seat as usize].take() {
                flight.land();
            }
            self.free_seats.push(seat);
        }
    }

    fn advance_to(&mut self, time: Micros) {
        if time > self.now {
            self.clock.advance(Duration::from_micros(time - self.now));
            self.now = time;
        }
    }
}

impl Flight {
    fn land(mut self) {
        let took = Duration::from_micros(self.took);
        let verdict = match self.ending {
            Ending::Success => Outcome::Success.into(),
            Ending::Failure(fault) => Outcome::Failure.because(fault.as_str()),
            Ending::Timeout => Outcome::Timeout.into(),
            Ending::Ignored => Outcome::Ignored.into(),
            Ending::HangUp => {
                self.permit.cancel(took);
                return;
            }
        };
        self.permit.record(verdict.after(took));
    }
}
