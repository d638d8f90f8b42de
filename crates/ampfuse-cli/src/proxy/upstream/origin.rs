//! What makes two connections interchangeable: the same origin, reached in the same way.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use url::Url;

use super::egress::Egress;
use super::tls::TlsClient;
use crate::config::{Settings, Tls, canonical_host};

#[derive(Clone, Debug)]
pub struct Origin {
    /// `host:port`, with the host in its canonical form.
    name: Box<str>,
    pub port: u16,
    pub is_secure: bool,
    pub transport: Arc<Transport>,
}

impl Origin {
    pub fn new(host: &str, port: u16, is_secure: bool, transport: &Arc<Transport>) -> Self {
        Self { name: format!("{}:{port}", canonical_host(host)).into(), port, is_secure, transport: transport.clone() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn host(&self) -> &str {
        self.name.rsplit_once(':').map_or("", |(host, _)| host)
    }

    /// In the sense of RFC 6454, which decides who may see a caller's credentials.
    pub fn is_same(&self, other: &Self) -> bool {
        self.name == other.name && self.is_secure == other.is_secure
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.is_same(other) && Arc::ptr_eq(&self.transport, &other.transport)
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// The settings that shape a connection.
#[derive(Debug)]
pub struct Transport {
    pub egress: Option<Egress>,
    /// Whether to speak HTTP/2 without TLS.
    pub http2: bool,
    files: Tls,
    /// Made when first needed, since a sidecar that only tunnels has no use for the system's roots.
    client: OnceLock<Result<TlsClient, String>>,
}

impl Transport {
    pub fn tls(&self) -> anyhow::Result<&TlsClient> {
        let client = self.client.get_or_init(|| TlsClient::new(&self.files).map_err(|error| format!("{error:#}")));
        client.as_ref().map_err(|error| anyhow::anyhow!("{error}"))
    }
}

/// One [`Transport`] for each combination of settings, so that upstreams which differ in none can share connections.
#[derive(Debug, Default)]
pub struct Transports(HashMap<(Tls, Option<Url>, bool), Arc<Transport>>);

impl Transports {
    pub fn get_or_make(&mut self, settings: &Settings, before: Option<&Self>) -> anyhow::Result<Arc<Transport>> {
        let key = (settings.tls.clone(), settings.proxy.clone(), settings.http2);
        let transport = self.0.get(&key).or_else(|| before?.0.get(&key)).cloned().unwrap_or_else(|| {
            let (egress, files) = (settings.proxy.as_ref().map(Egress::new), settings.tls.clone());
            Arc::new(Transport { egress, http2: settings.http2, files, client: OnceLock::new() })
        });
        if settings.tls != Tls::default() {
            transport.tls()?;
        }
        self.0.insert(key, transport.clone());
        Ok(transport)
    }
}
