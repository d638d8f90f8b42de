//! Every breaker of the process: those of the upstreams that the file names, and those of unlisted hosts.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError};

use ampfuse::{Breaker, Event, Policy, Registry};
use ampfuse_config::SplitKey;
use ampfuse_redis::Fleet;
use arc_swap::ArcSwap;

use super::drill::Drills;
use super::factory::EntryFactory;
use super::{BreakerEntry, Drill, Group, Upstream};

const MAX_UNLISTED: usize = 1_000;

#[derive(Debug)]
pub struct Breakers {
    configured: ArcSwap<BTreeMap<Box<str>, Arc<Group>>>,
    unlisted: Registry<UnlistedHost>,
    unguarded: AtomicU64,
    factory: Arc<EntryFactory>,
}

#[derive(Clone, Debug)]
struct UnlistedHost(Arc<Group>);

impl AsRef<Breaker> for UnlistedHost {
    fn as_ref(&self) -> &Breaker {
        &self.0.root.breaker
    }
}

impl Breakers {
    /// An empty table, which the proxy fills when it starts. The listeners hear from every breaker.
    pub fn new(
        workers: usize,
        on_event: impl Fn(&Breaker, &Event) + Send + Sync + 'static,
        on_deadline: impl Fn(&Breaker) + Send + Sync + 'static,
    ) -> Self {
        let (on_event, on_deadline) = (Box::new(on_event), Box::new(on_deadline));
        let factory =
            Arc::new(EntryFactory { workers, on_event, on_deadline, fleet: None.into(), drills: Drills::default() });
        Self { configured: ArcSwap::default(), unlisted: Registry::new(MAX_UNLISTED), unguarded: 0.into(), factory }
    }

    /// Gives each of `listed` its group. One that keeps its name keeps its state.
    pub(super) fn apply(&self, listed: &mut [Upstream], unlisted: Option<&Upstream>) {
        let (before, mut after) = (self.configured.load(), BTreeMap::new());
        for upstream in listed {
            let name = &upstream.breaker_name;
            let group = after.entry(name.clone()).or_insert_with(|| {
                let kept = before.get(name).cloned().or_else(|| self.unlisted.remove(name).map(|host| host.0));
                let group =
                    kept.unwrap_or_else(|| Group::new(name, &upstream.settings.policy, &upstream.split, &self.factory));
                group.configure(upstream);
                if !before.contains_key(name) {
                    self.factory.share(&group.root, true);
                }
                group
            });
            upstream.group = Some(group.clone());
        }
        let removed = before.iter().filter(|(name, _)| !after.contains_key(*name));
        removed.flat_map(|(_, group)| group.entries()).for_each(|entry| self.factory.unshare(&entry));
        self.configured.store(after.into());

        for UnlistedHost(group) in self.unlisted.values() {
            match unlisted.filter(|upstream| upstream.has_breaker_for_each_host) {
                Some(upstream) => group.configure(upstream),
                None => {
                    self.unlisted.remove(group.root.group());
                    group.entries().for_each(|entry| self.factory.unshare(&entry));
                }
            }
        }
    }

    /// Shares every breaker, and those to come, with `fleet` in place of the one before.
    pub fn share_with(&self, fleet: Option<Fleet>) {
        let old = mem::replace(&mut *self.factory.fleet.write().unwrap_or_else(PoisonError::into_inner), fleet);
        let configured = self.configured.load();
        for entry in self.all() {
            old.iter().for_each(|old| old.unshare(&entry.breaker));
            self.factory.share(&entry, configured.contains_key(entry.group()));
        }
    }

    /// The breakers that the drill can open leave the fleet until [`stop_drill`](Self::stop_drill).
    pub fn start_drill(&self, entry: &Arc<BreakerEntry>, drill: Drill) {
        self.factory.drills.start(entry, drill);
        self.all().iter().filter(|it| entry.covers(it)).for_each(|it| self.factory.unshare(it));
    }

    /// Returns the drill that there was. It must also be called for one whose time is over.
    pub fn stop_drill(&self, entry: &BreakerEntry) -> Option<Arc<Drill>> {
        let drill = self.factory.drills.stop(entry)?;
        // The breaker may have been evicted and made anew since the drill began.
        self.get(entry.breaker.name()).and_then(|current| current.drill.replace(None));
        if self.is_fleet_connected().is_some() {
            let is_listed = self.configured.load().contains_key(entry.group());
            for rejoining in self.all().iter().filter(|it| entry.covers(it) && !self.factory.drills.cover(it)) {
                // What the drill left in the breaker must not reach the fleet.
                rejoining.breaker.reset_beneath_force();
                self.factory.share(rejoining, is_listed);
            }
        }
        Some(drill)
    }

    /// `None` without a fleet.
    pub fn is_fleet_connected(&self) -> Option<bool> {
        self.factory.fleet().as_ref().map(Fleet::is_connected)
    }

    /// The breaker of an upstream, an unlisted host, an endpoint or a part.
    pub fn get(&self, name: &str) -> Option<Arc<BreakerEntry>> {
        // A group's own name may hold these characters too, so every place where it could end is tried.
        let ends = [name.len()].into_iter().chain(name.match_indices(['@', '[']).map(|(end, _)| end));
        let group = |name| self.configured.load().get(name).cloned().or_else(|| Some(self.unlisted.peek(name)?.0));
        ends.filter_map(|end| group(&name[..end])).find_map(|group| Some(group.cluster().get(name)?.0))
    }

    /// The group of an unlisted `host:port`. Without room for one, the call is counted as unguarded.
    pub fn for_unlisted(&self, name: &str, policy: &Policy, split: &[SplitKey]) -> Option<Arc<Group>> {
        let known = self.configured.load().get(name).cloned();
        let group = known.or_else(|| self.get_or_add_unlisted(name, policy, split));
        if group.is_none() {
            self.unguarded.fetch_add(1, Relaxed);
        }
        group
    }

    /// Those of upstreams, unlisted hosts, endpoints and parts. Each upstream's own comes before those under it.
    pub fn all(&self) -> Vec<Arc<BreakerEntry>> {
        let unlisted = self.unlisted.values().into_iter().map(|host| host.0);
        self.configured.load().values().cloned().chain(unlisted).flat_map(|group| group.entries()).collect()
    }

    pub fn unguarded_calls(&self) -> u64 {
        self.unguarded.load(Relaxed)
    }

    fn get_or_add_unlisted(&self, name: &str, policy: &Policy, split: &[SplitKey]) -> Option<Arc<Group>> {
        let mut ours = None;
        let make = || UnlistedHost(ours.insert(Group::new(name, policy, split, &self.factory)).clone());
        let UnlistedHost(kept) = self.unlisted.get_or_insert_with(name, make)?;
        // Where workers race for a host, only the breaker that was kept is shared.
        if ours.is_some_and(|ours| Arc::ptr_eq(&ours, &kept)) {
            self.factory.share(&kept.root, false);
        }
        Some(kept)
    }
}
