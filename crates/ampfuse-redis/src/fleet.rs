//! The handle to a fleet, and its builder.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use ampfuse::Breaker;
use ampfuse::hooks::FleetHandle;

use crate::address::Kind;
use crate::handle::WorkerHandle;
use crate::protocol::{Mailbox, Settings};
use crate::{Error, Redis, worker};

/// What opens a breaker for the whole fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Decide {
    /// More than half of the active nodes have tripped, or have seen failures that together meet a windowed rule.
    ///
    /// One node with a broken network cannot cut off the others, and a lone active node opens only itself.
    #[default]
    Majority,
    /// One node's trip.
    ///
    /// A node with a broken network opens the fleet again after each closing, and so cuts off the others.
    Any,
}

/// This process's membership of a fleet. Clones are cheap, and are the same member.
///
/// When the last clone is dropped, its breakers go on alone. If a trip or an order has not reached Redis yet, the drop
/// blocks until it has, for at most 500 ms. [`std::process::exit`] runs no drop, so [`flush`](Self::flush) before it.
#[derive(Clone)]
#[must_use = "breakers are shared only while the fleet is kept"]
pub struct Fleet {
    worker: Arc<WorkerHandle>,
}

impl Fleet {
    /// Sets up the fleet called `name`, whose keys live under `ampfuse:v1:{name}:` in `redis`.
    pub fn builder(name: impl Into<String>, redis: Redis) -> FleetBuilder {
        let (decide, sync) = (Decide::default(), Duration::from_millis(250));
        FleetBuilder { name: name.into(), redis, decide, sync, plain_keys: false, node: None }
    }

    /// Shares `breaker` with every node's breaker of the same name. It does not wait.
    ///
    /// The breaker adopts the fleet's state, and from now on its forces, releases and resets reach every node. The
    /// fleet does not keep it alive: it is let go when its last clone is dropped. A breaker is in one fleet at a time,
    /// so sharing it again replaces the earlier sharing. Its listeners may run on the fleet's thread.
    pub fn share(&self, breaker: &Breaker) {
        self.worker.mailbox.share(breaker, false);
    }

    /// Like [`share`](Self::share), but the breaker gets no [plain key](FleetBuilder::plain_keys).
    ///
    /// Use it where callers choose the name, which could then be that of any key in Redis. Since callers can invent
    /// names without end, at most 400 such breakers a second join the fleet. The rest wait, unless they trip.
    pub fn share_without_plain_key(&self, breaker: &Breaker) {
        self.worker.mailbox.share(breaker, true);
    }

    /// Stops sharing `breaker`, which keeps its state and goes on alone.
    pub fn unshare(&self, breaker: &Breaker) {
        FleetHandle::leave(breaker, self.worker.mailbox.settings.id);
    }

    /// Blocks until every breaker shared so far has the fleet's state, for at most `limit`. Returns whether they have.
    ///
    /// A short-lived program calls it once, before its first call, which would otherwise pass an open breaker. While
    /// Redis is known to be away, it returns `false` at once.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use ampfuse_redis::{Fleet, Redis};
    /// # let fleet = Fleet::builder("shop", Redis::single("redis://127.0.0.1:1")?).start()?;
    /// let breaker = ampfuse::Breaker::new("payments", Default::default());
    /// fleet.share(&breaker);
    /// if !fleet.wait_for_sync(Duration::from_millis(250)) {
    ///     eprintln!("Redis did not answer, so the breaker starts closed.");
    /// }
    /// # Ok::<(), ampfuse_redis::Error>(())
    /// ```
    pub fn wait_for_sync(&self, limit: Duration) -> bool {
        self.worker.next_sync().blocking(limit)
    }

    /// Like [`wait_for_sync`](Self::wait_for_sync), on any async runtime.
    pub async fn wait_for_sync_async(&self, limit: Duration) -> bool {
        self.worker.next_sync().asynchronous(limit).await
    }

    /// Syncs now, and blocks until Redis has every trip, order and count, for at most `limit`. Returns whether it has.
    pub fn flush(&self, limit: Duration) -> bool {
        self.worker.flush().blocking(limit)
    }

    /// Like [`flush`](Self::flush), on any async runtime.
    pub async fn flush_async(&self, limit: Duration) -> bool {
        self.worker.flush().asynchronous(limit).await
    }

    /// Whether the latest sync with Redis succeeded.
    pub fn is_connected(&self) -> bool {
        self.worker.progress.borrow().is_connected
    }

    /// The fleet's name.
    pub fn name(&self) -> &str {
        &self.worker.mailbox.settings.fleet
    }

    /// The name by which other nodes know this one.
    pub fn node(&self) -> &str {
        &self.worker.mailbox.settings.node
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").field("name", &self.name()).field("node", &self.node()).finish_non_exhaustive()
    }
}

/// Builds a [`Fleet`].
///
/// ```
/// use std::time::Duration;
/// use ampfuse_redis::{Fleet, Redis};
///
/// let builder = Fleet::builder("shop", Redis::single("redis://127.0.0.1:6379")?).node("checkout-1");
/// assert!(builder.check().is_ok());
///
/// let error = builder.sync(Duration::ZERO).start().unwrap_err();
/// assert_eq!(error.to_string(), "sync: must be from 1ms to 1h");
/// # Ok::<(), ampfuse_redis::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FleetBuilder {
    name: String,
    redis: Redis,
    decide: Decide,
    sync: Duration,
    plain_keys: bool,
    node: Option<String>,
}

impl FleetBuilder {
    /// What opens a breaker for the whole fleet. Defaults to [`Decide::Majority`].
    pub fn decide(self, decide: Decide) -> Self {
        Self { decide, ..self }
    }

    /// How often this node sends what it has seen, from 1 ms to 1 hour. Defaults to 250 ms.
    ///
    /// Trips, verdicts and forces do not wait for it.
    pub fn sync(self, sync: Duration) -> Self {
        Self { sync, ..self }
    }

    /// Mirrors each breaker's state to the key named as the breaker, as shurutech/circuit-breaker keeps it, and obeys
    /// other writers of that key. Off by default, and an error with a Cluster.
    pub fn plain_keys(self, plain_keys: bool) -> Self {
        Self { plain_keys, ..self }
    }

    /// The name by which other nodes know this one. It need not be unique. Defaults to `HOSTNAME/PID`.
    pub fn node(self, name: impl Into<String>) -> Self {
        Self { node: Some(name.into()), ..self }
    }

    /// Checks the settings, and starts nothing.
    ///
    /// # Errors
    ///
    /// Names the first setting that cannot work.
    pub fn check(&self) -> Result<(), Error> {
        Error::unless(!self.name.is_empty(), "name", "must not be empty")?;
        Error::unless(!self.name.contains(['{', '}']), "name", "must not hold { or }, which mark a Cluster slot")?;
        Error::unless(self.node.as_deref() != Some(""), "node", "must not be empty")?;
        let is_sane = (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&self.sync);
        Error::unless(is_sane, "sync", "must be from 1ms to 1h")?;
        let message = "cannot be used with a cluster, where those keys lie outside the fleet's slot";
        Error::unless(!self.plain_keys || self.redis.kind != Kind::Cluster, "plain_keys", message)
    }

    /// Joins the fleet in the background. It does not wait, and Redis need not be up.
    ///
    /// # Errors
    ///
    /// A setting cannot work, or the system would not start a thread.
    pub fn start(self) -> Result<Fleet, Error> {
        self.check()?;
        let host = || hostname::get().unwrap_or_default().to_string_lossy().into_owned();
        let Self { name, redis, decide, sync, plain_keys, node } = self;
        let node = node.unwrap_or_else(|| format!("{}/{}", host(), std::process::id())).into();
        // Unlike `fastrand`'s, these seeds come from the system, so replicas that start together cannot share one.
        let id = RandomState::new().hash_one(&node);
        let mailbox = Mailbox::new(Settings { id, fleet: name, node, decide, sync, plain_keys });
        let worker = worker::spawn(redis, mailbox).map_err(Error::Thread)?;
        Ok(Fleet { worker: worker.into() })
    }
}
