//! What every kind of file comes to: validated, with each default filled in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use ampfuse::{Policy, Retry, Trip};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use url::Url;

use super::{HostPattern, Spellings};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    pub admin: Option<SocketAddr>,
    pub admin_token: Option<Secret>,
    pub unlisted: Unlisted,
    pub shutdown_delay: Duration,
    pub drain: Duration,
    /// What unlisted hosts get. Upstreams have it merged in already.
    pub defaults: Settings,
    pub upstreams: BTreeMap<String, Upstream>,
    pub metrics: Metrics,
    pub fleet: Option<Fleet>,
    /// Sidebreaker's `verbose`: a log line for each call.
    pub verbose: bool,
    /// Feature flags of a Cosmo graph, those that swap no subgraph of ours included.
    pub known_flags: BTreeSet<String>,
    pub spellings: Spellings,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 3129).into(),
            admin: Some((Ipv4Addr::LOCALHOST, 9129).into()),
            admin_token: None,
            unlisted: Unlisted::Guard,
            shutdown_delay: Duration::ZERO,
            drain: Duration::from_secs(25),
            defaults: Settings::default(),
            upstreams: BTreeMap::new(),
            metrics: Metrics::default(),
            fleet: None,
            verbose: false,
            known_flags: BTreeSet::new(),
            spellings: Spellings::default(),
        }
    }
}

/// Text that must reach no log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unlisted {
    Guard,
    Forward,
    Deny,
}

impl Unlisted {
    pub(super) const WORDS: [(&str, Self); 3] =
        [("guard", Self::Guard), ("forward", Self::Forward), ("deny", Self::Deny)];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    /// `http` or `https`, with a host. It may hold credentials.
    pub url: Option<Url>,
    pub listen: Option<SocketAddr>,
    pub hosts: Vec<HostPattern>,
    pub breaker: String,
    /// From a feature flag to the upstream that takes its requests, which exists and has a `url`.
    pub flags: BTreeMap<String, String>,
    pub settings: Settings,
}

impl Upstream {
    /// One with no address yet, whose breaker has this name.
    pub fn new(breaker: &str, settings: Settings) -> Self {
        Self { url: None, listen: None, hosts: vec![], breaker: breaker.to_owned(), flags: BTreeMap::new(), settings }
    }
}

/// The keys that `defaults` may hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub policy: Policy,
    pub connect_timeout: Duration,
    pub idle_timeout: Option<Duration>,
    pub failure_status: Statuses,
    pub ignore_status: Statuses,
    pub failure_grpc: Vec<u16>,
    pub graphql: Option<Graphql>,
    pub retry: Option<Retrying>,
    pub fallback: Option<Fallback>,
    /// `http`, with a host. It may hold credentials.
    pub proxy: Option<Url>,
    pub tls_tunnel: TlsTunnel,
    pub http2: bool,
    pub tls: Tls,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            connect_timeout: Duration::from_secs(5),
            idle_timeout: Some(Duration::from_secs(300)),
            failure_status: vec![500..=599],
            ignore_status: vec![429..=429],
            failure_grpc: vec![2, 4, 13, 14, 15],
            graphql: None,
            retry: None,
            fallback: None,
            proxy: None,
            tls_tunnel: TlsTunnel::Handshake,
            http2: false,
            tls: Tls::default(),
        }
    }
}

impl Settings {
    pub fn never_opens(&self) -> bool {
        self.policy.to_builder().trip(Trip::off()).build().is_ok_and(|without_rules| without_rules == self.policy)
    }
}

pub type Statuses = Vec<RangeInclusive<u16>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graphql {
    pub failure_codes: Vec<String>,
}

impl Default for Graphql {
    fn default() -> Self {
        Self { failure_codes: vec!["INTERNAL_SERVER_ERROR".into(), "SERVICE_UNAVAILABLE".into()] }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retrying {
    /// Known to build.
    pub schedule: Retry,
    /// `None` means the idempotent ones.
    pub methods: Option<Vec<Method>>,
    /// `None` means the failures.
    pub statuses: Option<Statuses>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub answer: FallbackAnswer,
    pub when: Vec<Trouble>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FallbackAnswer {
    /// `headers` has the content type that `json` or `body` implies.
    Static { status: StatusCode, headers: HeaderMap, body: Bytes },
    /// Another upstream, which has a `url`.
    Upstream(String),
}

impl FallbackAnswer {
    /// The content types that `json` and `body` imply.
    pub(super) const JSON: &str = "application/json";
    pub(super) const TEXT: &str = "text/plain; charset=utf-8";
}

/// The cases of a fallback's `when`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Refused,
    Error,
    Status,
}

impl Trouble {
    pub(super) const WORDS: [(&str, Self); 3] =
        [("refused", Self::Refused), ("error", Self::Error), ("status", Self::Status)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsTunnel {
    Handshake,
    Lifetime,
}

impl TlsTunnel {
    pub(super) const WORDS: [(&str, Self); 2] = [("handshake", Self::Handshake), ("lifetime", Self::Lifetime)];
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// `None` means the system's roots.
    pub ca: Option<PemFile>,
    pub identity: Option<Identity>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub cert: PemFile,
    pub key: PemFile,
}

/// A file with its content, so that a renewed certificate makes a different [`Config`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PemFile {
    pub path: PathBuf,
    pub content: Bytes,
}

impl fmt::Debug for PemFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metrics {
    pub listen: Option<SocketAddr>,
    /// As the file has it. The exporter adds what the `OTEL_*` variables say.
    pub otlp: Otlp,
    pub router_names: RouterNames,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Otlp {
    pub endpoint: Option<Url>,
    pub interval: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RouterNames {
    pub prometheus: bool,
    pub otlp: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fleet {
    pub name: String,
    pub redis: Redis,
    pub decide: Decide,
    pub sync: Duration,
    pub plain_keys: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Redis {
    Single(Secret),
    Sentinel { urls: Vec<Secret>, master: String },
    Cluster(Vec<Secret>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decide {
    Majority,
    Any,
}

impl Decide {
    pub(super) const WORDS: [(&str, Self); 2] = [("majority", Self::Majority), ("any", Self::Any)];
}
