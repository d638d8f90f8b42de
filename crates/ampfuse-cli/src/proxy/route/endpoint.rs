//! Where requests go: an origin, and the base of their URLs.

use std::sync::Arc;

use anyhow::Context;
use http::HeaderValue;
use http::uri::{Authority, Scheme};
use url::{Position, Url};

use crate::proxy::message::basic_credentials;
use crate::proxy::upstream::{Origin, Transport};

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub origin: Origin,
    /// As the file or the caller spelt it, since a signature may cover it.
    pub authority: Authority,
    pub host: HeaderValue,
    pub credentials: Option<HeaderValue>,
    path: Box<str>,
    query: Box<str>,
}

impl Endpoint {
    pub fn of_url(url: &Url, transport: &Arc<Transport>) -> anyhow::Result<Self> {
        let authority: Authority = url[Position::BeforeHost..Position::AfterPort].parse()?;
        let (port, is_secure) = (url.port_or_known_default().context("its url has no port")?, url.scheme() == "https");
        if is_secure {
            transport.tls()?;
        }
        Ok(Self {
            credentials: basic_credentials(url),
            path: url.path().into(),
            query: url.query().unwrap_or_default().into(),
            ..Self::new(Origin::new(authority.host(), port, is_secure, transport), authority)?
        })
    }

    /// `authority` has no credentials.
    pub fn new(origin: Origin, authority: Authority) -> http::Result<Self> {
        let host = authority.as_str().try_into()?;
        Ok(Self { origin, authority, host, credentials: None, path: "".into(), query: "".into() })
    }

    pub fn scheme(&self) -> Scheme {
        if self.origin.is_secure { Scheme::HTTPS } else { Scheme::HTTP }
    }

    /// Appends the rest of a request's path, and its query, byte for byte.
    pub fn join(&self, rest: &str, query: Option<&str>) -> String {
        let base = match rest {
            "" if self.path.is_empty() => "/",
            "" => &self.path,
            "*" => return rest.into(),
            _ => self.path.strip_suffix('/').unwrap_or(&self.path),
        };
        match (&*self.query, query) {
            ("", None) => [base, rest].concat(),
            ("", Some(query)) | (query, None | Some("")) => [base, rest, "?", query].concat(),
            (own, Some(query)) => [base, rest, "?", own, "&", query].concat(),
        }
    }
}
