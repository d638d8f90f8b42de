//! An entry of `upstreams`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use http::HeaderMap;
use serde_json::Value;
use url::Url;

use super::{Endpoint, Route, Settings, endpoint, headers};
use crate::address::parse_upstream_url;
use crate::form::{address, parsed, section, text, url};
use crate::host::HostPattern;

section! {
    /// A service that is called.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Upstream {
        /// Where /NAME on the main listener leads: an http or https URL, which may hold credentials. Or tcp://HOST:PORT.
        url: Option<Url> => url(parse_upstream_url).or_null(),
        /// Replicas or providers, in place of url. Each has a breaker of its own.
        endpoints: Vec<Endpoint> => endpoint::list(),
        /// Request headers to set. If one is a credential, none of the caller's credentials are passed on.
        headers: HeaderMap => headers::request(),
        /// An address of its own for url, with no /NAME prefix.
        listen: Option<SocketAddr> => address().or_off_printed_as(Value::Null),
        /// Hosts of the forward proxy, each with an optional port or leading *.
        hosts: Vec<HostPattern> => parsed(str::parse).list(),
        /// The breaker's name, by default the upstream's. Upstreams may share one.
        breaker: String => text(),
        /// From a feature flag to the upstream that takes its requests.
        flags: BTreeMap<String, String> => text().by_name(),
        /// The keys that `defaults` may hold too.
        settings: Settings => Settings::keys(),
        /// The best match first.
        routes: Vec<Route>,
    }
}

impl Upstream {
    /// One with no address yet, whose breaker has this name.
    pub fn new(breaker: &str, settings: Settings) -> Self {
        Self { breaker: breaker.to_owned(), settings, ..Self::default() }
    }

    /// Whether it has `url` or `endpoints`, and not only `hosts`.
    pub fn has_url(&self) -> bool {
        self.url.is_some() || !self.endpoints.is_empty()
    }

    pub fn is_tcp(&self) -> bool {
        self.url.iter().chain(self.endpoints.iter().map(|endpoint| &endpoint.url)).any(|url| url.scheme() == "tcp")
    }

    pub fn intercepts(&self) -> bool {
        self.settings.intercept && !self.hosts.is_empty()
    }

    /// Where its calls go: `url`, or else each of `endpoints`. The upstream's `headers` and `tls` are filled in.
    pub fn targets(&self) -> Vec<Endpoint> {
        let fill_in = |mut endpoint: Endpoint| {
            let own_headers = std::mem::replace(&mut endpoint.headers, self.headers.clone());
            endpoint.headers.extend(own_headers);
            endpoint.tls.get_or_insert_with(|| self.settings.tls.clone());
            endpoint
        };
        self.url.clone().map(Endpoint::new).into_iter().chain(self.endpoints.iter().cloned()).map(fill_in).collect()
    }
}
