//! A log's course in a few hundred slots, which widen as it grows.

use crate::tuning::call::{Call, Micros, SECOND};

const MAX_SLOTS: u64 = 256;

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
    pub fn new(start: Micros) -> Self {
        Self { start, slots: Vec::new(), slot_width: SECOND }
    }

    pub fn add(&mut self, call: &Call, is_bad: bool) {
        let offset = call.start - self.start;
        while offset >= self.slot_width * MAX_SLOTS {
            self.widen();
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
