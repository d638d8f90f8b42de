//! Builds a cluster, or the successor of one.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use super::tree::{Inherited, Labels, Node, Place, Settings, Tree};
use super::{Call, Cluster, EndpointState, Member};
use crate::policy::Checker;
use crate::{Breaker, BreakerBuilder, HangAfter, Limit, ManualClock, Policy, PolicyError, Trip};

/// One place where an upstream can be called, with a `T` that says how: an address or a client, say.
#[derive(Clone, Debug)]
#[must_use]
pub struct Endpoint<T> {
    pub(super) name: Option<Arc<str>>,
    pub(super) priority: u32,
    pub(super) credential: Option<u64>,
    target: T,
}

impl<T> Endpoint<T> {
    /// An endpoint whose breaker is `CLUSTER@NAME`.
    pub fn new(name: impl Into<Arc<str>>, target: T) -> Self {
        Self { name: Some(name.into()), ..Self::unnamed(target) }
    }

    /// The only endpoint of a cluster that is wanted for its routes, keys or quotas. Its breaker is the cluster's own.
    pub fn unnamed(target: T) -> Self {
        Self { name: None, priority: 0, credential: None, target }
    }

    /// It gets only the calls that no endpoint with a lower number admits. Defaults to 0.
    pub fn priority(self, priority: u32) -> Self {
        Self { priority, ..self }
    }

    /// Says that calls to it carry this credential and not their own, so that they all use one quota.
    ///
    /// Only a hash is kept. A successor with another credential starts with a fresh quota.
    pub fn credential(self, credential: impl Hash) -> Self {
        Self { credential: Some(Call::new().credential(credential).credential), ..self }
    }

    /// Its name, unless it is [unnamed](Self::unnamed).
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// How to call it.
    pub fn target(&self) -> &T {
        &self.target
    }
}

/// Builds a [`Cluster`].
#[derive(Debug)]
#[must_use]
pub struct ClusterBuilder<B = Breaker> {
    settings: Settings<B>,
    predecessor: Option<Predecessor<B>>,
}

#[derive(Debug)]
struct Predecessor<B> {
    tree: Arc<Tree<B>>,
    endpoints: HashMap<Option<Arc<str>>, Arc<EndpointState<B>>>,
    routes: HashMap<Place, Arc<Node<B>>>,
}

impl ClusterBuilder {
    pub(super) fn new(name: Arc<str>) -> Self {
        let make = Arc::new(|_: Labels<'_>, builder: BreakerBuilder| builder.build());
        let settings =
            Settings { name, policy: Policy::default(), routes: Vec::new(), max_keys: 1_000, clock: None, make };
        Self { settings, predecessor: None }
    }
}

impl<B: AsRef<Breaker>> ClusterBuilder<B> {
    /// The policy of each endpoint and key. Defaults to [`Policy::default`].
    pub fn policy(mut self, policy: Policy) -> Self {
        self.settings.policy = policy;
        self
    }

    /// Declares a part with a policy of its own, which its keys have too. Its breakers are never dropped.
    pub fn route(mut self, name: impl Into<Arc<str>>, policy: Policy) -> Self {
        let name = name.into();
        self.settings.routes.retain(|(other, _)| *other != name);
        self.settings.routes.push((name, policy));
        self
    }

    /// Takes back every route declared so far, such as those of the cluster that this builder came from.
    #[doc(hidden)]
    pub fn without_routes(mut self) -> Self {
        self.settings.routes.clear();
        self
    }

    /// Bounds the breakers of keys, over all endpoints together. Defaults to 1,000. A change drops those there are.
    ///
    /// [Idle](Breaker::is_idle) ones make room for new ones. A call whose key finds none goes by its route or endpoint.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.settings.max_keys = max_keys;
        self
    }

    /// Takes the time from `clock`, in place of the system's.
    pub fn clock(mut self, clock: &ManualClock) -> Self {
        self.settings.clock = Some(clock.clone());
        self
    }

    /// Lets `make` finish each breaker: to add a listener, to share it with a fleet, or to keep more beside it.
    ///
    /// The builder that it gets has the name, the policy and the clock. It must not call the cluster. A cluster with
    /// a new `make` takes over nothing from an earlier one.
    pub fn breakers<C>(
        self,
        make: impl Fn(Labels<'_>, BreakerBuilder) -> C + Send + Sync + 'static,
    ) -> ClusterBuilder<C> {
        let Settings { name, policy, routes, max_keys, clock, .. } = self.settings;
        ClusterBuilder {
            settings: Settings { name, policy, routes, max_keys, clock, make: Arc::new(make) },
            predecessor: None,
        }
    }

    /// Makes the cluster.
    ///
    /// # Errors
    ///
    /// There is no endpoint, two have one name, or an unnamed one is not alone.
    pub fn build<T>(self, endpoints: impl IntoIterator<Item = Endpoint<T>>) -> Result<Cluster<T, B>, PolicyError> {
        let mut endpoints: Vec<_> = endpoints.into_iter().collect();
        check(&endpoints)?;
        endpoints.sort_by_key(|endpoint| endpoint.priority);
        let (Self { settings, predecessor }, has_peers) = (self, endpoints.len() > 1);
        let before = predecessor.as_ref();

        let root_policy =
            if endpoints[0].name.is_some() { only_counts(&settings.policy)? } else { settings.policy.clone() };
        let node = |kept: Option<&Arc<Node<B>>>, place, policy: &Policy| match kept {
            Some(kept) => {
                kept.set_policy(policy);
                kept.clone()
            }
            None => settings.make_node(place, None, policy),
        };
        let tree = Arc::new(Tree {
            root: node(before.map(|before| &before.tree.root), Place::default(), &root_policy),
            inherited: Inherited::take_over(&settings, before.map(|before| &*before.tree)),
            settings: settings.clone(),
        });
        let member = |endpoint: Endpoint<T>| {
            let place = Place { endpoint: endpoint.name.clone(), ..Place::default() };
            let kept = before.and_then(|before| before.endpoints.get(&endpoint.name));
            let whole = if endpoint.name.is_some() { kept.map(|state| &state.node) } else { Some(&tree.root) };
            let whole = node(whole, place.clone(), &settings.policy);
            let (health, quotas) = Default::default();
            let state = kept.cloned().unwrap_or_else(|| EndpointState { node: whole, health, quotas }.into());
            let routes = settings.routes.iter().map(|(route, policy)| {
                let place = Place { route: Some(route.clone()), ..place.clone() };
                node(before.and_then(|before| before.routes.get(&place)), place, policy)
            });
            Arc::new(Member { routes: routes.collect(), endpoint, state, tree: tree.clone(), has_peers })
        };
        let cluster = Cluster { members: endpoints.into_iter().map(member).collect(), tree: tree.clone() };

        let parents = cluster.members.iter().flat_map(|member| member.routes.iter().chain([&member.state.node]));
        let parents: HashSet<_> = parents.map(|node| &node.place).collect();
        tree.retain_keys(|node| parents.contains(&Place { is_key: false, ..node.place.clone() }));
        tree.keys().for_each(|node| node.set_policy(settings.policy_at(&node.place)));
        Ok(cluster)
    }
}

impl<T, B: AsRef<Breaker>> Cluster<T, B> {
    /// Starts the cluster that takes this one's place, with the same settings.
    ///
    /// The endpoints, routes and keys that remain keep their breakers, health and quotas, and the calls in flight.
    pub fn to_builder(&self) -> ClusterBuilder<B> {
        let endpoints = self.members.iter().map(|member| (member.endpoint.name.clone(), member.state.clone()));
        let routes =
            self.members.iter().flat_map(|member| &member.routes).map(|node| (node.place.clone(), node.clone()));
        let predecessor =
            Predecessor { tree: self.tree.clone(), endpoints: endpoints.collect(), routes: routes.collect() };
        ClusterBuilder { settings: self.tree.settings.clone(), predecessor: Some(predecessor) }
    }
}

/// The policy of a breaker above named endpoints, which counts calls and holds forces, and leaves the rest to them.
fn only_counts(policy: &Policy) -> Result<Policy, PolicyError> {
    Policy::builder().trip(Trip::off()).timeout(Limit::Off).hang_after(HangAfter::Off).mode(policy.mode()).build()
}

fn check<T>(endpoints: &[Endpoint<T>]) -> Result<(), PolicyError> {
    let (mut checker, mut names) = (Checker::default(), HashSet::new());
    checker.require(!endpoints.is_empty(), "endpoints", "must have at least one");
    for endpoint in endpoints {
        match endpoint.name() {
            Some(name) => checker.require(names.insert(name), "endpoints", format_args!("two are named {name:?}")),
            None => checker.require(endpoints.len() == 1, "endpoints", "one of several needs a name"),
        }
    }
    checker.finish()
}
