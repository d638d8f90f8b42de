//! What the server asks of the service for a connection that is not, or is no longer, plain HTTP.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{Method, Request, Uri};
use http_body_util::Empty;

use super::{Host, ListenerId, Service, Tunnel};
use crate::http::ProxyRequest;

impl Service {
    /// The listener that a CONNECT leads to, if it ends in the sidecar: that of an intercepted host, or one of our own.
    pub fn internal_listener(&self, listener: &ListenerId, connect: &ProxyRequest) -> Option<ListenerId> {
        self.router(&self.upstreams.latest()).internal_listener(listener, connect)
    }

    /// Whether the upstream that listens on `address` is a `tcp://` one.
    pub fn is_tcp(&self, address: &SocketAddr) -> bool {
        self.upstreams.latest().listening_on(address).is_some_and(|upstream| upstream.is_tcp())
    }

    /// A tunnel to the `tcp://` upstream that listens on `address`.
    pub async fn open_tcp(&self, address: SocketAddr) -> Option<Box<Tunnel>> {
        self.connect(&ListenerId::Tcp(address), Uri::default()).await
    }

    /// A tunnel for a CONNECT that has been answered already.
    pub async fn open_tunnel(&self, host: &Host) -> Option<Box<Tunnel>> {
        self.connect(&ListenerId::Main, host.authority.clone().into()).await
    }

    /// Serves a synthetic CONNECT, which gives the tunnel its breakers, endpoints, retries and line in the access log.
    async fn connect(&self, listener: &ListenerId, uri: Uri) -> Option<Box<Tunnel>> {
        let mut request = Request::new(Empty::<Bytes>::new());
        (*request.method_mut(), *request.uri_mut()) = (Method::CONNECT, uri);
        let mut response = self.serve(listener, &mut ProxyRequest::new(request)).await;
        response.body_mut().take_tunnel().or_else(|| {
            let cause = response.headers().get("proxy-status").and_then(|value| value.to_str().ok());
            tracing::debug!(cause, "Closing a caller's connection, since its tunnel could not be opened.");
            None
        })
    }
}
