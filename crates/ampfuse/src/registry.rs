//! A bounded table of breakers by key.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::Breaker;

/// One eviction clears up to this fraction of the table, so that a flood of new keys rarely pays for a search.
const EVICTED_AT_ONCE: usize = 32;
/// Other threads may take the room that an insertion has made. It tries again, but not for ever.
const INSERTION_TRIES: usize = 16;

/// Breakers by key, such as one for each host, with a limit on how many there are.
///
/// When it is full, a new key displaces the least recently used of the idle breakers: those that are closed, not
/// forced, and have no call in flight. An open breaker is never dropped. An entry may be any type that holds a breaker.
///
/// ```
/// use ampfuse::{Breaker, Policy, Registry};
///
/// let hosts = Registry::new(1);
/// let breaker_for = |host| hosts.get_or_insert_with(host, || Breaker::new(host, Policy::default()));
///
/// breaker_for("a.example").unwrap().force_open("maintenance", None);
/// assert!(breaker_for("b.example").is_none());
/// ```
#[derive(Debug)]
pub struct Registry<T = Breaker> {
    capacity: usize,
    entries: RwLock<HashMap<Arc<str>, Entry<T>>>,
    /// Recency is measured in insertions, since only they evict. Look-ups between two of them write nothing new.
    insertions: AtomicU64,
}

#[derive(Debug)]
struct Entry<T> {
    value: T,
    last_used: AtomicU64,
}

impl<T: AsRef<Breaker> + Clone> Registry<T> {
    /// An empty table that holds at most `capacity` breakers.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: RwLock::default(), insertions: AtomicU64::new(0) }
    }

    /// The entry for `key`, if there is one.
    pub fn get(&self, key: &str) -> Option<T> {
        let (entries, now) = (self.read(), self.insertions.load(Relaxed));
        let entry = entries.get(key)?;
        if entry.last_used.load(Relaxed) != now {
            entry.last_used.store(now, Relaxed);
        }
        Some(entry.value.clone())
    }

    /// The entry for `key`, which `make` provides if it is new. `None` if the table is full and nothing is idle.
    ///
    /// `make` runs outside any lock. Where threads race for a new key, one entry is kept and all of them get it.
    pub fn get_or_insert_with(&self, key: &str, make: impl FnOnce() -> T) -> Option<T> {
        if let Some(known) = self.get(key) {
            return Some(known);
        }
        if !self.make_room() {
            // The last place may have gone to this very key.
            return self.get(key);
        }
        let value = make();
        for _ in 0..INSERTION_TRIES {
            let mut entries = self.write();
            if entries.len() < self.capacity || entries.contains_key(key) {
                let last_used = self.insertions.fetch_add(1, Relaxed).into();
                return Some(entries.entry(key.into()).or_insert(Entry { value, last_used }).value.clone());
            }
            drop(entries);
            self.make_room().then_some(())?;
        }
        None
    }

    /// Takes the entry for `key` out, whatever its state.
    pub fn remove(&self, key: &str) -> Option<T> {
        self.write().remove(key).map(|entry| entry.value)
    }

    /// Every entry, in no particular order.
    pub fn values(&self) -> Vec<T> {
        self.read().values().map(|entry| entry.value.clone()).collect()
    }

    /// How many entries there are.
    pub fn len(&self) -> usize {
        self.read().len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Evicts if the table is full. Returns `false` if nothing in it is idle.
    fn make_room(&self) -> bool {
        if self.len() < self.capacity {
            return true;
        }
        let describe = |(key, entry): (&Arc<str>, &Entry<T>)| {
            (entry.last_used.load(Relaxed), key.clone(), entry.value.as_ref().clone())
        };
        let mut candidates: Vec<_> = self.read().iter().map(describe).collect();
        candidates.sort_unstable_by_key(|(last_used, ..)| *last_used);
        // Whatever is looked up from here on no longer has the recency that was noted, and is spared.
        self.insertions.fetch_add(1, Relaxed);
        // Asking a breaker may run its listeners, which may use this table, so the lock is not held meanwhile.
        let idle = candidates.iter().filter(|(.., breaker)| breaker.is_idle());
        let idle: Vec<_> = idle.take(self.capacity.div_ceil(EVICTED_AT_ONCE)).collect();
        let mut entries = self.write();
        for (last_used, key, _) in &idle {
            if entries.get(key).is_some_and(|entry| entry.last_used.load(Relaxed) == *last_used) {
                entries.remove(key);
            }
        }
        entries.len() < self.capacity || !idle.is_empty()
    }

    fn read(&self) -> RwLockReadGuard<'_, HashMap<Arc<str>, Entry<T>>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, HashMap<Arc<str>, Entry<T>>> {
        self.entries.write().unwrap_or_else(PoisonError::into_inner)
    }
}
