//! An upstream with several endpoints or parts, of which only the one that fails is cut off.
//!
//! A call goes to the best endpoint whose breakers, for the endpoint and for the call's part, admit it.
//!
//! ```
//! use ampfuse::cluster::{Call, Cluster, Endpoint};
//!
//! let endpoints = [Endpoint::new("east", "10.0.0.1"), Endpoint::new("west", "10.0.1.1").priority(1)];
//! let llm = Cluster::builder("llm").build(endpoints)?;
//! let ask = |model| {
//!     let send = |&address: &&'static str| if (address, model) == ("10.0.0.1", "large") { Err("down") } else { Ok(address) };
//!     llm.call(&Call::new().key(model), send)
//! };
//!
//! assert!((0..10).all(|_| ask("large").is_err()));
//! assert_eq!((ask("large"), ask("small")), (Ok("10.0.1.1"), Ok("10.0.0.1")));
//! # Ok::<(), ampfuse::PolicyError>(())
//! ```
//!
//! The breakers form a tree, and a call holds a permit of each one on its way down:
//!
//! | Breaker | Opens when |
//! |---|---|
//! | `llm` | It is forced. It counts every call. With an [unnamed](Endpoint::unnamed) endpoint it is that endpoint's. |
//! | `llm@east` | The endpoint cannot be reached, or calls fail that have no part or are spread over many. |
//! | `llm@east[ROUTE]` | That route's calls fail there. |
//! | `llm@east[KEY]`, `llm@east[ROUTE KEY]` | That key's calls fail there. |

mod attempt;
mod balance;
mod builder;
mod call;
mod member;
mod quota;
mod spread;
mod tree;

use std::sync::Arc;

pub use self::attempt::Attempt;
pub use self::balance::Avoided;
pub use self::builder::{ClusterBuilder, Endpoint};
pub use self::call::Call;
use self::member::{EndpointState, Member};
pub use self::tree::Labels;
use self::tree::{Node, Tree};
use crate::error::Denial;
use crate::retry::{ends_retries, pause_until};
use crate::timer::within;
use crate::waiters::Waiter;
use crate::{Breaker, Error, Outcome, Reason, Refusal, Snapshot, State};

/// An upstream's endpoints, each with a `T` such as its address or client, and all their breakers.
///
/// Clones are cheap, and are the same cluster. To change its endpoints or policy, build its successor with
/// [`to_builder`](Self::to_builder). A `B` is whatever holds a breaker: see [`ClusterBuilder::breakers`].
#[derive(Debug)]
pub struct Cluster<T, B = Breaker> {
    tree: Arc<Tree<B>>,
    /// In order of priority, and never empty.
    members: Arc<[Arc<Member<T, B>>]>,
}

impl Cluster<()> {
    /// Starts a cluster whose breakers' names begin with `name`.
    pub fn builder(name: impl Into<Arc<str>>) -> ClusterBuilder {
        ClusterBuilder::new(name.into())
    }
}

impl<T, B: AsRef<Breaker>> Cluster<T, B> {
    /// Chooses an endpoint for `call`, and asks its breakers.
    ///
    /// The lowest priority with an endpoint that admits the call gets it. Within a priority the endpoints take turns,
    /// but for those that are [avoided](Avoided). Endpoints that the call has [tried](Call::tried) come last.
    ///
    /// # Errors
    ///
    /// No endpoint admits it. The refusal is a cooldown of the first priority, or else the one that ends soonest.
    pub fn acquire(&self, call: &Call<'_>) -> Result<Attempt<T, B>, Refusal> {
        let root = self.breaker().as_ref();
        self.admit(call, |member| call.allows(member.endpoint.name())).map_err(|refusal| match refusal {
            Some(refusal) if refusal.breaker() == root.name() => refusal,
            Some(refusal) => {
                root.refuse(refusal.denial);
                refusal
            }
            None => root.refuse(Denial::Open { retry_after: None }),
        })
    }

    /// Like [`acquire`](Self::acquire), but only among the endpoints that `call` has not [tried](Call::tried).
    ///
    /// Use it to move on after a failure, which needs no wait.
    pub fn acquire_untried(&self, call: &Call<'_>) -> Option<Attempt<T, B>> {
        self.admit(call, |member| call.allows(member.endpoint.name()) && !call.has_tried(member.endpoint.name())).ok()
    }

    /// Runs `operation` on the endpoint that is chosen for `call`, as [`Breaker::call`] does.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if it was not run, or [`Error::Failed`] with its own error.
    pub fn call<R, E>(&self, call: &Call<'_>, operation: impl FnOnce(&T) -> Result<R, E>) -> Result<R, Error<E>> {
        let mut attempt = self.acquire(call)?;
        let result = operation(attempt.target());
        attempt.record(Outcome::of(&result));
        result.map_err(Error::Failed)
    }

    /// Awaits `operation` on the endpoint that is chosen for `call`, as [`Breaker::call_async`] does.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if it was not run, [`Error::TimedOut`], or [`Error::Failed`] with its own error.
    pub async fn call_async<R, E, F>(&self, call: &Call<'_>, operation: impl FnOnce(T) -> F) -> Result<R, Error<E>>
    where
        T: Clone,
        F: IntoFuture<Output = Result<R, E>>,
    {
        let mut attempt = self.acquire(call)?;
        let result = within(attempt.timeout(), operation(attempt.target().clone())).await;
        attempt.excuse(result.stalled);
        attempt.record(result.verdict::<_, Outcome>(Outcome::of));
        result.into_result()
    }

    /// Whether every endpoint has an open breaker in the way of `call`, which ends its retries.
    pub fn is_open(&self, call: &Call<'_>) -> bool {
        let is_open = |member: &Arc<Member<T, B>>| {
            // A force to close holds for every breaker under it.
            let breakers = member.breakers_for(call);
            breakers.iter().take_while(|breaker| breaker.forced() != Some(State::Closed)).any(ends_retries)
        };
        self.members.iter().all(is_open)
    }

    /// Awaits `sleep`, under any runtime. Returns `false` as soon as the cluster [is open](Self::is_open) for `call`.
    pub async fn pause(&self, call: &Call<'_>, sleep: impl Future<Output = ()>) -> bool {
        let breakers = self.members.iter().flat_map(|member| member.breakers_for(call));
        pause_until(breakers.map(Waiter::new).collect(), || self.is_open(call), sleep).await
    }

    /// The upstream's own breaker. It counts every call, and a force on it holds for all endpoints and parts.
    pub fn breaker(&self) -> &B {
        &self.tree.root.breaker
    }

    /// The endpoints, in order of priority.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint<T>> {
        self.members.iter().map(|member| &member.endpoint)
    }

    /// Why the endpoint of this name gets few calls, if it does.
    pub fn avoided(&self, endpoint: &str) -> Option<Avoided> {
        self.members.iter().find(|member| member.endpoint.name() == Some(endpoint))?.state.health.avoided()
    }

    /// Whether any call is, or may soon be, held back for its quota. Until then [`Call::credential`] is not read by
    /// [`acquire`](Self::acquire), so a caller for whom it is costly may leave it out.
    #[doc(hidden)]
    pub fn tracks_quotas(&self) -> bool {
        self.members.iter().any(|member| !member.state.quotas.is_empty())
    }

    /// Every breaker: the upstream's first, then those of endpoints, routes and keys.
    pub fn breakers(&self) -> Vec<B>
    where
        B: Clone,
    {
        self.nodes().map(|node| node.breaker.clone()).collect()
    }

    /// The breaker of this name.
    pub fn get(&self, name: &str) -> Option<B>
    where
        B: Clone,
    {
        self.node(name).map(|node| node.breaker.clone())
    }

    /// The snapshot of the breaker of this name, as calls meet it.
    ///
    /// It shows a force on a breaker above it. The upstream's own has the state of its best endpoint.
    pub fn snapshot(&self, name: &str) -> Option<Snapshot> {
        let node = self.node(name)?;
        let mut snapshot = node.breaker().snapshot();
        if snapshot.forced.is_some() {
            return Some(snapshot);
        }
        let above = self.fixed_nodes().filter(|above| above.contains(&node));
        let forced = above.filter(|above| above.breaker().forced().is_some()).map(|above| above.breaker().snapshot());
        if let Some(Snapshot { state, forced, .. }) = forced.min_by_key(|above| above.state != State::Open) {
            (snapshot.state, snapshot.forced, snapshot.next_probe_in) = (state, forced, None);
        } else if Arc::ptr_eq(&node, &self.tree.root) && self.has_named_endpoints() {
            let endpoints: Vec<_> = self.members.iter().map(|member| member.state.node.breaker().snapshot()).collect();
            let rank = |seen: &&Snapshot| {
                (seen.state != State::Closed, seen.state == State::Open, seen.forced.is_some(), seen.next_probe_in)
            };
            let best = endpoints.iter().min_by_key(rank)?;
            (snapshot.state, snapshot.next_probe_in, snapshot.timeout) = (best.state, best.next_probe_in, best.timeout);
            snapshot.last_trip = endpoints.into_iter().filter_map(|seen| seen.last_trip).max_by_key(|trip| trip.at);
        }
        Some(snapshot)
    }

    /// [Resets](Breaker::reset) the breaker of this name and all those under it, and forgets the health and the
    /// quotas of their endpoints.
    pub fn reset(&self, name: &str) {
        self.reset_where(name, |_| true);
    }

    /// Completes a reset that came from a fleet. The node that made it has reset only the keys that it knew.
    #[doc(hidden)]
    pub fn follow_reset(&self, name: &str) {
        let is_at_rest = |breaker: &Breaker| breaker.state() == State::Closed && breaker.forced().is_none();
        self.reset_where(name, |node| {
            node.place.is_key && node.breaker().name() != name && !is_at_rest(node.breaker())
        });
    }

    fn reset_where(&self, name: &str, applies: impl Fn(&Node<B>) -> bool) {
        let Some(top) = self.node(name) else { return };
        let is_covered = |node: &Arc<Node<B>>| Arc::ptr_eq(node, &top) || top.contains(node);
        self.nodes().filter(|node| is_covered(node) && applies(node)).for_each(|node| node.reset());
        for member in self.members.iter().filter(|it| is_covered(&it.state.node) || it.state.node.contains(&top)) {
            member.state.health.forget();
            member.state.quotas.clear();
        }
    }

    /// Drops the breakers of all keys, for when the keys have changed their meaning.
    #[doc(hidden)]
    pub fn forget_keys(&self) {
        self.tree.retain_keys(|_| false);
    }

    /// `None` is the error if no endpoint was eligible.
    fn admit(
        &self,
        call: &Call<'_>,
        is_eligible: impl Fn(&Member<T, B>) -> bool,
    ) -> Result<Attempt<T, B>, Option<Refusal>> {
        if !self.has_named_endpoints() {
            let only = &self.members[0];
            return if is_eligible(only) { Ok(Attempt::begin(only, call, false)?) } else { Err(None) };
        }
        let root = self.breaker().as_ref();
        let (permit, is_forced) = (root.acquire_owned()?, root.forced() == Some(State::Closed));
        let (turn, mut refused) = (self.tree.next_turn(), Vec::<(usize, Refusal)>::new());
        balance::review(&self.members, turn);
        loop {
            let is_left =
                |index: usize| refused.iter().all(|(other, _)| *other != index) && is_eligible(&self.members[index]);
            let Some(index) = balance::choose(&self.members, call, turn, is_left) else { break };
            match Attempt::begin(&self.members[index], call, is_forced) {
                Ok(attempt) => return Ok(attempt.chosen(turn, balance::latest_round(&self.members, index), permit)),
                Err(refusal) => refused.push((index, refusal)),
            }
        }
        permit.withdraw();
        // A standby that is down must not hide from callers that their quota is spent.
        let is_first = |index: usize| self.members[index].endpoint.priority == self.members[0].endpoint.priority;
        let best = refused.into_iter().min_by_key(|(index, refusal)| {
            let is_spent_quota = is_first(*index) && refusal.reason() == Reason::Cooldown;
            (!is_spent_quota, refusal.retry_after().is_none(), refusal.retry_after())
        });
        Err(best.map(|(_, refusal)| refusal))
    }

    fn has_named_endpoints(&self) -> bool {
        self.members[0].endpoint.name().is_some()
    }

    fn node(&self, name: &str) -> Option<Arc<Node<B>>> {
        self.tree.peek_key(name).or_else(|| self.fixed_nodes().find(|node| node.breaker().name() == name).cloned())
    }

    fn nodes(&self) -> impl Iterator<Item = Arc<Node<B>>> {
        self.fixed_nodes().cloned().chain(self.tree.keys())
    }

    /// The nodes that were declared, which is all but those of keys.
    fn fixed_nodes(&self) -> impl Iterator<Item = &Arc<Node<B>>> {
        let root = self.has_named_endpoints().then_some(&self.tree.root);
        let endpoints = self.members.iter().map(|member| &member.state.node);
        root.into_iter().chain(endpoints).chain(self.members.iter().flat_map(|member| &member.routes))
    }
}

impl<T, B> Clone for Cluster<T, B> {
    fn clone(&self) -> Self {
        Self { tree: self.tree.clone(), members: self.members.clone() }
    }
}
