//! What makes two connections interchangeable: the same origin, reached in the same way.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use ampfuse_config::canonical_host;

use super::Transport;
use super::egress::Egress;
use crate::net::Alpn;

#[derive(Clone, Debug)]
pub struct Origin {
    /// `host:port`, with the host in its canonical form.
    name: Box<str>,
    /// The one address of the host that it is pinned to.
    pub(super) address: Option<IpAddr>,
    /// It is a `url` to which no egress proxy applies, although one might if a caller named the same host.
    pub(super) is_direct: bool,
    pub port: u16,
    pub is_secure: bool,
    pub transport: Arc<Transport>,
}

impl Origin {
    pub fn new(host: &str, port: u16, is_secure: bool, transport: &Arc<Transport>) -> Self {
        let name = format!("{}:{port}", canonical_host(host)).into();
        Self { name, address: None, is_direct: false, port, is_secure, transport: transport.clone() }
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

    /// The host, or the address that it is pinned to.
    pub(super) fn dialled_host(&self) -> String {
        match self.address {
            Some(IpAddr::V6(address)) => format!("[{address}]"),
            Some(address) => address.to_string(),
            None => self.host().into(),
        }
    }

    /// The proxy through which it is reached. A caller's tunnel goes where TLS would.
    pub(super) fn egress(&self, is_tunnel: bool) -> Option<Egress> {
        let proxy = self.transport.settings.proxy_for_host(self.is_secure || is_tunnel, self.host(), self.port);
        proxy.filter(|_| !self.is_direct).map(Egress::new)
    }

    /// Whether TLS chooses between HTTP/1.1 and HTTP/2, with nothing said in the file.
    #[inline]
    pub(super) fn negotiates_protocol(&self) -> bool {
        self.is_secure && !self.transport.settings.http2
    }

    pub(super) fn is_cleartext_http2(&self, alpn: Alpn) -> bool {
        self.transport.settings.http2 && !self.is_secure && alpn == Alpn::Either
    }
}

impl PartialEq for Origin {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.is_same(other)
            && (self.address, self.is_direct) == (other.address, other.is_direct)
            && Arc::ptr_eq(&self.transport, &other.transport)
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.name.as_bytes());
        if let Some(address) = self.address {
            address.hash(state);
        }
    }
}
