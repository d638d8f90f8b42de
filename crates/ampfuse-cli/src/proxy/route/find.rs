//! The three ways to address an upstream: by a path's first segment, by a port of its own, and as a forward proxy.

use std::borrow::Cow;
use std::sync::Arc;

use http::uri::{Authority, Scheme};
use http::{HeaderMap, Method, Uri, Version, header};
use percent_encoding::percent_decode_str;

use super::{Endpoint, Routes, Upstream};
use crate::config::canonical_host;
use crate::proxy::Shared;
use crate::proxy::answer::Dialect;
use crate::proxy::fault::{Fault, Kind};
use crate::proxy::listen::Door;
use crate::proxy::message::Outbound;
use crate::proxy::upstream::{Origin, loopback_or_literal};
use crate::state::Watched;

/// Where one request goes, and under which breaker.
pub struct Target<'r> {
    pub upstream: &'r Upstream,
    pub endpoint: Held<'r, Endpoint>,
    pub watched: Option<Cow<'r, Arc<Watched>>>,
    /// How much of the request's path was our address for the upstream.
    prefix: usize,
}

/// Like a `Cow`, but small while it borrows.
pub enum Held<'r, T> {
    Borrowed(&'r T),
    Owned(Box<T>),
}

impl<T> std::ops::Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self {
            Self::Borrowed(value) => value,
            Self::Owned(value) => value,
        }
    }
}

impl<'r> Target<'r> {
    fn at_url(upstream: &'r Upstream, prefix: usize) -> Option<Self> {
        let (endpoint, watched) = (Held::Borrowed(upstream.endpoint.as_ref()?), upstream.watched.as_ref());
        Some(Self { upstream, endpoint, watched: watched.map(Cow::Borrowed), prefix })
    }

    /// The upstream's name, or the `host:port` of an unlisted host.
    pub fn name(&self) -> &str {
        if self.upstream.watched.is_some() { &self.upstream.name } else { self.endpoint.origin.name() }
    }

    /// The part of a request's path that is for the upstream.
    pub fn rest<'u>(&self, uri: &'u Uri) -> &'u str {
        &uri.path()[self.prefix..]
    }

    pub fn dialect(&self, request: &Outbound) -> Dialect<'_> {
        match self.upstream.graphql_codes {
            // Status 200 would open a tunnel.
            Some(_) if request.method != Method::CONNECT => Dialect::Graphql { subgraph: self.name() },
            _ => request.dialect(),
        }
    }
}

impl Routes {
    pub fn find(&self, shared: &Shared, door: &Door, request: &Outbound) -> Result<Target<'_>, Fault> {
        let (uri, is_connect) = (&request.uri, request.method == Method::CONNECT);
        let target = match (door, uri.authority()) {
            (Door::Main, Some(authority))
                if is_connect || request.version != Version::HTTP_2 || self.lists(shared, authority, uri) =>
            {
                self.by_authority(shared, authority, uri, is_connect)?
            }
            _ if is_connect => return Err(Kind::BadRequest.because("CONNECT takes host:port, on the main listener")),
            (Door::Main, _) => self.by_path(uri.path())?,
            (Door::Own { upstream, address }, _) => {
                let renamed = || self.by_listener.get(address).map(|&index| &self.upstreams[index]);
                // Here "/" is the only way to ask for the `url` itself.
                let found = self
                    .named(upstream)
                    .or_else(renamed)
                    .and_then(|it| Target::at_url(it, usize::from(uri.path() == "/")));
                found.ok_or_else(|| {
                    Kind::NotFound.because(format_args!("Upstream {upstream:?} is no longer in the file"))
                })?
            }
        };
        if target.upstream.flags.is_empty() || is_connect {
            return Ok(target);
        }
        let other = feature_flag(&request.headers).and_then(|flag| target.upstream.flags.get(flag));
        Ok(other.and_then(|other| self.instead_of(&target, other)).unwrap_or(target))
    }

    /// The same request, for the upstream named `other`.
    pub fn instead_of(&self, target: &Target<'_>, other: &str) -> Option<Target<'_>> {
        Target::at_url(self.named(other)?, target.prefix)
    }

    /// The request's feature flag, if the configuration knows it.
    pub fn known_flag<'h>(&self, headers: &'h HeaderMap) -> Option<&'h str> {
        if self.known_flags.is_empty() {
            return None;
        }
        feature_flag(headers).filter(|&flag| self.known_flags.contains(flag))
    }

    fn by_path(&self, path: &str) -> Result<Target<'_>, Fault> {
        let path = path.strip_prefix('/').unwrap_or_default();
        let segment = &path[..path.bytes().position(|byte| byte == b'/').unwrap_or(path.len())];
        let upstream = self.named(segment).or_else(|| self.named(&percent_decode_str(segment).decode_utf8().ok()?));
        upstream.and_then(|upstream| Target::at_url(upstream, 1 + segment.len())).ok_or_else(|| {
            Kind::NotFound.because(format_args!(
                "No upstream named {segment:?} has a url. Call /NAME/... for one that has, or use this port as a proxy"
            ))
        })
    }

    /// In HTTP/2 every request has an authority, so only a listed one means that we are being used as a proxy.
    fn lists(&self, shared: &Shared, authority: &Authority, uri: &Uri) -> bool {
        let port = authority.port_u16().unwrap_or_else(|| default_port(uri));
        !shared.own.has_port(port) && self.by_host.find(&canonical_host(authority.host()), port).is_some()
    }

    fn by_authority(
        &self,
        shared: &Shared,
        authority: &Authority,
        uri: &Uri,
        is_connect: bool,
    ) -> Result<Target<'_>, Fault> {
        let bad = || Kind::BadRequest.because("A proxy takes an http or https URL, or for CONNECT a host:port");
        let authority = match authority.as_str().rsplit_once('@') {
            Some((_credentials, rest)) => rest.parse().map_err(|_| bad())?,
            None => authority.clone(),
        };
        let is_secure = !is_connect && uri.scheme() == Some(&Scheme::HTTPS);
        let port = match &authority.as_str()[authority.host().len()..] {
            _ if !is_connect && !is_secure && uri.scheme() != Some(&Scheme::HTTP) => None,
            "" | ":" => (!is_connect).then(|| default_port(uri)),
            _ => authority.port_u16(),
        };
        let host = canonical_host(authority.host());
        let port = port.filter(|&port| port != 0 && !host.is_empty()).ok_or_else(bad)?;

        // Under any other name our own listeners are found out when it is resolved.
        if shared.own.has_port(port) {
            shared.own.forbid(&loopback_or_literal(&host, port).unwrap_or_default())?;
        }
        let listed = self.by_host.find(&host, port).map(|&index| &self.upstreams[index]);
        let upstream = listed.or(self.unlisted.as_ref()).ok_or_else(|| {
            Kind::Denied.because(format_args!("No upstream lists {host}:{port} in its hosts, and unlisted is deny"))
        })?;
        let origin = Origin::new(&host, port, is_secure, &upstream.transport);
        let watched = match &upstream.watched {
            Some(watched) => Some(Cow::Borrowed(watched)),
            None if self.guards_unlisted => {
                shared.sidecar.breakers.for_unlisted(origin.name(), &upstream.policy).map(Cow::Owned)
            }
            None => None,
        };
        let endpoint = Endpoint::new(origin, authority).map_err(|_| bad())?;
        Ok(Target { upstream, endpoint: Held::Owned(endpoint.into()), watched, prefix: 0 })
    }
}

fn default_port(uri: &Uri) -> u16 {
    if uri.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 }
}

fn feature_flag(headers: &HeaderMap) -> Option<&str> {
    let from_cookie = || {
        let lines = headers.get_all(header::COOKIE).iter();
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        cookies.find_map(|cookie| cookie.trim_ascii().strip_prefix(b"feature_flag="))
    };
    let from_header = headers.get("x-feature-flag").map(|flag| flag.as_bytes()).filter(|flag| !flag.is_empty());
    Some(str::from_utf8(from_header.or_else(from_cookie)?).ok()?.trim_matches('"'))
}
