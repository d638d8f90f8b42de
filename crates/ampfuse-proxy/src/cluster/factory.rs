//! Makes each breaker of the process, with its listeners, and shares it with the fleet.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, Weak};

use ampfuse::cluster::Labels;
use ampfuse::{Breaker, BreakerBuilder, Event};
use ampfuse_redis::Fleet;

use super::drill::Drills;
use super::entry::{Openings, SharedEntry};
use super::{BreakerEntry, Group};
use crate::net::clock;

type EventListener = Box<dyn Fn(&Breaker, &Event) + Send + Sync>;

/// What every breaker of the process is made with.
pub(super) struct EntryFactory {
    pub workers: usize,
    pub on_event: EventListener,
    pub on_deadline: Box<dyn Fn(&Breaker) + Send + Sync>,
    /// Locked while a breaker is being shared, so that none is left in a fleet that has been replaced.
    pub fleet: RwLock<Option<Fleet>>,
    pub drills: Drills,
}

impl EntryFactory {
    /// An upstream's own breaker is not shared here, since of two that are made in a race only one is kept.
    pub fn make(self: &Arc<Self>, group: &Weak<Group>, labels: Labels<'_>, builder: BreakerBuilder) -> SharedEntry {
        let (openings, for_events, for_deadlines) = (Arc::<Openings>::default(), self.clone(), self.clone());
        let (signal, for_resets) = (openings.clone(), group.clone());
        let builder = builder.stall_meter(Arc::new(clock::total_stalls));
        let builder = builder.on_deadline(move |breaker| (for_deadlines.on_deadline)(breaker));
        let builder = builder.on_event(move |breaker, event| {
            signal.note(event);
            (for_events.on_event)(breaker, event);
        });
        let builder = builder.on_fleet_reset(move |breaker| {
            if let Some(group) = for_resets.upgrade() {
                group.cluster().follow_reset(breaker.name());
            }
        });
        let entry = BreakerEntry::new(builder.build(), openings, group.clone(), labels, self.workers);
        self.drills.resume(&entry);
        if !entry.is_root() {
            self.share(&entry, true);
        }
        SharedEntry(entry.into())
    }

    /// Callers choose the names of parts and of unlisted hosts, so those must not become the names of keys in Redis.
    /// A breaker under a drill is not shared, so that the drill opens no other node.
    pub fn share(&self, entry: &BreakerEntry, is_listed: bool) {
        if self.drills.cover(entry) {
            return;
        }
        match &*self.fleet() {
            Some(fleet) if is_listed && entry.part().is_none() => fleet.share(&entry.breaker),
            Some(fleet) => fleet.share_without_plain_key(&entry.breaker),
            None => {}
        }
    }

    /// For a breaker that has been removed, which a call in flight may keep alive for a long time.
    pub fn unshare(&self, entry: &BreakerEntry) {
        if let Some(fleet) = &*self.fleet() {
            fleet.unshare(&entry.breaker);
        }
    }

    pub fn fleet(&self) -> RwLockReadGuard<'_, Option<Fleet>> {
        self.fleet.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for EntryFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EntryFactory").finish_non_exhaustive()
    }
}
