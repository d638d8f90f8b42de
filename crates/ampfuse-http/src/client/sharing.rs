//! The client's Redis settings, and the two moments at which a call waits for Redis.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use ampfuse::Breaker;
use ampfuse_redis::{Decide, Fleet, Redis};
use tokio::sync::OnceCell;

use super::ClientBuilder;
use super::builder::BuildErrorKind;

const FIRST_SYNC_WAIT: Duration = Duration::from_millis(250);
const TRIP_FLUSH_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Sharing {
    fleet: Option<FleetChoice>,
    plain_keys: bool,
}

enum FleetChoice {
    Own { fleet: String, url: String },
    Given(Fleet),
}

impl ClientBuilder {
    /// Shares the breaker, by its name, with the clients and sidecars of the fleet called `fleet` in the Redis at
    /// `url`.
    ///
    /// One node's trip opens them all. Redis need not be up. So that a short-lived program obeys it and is heard by
    /// it, the first call waits up to 250 ms for the fleet's state, and a call that opens the breaker up to 100 ms.
    pub fn redis(mut self, fleet: impl Into<String>, url: impl Into<String>) -> Self {
        self.sharing.fleet = Some(FleetChoice::Own { fleet: fleet.into(), url: url.into() });
        self
    }

    /// With [`redis`](Self::redis), also keeps the key that shurutech/circuit-breaker uses, and obeys its other
    /// writers.
    pub fn plain_keys(mut self, enabled: bool) -> Self {
        self.sharing.plain_keys = enabled;
        self
    }

    /// Replaces [`redis`](Self::redis) with a fleet of your own making: for Sentinel, a Cluster or a majority's
    /// decision, or so that several clients use one connection.
    pub fn fleet(mut self, fleet: &Fleet) -> Self {
        self.sharing.fleet = Some(FleetChoice::Given(fleet.clone()));
        self
    }
}

impl Sharing {
    pub fn join(self, breaker: &Breaker) -> Result<Option<Membership>, BuildErrorKind> {
        let fleet = match self.fleet {
            Some(FleetChoice::Own { fleet, url }) => {
                Fleet::builder(fleet, Redis::single(url)?).decide(Decide::Any).plain_keys(self.plain_keys).start()?
            }
            _ if self.plain_keys => return Err(BuildErrorKind::PlainKeysAlone),
            Some(FleetChoice::Given(fleet)) => fleet,
            None => return Ok(None),
        };
        fleet.share(breaker);
        Ok(Some(Membership { fleet, first_call: OnceLock::new(), first_sync: OnceCell::new() }))
    }
}

/// The client's breaker is shared for as long as this is kept.
pub(super) struct Membership {
    fleet: Fleet,
    /// The wait is measured from here, so that it does not start over if the first call is cancelled.
    first_call: OnceLock<Instant>,
    first_sync: OnceCell<bool>,
}

impl Membership {
    /// Without this, a process that makes one call and exits would never learn that the breaker is open.
    pub async fn wait_for_first_sync(&self) {
        let time_left = || FIRST_SYNC_WAIT.saturating_sub(self.first_call.get_or_init(Instant::now).elapsed());
        self.first_sync.get_or_init(|| self.fleet.wait_for_sync_async(time_left())).await;
    }

    /// A program may exit on the error of the call that opened the breaker, without dropping the client.
    pub async fn publish_trip(&self) {
        self.fleet.flush_async(TRIP_FLUSH_WAIT).await;
    }
}
