//! The HTTP proxy that the `proxy` key sends us out through.

use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use tokio::net::TcpStream;
use url::Url;

use super::switch::switch;
use super::{Origin, dial};
use crate::config::canonical_host;
use crate::proxy::fault::{Fault, Kind};
use crate::proxy::message::{Upload, basic_credentials};
use crate::proxy::worker::Worker;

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

    pub async fn connect(&self, worker: &Worker) -> Result<TcpStream, Fault> {
        dial::connect(worker, &self.host, self.port).await.map_err(|fault| fault.at(self))
    }

    /// Asks for a tunnel to `origin`. Returns it with whatever came after the proxy's answer.
    pub async fn tunnel(&self, worker: &Worker, origin: &Origin) -> Result<(TcpStream, Bytes), Fault> {
        let request = Request::connect(origin.name()).header(header::HOST, origin.name()).body(Upload::default());
        let mut request = request.map_err(|error| Kind::BadRequest.because(error))?;
        self.authorize(request.headers_mut());
        let stream = self.connect(worker).await?;
        let (response, tunnel) = switch(stream, request).await.map_err(|fault| fault.at(self))?;
        tunnel.ok_or_else(|| self.refusal(response.status()))
    }

    pub fn refusal(&self, status: StatusCode) -> Fault {
        Kind::Egress.because(format_args!("{self} answered {status}"))
    }
}

impl fmt::Display for Egress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its proxy {}:{}", self.host, self.port)
    }
}
