//! The HTTP proxy that we go out through, by the `proxy` key or the inherited variables.

use std::fmt;

use ampfuse_config::canonical_host;
use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use url::Url;

use super::addresses::AddressOrder;
use super::upgrade::upgrade;
use super::{Client, Origin};
use crate::error::{ErrorKind, ProxyError};
use crate::http::{AttemptBody, basic_credentials};
use crate::net::Stream;

#[derive(Debug)]
pub struct Egress {
    host: String,
    port: u16,
    credentials: Option<HeaderValue>,
}

impl Egress {
    pub fn new(url: &Url) -> Self {
        let host = canonical_host(url.host_str().unwrap_or_default()).into_owned();
        Self { host, port: url.port().unwrap_or(80), credentials: basic_credentials(url) }
    }

    pub fn authorize(&self, headers: &mut HeaderMap) {
        headers.extend(self.credentials.clone().map(|credentials| (header::PROXY_AUTHORIZATION, credentials)));
    }

    pub async fn connect(&self, client: &Client) -> Result<Stream, ProxyError> {
        let connected = client.connect(&self.host, self.port, &AddressOrder::Any).await;
        connected.map(|(stream, _)| stream).map_err(|error| error.at(self))
    }

    /// Asks for a tunnel to `origin`.
    pub async fn tunnel(&self, client: &Client, origin: &Origin) -> Result<Stream, ProxyError> {
        let target = format!("{}:{}", origin.dialled_host(), origin.port);
        let request = Request::connect(&target).header(header::HOST, &target).body(AttemptBody::default());
        let mut request = request.map_err(|error| ErrorKind::BadRequest.because(error))?;
        self.authorize(request.headers_mut());
        let stream = self.connect(client).await?;
        let (response, tunnel) = upgrade(stream, request, false).await.map_err(|error| error.at(self))?;
        tunnel.ok_or_else(|| self.refusal(response.status()))
    }

    pub fn refusal(&self, status: StatusCode) -> ProxyError {
        ErrorKind::Egress.because(format_args!("{self} answered {status}"))
    }
}

impl fmt::Display for Egress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its proxy {}:{}", self.host, self.port)
    }
}
