//! Where requests go: an origin, and the base of their URLs.

use std::net::IpAddr;
use std::sync::Arc;

use ampfuse_config::parse_ip;
use anyhow::Context;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Request, Uri, header};
use url::{Position, Url};

use super::addresses::AddressHistory;
use super::egress::Egress;
use super::{Origin, Transport};
use crate::error::{ErrorKind, ProxyError};
use crate::http::{AttemptBody, ProxyRequest, basic_credentials};

/// How the next hop wants a request written.
pub(super) enum RequestForm {
    Http1,
    /// HTTP/1 to an egress proxy, which needs the whole URL.
    Proxied(Box<Egress>),
    Http2,
}

#[derive(Clone, Debug)]
pub struct Destination {
    pub origin: Origin,
    /// As the file or the caller spelt it, since a signature may cover it.
    authority: Authority,
    pub(super) host: HeaderValue,
    /// `None` if there is only one address, or if it lasts for only one request.
    pub(super) history: Option<Arc<AddressHistory>>,
    credentials: Option<HeaderValue>,
    /// The `url` that it was made from. A host that a caller names has none.
    pub url: Option<Arc<Url>>,
    path: Box<str>,
    query: Box<str>,
}

impl Destination {
    pub fn of_url(url: &Url, transport: &Arc<Transport>) -> anyhow::Result<Self> {
        let authority: Authority = url[Position::BeforeHost..Position::AfterPort].parse()?;
        let (port, is_secure) = (url.port_or_known_default().context("its url has no port")?, url.scheme() == "https");
        if is_secure {
            transport.tls()?;
        }
        let mut origin = Origin::new(authority.host(), port, is_secure, transport);
        origin.is_direct = !transport.has_proxy_for(url);
        let is_literal = parse_ip(origin.host()).is_some();
        Ok(Self {
            history: (!is_literal).then(Arc::default),
            credentials: basic_credentials(url),
            url: Some(url.clone().into()),
            path: url.path().into(),
            query: url.query().unwrap_or_default().into(),
            ..Self::new(origin, authority)?
        })
    }

    /// `authority` has no credentials.
    pub fn new(origin: Origin, authority: Authority) -> http::Result<Self> {
        let host = authority.as_str().try_into()?;
        Ok(Self {
            origin,
            authority,
            host,
            history: None,
            credentials: None,
            url: None,
            path: "".into(),
            query: "".into(),
        })
    }

    /// The same destination at one address of its host. `Host` and the name that TLS checks stay as they are.
    pub fn at(&self, address: IpAddr) -> Self {
        let mut pinned = Self { history: None, ..self.clone() };
        pinned.origin.address = Some(address);
        pinned
    }

    /// The request for one attempt, addressed to this destination. `host` is a copy of [`Self::host`].
    pub(super) fn address(
        &self,
        original: &mut ProxyRequest,
        form: &RequestForm,
        host: HeaderValue,
    ) -> Result<Request<AttemptBody>, ProxyError> {
        let adds_nothing = original.prefix == 0 && self.path.len() <= 1 && self.query.is_empty();
        let path = match original.uri.path_and_query() {
            Some(path) if adds_nothing && path.as_str().starts_with('/') => Ok(path.clone()),
            _ => PathAndQuery::try_from(self.join(original.upstream_path(), original.uri.query())),
        };
        let uri = path.map_err(http::Error::from).and_then(|path| match form {
            RequestForm::Http1 => Ok(path.into()),
            _ => Uri::builder().scheme(self.scheme()).authority(self.authority.clone()).path_and_query(path).build(),
        });
        let is_http2 = matches!(form, RequestForm::Http2);
        let mut request = original.for_attempt(is_http2);
        *request.uri_mut() = uri.map_err(|error| ErrorKind::BadRequest.because(format_args!("the URL: {error}")))?;
        if self.origin.transport.keeps_header_case() && !is_http2 {
            *request.extensions_mut() = original.extensions.clone();
        }

        let headers = request.headers_mut();
        if let Some(credentials) = &self.credentials {
            headers.entry(header::AUTHORIZATION).or_insert_with(|| credentials.clone());
        }
        if is_http2 {
            headers.remove(header::HOST);
        } else {
            headers.insert(header::HOST, host);
        }
        if let RequestForm::Proxied(egress) = form {
            egress.authorize(headers);
        }
        Ok(request)
    }

    fn scheme(&self) -> Scheme {
        if self.origin.is_secure { Scheme::HTTPS } else { Scheme::HTTP }
    }

    /// Appends the rest of a request's path, and its query, byte for byte.
    fn join(&self, rest: &str, query: Option<&str>) -> String {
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

impl PartialEq for Destination {
    fn eq(&self, other: &Self) -> bool {
        self.origin == other.origin && self.url == other.url
    }
}
