//! Which upstream a request is for: by its path's first segment, by the port that it came to, or by its host.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use ampfuse_config::canonical_host;
use http::uri::{Authority, Scheme};
use http::{Method, Uri, Version, header};
use percent_encoding::percent_decode_str;

use crate::cluster::{Breakers, Target, Upstream, Upstreams};
use crate::error::{ErrorKind, ProxyError};
use crate::http::{Addressing, ProxyRequest};
use crate::net::{OwnAddresses, loopback_or_literal};

/// The listener that a connection came in by. A CONNECT that ends in the sidecar leads to an internal one.
#[derive(Clone, Debug)]
pub enum ListenerId {
    /// The gateway and the forward proxy.
    Main,
    /// An upstream's own port, as the file has it.
    Own(SocketAddr),
    /// The same for a `tcp://` upstream, whose connections are each routed as a CONNECT.
    Tcp(SocketAddr),
    /// The main listener as a caller reaches it through the forward proxy, which is only the gateway.
    Gateway,
    /// The inside of a TLS connection that was meant for this host.
    Intercepted(Arc<Host>),
}

/// The host and port that a request to the forward proxy names.
#[derive(Debug)]
pub struct Host {
    /// As the caller spelt it, without credentials.
    pub(super) authority: Authority,
    port: u16,
}

impl Host {
    fn of(authority: &Authority, default_port: Option<u16>) -> Option<Self> {
        let authority = match authority.as_str().rsplit_once('@') {
            Some((_credentials, rest)) => rest.parse().ok()?,
            None => authority.clone(),
        };
        let port = match &authority.as_str()[authority.host().len()..] {
            "" | ":" => default_port,
            _ => authority.port_u16(),
        };
        Some(Self { authority, port: port? }).filter(|host| host.port != 0 && !host.name().is_empty())
    }

    /// The host in its canonical form.
    pub fn name(&self) -> Cow<'_, str> {
        canonical_host(self.authority.host())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name(), self.port)
    }
}

pub(super) struct Router<'a, 's> {
    pub upstreams: &'a Upstreams,
    pub breakers: &'s Breakers,
    pub own: &'s OwnAddresses,
}

impl<'a> Router<'a, '_> {
    /// Also notes in the request how it named the upstream.
    pub fn find(&self, listener: &ListenerId, request: &mut ProxyRequest) -> Result<Target<'a>, ProxyError> {
        let is_connect = request.method == Method::CONNECT;
        match listener {
            ListenerId::Main if self.is_for_proxy(request) => self.as_proxy(request),
            ListenerId::Tcp(address) => self.by_port(address, true),
            _ if is_connect => Err(ErrorKind::BadRequest.because("CONNECT takes host:port, on the main listener")),
            ListenerId::Main | ListenerId::Gateway => self.by_path(request),
            ListenerId::Own(address) => {
                // Here "/" is the only way to ask for the `url` itself.
                (request.addressing, request.prefix) = (Addressing::OwnPort, usize::from(request.uri.path() == "/"));
                self.by_port(address, false)
            }
            ListenerId::Intercepted(host) => self.as_origin(host, request),
        }
    }

    /// The listener that a CONNECT leads to, if it ends in the sidecar.
    pub fn internal_listener(&self, listener: &ListenerId, connect: &ProxyRequest) -> Option<ListenerId> {
        let host = Host::of(connect.uri.authority().filter(|_| matches!(listener, ListenerId::Main))?, None)?;
        match self.own_address(&host) {
            Some(address) => self.http_listener_at(&address),
            None => self.upstream_for(&host).ok()?.intercepts().then(|| ListenerId::Intercepted(host.into())),
        }
    }

    fn by_path(&self, request: &mut ProxyRequest) -> Result<Target<'a>, ProxyError> {
        let path = request.uri.path().strip_prefix('/').unwrap_or_default();
        let segment = &path[..path.bytes().position(|byte| byte == b'/').unwrap_or(path.len())];
        let decoded = || self.upstreams.named(&percent_decode_str(segment).decode_utf8().ok()?);
        let upstream = self.upstreams.named(segment).or_else(decoded).filter(|upstream| !upstream.is_tcp());
        let target = upstream.and_then(Target::of_url).ok_or_else(|| {
            ErrorKind::NotFound.because(format_args!(
                "No upstream named {segment:?} has an HTTP url. Call /NAME/... for one that has, or use this port as a proxy"
            ))
        })?;
        (request.addressing, request.prefix) = (Addressing::Gateway, 1 + segment.len());
        Ok(target)
    }

    fn by_port(&self, address: &SocketAddr, is_tcp: bool) -> Result<Target<'a>, ProxyError> {
        let upstream = self.upstreams.listening_on(address).filter(|upstream| upstream.is_tcp() == is_tcp);
        upstream.and_then(Target::of_url).ok_or_else(|| {
            ErrorKind::NotFound
                .because(format_args!("The upstream that listened on {address} is no longer in the file"))
        })
    }

    /// In HTTP/2 every request has an authority, so only a listed one means that we are being used as a proxy.
    #[inline]
    fn is_for_proxy(&self, request: &ProxyRequest) -> bool {
        let Some(authority) = request.uri.authority() else { return false };
        if request.version != Version::HTTP_2 || request.method == Method::CONNECT {
            return true;
        }
        let port = authority.port_u16().or_else(|| default_port(&request.uri)).unwrap_or_default();
        !self.own.has_port(port) && self.upstreams.for_host(&canonical_host(authority.host()), port).is_some()
    }

    fn as_proxy(&self, request: &mut ProxyRequest) -> Result<Target<'a>, ProxyError> {
        let (uri, is_connect) = (&request.uri, request.method == Method::CONNECT);
        let default_port = default_port(uri).filter(|_| !is_connect);
        let authority = uri.authority().filter(|_| is_connect || default_port.is_some());
        let host = authority.and_then(|authority| Host::of(authority, default_port)).ok_or_else(not_for_a_proxy)?;
        let is_secure = !is_connect && uri.scheme() == Some(&Scheme::HTTPS);
        let Some(address) = self.own_address(&host) else { return self.by_host(host, is_secure) };

        // A program that has the proxy variables sends even its calls to the gateway through the forward proxy.
        match self.http_listener_at(&address).filter(|_| !is_connect && !is_secure) {
            Some(listener) => self.find(&listener, request).map_err(|error| ErrorKind::Denied.because(error)),
            None => Err(OwnAddresses::denial(&address)),
        }
    }

    /// For a request that was meant for `connected` itself. Its `Host` goes on as it is, since a signature may cover
    /// it.
    fn as_origin(&self, connected: &Host, request: &mut ProxyRequest) -> Result<Target<'a>, ProxyError> {
        request.addressing = Addressing::Intercepted;
        let named = match (request.uri.authority(), request.headers.get(header::HOST)) {
            (Some(authority), _) => Some(authority.clone()),
            (None, Some(host)) => Authority::try_from(host.as_bytes()).ok(),
            (None, None) => Some(connected.authority.clone()),
        };
        let host = named.and_then(|authority| Host::of(&authority, Some(connected.port)));
        let host = host.filter(|host| host.port == connected.port && host.name() == connected.name());
        let misdirected = || {
            ErrorKind::Misdirected
                .because(format_args!("This connection is to {connected}, and the request's Host is another"))
        };
        self.by_host(host.ok_or_else(misdirected)?, true)
    }

    fn by_host(&self, host: Host, is_secure: bool) -> Result<Target<'a>, ProxyError> {
        Target::of_host(self.upstream_for(&host)?, host.authority, host.port, is_secure, self.breakers)
            .map_err(|_| not_for_a_proxy())
    }

    fn upstream_for(&self, host: &Host) -> Result<&'a Upstream, ProxyError> {
        self.upstreams.for_host(&host.name(), host.port).or(self.upstreams.unlisted()).ok_or_else(|| {
            ErrorKind::Denied.because(format_args!("No upstream lists {host} in its hosts, and unlisted is deny"))
        })
    }

    /// Our listener that `host` names. A name that needs DNS is denied later, when it is resolved.
    fn own_address(&self, host: &Host) -> Option<SocketAddr> {
        self.own.has_port(host.port).then(|| self.own.find(&loopback_or_literal(&host.name(), host.port)?))?
    }

    /// Only what the main listener serves anyway can be reached through it: never the admin API, or a `tcp://` port.
    fn http_listener_at(&self, address: &SocketAddr) -> Option<ListenerId> {
        if self.own.is_main(address) {
            return self.upstreams.has_gateway().then_some(ListenerId::Gateway);
        }
        self.upstreams.listening_on(address).filter(|upstream| !upstream.is_tcp()).map(|_| ListenerId::Own(*address))
    }
}

fn default_port(uri: &Uri) -> Option<u16> {
    match uri.scheme()? {
        scheme if *scheme == Scheme::HTTP => Some(80),
        scheme => (*scheme == Scheme::HTTPS).then_some(443),
    }
}

fn not_for_a_proxy() -> ProxyError {
    ErrorKind::BadRequest.because("A proxy takes an http or https URL, or for CONNECT a host:port")
}
