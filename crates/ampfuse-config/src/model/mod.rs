//! What every kind of file comes to: validated, with each default filled in.
//!
//! Each field that has a form is a key of the native file, and this is the one place where that key is declared.

mod endpoint;
mod fallback;
mod fleet;
mod headers;
mod metrics;
mod policy;
mod retry;
mod route;
mod secret;
mod settings;
mod split;
mod tls;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde_json::Value;

pub use self::endpoint::Endpoint;
pub use self::fallback::{Fallback, FallbackAnswer, FallbackOn};
pub use self::fleet::{Fleet, Redis};
pub use self::metrics::{Metrics, Otlp, RouterNames};
pub use self::retry::Retrying;
pub use self::route::{Route, RoutePattern};
pub use self::secret::Secret;
pub use self::settings::{Graphql, HeaderCase, Judge, Settings, Statuses, TlsTunnel};
pub use self::split::SplitKey;
pub use self::tls::{Identity, PemFile, Tls};
pub use self::upstream::Upstream;
use crate::address::is_loopback;
use crate::form::{address, duration, section, size, switch, word};
use crate::template::Templates;

section! {
    /// A whole configuration.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Config {
        /// The proxy's address, as IP:PORT or localhost:PORT.
        listen: SocketAddr = (Ipv4Addr::LOCALHOST, 3129).into() => address(),
        /// The address of the admin API and the dashboard.
        admin: Option<SocketAddr> = Some((Ipv4Addr::LOCALHOST, 9129).into()) => address().or_off(),
        /// The admin API's bearer token. Required when admin is not on loopback.
        admin_token: Option<Secret> => secret::form(Secret::token).or_null(),
        /// What hosts that no upstream lists get. On a public listener the default is deny.
        unlisted: Unlisted = Unlisted::Guard
            => word(&[("guard", Unlisted::Guard), ("forward", Unlisted::Forward), ("deny", Unlisted::Deny)]),
        /// How long to keep accepting after SIGTERM.
        shutdown_delay: Duration => duration(),
        /// How long to wait after that for calls and tunnels.
        drain: Duration = Duration::from_secs(25) => duration(),
        /// Lets a second copy listen on the same ports, so that it can take over with no call lost.
        reuse_port: bool => switch(),
        /// The memory that bodies may take together while they are kept for retries, inspection and keys.
        max_buffered: usize = 64 << 20 => size(),
        /// The authority that signs certificates for intercepted hosts. `ampfuse ca DIR` makes one.
        intercept_ca: Option<Identity> => tls::authority().or_null(),
        /// Logs a line for each call.
        verbose: bool => switch(),
        /// Exporters.
        metrics: Metrics => Metrics::keys().form(),
        /// Shares breakers between processes through Redis.
        fleet: Option<Fleet> => fleet::form().or_off_printed_as(Value::Null),
        /// Keys for unlisted hosts, and for upstreams that do not set them.
        defaults: Settings => Settings::keys().form(),
        /// The services that are called. Each has `defaults` merged in already.
        upstreams: BTreeMap<String, Upstream>,
        /// Feature flags of a Cosmo graph, those that swap no subgraph of ours included.
        known_flags: BTreeSet<String>,
        /// How the values that came from variables were written.
        templates: Templates,
    }
}

impl Config {
    /// Whether any host's TLS ends in the sidecar, which then needs an authority to sign for it.
    pub fn intercepts(&self) -> bool {
        self.defaults.intercept && self.unlisted == Unlisted::Guard || self.upstreams.values().any(Upstream::intercepts)
    }
}

/// What the forward proxy does with a host that no upstream lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unlisted {
    /// Gives it a breaker of its own, under `defaults`.
    Guard,
    /// Passes its calls on with no breaker.
    Forward,
    /// Refuses its calls.
    Deny,
}

impl Unlisted {
    /// Nobody should open a public proxy by accident.
    pub(crate) fn default_for(listen: SocketAddr) -> Self {
        if is_loopback(listen) { Self::Guard } else { Self::Deny }
    }
}
