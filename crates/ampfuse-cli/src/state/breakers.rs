//! Every breaker of the process: those that the file names, and those of unlisted hosts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use ampfuse::{Breaker, EventKind, Policy, Registry, State};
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
    workers: usize,
    events: Events,
}

impl Breakers {
    pub fn new(config: &Config, workers: usize, events: Events) -> Self {
        let unlisted = Registry::new(MAX_UNLISTED);
        let breakers = Self { configured: ArcSwap::default(), unlisted, unguarded: 0.into(), workers, events };
        breakers.apply(config);
        breakers
    }

    /// Makes the breakers those of `config`. One that keeps its name keeps its state.
    pub fn apply(&self, config: &Config) {
        let (before, mut after) = (self.configured.load(), BTreeMap::new());
        for upstream in config.upstreams.values() {
            let (name, policy) = (&upstream.breaker, &upstream.settings.policy);
            after.entry(name.clone()).or_insert_with(|| {
                let kept = before.get(name).cloned().or_else(|| self.unlisted.remove(name).map(|entry| entry.0));
                kept.inspect(|watched| watched.adopt(policy)).unwrap_or_else(|| self.make(name, policy))
            });
        }
        self.configured.store(after.into());
        for Entry(watched) in self.unlisted.values() {
            match config.unlisted {
                Unlisted::Guard => watched.adopt(&config.defaults.policy),
                _ => drop(self.unlisted.remove(watched.breaker.name())),
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Watched>> {
        self.configured.load().get(name).cloned().or_else(|| self.unlisted.get(name).map(|entry| entry.0))
    }

    /// The breaker of an unlisted `host:port`. Without room for one, the call is counted as unguarded.
    pub fn for_unlisted(&self, name: &str, policy: &Policy) -> Option<Arc<Watched>> {
        let make = || self.unlisted.get_or_insert_with(name, || Entry(self.make(name, policy))).map(|entry| entry.0);
        let watched = self.get(name).or_else(make);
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
