//! Making a connection to an origin: the look-up, TCP, the egress proxy, TLS and HTTP/2's handshake.

use std::time::Duration;

use tracing::debug;

use super::addresses::{AddressOrder, Peer};
use super::connection::{Connection, ConnectionInfo, DialSettings};
use super::destination::RequestForm;
use super::http1::Http1;
use super::http2::{Http2, Http2Call};
use super::pool::Pool;
use super::{Client, Origin};
use crate::error::{ErrorKind, ProxyError};
use crate::net::{ALPN_HTTP2, Alpn, Stream, clock, connect, look_up};

pub(super) async fn within_connect_timeout<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, ProxyError>>,
) -> Result<T, ProxyError> {
    let late =
        || ErrorKind::ConnectTimeout.because(format_args!("no connection within its connect_timeout of {limit:?}"));
    clock::timeout(limit, work).await.unwrap_or_else(|| Err(late()))
}

/// Limits a dial to `connect_timeout`, and logs how it ended.
pub(super) async fn limit_and_log<T>(
    origin: &Origin,
    connect_timeout: Duration,
    dial: impl Future<Output = Result<T, ProxyError>>,
) -> Result<T, ProxyError> {
    let (origin, began) = (origin.name(), tokio::time::Instant::now());
    within_connect_timeout(connect_timeout, dial)
        .await
        .inspect(|_| debug!(origin, "Dialled in {:.1?}.", began.elapsed()))
        .inspect_err(|error| debug!(origin, "Dial failed after {:.1?}: {error}.", began.elapsed()))
}

impl Client {
    /// The upstream's end of a tunnel.
    pub async fn open_tunnel(&self, origin: &Origin, connect_timeout: Duration) -> Result<Stream, ProxyError> {
        let dial = async {
            match origin.egress(true) {
                Some(egress) => egress.tunnel(self, origin).await,
                None => Ok(self.connect(&origin.dialled_host(), origin.port, &AddressOrder::Any).await?.0),
            }
        };
        limit_and_log(origin, connect_timeout, dial).await
    }

    pub(super) async fn dial_for_pool(
        &self,
        pool: &Pool,
        order: &AddressOrder,
        settings: DialSettings,
    ) -> Result<Connection, ProxyError> {
        let (origin, mut peer) = (&pool.origin, None);
        let dial = async {
            let (stream, form) = self.dial(origin, pool.alpn, order, &mut peer).await?;
            let mut info = || ConnectionInfo::new(peer.take(), settings.clone(), pool.owner.is_none());
            Ok(match form {
                RequestForm::Http2 => {
                    Connection::Http2(Http2Call::new(Http2::handshake(stream, origin.name(), info).await?.into()))
                }
                form => {
                    Connection::Http1(Http1::new(stream, form, info(), origin.transport.keeps_header_case()).into())
                }
            })
        };
        let result = limit_and_log(origin, settings.connect_timeout, dial).await;
        // An address that accepted the connection and failed its handshake is one for the next trial to avoid.
        if let Some((history, peer)) = settings.history.zip(peer) {
            history.note_use(peer.address);
        }
        result
    }

    /// A stream that is ready for HTTP, and the form that requests take on it. `peer` is set even if TLS then fails.
    pub(super) async fn dial(
        &self,
        origin: &Origin,
        alpn: Alpn,
        order: &AddressOrder,
        peer: &mut Option<Peer>,
    ) -> Result<(Stream, RequestForm), ProxyError> {
        let is_cleartext_http2 = origin.is_cleartext_http2(alpn);
        // An egress proxy forwards only plain HTTP/1 with no upgrade, and to an address of its own choice.
        let needs_tunnel = origin.is_secure || is_cleartext_http2 || alpn == Alpn::Http1 || origin.address.is_some();
        let stream = match origin.egress(false) {
            Some(egress) if needs_tunnel => egress.tunnel(self, origin).await?,
            Some(egress) => return Ok((egress.connect(self).await?, RequestForm::Proxied(egress.into()))),
            None => {
                let (stream, reached) = self.connect(&origin.dialled_host(), origin.port, order).await?;
                *peer = Some(reached);
                stream
            }
        };
        let (stream, is_http2) = if origin.is_secure {
            let client = origin.transport.tls().map_err(|error| ErrorKind::Tls.because(error))?;
            let stream = client.secure(stream, origin.host(), alpn).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
            (Stream::boxed(stream), is_http2)
        } else {
            (stream, is_cleartext_http2)
        };
        Ok((stream, if is_http2 { RequestForm::Http2 } else { RequestForm::Http1 }))
    }

    pub(super) async fn connect(
        &self,
        host: &str,
        port: u16,
        order: &AddressOrder,
    ) -> Result<(Stream, Peer), ProxyError> {
        let try_once = async || {
            let mut addresses = look_up(host).await?;
            order.sort(&mut addresses);
            let (stream, address) = connect(&addresses, port, &self.own).await?;
            debug!(host, port, "Connected to {address}.");
            let untried = addresses.into_iter().skip_while(|&other| other != address).skip(1).collect();
            Ok::<_, ProxyError>((stream, Peer { address, untried }))
        };
        match try_once().await {
            Err(error) if error.kind == ErrorKind::Exhausted => {
                self.shed_descriptors();
                // The pools' connections close when their tasks next run.
                tokio::task::yield_now().await;
                try_once().await
            }
            result => result,
        }
    }
}
