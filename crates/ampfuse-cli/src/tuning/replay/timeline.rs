//! A log's course in a few hundred slots, which widen as it grows.

use crate::tuning::call::{Call, Micros, SECOND};

/// Each timeline gets fewer slots where there are over a thousand.
const SLOTS_IN_ALL: usize = 1 << 18;

#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    /// Counted from the timeline's start.
    pub number: u32,
    pub slowest: u32,
    pub calls: u64,
    pub bad: u64,
    total_time: Micros,
}

impl Slot {
    pub fn mean_time(&self) -> Micros {
        self.total_time / self.calls
    }

    fn absorb(&mut self, other: &Self) {
        self.slowest = self.slowest.max(other.slowest);
        self.calls += other.calls;
        self.bad += other.bad;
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
    pub fn most_slots(timelines: usize) -> u64 {
        (SLOTS_IN_ALL / timelines.next_power_of_two()).clamp(32, 256) as u64
    }

    pub fn new(start: Micros) -> Self {
        Self { start, slots: Vec::new(), slot_width: SECOND }
    }

    pub fn add(&mut self, call: &Call, is_bad: bool, most_slots: u64) {
        let offset = call.start - self.start;
        while offset >= self.slot_width * most_slots {
            self.widen();
            self.slots.shrink_to(most_slots as usize);
        }
        let number = (offset / self.slot_width) as u32;
        let slot = Slot { number, slowest: call.duration, calls: 1, bad: is_bad.into(), total_time: call.took() };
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
    use crate::tuning::call::Ending;

    #[test]
    fn a_timeline_gives_up_slots_and_no_calls_as_others_appear() {
        let mut timeline = Timeline::new(0);
        for second in 0..=1000 {
            let call = Call { start: second * SECOND, duration: 1, upstream: 0, ending: Ending::Success };
            assert!(second < 1000 || timeline.slots.len() == 250);
            timeline.add(&call, false, Timeline::most_slots(if second < 1000 { 1 } else { 10_000 }));
        }
        assert_eq!(timeline.slots.capacity(), 32);
        assert_eq!(timeline.slots.iter().map(|slot| slot.calls).sum::<u64>(), 1001);
    }
}
