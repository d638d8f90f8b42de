//! A log's course in a few hundred slots, which widen as it grows.

use crate::call::{Call, LoggedOutcome, Micros, SECOND};

/// Each timeline gets fewer slots where there are over a thousand.
const SLOTS_IN_ALL: usize = 1 << 18;

#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    /// Counted from the timeline's start.
    pub number: u32,
    pub slowest: u32,
    pub calls: u64,
    pub bad: u64,
    /// Refused when the log was written. They are not among `calls`.
    pub refused: u64,
    total_time: Micros,
}

impl Slot {
    pub fn mean_time(&self) -> Micros {
        self.total_time / self.calls.max(1)
    }

    /// The shares of all its calls that were bad, and that were refused.
    pub fn shares(&self) -> (f64, f64) {
        let all = (self.calls + self.refused) as f64;
        (self.bad as f64 / all, self.refused as f64 / all)
    }

    fn absorb(&mut self, other: &Self) {
        self.slowest = self.slowest.max(other.slowest);
        self.calls += other.calls;
        self.bad += other.bad;
        self.refused += other.refused;
        self.total_time = self.total_time.saturating_add(other.total_time);
    }
}

#[derive(Debug)]
pub struct Timeline {
    pub start: Micros,
    /// Only those with calls.
    pub slots: Vec<Slot>,
    pub slot_width: Micros,
}

impl Timeline {
    /// How many slots each may have, among so many timelines.
    pub fn max_slots(timelines: usize) -> u64 {
        (SLOTS_IN_ALL / timelines.next_power_of_two()).clamp(32, 256) as u64
    }

    pub fn new(start: Micros) -> Self {
        Self { start, slots: Vec::new(), slot_width: SECOND }
    }

    pub fn add(&mut self, call: &Call, is_bad: bool, max_slots: u64) {
        let offset = call.start - self.start;
        while offset >= self.slot_width * max_slots {
            self.widen();
            self.slots.shrink_to(max_slots as usize);
        }
        let number = (offset / self.slot_width) as u32;
        let slot = match call.outcome {
            LoggedOutcome::Refused => Slot { number, refused: 1, ..Slot::default() },
            _ => Slot {
                number,
                slowest: call.duration,
                calls: 1,
                bad: is_bad.into(),
                refused: 0,
                total_time: call.took(),
            },
        };
        match self.slots.last_mut() {
            Some(last) if last.number == number => last.absorb(&slot),
            _ => self.slots.push(slot),
        }
    }

    pub fn start_of(&self, slot: &Slot) -> Micros {
        self.start + u64::from(slot.number) * self.slot_width
    }

    fn widen(&mut self) {
        self.slot_width *= 2;
        self.slots.iter_mut().for_each(|slot| slot.number /= 2);
        self.slots.dedup_by(|later, earlier| (later.number == earlier.number).then(|| earlier.absorb(later)).is_some());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_gives_up_slots_and_no_calls_as_others_appear() {
        let mut timeline = Timeline::new(0);
        for second in 0..=1000 {
            let call = Call::at(second * SECOND, LoggedOutcome::Success);
            assert!(second < 1000 || timeline.slots.len() == 250);
            timeline.add(&call, false, Timeline::max_slots(if second < 1000 { 1 } else { 10_000 }));
        }
        assert_eq!(timeline.slots.capacity(), 32);
        assert_eq!(timeline.slots.iter().map(|slot| slot.calls).sum::<u64>(), 1001);
    }
}
