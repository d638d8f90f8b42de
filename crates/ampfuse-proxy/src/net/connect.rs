//! From a host's addresses to a TCP connection.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ampfuse_http::internal::{is_exhaustion, is_out_of_ports};
use futures_util::stream::{FuturesUnordered, StreamExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{OwnAddresses, Stream};
use crate::error::{ErrorKind, ProxyError};

/// How long an address has to itself before the next is dialled too (RFC 8305).
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));

/// Connects to one of `addresses`, which are tried in their order. Returns the stream and the address that it reached.
pub async fn connect(addresses: &[IpAddr], port: u16, own: &OwnAddresses) -> Result<(Stream, IpAddr), ProxyError> {
    let addresses: Vec<_> = addresses.iter().map(|&ip| SocketAddr::new(ip, port)).collect();
    own.forbid(&addresses)?;
    happy_eyeballs(&addresses, connect_to).await
}

async fn connect_to(address: SocketAddr) -> io::Result<(Stream, IpAddr)> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    Ok((stream.into(), address.ip()))
}

/// The first connection to be made, trying the next address whenever one fails or has had its head start.
async fn happy_eyeballs<T>(
    addresses: &[SocketAddr],
    connect: impl AsyncFn(SocketAddr) -> io::Result<T>,
) -> Result<T, ProxyError> {
    let (mut waiting, mut dials, mut error) = (addresses.iter(), FuturesUnordered::new(), None::<ProxyError>);
    let dial = async |address| connect(address).await.map_err(|error| explain(address, &error));
    loop {
        dials.extend(waiting.next().copied().map(&dial));
        let wait = if waiting.len() > 0 { ATTEMPT_DELAY } else { Duration::MAX };
        match timeout(wait, dials.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            // A machine that lacks one address family finds no route in it, which explains nothing.
            Ok(Some(Err(latest))) => error = error.filter(|first| first.kind != ErrorKind::Unroutable).or(Some(latest)),
            Ok(None) => return Err(error.unwrap_or_else(|| ErrorKind::Dns.because("its name has no address"))),
            Err(_) => {}
        }
    }
}

fn explain(address: SocketAddr, error: &io::Error) -> ProxyError {
    let kind = match error.kind() {
        _ if is_exhaustion(error) || is_out_of_ports(error, address) => ErrorKind::Exhausted,
        io::ErrorKind::ConnectionRefused => ErrorKind::Refused,
        io::ErrorKind::ConnectionReset | io::ErrorKind::ConnectionAborted => ErrorKind::Terminated,
        io::ErrorKind::TimedOut => ErrorKind::ConnectTimeout,
        _ => ErrorKind::Unroutable,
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

    async fn dial_ports(ports: &[u16]) -> (Result<u16, ErrorKind>, Duration) {
        let addresses: Vec<_> = ports.iter().map(|&port| SocketAddr::from(([127, 0, 0, 1], port))).collect();
        let stub = async |address: SocketAddr| match address.port() {
            HANGS => std::future::pending().await,
            REFUSES => Err(io::ErrorKind::ConnectionRefused.into()),
            HAS_NO_ROUTE => Err(io::ErrorKind::NetworkUnreachable.into()),
            port => Ok(port),
        };
        let began = Instant::now();
        (happy_eyeballs(&addresses, stub).await.map_err(|error| error.kind), began.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_address_is_dialled_250_ms_after_one_that_hangs() {
        assert_eq!(dial_ports(&[HANGS, ACCEPTS]).await, (Ok(ACCEPTS), Duration::from_millis(250)));
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_address_is_dialled_at_once_after_one_that_fails() {
        assert_eq!(dial_ports(&[REFUSES, ACCEPTS]).await, (Ok(ACCEPTS), Duration::ZERO));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_explains_more_than_a_missing_route() {
        assert_eq!(dial_ports(&[HAS_NO_ROUTE, REFUSES, HAS_NO_ROUTE]).await.0, Err(ErrorKind::Refused));
    }
}
