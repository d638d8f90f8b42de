//! All the breakers under one name: an upstream's own, its endpoints' and its parts'. It outlives reloads.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ampfuse::Policy;
use ampfuse::cluster::{self, ClusterBuilder};
use ampfuse_config::SplitKey;
use arc_swap::{ArcSwap, Guard};
use tracing::debug;

use super::address_watch::AddressWatch;
use super::entry::SharedEntry;
use super::factory::EntryFactory;
use super::{BreakerEntry, Endpoint, Upstream};
use crate::net::loopback_or_literal;

const MAX_KEYS: usize = 1_000;
/// There may be 1,000 unlisted hosts, so each has far fewer.
const MAX_KEYS_OF_UNLISTED: usize = 20;

/// `None` stands for a plain `url` or a host of the forward proxy. Upstreams with different ones may share a breaker.
pub(super) type Chosen = Option<Arc<Endpoint>>;
pub(super) type Cluster = cluster::Cluster<Chosen, SharedEntry>;

#[derive(Debug)]
pub struct Group {
    pub root: Arc<BreakerEntry>,
    cluster: ArcSwap<Cluster>,
    /// Locked while the cluster is replaced, since a reload and a look-up may both do that.
    declared: Mutex<Declared>,
    factory: Arc<EntryFactory>,
}

#[derive(Debug, Default)]
struct Declared {
    endpoints: Vec<Arc<Endpoint>>,
    split: Vec<SplitKey>,
    /// The hosts of `each_address`, with the addresses last found.
    hosts: BTreeMap<String, (Vec<IpAddr>, AddressWatch)>,
}

impl Group {
    /// A group with no endpoints or routes, as that of an unlisted host is.
    pub(super) fn new(name: &str, policy: &Policy, split: &[SplitKey], factory: &Arc<EntryFactory>) -> Arc<Self> {
        Arc::new_cyclic(|group| {
            let (group, maker) = (group.clone(), factory.clone());
            let builder = cluster::Cluster::builder(name).policy(policy.clone()).max_keys(MAX_KEYS_OF_UNLISTED);
            let builder = builder.breakers(move |labels, builder| maker.make(&group, labels, builder));
            let declared = Declared { split: split.to_vec(), ..Declared::default() };
            let (cluster, declared) = (build(builder, &declared), declared.into());
            Self {
                root: cluster.breaker().0.clone(),
                cluster: Arc::new(cluster).into(),
                declared,
                factory: factory.clone(),
            }
        })
    }

    #[inline]
    pub(super) fn cluster(&self) -> Guard<Arc<Cluster>> {
        self.cluster.load()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Arc<BreakerEntry>> + use<> {
        self.cluster().breakers().into_iter().map(|entry| entry.0)
    }

    /// Whether a drill is running on its breaker of this name, or above that.
    pub(super) fn is_drilled(&self, name: &str) -> bool {
        let drills = &self.factory.drills;
        drills.has_had_any() && self.cluster().get(name).is_some_and(|entry| drills.cover(&entry.0))
    }

    pub(super) fn priority_of(&self, name: &str) -> Option<u32> {
        let cluster = self.cluster();
        let endpoint = cluster.endpoints().find(|endpoint| endpoint.name() == Some(name))?;
        Some(endpoint.target().as_ref()?.priority)
    }

    /// Makes its breakers those of `upstream`. The endpoints and parts that remain keep their state.
    pub(super) fn configure(self: &Arc<Self>, upstream: &Upstream) {
        let mut declared = self.declared();
        if declared.split != upstream.split {
            self.cluster().forget_keys();
        }
        declared.split.clone_from(&upstream.split);
        declared.endpoints = if upstream.has_endpoints { upstream.endpoints.clone() } else { Vec::new() };

        let mut watched = std::mem::take(&mut declared.hosts);
        for endpoint in upstream.endpoints.iter().filter(|endpoint| endpoint.each_address) {
            let host = endpoint.destination.origin.host();
            declared
                .hosts
                .entry(host.into())
                .or_insert_with(|| watched.remove(host).unwrap_or_else(|| self.watch(host)));
        }

        let max_keys = if upstream.has_breaker_for_each_host { MAX_KEYS_OF_UNLISTED } else { MAX_KEYS };
        let builder = self.cluster().to_builder().policy(*upstream.settings.policy.clone()).max_keys(max_keys);
        let routes = upstream.routes.iter().map(|route| (&*route.name, *route.settings.policy.clone()));
        self.replace(routes.fold(builder.without_routes(), |builder, (name, it)| builder.route(name, it)), &declared);
    }

    fn watch(self: &Arc<Self>, host: &str) -> (Vec<IpAddr>, AddressWatch) {
        let (group, own_host) = (Arc::downgrade(self), host.to_owned());
        let mut known: Vec<_> = loopback_or_literal(host, 0).iter().flatten().map(|socket| socket.ip()).collect();
        known.sort_unstable();
        let on_answer = move |addresses| _ = group.upgrade().map(|group| group.set_addresses(&own_host, addresses));
        (known, AddressWatch::start(host, on_answer))
    }

    fn set_addresses(&self, host: &str, addresses: Vec<IpAddr>) {
        let mut declared = self.declared();
        if let Some((known, _)) = declared.hosts.get_mut(host).filter(|(known, _)| *known != addresses) {
            debug!(upstream = self.root.group(), "The addresses of {host} are now {addresses:?}.");
            *known = addresses;
            self.replace(self.cluster().to_builder(), &declared);
        }
    }

    fn replace(&self, builder: ClusterBuilder<SharedEntry>, declared: &Declared) {
        let before = self.entries();
        self.cluster.store(build(builder, declared).into());
        let after: HashSet<_> = self.entries().map(|entry| Arc::as_ptr(&entry)).collect();
        before.filter(|entry| !after.contains(&Arc::as_ptr(entry))).for_each(|entry| self.factory.unshare(&entry));
    }

    fn declared(&self) -> MutexGuard<'_, Declared> {
        self.declared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn build(builder: ClusterBuilder<SharedEntry>, declared: &Declared) -> Cluster {
    let expand = |endpoint: &Arc<Endpoint>| match declared.hosts.get(endpoint.destination.origin.host()) {
        Some((addresses, _)) if endpoint.each_address && !addresses.is_empty() => {
            addresses.iter().map(|&address| Arc::new(endpoint.at(address))).collect()
        }
        // Until its host has been found, an `each_address` endpoint is an ordinary one.
        _ => vec![endpoint.clone()],
    };
    // Two hosts may have an address in common, and the first keeps it.
    let mut names = HashSet::new();
    let named = declared.endpoints.iter().flat_map(expand).filter(|it| names.insert(it.name.clone())).map(|it| {
        let endpoint = cluster::Endpoint::new(&*it.name, Some(it.clone()));
        it.own_credentials().into_iter().fold(endpoint.priority(it.priority), cluster::Endpoint::credential)
    });
    let plain = declared.endpoints.is_empty().then(|| cluster::Endpoint::unnamed(None));
    builder.build(named.chain(plain)).expect("there is an endpoint, and their names differ")
}

#[cfg(test)]
mod tests {
    use ampfuse::State;
    use ampfuse_config::Overrides;

    use super::*;
    use crate::cluster::{Breakers, Upstreams};

    #[test]
    fn addresses_come_and_go_and_those_that_remain_keep_their_state_over_a_reload() {
        let breakers = Breakers::new(1, |_, _| (), |_| ());
        let load = |keys: &str| {
            let endpoint = "{name: pod, url: 'http://pods.test:81', each_address: true}";
            let yaml = format!("upstreams: {{u: {{endpoints: [{endpoint}], {keys}}}}}");
            let config = ampfuse_config::from_text(&yaml, &Overrides::default()).unwrap().config;
            Upstreams::prepare(&config, None).unwrap().finish(&breakers);
        };
        let names = || breakers.all().iter().map(|entry| entry.breaker.name().to_owned()).collect::<Vec<_>>();
        // A host that already has a watch is not looked up, so the only answers are those made up here.
        let group = breakers.for_unlisted("u", &Policy::default(), &[]).unwrap();
        group.declared().hosts.insert("pods.test".into(), (Vec::new(), AddressWatch::start("127.0.0.1", |_| ())));
        load("");
        assert_eq!(names(), ["u", "u@pod"]);

        let answer = |last: [u8; 2]| group.set_addresses("pods.test", last.map(|last| [192, 0, 2, last].into()).into());
        answer([1, 2]);
        breakers.get("u@pod/192.0.2.2:81").unwrap().breaker.force_open("drained", None);
        answer([2, 3]);
        load("timeout: 1s");
        assert_eq!(names(), ["u", "u@pod/192.0.2.2:81", "u@pod/192.0.2.3:81"]);
        assert_eq!(breakers.get("u@pod/192.0.2.2:81").unwrap().snapshot().state, State::Open);
    }
}
