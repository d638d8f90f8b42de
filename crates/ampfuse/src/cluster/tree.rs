//! A cluster's breakers, how they are named and made, and the bounded table of those of keys.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::spread::Spread;
use crate::clock::{Clock, Span};
use crate::{Breaker, BreakerBuilder, ManualClock, Outcome, Policy, Registry, TripRule};

/// What a breaker of a cluster stands for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Labels<'a> {
    /// The breaker's own name, such as `llm@east[large]`.
    pub name: &'a str,
    /// The cluster's name.
    pub cluster: &'a str,
    /// The endpoint's name, if it has one.
    pub endpoint: Option<&'a str>,
    /// The route, the key, or both with a space between.
    pub part: Option<&'a str>,
}

pub(super) type MakeBreaker<B> = Arc<dyn Fn(Labels<'_>, BreakerBuilder) -> B + Send + Sync>;

/// What a cluster was told, other than its endpoints.
pub(super) struct Settings<B> {
    pub name: Arc<str>,
    pub policy: Policy,
    pub routes: Vec<(Arc<str>, Policy)>,
    pub max_keys: usize,
    pub clock: Option<ManualClock>,
    pub make: MakeBreaker<B>,
}

/// Where a breaker is in the tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub endpoint: Option<Arc<str>>,
    pub route: Option<Arc<str>>,
    pub is_key: bool,
}

impl<B: AsRef<Breaker>> Settings<B> {
    /// The policy of the route at `place`, or else the cluster's.
    pub fn policy_at(&self, place: &Place) -> &Policy {
        let route = self.routes.iter().find(|(name, _)| Some(name) == place.route.as_ref());
        route.map_or(&self.policy, |(_, policy)| policy)
    }

    pub fn make_node(&self, place: Place, key: Option<&str>, policy: &Policy) -> Arc<Node<B>> {
        let (endpoint, route) = (place.endpoint.as_deref(), place.route.as_deref());
        let name: Arc<str> = self.name_of(endpoint, route, key).into();
        let whole = self.name.len() + endpoint.map_or(0, |endpoint| endpoint.len() + 1);
        let part = name.get(whole..).and_then(|rest| rest.strip_prefix('[')?.strip_suffix(']'));
        let labels = Labels { name: &name, cluster: &self.name, endpoint, part };
        let builder = Breaker::builder(name.clone()).policy(policy.clone());
        let breaker = (self.make)(labels, self.clock.iter().fold(builder, BreakerBuilder::clock));
        let (spread, slow_after, is_failing, was_down) = Default::default();
        let node = Node { breaker, name, place, spread, slow_after, is_failing, was_down };
        node.set_policy(policy);
        Arc::new(node)
    }

    fn name_of(&self, endpoint: Option<&str>, route: Option<&str>, key: Option<&str>) -> String {
        let (at, endpoint) = endpoint.map_or(("", ""), |endpoint| ("@", endpoint));
        match (route, key) {
            (None, None) => [&self.name, at, endpoint].concat(),
            (Some(part), None) | (None, Some(part)) => [&self.name, at, endpoint, "[", part, "]"].concat(),
            (Some(route), Some(key)) => [&self.name, at, endpoint, "[", route, " ", key, "]"].concat(),
        }
    }
}

impl<B> Clone for Settings<B> {
    fn clone(&self) -> Self {
        let Self { name, policy, routes, max_keys, clock, make } = self;
        Self {
            name: name.clone(),
            policy: policy.clone(),
            routes: routes.clone(),
            max_keys: *max_keys,
            clock: clock.clone(),
            make: make.clone(),
        }
    }
}

impl<B> fmt::Debug for Settings<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("name", &self.name).field("policy", &self.policy).finish_non_exhaustive()
    }
}

/// A breaker, with what relates it to those above and under it.
#[derive(Debug)]
pub(super) struct Node<B> {
    pub breaker: B,
    pub name: Arc<str>,
    pub place: Place,
    /// The failures of the parts directly under it.
    pub spread: Spread,
    /// The lowest threshold of its `slow` rules, in nanoseconds.
    slow_after: AtomicU64,
    /// Whether its latest call failed.
    is_failing: AtomicBool,
    /// Set while it is open or half-open, until a call finds that it has closed.
    pub was_down: AtomicBool,
}

impl<B: AsRef<Breaker>> Node<B> {
    pub fn breaker(&self) -> &Breaker {
        self.breaker.as_ref()
    }

    /// Whether `other` is under this one.
    pub fn contains(&self, other: &Self) -> bool {
        let (own, other) = (&self.place, &other.place);
        let covers = |own: &Option<Arc<str>>, other: &Option<Arc<str>>| own.is_none() || own == other;
        !own.is_key && own != other && covers(&own.endpoint, &other.endpoint) && covers(&own.route, &other.route)
    }

    pub fn set_policy(&self, policy: &Policy) {
        self.breaker().set_policy(policy.clone());
        let thresholds = policy.trip().rules().iter().filter_map(|rule| match rule {
            TripRule::Slow(slow) => Some(Span::from(slow.longer_than)),
            _ => None,
        });
        self.slow_after.store(thresholds.min().unwrap_or(Span::FOREVER).0, Relaxed);
    }

    /// Whether a call that ended so would count against it under any of its rules.
    pub fn counts_as_bad(&self, outcome: Outcome, latency: Duration) -> bool {
        outcome.is_failure() || (outcome == Outcome::Success && Span::from(latency).0 > self.slow_after.load(Relaxed))
    }

    pub fn note_result(&self, has_failed: bool) {
        if self.is_failing.load(Relaxed) != has_failed {
            self.is_failing.store(has_failed, Relaxed);
        }
    }

    /// Forgives the failures that it met in an outage of the whole. An operator's force stays.
    pub fn reset_after_outage(&self) {
        if self.is_failing.load(Relaxed) && self.breaker().forced().is_none() {
            self.reset();
        }
    }

    pub fn reset(&self) {
        self.note_result(false);
        self.spread.forget();
        self.breaker().reset();
    }
}

/// What all the endpoints of a cluster share.
#[derive(Debug)]
pub(super) struct Tree<B> {
    pub settings: Settings<B>,
    pub root: Arc<Node<B>>,
    pub inherited: Arc<Inherited<B>>,
}

/// What a cluster hands to its successor whatever has changed.
#[derive(Debug)]
pub(super) struct Inherited<B> {
    pub clock: Clock,
    turns: AtomicU64,
    keys: Registry<KeyNode<B>>,
    /// Held while a key's breaker is made. Making one may share it with a fleet, so no spare must be made in a race.
    creation_lock: Mutex<()>,
}

#[derive(Debug)]
struct KeyNode<B>(Arc<Node<B>>);

impl<B> Clone for KeyNode<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: AsRef<Breaker>> AsRef<Breaker> for KeyNode<B> {
    fn as_ref(&self) -> &Breaker {
        self.0.breaker()
    }
}

impl<B: AsRef<Breaker>> Inherited<B> {
    /// That of the predecessor, if it has the right size.
    pub fn take_over(settings: &Settings<B>, predecessor: Option<&Tree<B>>) -> Arc<Self> {
        let (clock, turns) = match predecessor {
            Some(tree) if tree.settings.max_keys == settings.max_keys => return tree.inherited.clone(),
            Some(tree) => (tree.inherited.clock.clone(), tree.next_turn()),
            None => (Clock::start(settings.clock.clone()), 0),
        };
        Arc::new(Self {
            clock,
            turns: turns.into(),
            keys: Registry::new(settings.max_keys),
            creation_lock: Mutex::default(),
        })
    }
}

impl<B: AsRef<Breaker>> Tree<B> {
    /// Numbers the calls that had endpoints to choose from, from 1.
    pub fn next_turn(&self) -> u64 {
        self.inherited.turns.fetch_add(1, Relaxed) + 1
    }

    pub fn key_name(&self, parent: &Node<B>, key: &str) -> String {
        self.settings.name_of(parent.place.endpoint.as_deref(), parent.place.route.as_deref(), Some(key))
    }

    /// Finds a key's node by its name, which does not count as a use of it.
    pub fn peek_key(&self, name: &str) -> Option<Arc<Node<B>>> {
        self.inherited.keys.peek(name).map(|node| node.0)
    }

    pub fn keys(&self) -> impl Iterator<Item = Arc<Node<B>>> + use<B> {
        self.inherited.keys.values().into_iter().map(|node| node.0)
    }

    pub fn retain_keys(&self, keep: impl Fn(&Node<B>) -> bool) {
        for node in self.keys().filter(|node| !keep(node)) {
            self.inherited.keys.remove(&node.name);
        }
    }

    /// The node of `key` under `parent`, or `None` if it is new and there is no room.
    pub fn key_under(&self, parent: &Node<B>, key: &str) -> Option<Arc<Node<B>>> {
        let (Inherited { keys, creation_lock, .. }, place) = (&*self.inherited, &parent.place);
        let name = self.key_name(parent, key);
        keys.get(&name).map(|node| node.0).or_else(|| {
            // Eviction may run listeners, which may call this cluster, so it comes before the lock.
            keys.make_room();
            let _guard = creation_lock.lock().unwrap_or_else(PoisonError::into_inner);
            self.peek_key(&name).or_else(|| {
                (keys.len() < self.settings.max_keys).then_some(())?;
                let (place, policy) = (Place { is_key: true, ..place.clone() }, self.settings.policy_at(place));
                let node = KeyNode(self.settings.make_node(place, Some(key), policy));
                keys.insert_if_room(&name, &node).map(|node| node.0)
            })
        })
    }
}
