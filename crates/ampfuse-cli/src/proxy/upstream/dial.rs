//! Making a connection: DNS, TCP, the egress proxy and TLS.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Origin;
use super::stream::Stream;
use super::tls::{ALPN_HTTP2, Offer};
use crate::proxy::fault::{Fault, Kind, is_exhaustion};
use crate::proxy::message::Form;
use crate::proxy::route::Target;
use crate::proxy::tunnel::End;
use crate::proxy::worker::Worker;

/// How long an address has to itself before the next is dialled too (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));

/// Holds `work` to the upstream's `connect_timeout`.
pub async fn in_time<T>(target: &Target<'_>, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let limit = target.upstream.connect_timeout;
    let late = || Kind::ConnectTimeout.because(format_args!("no connection within its connect_timeout of {limit:?}"));
    timeout(limit, work).await.unwrap_or_else(|_| Err(late()))
}

/// The upstream's end of a CONNECT.
pub async fn open_tunnel(worker: &Worker, target: &Target<'_>) -> Result<End, Fault> {
    let (stream, unread) = in_time(target, reach(worker, &target.endpoint.origin)).await?;
    Ok(End::tcp(stream, unread))
}

/// A connection that is ready for requests, and the form that they take on it.
pub async fn dial(worker: &Worker, origin: &Origin, offer: Offer) -> Result<(Stream, Form), Fault> {
    let transport = &origin.transport;
    if let Some(egress) = &transport.egress
        && !origin.is_secure
        && !transport.http2
        && offer == Offer::Either
    {
        return Ok((Stream::plain(egress.connect(worker).await?, Bytes::new()), Form::Proxied));
    }
    let (stream, unread) = reach(worker, origin).await?;
    let (stream, is_http2) = if origin.is_secure {
        let client = transport.tls().map_err(|error| Kind::Tls.because(error))?;
        let stream = client.secure(stream, origin.host(), offer).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
        (Stream::secure(stream), is_http2)
    } else {
        (Stream::plain(stream, unread), transport.http2 && offer == Offer::Either)
    };
    Ok((stream, if is_http2 { Form::Http2 } else { Form::Http1 }))
}

/// A byte stream to the origin, and what has already been read from it.
async fn reach(worker: &Worker, origin: &Origin) -> Result<(TcpStream, Bytes), Fault> {
    match &origin.transport.egress {
        Some(egress) => egress.tunnel(worker, origin).await,
        None => Ok((connect(worker, origin.host(), origin.port).await?, Bytes::new())),
    }
}

pub async fn connect(worker: &Worker, host: &str, port: u16) -> Result<TcpStream, Fault> {
    let addresses = worker.resolver.resolve(host, port).await?;
    worker.shared.own.forbid(&addresses)?;
    let mut result = race(&addresses, connect_to).await;
    if result.as_ref().is_err_and(|fault| fault.kind == Kind::Exhausted) {
        worker.shed_descriptors();
        // The pools' connections close when their tasks next run.
        tokio::task::yield_now().await;
        result = race(&addresses, connect_to).await;
    }
    result
}

async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(stream)
}

/// The first connection to be made, trying the next address whenever one fails or has had its head start.
async fn race<T>(addresses: &[SocketAddr], connect: impl AsyncFn(SocketAddr) -> io::Result<T>) -> Result<T, Fault> {
    let (mut waiting, mut dials, mut fault) = (addresses.iter(), FuturesUnordered::new(), None::<Fault>);
    let dial = async |address| connect(address).await.map_err(|error| explain(address, &error));
    loop {
        dials.extend(waiting.next().copied().map(&dial));
        let patience = if waiting.len() > 0 { HEAD_START } else { Duration::MAX };
        match timeout(patience, dials.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            // A machine that lacks one address family finds no route in it, which explains nothing.
            Ok(Some(Err(latest))) => fault = fault.filter(|first| first.kind != Kind::Unroutable).or(Some(latest)),
            Ok(None) => return Err(fault.unwrap_or_else(|| Kind::Dns.because("its name has no address"))),
            Err(_) => {}
        }
    }
}

fn explain(address: SocketAddr, error: &io::Error) -> Fault {
    let kind = match error.kind() {
        _ if is_exhaustion(error) => Kind::Exhausted,
        // No local port is free. In IPv6 it more often means that the machine has no such address.
        ErrorKind::AddrNotAvailable if address.is_ipv4() => Kind::Exhausted,
        ErrorKind::ConnectionRefused => Kind::Refused,
        ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted => Kind::Terminated,
        ErrorKind::TimedOut => Kind::ConnectTimeout,
        _ => Kind::Unroutable,
    };
    kind.because(format_args!("cannot connect to {address}: {error}"))
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const HANGS: u16 = 1;
    const REFUSES: u16 = 2;
    const ACCEPTS: u16 = 3;
    const HAS_NO_ROUTE: u16 = 4;

    async fn race_ports(ports: &[u16]) -> (Result<u16, Kind>, Duration) {
        let addresses: Vec<_> = ports.iter().map(|&port| SocketAddr::from(([127, 0, 0, 1], port))).collect();
        let stub = async |address: SocketAddr| match address.port() {
            HANGS => std::future::pending().await,
            REFUSES => Err(ErrorKind::ConnectionRefused.into()),
            HAS_NO_ROUTE => Err(ErrorKind::NetworkUnreachable.into()),
            port => Ok(port),
        };
        let began = Instant::now();
        (race(&addresses, stub).await.map_err(|fault| fault.kind), began.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_address_is_dialled_250_ms_after_one_that_hangs() {
        assert_eq!(race_ports(&[HANGS, ACCEPTS]).await, (Ok(ACCEPTS), Duration::from_millis(250)));
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_address_is_dialled_at_once_after_one_that_fails() {
        assert_eq!(race_ports(&[REFUSES, ACCEPTS]).await, (Ok(ACCEPTS), Duration::ZERO));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_explains_more_than_a_missing_route() {
        assert_eq!(race_ports(&[HAS_NO_ROUTE, REFUSES, HAS_NO_ROUTE]).await.0, Err(Kind::Refused));
    }
}
