//! The keys that an upstream and `defaults` share.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::{Policy, Trip};
use ampfuse_http::HttpClassifier;
use url::Url;

use super::{Fallback, Retrying, SplitKey, Tls, fallback, policy, retry, split, tls};
use crate::address::{is_loopback_host, parse_proxy_url};
use crate::form::{Form, PerRoute, positive_duration, ranges, section, switch, text, url, word};
use crate::proxy_variables::ProxyVariables;

section! {
    /// How calls to an upstream are guarded, judged and sent.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Settings {
        /// The breaker's policy, whose keys the engine declares.
        policy: Policy => PerRoute(policy::keys()),
        /// The limit on DNS, TCP and TLS together.
        connect_timeout: Duration = Duration::from_secs(5) => positive_duration(),
        /// The limit on silence in a body, a WebSocket or a tunnel.
        idle_timeout: Option<Duration> = Some(Duration::from_secs(300)) => positive_duration().or_off(),
        /// Statuses that are failures.
        failure_status: Statuses = vec![500..=599] => PerRoute(statuses()),
        /// Statuses that are neither failure nor success.
        ignore_status: Statuses = vec![429..=429] => PerRoute(statuses()),
        /// Values of grpc-status that are failures.
        failure_grpc: Vec<u16> = vec![2, 4, 13, 14, 15] => PerRoute(grpc_codes()),
        /// Judges answers by their GraphQL errors, and retries only queries.
        graphql: Option<Graphql> => PerRoute(graphql().or_off_printed_as(false.into())),
        /// Whether an answer is judged by its body too, or as soon as its head arrives.
        judge: Judge = Judge::Body => PerRoute(word(&[("body", Judge::Body), ("head", Judge::Head)])),
        /// What a call's key is made of. Each key has a breaker of its own.
        split: Vec<SplitKey> => split::list(),
        /// When to try again.
        retry: Option<Retrying> => PerRoute(retry::form().or_off()),
        /// What answers when the upstream does not.
        fallback: Option<Fallback> => PerRoute(fallback::form().or_off()),
        /// The URL of an HTTP proxy to go out through. It may hold credentials.
        proxy: Option<Url> => url(parse_proxy_url).or_off(),
        /// The proxy from the environment, where the `proxy` key is not set. Read both through [`Self::proxy_for`].
        proxy_variables: Option<Arc<ProxyVariables>>,
        /// Ends the caller's TLS in the sidecar, so that each request inside a CONNECT tunnel is seen.
        intercept: bool => switch(),
        /// What a TLS tunnel must finish within timeout.
        tls_tunnel: TlsTunnel = TlsTunnel::Handshake
            => word(&[("handshake", TlsTunnel::Handshake), ("lifetime", TlsTunnel::Lifetime)]),
        /// Speaks HTTP/2 without TLS.
        http2: bool => switch(),
        /// With keep, header names keep their letter case over HTTP/1.
        header_case: HeaderCase = HeaderCase::Lower => word(&[("lower", HeaderCase::Lower), ("keep", HeaderCase::Keep)]),
        /// A private CA and a client certificate.
        tls: Tls => tls::form(),
    }
}

impl Settings {
    /// Whether the policy has no rule that trips the breaker.
    pub fn never_opens(&self) -> bool {
        *self.policy.trip() == Trip::off()
    }

    /// What `failure_status`, `ignore_status` and `judge` say of an answer.
    pub fn classifier(&self) -> HttpClassifier {
        let classifier =
            HttpClassifier::default().failures(self.failure_status.clone()).ignored(self.ignore_status.clone());
        if self.judge == Judge::Head { classifier.head_only() } else { classifier }
    }

    /// The egress proxy for a `url` or an endpoint. The variables do not apply to loopback, nor to `tcp://`.
    pub fn proxy_for(&self, url: &Url) -> Option<&Url> {
        match url.host_str().zip(url.port_or_known_default()) {
            Some((host, port)) if url.scheme() != "tcp" && !is_loopback_host(host) => {
                self.proxy_for_host(url.scheme() == "https", host, port)
            }
            _ => self.proxy.as_ref(),
        }
    }

    /// The egress proxy for a host that a caller of the forward proxy names. A CONNECT counts as TLS.
    pub fn proxy_for_host(&self, is_tls: bool, host: &str, port: u16) -> Option<&Url> {
        self.proxy.as_ref().or_else(|| self.proxy_variables.as_ref()?.find(is_tls, host, port))
    }
}

/// How much of an answer its verdict waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judge {
    Body,
    Head,
}

/// How header names are written over HTTP/1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HeaderCase {
    Lower,
    Keep,
}

/// Ranges of HTTP statuses.
pub type Statuses = Vec<RangeInclusive<u16>>;

section! {
    /// How GraphQL answers are judged.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Graphql {
        /// Error codes that make an answer with no data a failure.
        failure_codes: Vec<String> = vec!["INTERNAL_SERVER_ERROR".into(), "SERVICE_UNAVAILABLE".into()]
            => text().list(),
    }
}

/// What a TLS tunnel must finish within `timeout`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsTunnel {
    Handshake,
    Lifetime,
}

pub fn statuses() -> Form<Statuses> {
    ranges(100..=599, "a status", "500-599")
}

fn grpc_codes() -> Form<Vec<u16>> {
    ranges(0..=16, "a gRPC code", "13-15").convert(
        |ranges, _| Some(ranges.into_iter().flatten().collect()),
        |codes: &Vec<u16>| codes.iter().map(|&code| code..=code).collect(),
    )
}

fn graphql() -> Form<Graphql> {
    switch().convert(|_, _| Some(Graphql::default()), |_| true).or_map(Graphql::keys().form(), |_| false)
}
