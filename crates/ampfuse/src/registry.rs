//! A bounded table of breakers by key.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use crate::Breaker;

/// One eviction clears up to this fraction of the table, so that a flood of new keys rarely pays for a search.
const EVICTED_AT_ONCE: usize = 32;
/// Another thread may fill the room that an eviction has just made, so an insertion is tried up to this many times.
const INSERTION_TRIES: usize = 16;
/// A search asks every breaker. When it finds none idle, the next few new keys within this time are turned away
/// without one.
const SEARCH_PAUSE: Duration = Duration::from_millis(20);

/// Breakers by key, such as one for each host, with a limit on how many there are.
///
/// When it is full, a new key displaces the least recently used of the [idle](Breaker::is_idle) breakers. One that is
/// open, forced or in use is never dropped. An entry may be any type that holds a breaker.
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
    /// When a search last found nothing idle, and how many more searches may be skipped.
    failed_search: Mutex<Option<(Instant, usize)>>,
}

#[derive(Debug)]
struct Entry<T> {
    value: T,
    last_used: AtomicU64,
}

impl<T: AsRef<Breaker> + Clone> Registry<T> {
    /// An empty table that holds at most `capacity` breakers.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: RwLock::default(), insertions: AtomicU64::new(0), failed_search: Mutex::default() }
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

    /// Like [`get`](Self::get), for an observer: it does not put off the entry's eviction.
    pub fn peek(&self, key: &str) -> Option<T> {
        self.read().get(key).map(|entry| entry.value.clone())
    }

    /// The entry for `key`, which `make` provides if it is new. `None` if the table is full and nothing is idle.
    ///
    /// `make` runs outside any lock. Where threads race for a new key, one entry is kept and all of them get it.
    pub fn get_or_insert_with(&self, key: &str, make: impl FnOnce() -> T) -> Option<T> {
        if let Some(known) = self.get(key) {
            return Some(known);
        }
        if !self.make_room() {
            // Another thread may have filled the table by inserting this same key.
            return self.get(key);
        }
        let value = make();
        for _ in 0..INSERTION_TRIES {
            if let Some(kept) = self.insert_if_room(key, &value) {
                return Some(kept);
            }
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

    /// Returns the entry that `key` then has, or `None` if the table is full.
    pub(crate) fn insert_if_room(&self, key: &str, value: &T) -> Option<T> {
        let mut entries = self.write();
        (entries.len() < self.capacity || entries.contains_key(key)).then(|| {
            let last_used = self.insertions.fetch_add(1, Relaxed).into();
            entries.entry(key.into()).or_insert_with(|| Entry { value: value.clone(), last_used }).value.clone()
        })
    }

    /// Evicts if the table is full. Returns `false` if nothing in it is idle.
    pub(crate) fn make_room(&self) -> bool {
        if self.len() < self.capacity {
            return true;
        }
        if let Some((searched, skips @ 1..)) = &mut *self.failed_search()
            && searched.elapsed() < SEARCH_PAUSE
        {
            *skips -= 1;
            return false;
        }
        let has_room = self.evict();
        *self.failed_search() = (!has_room).then(|| (Instant::now(), self.capacity / 4));
        has_room
    }

    fn evict(&self) -> bool {
        let describe = |(key, entry): (&Arc<str>, &Entry<T>)| {
            (entry.last_used.load(Relaxed), key.clone(), entry.value.as_ref().clone())
        };
        let mut candidates: Vec<_> = self.read().iter().map(describe).collect();
        candidates.sort_unstable_by_key(|(last_used, ..)| *last_used);
        // From here on a look-up changes an entry's `last_used`, which spares it from the removal below.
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

    fn failed_search(&self) -> MutexGuard<'_, Option<(Instant, usize)>> {
        self.failed_search.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self) -> RwLockReadGuard<'_, HashMap<Arc<str>, Entry<T>>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, HashMap<Arc<str>, Entry<T>>> {
        self.entries.write().unwrap_or_else(PoisonError::into_inner)
    }
}
