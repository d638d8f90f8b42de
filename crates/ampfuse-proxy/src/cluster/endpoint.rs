//! One place that attempts go to, and the headers that they carry there.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ampfuse_config as config;
use http::{HeaderMap, HeaderValue, Uri};

use crate::client::{Destination, Transport};
use crate::http::{ProxyRequest, is_secret_header, is_secret_value};

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub destination: Destination,
    pub headers: Option<Arc<OwnHeaders>>,
    /// The name in the file, if it has one.
    pub(super) given_name: Option<Box<str>>,
    /// Its name in breakers and logs. It is empty for a host that a forward-proxy request names.
    pub(super) name: Box<str>,
    pub(super) priority: u32,
    pub(super) each_address: bool,
}

impl Endpoint {
    /// `earlier` are the upstream's endpoints before a reload. A destination remembers the address that works, so one
    /// that has not changed is kept.
    pub(super) fn new(
        declared: &config::Endpoint,
        via: &Arc<Transport>,
        earlier: &[Arc<Self>],
    ) -> anyhow::Result<Self> {
        let destination = Destination::of_url(&declared.url, via)?;
        let kept = earlier.iter().map(|earlier| &earlier.destination).find(|earlier| **earlier == destination);
        Ok(Self {
            destination: kept.cloned().unwrap_or(destination),
            headers: OwnHeaders::new(&declared.headers),
            given_name: declared.name.as_deref().map(Into::into),
            name: declared.name().into(),
            priority: declared.priority,
            each_address: declared.each_address,
        })
    }

    pub(super) fn of_host(destination: Destination, headers: Option<Arc<OwnHeaders>>) -> Self {
        Self { destination, headers, given_name: None, name: "".into(), priority: 0, each_address: false }
    }

    /// For one of `endpoints`, where a login or a key in the URL replaces the caller's credentials as one in `headers`
    /// does. A plain `url` is the only place that they could have been meant for, and so gets them.
    pub(super) fn replacing_credentials(mut self) -> Self {
        if self.destination.url.as_ref().is_some_and(|url| is_secret_value(url.as_str())) {
            let headers = self.headers.map(|own| own.headers.clone()).unwrap_or_default();
            self.headers = Some(OwnHeaders { headers, has_credential: true }.into());
        }
        self
    }

    /// The endpoint for one of its host's addresses.
    pub(super) fn at(&self, address: IpAddr) -> Self {
        let socket = SocketAddr::new(address, self.destination.origin.port);
        let name = self.given_name.as_ref().map_or_else(|| socket.to_string(), |name| format!("{name}/{socket}"));
        Self { destination: self.destination.at(address), name: name.into(), ..self.clone() }
    }

    /// The credentials that its `headers` set, if any.
    pub(super) fn own_credentials(&self) -> Option<Vec<&HeaderValue>> {
        let headers = &self.headers.as_ref().filter(|headers| headers.has_credential)?.headers;
        Some(headers.iter().filter(|(name, value)| is_secret_header(name, value)).map(|(_, value)| value).collect())
    }
}

/// The `headers` of an upstream or an endpoint.
#[derive(Debug)]
pub struct OwnHeaders {
    headers: HeaderMap,
    has_credential: bool,
}

/// A request's head as its caller sent it.
pub struct OriginalHead {
    headers: HeaderMap,
    uri: Uri,
}

impl OwnHeaders {
    pub(super) fn new(headers: &HeaderMap) -> Option<Arc<Self>> {
        let has_credential = headers.iter().any(|(name, value)| is_secret_header(name, value));
        (!headers.is_empty()).then(|| Self { headers: headers.clone(), has_credential }.into())
    }

    pub(super) fn without_credentials(&self) -> Option<Arc<Self>> {
        let others = self.headers.iter().filter(|(name, value)| !is_secret_header(name, value));
        Self::new(&others.map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    /// Sets them for one attempt. If one is a credential, the caller's credentials are taken out.
    pub fn set_on(&self, request: &mut ProxyRequest) -> Box<OriginalHead> {
        let original = OriginalHead { headers: request.headers.clone(), uri: request.uri.clone() };
        if self.has_credential {
            request.strip_credentials();
        }
        request.headers.extend(self.headers.clone());
        Box::new(original)
    }
}

impl OriginalHead {
    /// Undoes [`OwnHeaders::set_on`], so that one endpoint's key never reaches another.
    pub fn restore(self, request: &mut ProxyRequest) {
        (request.headers, request.uri) = (self.headers, self.uri);
    }
}
