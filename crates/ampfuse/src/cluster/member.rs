//! One endpoint of a cluster: which of its breakers and quotas a call meets, and asking each for a permit.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::balance::Health;
use super::quota::Quotas;
use super::tree::{Node, Tree};
use super::{Call, Endpoint};
use crate::clock::Tick;
use crate::error::Denial;
use crate::{Breaker, Mode, Permit, Reason, Refusal, State};

/// An endpoint in a cluster.
#[derive(Debug)]
pub(super) struct Member<T, B> {
    pub endpoint: Endpoint<T>,
    pub state: Arc<EndpointState<B>>,
    /// In the order of the tree's routes.
    pub routes: Vec<Arc<Node<B>>>,
    pub tree: Arc<Tree<B>>,
    pub has_peers: bool,
}

/// What an endpoint keeps from a cluster to its successor.
#[derive(Debug)]
pub(super) struct EndpointState<B> {
    pub node: Arc<Node<B>>,
    pub health: Health,
    pub quotas: Quotas,
}

pub(super) type Parts<B> = Vec<(Arc<Node<B>>, Permit<'static>)>;

pub(super) fn withdraw<B>(parts: &mut Parts<B>) {
    parts.drain(..).for_each(|(_, permit)| permit.withdraw());
}

impl<T, B: AsRef<Breaker>> Member<T, B> {
    pub fn now(&self) -> Tick {
        self.tree.inherited.clock.now()
    }

    /// Returns the call's quota, if any quota is being tracked.
    pub fn check_quota(&self, call: &Call<'_>, is_forced: bool) -> Result<Option<u64>, Refusal> {
        if self.state.quotas.is_empty() {
            return Ok(None);
        }
        let (quota, breaker) = (self.quota_of(call), self.state.node.breaker());
        // The policy and the forces are read now, since an operator may have changed them during the cooldown.
        let is_unforced = || !is_forced && self.breakers_for(call).iter().all(|breaker| breaker.forced().is_none());
        match self.state.quotas.cooldown(quota, self.now()) {
            Some(retry_after) if self.has_cooldown(call) && is_unforced() => {
                Err(breaker.refuse(Denial::Cooldown { retry_after }))
            }
            _ => Ok(Some(quota)),
        }
    }

    pub fn has_cooldown(&self, call: &Call<'_>) -> bool {
        let policy = self.tree.settings.policy_at(&self.part_of(call).0.unwrap_or(&self.state.node).place);
        policy.mode() == Mode::Enforce && policy.has_cooldown()
    }

    #[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
    pub fn log_cooldown(&self, call: &Call<'_>, wait: Duration) {
        #[cfg(feature = "tracing")]
        tracing::warn!(
            target: "ampfuse",
            breaker = &*self.state.node.name,
            part = call.part(),
            "Breaker {:?} holds back one credential's calls{} for {wait:.1?}, after a run of rate-limited answers.",
            self.state.node.name,
            call.part().map(|part| format!(" to {part:?}")).unwrap_or_default(),
        );
    }

    /// The breakers that `call` would meet here, from the top down.
    pub fn breakers_for(&self, call: &Call<'_>) -> Vec<Breaker> {
        let (root, whole) = (self.endpoint.name.as_ref().map(|_| &self.tree.root), &self.state.node);
        let (route, key) = self.part_of(call);
        let key = key.and_then(|key| self.tree.peek_key(&self.tree.key_name(route.unwrap_or(whole), key)));
        [root, Some(whole), route, key.as_ref()].into_iter().flatten().map(|node| node.breaker().clone()).collect()
    }

    pub fn quota_of(&self, call: &Call<'_>) -> u64 {
        let mut hasher = DefaultHasher::new();
        (call.route, &call.key, self.endpoint.credential.unwrap_or(call.credential)).hash(&mut hasher);
        hasher.finish()
    }

    /// The route and the key that `call` comes under.
    fn part_of<'c>(&self, call: &'c Call<'_>) -> (Option<&Arc<Node<B>>>, Option<&'c str>) {
        let named = |name| self.routes.iter().find(|node| node.place.route.as_deref() == Some(name));
        match (call.route.and_then(named), call.key.as_deref()) {
            // A key that is spelt like a route would have that route's name, so it has its breaker.
            (None, Some(key)) if let Some(route) = named(key) => (Some(route), None),
            given => given,
        }
    }

    pub fn admit_parts(&self, call: &Call<'_>, is_forced: bool) -> Result<Parts<B>, Refusal> {
        let (whole, (route, key)) = (&self.state.node, self.part_of(call));
        let forces_parts = |node: &Node<B>| {
            self.reset_parts_if_recovered(node);
            node.breaker().forced() == Some(State::Closed)
        };
        let is_route_forced = forces_parts(whole) || is_forced;
        let is_key_forced = route.is_some_and(|route| forces_parts(route)) || is_route_forced;

        let mut parts = Vec::with_capacity(usize::from(key.is_some()) + usize::from(route.is_some()));
        if let Some(node) = key.and_then(|key| self.tree.key_under(route.unwrap_or(whole), key)) {
            let permit = self.admit_to(&node, is_key_forced, false)?;
            parts.push((node, permit));
        }
        if let Some(node) = route {
            let permit = self.admit_to(node, is_route_forced, key.is_some()).inspect_err(|_| withdraw(&mut parts))?;
            parts.push((node.clone(), permit));
        }
        Ok(parts)
    }

    pub fn admit_to(&self, node: &Node<B>, is_forced: bool, has_parts: bool) -> Result<Permit<'static>, Refusal> {
        let breaker = node.breaker();
        let admission = if is_forced { breaker.acquire_forced() } else { breaker.acquire_owned() };
        let is_down = match &admission {
            Ok(permit) => permit.is_probe() && !node.place.is_key,
            Err(refusal) => has_parts && refusal.reason() == Reason::Open && breaker.forced().is_none(),
        };
        if is_down {
            node.was_down.store(true, Relaxed);
        }
        admission
    }

    /// When a whole has closed again, the parts that failed along with it must not stay open.
    pub fn reset_parts_if_recovered(&self, whole: &Node<B>) {
        let has_closed = || whole.breaker().state() == State::Closed && whole.breaker().forced().is_none();
        if whole.was_down.load(Relaxed) && has_closed() && whole.was_down.swap(false, Relaxed) {
            whole.spread.forget();
            let parts = self.routes.iter().cloned().chain(self.tree.keys());
            parts.filter(|part| whole.contains(part)).for_each(|part| part.reset_after_outage());
        }
    }
}
