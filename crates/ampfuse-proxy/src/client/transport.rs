//! The settings that shape a connection: TLS, the egress proxy, HTTP/2 and the letter case of headers.

use std::sync::{Arc, OnceLock};

use ampfuse_config::{HeaderCase, Settings, Tls};
use foldhash::HashMap;
use url::Url;

use crate::net::TlsClient;

#[derive(Debug)]
pub struct Transport {
    /// Of these, only what is in a [`TransportKey`] may be read. The rest is whichever upstream's came first.
    pub(super) settings: Settings,
    /// Made when first needed, since a sidecar that only tunnels has no use for the system's roots.
    client: OnceLock<Result<TlsClient, String>>,
}

impl Transport {
    pub fn tls(&self) -> anyhow::Result<&TlsClient> {
        let make = || TlsClient::new(&self.settings.tls).map_err(|error| format!("{error:#}"));
        self.client.get_or_init(make).as_ref().map_err(|error| anyhow::anyhow!("{error}"))
    }

    pub(super) fn keeps_header_case(&self) -> bool {
        self.settings.header_case == HeaderCase::Keep
    }

    pub(super) fn has_proxy_for(&self, url: &Url) -> bool {
        self.settings.proxy_for(url).is_some()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TransportKey {
    tls: Tls,
    proxy: Option<Url>,
    /// All the upstreams of one configuration that follow the proxy variables follow the same ones.
    follows_proxy_variables: bool,
    http2: bool,
    header_case: HeaderCase,
}

/// One [`Transport`] for each combination of settings, so that upstreams which differ in none can share connections.
#[derive(Debug, Default)]
pub struct Transports(HashMap<TransportKey, Arc<Transport>>);

impl Transports {
    /// One that `before` has is kept, and its connections with it.
    pub fn get_or_make(&mut self, settings: &Settings, before: Option<&Self>) -> anyhow::Result<Arc<Transport>> {
        let key = TransportKey {
            tls: settings.tls.clone(),
            proxy: settings.proxy.clone(),
            follows_proxy_variables: settings.proxy_variables.is_some(),
            http2: settings.http2,
            header_case: settings.header_case,
        };
        let earlier = || before?.0.get(&key).filter(|it| it.settings.proxy_variables == settings.proxy_variables);
        let make = || Arc::new(Transport { settings: settings.clone(), client: OnceLock::new() });
        let transport = self.0.get(&key).or_else(earlier).cloned().unwrap_or_else(make);
        if settings.tls != Tls::default() {
            transport.tls()?;
        }
        self.0.insert(key, transport.clone());
        Ok(transport)
    }
}
