//! The client's Redis settings.

use ampfuse_redis::{Decide, Fleet, Redis};

use super::ClientBuilder;
use super::builder::Problem;

#[derive(Default)]
pub(super) struct Sharing {
    with: Option<Membership>,
    plain_keys: bool,
}

enum Membership {
    Own { fleet: String, url: String },
    Given(Fleet),
}

impl ClientBuilder {
    /// Shares the breaker, by its name, with the clients and sidecars of the fleet called `fleet` in the Redis at `url`.
    ///
    /// One node's trip opens them all. No call waits for Redis, and it need not be up.
    pub fn redis(mut self, fleet: impl Into<String>, url: impl Into<String>) -> Self {
        self.sharing.with = Some(Membership::Own { fleet: fleet.into(), url: url.into() });
        self
    }

    /// With [`redis`](Self::redis), also keeps the key that shurutech/circuit-breaker uses, and obeys its other writers.
    pub fn plain_keys(mut self, enabled: bool) -> Self {
        self.sharing.plain_keys = enabled;
        self
    }

    /// Replaces [`redis`](Self::redis) with a fleet of your own making: for Sentinel, a Cluster or a majority's
    /// decision, or so that several clients use one connection.
    pub fn fleet(mut self, fleet: &Fleet) -> Self {
        self.sharing.with = Some(Membership::Given(fleet.clone()));
        self
    }
}

impl Sharing {
    pub fn join(self) -> Result<Option<Fleet>, Problem> {
        match self.with {
            Some(Membership::Own { fleet, url }) => {
                let fleet = Fleet::builder(fleet, Redis::single(url)?);
                Ok(Some(fleet.decide(Decide::Any).plain_keys(self.plain_keys).start()?))
            }
            _ if self.plain_keys => Err(Problem::PlainKeysAlone),
            Some(Membership::Given(fleet)) => Ok(Some(fleet)),
            None => Ok(None),
        }
    }
}
