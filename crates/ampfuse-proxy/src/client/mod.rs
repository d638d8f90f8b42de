//! Sending requests to upstreams over pooled connections. Nothing here knows of breakers.
//!
//! [`exchange`] sends one attempt. It finds its pool in [`pools`], and takes a connection from that [`pool`] or waits
//! in [`checkout`] while one is [`dial`]led. The connection speaks [`http1`] or [`http2`], and goes back to its pool
//! when the answer's [`body`] is dropped.

mod addresses;
mod body;
mod checkout;
mod connection;
mod destination;
mod dial;
mod egress;
mod exchange;
mod http1;
mod http2;
mod origin;
mod pool;
mod pools;
mod socket;
#[cfg(test)]
mod tests;
mod transport;
mod upgrade;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ampfuse_http::internal::Rules;
use tokio::time::Instant;

pub use self::body::UpstreamBody;
use self::checkout::AbandonedDials;
pub use self::destination::Destination;
pub use self::origin::Origin;
use self::pools::Pools;
pub use self::transport::{Transport, Transports};
use crate::net::{OwnAddresses, relay};

/// One worker's HTTP client.
pub struct Client {
    own: Arc<OwnAddresses>,
    pools: Pools,
    abandoned_dials: AbandonedDials,
}

/// How one attempt is to be sent.
#[derive(Clone, Copy, Debug)]
pub struct SendOptions<'a> {
    pub connect_timeout: Duration,
    pub idle_timeout: Option<Duration>,
    /// When the attempt began.
    pub now: Instant,
    /// When the upstream was last found to be failing. A connection that was made before then is not used.
    pub connected_since: Option<Instant>,
    /// The attempt tests whether that failure is over, and so tries another of the name's addresses first.
    pub is_probe: bool,
    /// Says whether the request may be sent twice.
    pub rules: &'a Rules,
}

impl Client {
    /// It is shared with its dials, which may outlive the calls that began them.
    pub fn new(own: Arc<OwnAddresses>) -> Rc<Self> {
        Rc::new(Self { own, pools: Pools::default(), abandoned_dials: AbandonedDials::default() })
    }

    /// Closes, replaces or shrinks the connections that no call is using. It is to be called each second.
    pub fn sweep(self: &Rc<Self>) {
        let now = Instant::now();
        self.pools.sweep(now, |pool, info| self.replace_if_due(pool, info, now));
    }

    /// Gives back the descriptors that no call is using.
    pub fn shed_descriptors(&self) {
        self.pools.close_idle();
        self.abandoned_dials.abort_all();
        relay::close_spare_pipes();
    }
}
