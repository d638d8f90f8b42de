//! A drill makes this sidecar's calls fail as if the upstream had, so that operators can rehearse an outage.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use http::StatusCode;

use super::BreakerEntry;

#[derive(Clone, Debug, PartialEq)]
pub struct Drill {
    /// `None` lets the call go on to the upstream after `delay`.
    pub fault: Option<DrillFault>,
    pub delay: Duration,
    /// The share of calls that it touches, from 0 to 100.
    pub percent: f64,
    pub until: Instant,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrillFault {
    Status(StatusCode),
    Reset,
    Hang,
}

/// A breaker's drill, if it has one.
#[derive(Debug, Default)]
pub struct DrillSlot {
    /// Spares an ordinary call the load of `drill`.
    is_set: AtomicBool,
    drill: ArcSwapOption<Drill>,
}

impl DrillSlot {
    /// The drill that is running now.
    #[inline]
    pub fn get(&self) -> Option<Arc<Drill>> {
        if !self.is_set.load(Relaxed) {
            return None;
        }
        self.drill.load_full().filter(|drill| Instant::now() < drill.until)
    }

    /// Returns the one before, even if its time is over.
    pub(super) fn replace(&self, drill: Option<Drill>) -> Option<Arc<Drill>> {
        self.is_set.store(drill.is_some(), Relaxed);
        self.drill.swap(drill.map(Arc::new))
    }
}

/// The breakers that have been given a drill. They are kept here, so that a drill outlasts its breaker's eviction.
#[derive(Default)]
pub(super) struct Drills {
    entries: Mutex<Vec<Arc<BreakerEntry>>>,
    has_had_any: AtomicBool,
}

impl Drills {
    pub fn start(&self, entry: &Arc<BreakerEntry>, drill: Drill) {
        entry.drill.replace(Some(drill));
        self.has_had_any.store(true, Relaxed);
        let mut entries = self.entries();
        entries.retain(|other| other.drill.get().is_some() && other.breaker.name() != entry.breaker.name());
        entries.push(entry.clone());
    }

    /// Returns the drill that `entry` had, even if its time is over.
    pub fn stop(&self, entry: &BreakerEntry) -> Option<Arc<Drill>> {
        let drill = entry.drill.replace(None)?;
        self.entries().retain(|other| other.breaker.name() != entry.breaker.name());
        Some(drill)
    }

    /// Gives a new breaker the drill of the evicted one that had its name.
    pub fn resume(&self, entry: &BreakerEntry) {
        let evicted =
            self.entries().iter().find(|it| it.breaker.name() == entry.breaker.name()).and_then(|it| it.drill.get());
        entry.drill.replace(evicted.as_deref().cloned());
    }

    /// Takes no lock, so that refusals cost none in a process that has never had a drill.
    pub fn has_had_any(&self) -> bool {
        self.has_had_any.load(Relaxed)
    }

    /// Whether a drill is running on `entry` or above it.
    pub fn cover(&self, entry: &BreakerEntry) -> bool {
        self.entries().iter().any(|drilled| drilled.covers(entry) && drilled.drill.get().is_some())
    }

    fn entries(&self) -> MutexGuard<'_, Vec<Arc<BreakerEntry>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
