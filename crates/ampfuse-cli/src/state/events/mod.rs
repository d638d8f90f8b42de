//! The stream behind `/api/events`.
//!
//! Publishers append to one bounded log, and each reader keeps only its place in it. So a stalled reader holds up
//! nobody, and learns from the gap in `seq` what it lost.

mod record;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use ampfuse::{EventKind, State};
use tokio::sync::Notify;

pub use self::record::DrillChange;
use self::record::{Payload, Record};

/// Enough for every breaker of a full table to open at once.
const KEPT: usize = 2048;
/// Limits move many times a second, so they are kept apart, where they displace only each other.
const KEPT_LIMITS: usize = 256;

thread_local! {
    static REASON: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

#[derive(Clone, Debug, Default)]
pub struct Events(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    log: Mutex<Log>,
    appended: Notify,
    dropped: AtomicU64,
}

#[derive(Debug, Default)]
struct Log {
    latest: u64,
    limits: VecDeque<Arc<Record>>,
    /// Moves between open and half-open are kept apart too. They can come four times a second, and must not displace
    /// the trip.
    probes: VecDeque<Arc<Record>>,
    others: VecDeque<Arc<Record>>,
}

impl Events {
    /// Never waits for a reader, since it runs on the thread of the call that caused the event.
    pub fn publish(&self, event: &ampfuse::Event) {
        self.append(Payload::Breaker { event: event.clone(), reason: REASON.with_borrow(Clone::clone) });
    }

    /// A reload was applied, or was rejected with this error.
    pub fn reloaded(&self, result: Result<(), &str>) {
        self.append(Payload::Reload { at: SystemTime::now(), error: result.err().map(Into::into) });
    }

    pub fn drill(&self, breaker: &str, change: DrillChange) {
        self.append(Payload::Drill { at: SystemTime::now(), breaker: breaker.into(), change });
    }

    /// Attaches an operator's reason to the events that `action` causes. Listeners run on the calling thread, so a
    /// thread-local carries it.
    pub fn with_reason(reason: Option<String>, action: impl FnOnce()) {
        REASON.set(reason.map(Into::into));
        action();
        REASON.set(None);
    }

    /// Reads on from `after`, or from now. An `after` beyond the latest event came from an earlier process, so that
    /// reader starts from the beginning.
    pub fn subscribe(&self, after: Option<u64>) -> Reader {
        let latest = self.log().latest;
        let seen = after.map_or(latest, |after| if after > latest { 0 } else { after });
        Reader { events: self.clone(), seen, joined: latest }
    }

    /// Events that readers were too slow for.
    pub fn dropped(&self) -> u64 {
        self.0.dropped.load(Relaxed)
    }

    fn append(&self, payload: Payload) {
        let mut log = self.log();
        log.latest += 1;
        let record = Arc::new(Record { seq: log.latest, payload });
        let kind = if let Payload::Breaker { event, .. } = &record.payload { Some(&event.kind) } else { None };
        let (ring, capacity) = match kind {
            Some(EventKind::Limit(_)) => (&mut log.limits, KEPT_LIMITS),
            Some(EventKind::Transition { from, to, .. }) if ![from, to].contains(&&State::Closed) => {
                (&mut log.probes, KEPT)
            }
            _ => (&mut log.others, KEPT),
        };
        if ring.len() == capacity {
            ring.pop_front();
        }
        ring.push_back(record);
        drop(log);
        self.0.appended.notify_waiters();
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.0.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
pub struct Reader {
    events: Events,
    seen: u64,
    /// The latest `seq` when it subscribed. Older events that it cannot get do not count as dropped.
    joined: u64,
}

#[derive(Debug)]
pub struct Batch {
    /// How many events were displaced before the reader asked for them.
    pub dropped: u64,
    /// In the order of `seq`.
    pub records: Vec<Arc<Record>>,
}

impl Reader {
    /// Waits until there is something new.
    pub async fn next(&mut self) -> Batch {
        let events = self.events.clone();
        loop {
            let appended = events.0.appended.notified();
            match self.take() {
                Some(batch) => return batch,
                None => appended.await,
            }
        }
    }

    /// What is new, if anything is.
    pub fn take(&mut self) -> Option<Batch> {
        let log = self.events.log();
        let unseen = [&log.limits, &log.probes, &log.others]
            .map(|ring| ring.range(ring.partition_point(|r| r.seq <= self.seen)..));
        let mut records: Vec<_> = unseen.into_iter().flatten().cloned().collect();
        drop(log);
        records.sort_by_key(|record| record.seq);
        let (owed_from, latest) = (self.seen.max(self.joined), records.last()?.seq);
        let dropped = latest - owed_from - records.iter().filter(|record| record.seq > owed_from).count() as u64;
        self.events.0.dropped.fetch_add(dropped, Relaxed);
        self.seen = latest;
        Some(Batch { dropped, records })
    }
}

#[cfg(test)]
mod tests;
