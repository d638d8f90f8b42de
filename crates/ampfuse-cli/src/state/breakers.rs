//! Every breaker of the process: those that the file names, and those of unlisted hosts.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::SystemTime;

use ampfuse::{Breaker, EventKind, Policy, Registry, State};
use ampfuse_redis::Fleet;
use arc_swap::ArcSwap;
use tokio::sync::Notify;

use super::Events;
use super::meters::Meters;
use crate::config::{Config, Unlisted};

const MAX_UNLISTED: usize = 1_000;

/// A breaker, with what the sidecar keeps beside it.
#[derive(Debug)]
pub struct Watched {
    pub breaker: Breaker,
    pub meters: Meters,
    pub openings: Arc<Openings>,
    pub created: SystemTime,
    /// The most short circuits that the metrics have put down to the base graph.
    pub unflagged_refusals: AtomicU64,
}

/// Tells the proxy that a breaker has opened.
#[derive(Debug, Default)]
pub struct Openings {
    /// A pooled connection from before the latest opening is not used again, so that probes dial afresh.
    pub count: AtomicU64,
    /// Ends the waits between retries.
    pub notify: Notify,
}

#[derive(Clone, Debug)]
struct Entry(Arc<Watched>);

impl AsRef<Breaker> for Entry {
    fn as_ref(&self) -> &Breaker {
        &self.0.breaker
    }
}

#[derive(Debug)]
pub struct Breakers {
    configured: ArcSwap<BTreeMap<String, Arc<Watched>>>,
    unlisted: Registry<Entry>,
    unguarded: AtomicU64,
    /// Locked while a breaker is being shared, so that none is left in a fleet that has been replaced.
    fleet: RwLock<Option<Fleet>>,
    workers: usize,
    events: Events,
}

impl Breakers {
    pub fn new(config: &Config, workers: usize, events: Events) -> Self {
        let (unlisted, fleet) = (Registry::new(MAX_UNLISTED), RwLock::default());
        let breakers = Self { configured: ArcSwap::default(), unlisted, unguarded: 0.into(), fleet, workers, events };
        breakers.apply(config);
        breakers
    }

    /// Makes the breakers those of `config`. One that keeps its name keeps its state.
    pub fn apply(&self, config: &Config) {
        let (before, mut after) = (self.configured.load(), BTreeMap::new());
        for upstream in config.upstreams.values() {
            let (name, policy) = (&upstream.breaker, &upstream.settings.policy);
            after.entry(name.clone()).or_insert_with(|| {
                let watched = before.get(name).cloned().unwrap_or_else(|| {
                    let new = self.unlisted.remove(name).map_or_else(|| self.make(name, policy), |entry| entry.0);
                    self.tell_fleet(Fleet::share, &new);
                    new
                });
                watched.adopt(policy);
                watched
            });
        }
        // A call in flight may keep a removed breaker alive for a long time.
        for (_, removed) in before.iter().filter(|(name, _)| !after.contains_key(*name)) {
            self.tell_fleet(Fleet::unshare, removed);
        }
        self.configured.store(after.into());
        for Entry(watched) in self.unlisted.values() {
            match config.unlisted {
                Unlisted::Guard => watched.adopt(&config.defaults.policy),
                Unlisted::Forward | Unlisted::Deny => {
                    self.unlisted.remove(watched.breaker.name());
                    self.tell_fleet(Fleet::unshare, &watched);
                }
            }
        }
    }

    /// Shares every breaker, and those to come, with `fleet` in place of the one before.
    pub fn share_with(&self, fleet: Option<Fleet>) {
        let old = mem::replace(&mut *self.fleet.write().unwrap_or_else(PoisonError::into_inner), fleet);
        if let Some(old) = old {
            self.unsorted().iter().for_each(|watched| old.unshare(&watched.breaker));
        }
        self.configured.load().values().for_each(|watched| self.tell_fleet(Fleet::share, watched));
        self.unlisted.values().iter().for_each(|entry| self.tell_fleet(Fleet::share_without_plain_key, &entry.0));
    }

    /// `None` without a fleet.
    pub fn is_fleet_connected(&self) -> Option<bool> {
        self.fleet().as_ref().map(Fleet::is_connected)
    }

    pub fn get(&self, name: &str) -> Option<Arc<Watched>> {
        self.configured.load().get(name).cloned().or_else(|| self.unlisted.get(name).map(|entry| entry.0))
    }

    /// The breaker of an unlisted `host:port`. Without room for one, the call is counted as unguarded.
    pub fn for_unlisted(&self, name: &str, policy: &Policy) -> Option<Arc<Watched>> {
        let watched = self.get(name).or_else(|| self.add_unlisted(name, policy));
        if watched.is_none() {
            self.unguarded.fetch_add(1, Relaxed);
        }
        watched
    }

    /// Sorted by name.
    pub fn all(&self) -> Vec<Arc<Watched>> {
        let mut all = self.unsorted();
        all.sort_by(|a, b| a.breaker.name().cmp(b.breaker.name()));
        all
    }

    /// A breaker sees that a wait or a force has ended only when asked. This asks them all, so that it is announced.
    pub fn notice_deadlines(&self) {
        for watched in self.unsorted() {
            watched.breaker.state();
        }
    }

    pub fn unguarded_calls(&self) -> u64 {
        self.unguarded.load(Relaxed)
    }

    fn add_unlisted(&self, name: &str, policy: &Policy) -> Option<Arc<Watched>> {
        let mut ours = None;
        let Entry(kept) =
            self.unlisted.get_or_insert_with(name, || Entry(ours.insert(self.make(name, policy)).clone()))?;
        // Where workers race for a host, only the breaker that was kept is shared.
        if ours.is_some_and(|ours| Arc::ptr_eq(&ours, &kept)) {
            // Callers choose this name, so it must not become that of a key in Redis.
            self.tell_fleet(Fleet::share_without_plain_key, &kept);
        }
        Some(kept)
    }

    fn fleet(&self) -> RwLockReadGuard<'_, Option<Fleet>> {
        self.fleet.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn tell_fleet(&self, action: fn(&Fleet, &Breaker), watched: &Watched) {
        if let Some(fleet) = &*self.fleet() {
            action(fleet, &watched.breaker);
        }
    }

    fn unsorted(&self) -> Vec<Arc<Watched>> {
        let unlisted = self.unlisted.values().into_iter().map(|entry| entry.0);
        self.configured.load().values().cloned().chain(unlisted).collect()
    }

    fn make(&self, name: &str, policy: &Policy) -> Arc<Watched> {
        let openings = Arc::<Openings>::default();
        let (events, signal) = (self.events.clone(), openings.clone());
        let listener = move |_: &Breaker, event: &ampfuse::Event| {
            if let EventKind::Transition { to: State::Open, .. } | EventKind::Force { to: State::Open, .. } = event.kind
            {
                signal.count.fetch_add(1, Relaxed);
                signal.notify.notify_waiters();
            }
            events.publish(event);
        };
        let breaker = Breaker::builder(name).policy(policy.clone()).on_event(listener).build();
        let (meters, created) = (Meters::new(self.workers), SystemTime::now());
        Arc::new(Watched { breaker, meters, openings, created, unflagged_refusals: 0.into() })
    }
}

impl Watched {
    fn adopt(&self, policy: &Policy) {
        if self.breaker.policy() != *policy {
            self.breaker.set_policy(policy.clone());
        }
    }
}
