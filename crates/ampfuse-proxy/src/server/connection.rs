//! The life of a caller's connection, as a series of stages that hand its stream on.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::downstream::DownstreamConnection;
use super::{Server, http1, http2, intercept};
use crate::net::Stream;
use crate::service::{Host, ListenerId, Tunnel};

/// How long a connection that is closing may be silent, or fail to take our last bytes.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const LINGER_LIMIT: Duration = Duration::from_secs(30);
/// Plain TCP has no idle timeout by default, so only this notices a caller whose machine has gone.
const TCP_KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

pub enum Stage {
    /// HTTP, with no request under way and no buffers.
    Idle(Rc<DownstreamConnection>),
    Http1(Rc<DownstreamConnection>),
    Http2(Rc<DownstreamConnection>),
    /// A CONNECT to a host whose TLS ends here has been answered, and the caller has yet to speak.
    Intercept(Arc<Host>),
    /// A connection to the port of a `tcp://` upstream, which has yet to be admitted.
    Tcp(SocketAddr),
    Tunnel(Box<Tunnel>),
    /// We have nothing more to send.
    Close,
    /// Like `Close`, but the caller may still be sending, so its bytes are read and discarded first.
    Linger,
}

/// The stream and its next stage. With `None` the stream has been dropped, which aborts it.
pub type Next = Option<(Stream, Stage)>;

impl Stage {
    /// The first stage of a connection to `listener`.
    pub fn first(server: &Rc<Server>, listener: ListenerId) -> Self {
        match listener {
            ListenerId::Own(address) if server.service.is_tcp(&address) => Self::Tcp(address),
            ListenerId::Intercepted(host) => Self::Intercept(host),
            listener => Self::Idle(DownstreamConnection::new(server.clone(), listener)),
        }
    }
}

/// `guard` is held for as long as a drain should wait for the connection.
pub fn serve(server: Rc<Server>, stream: Stream, listener: ListenerId, guard: impl Sized) -> impl Future<Output = ()> {
    run(Some((stream, Stage::first(&server, listener))), server, guard)
}

/// Every stage but `Idle` is boxed, so that an idle connection does not carry its size.
pub async fn run(mut next: Next, server: Rc<Server>, guard: impl Sized) {
    while let Some((stream, stage)) = next {
        next = match stage {
            Stage::Idle(downstream) => http1::wait_for_request(downstream, stream).await,
            Stage::Http1(downstream) => Box::pin(http1::serve(downstream, stream)).await,
            Stage::Http2(downstream) => Box::pin(http2::serve(downstream, stream)).await,
            Stage::Intercept(host) => Box::pin(intercept::accept(&server, host, stream)).await,
            Stage::Tcp(address) => Box::pin(admit_tcp(&server, address, stream)).await,
            Stage::Tunnel(tunnel) => return Box::pin(tunnel.run(stream)).await,
            Stage::Close if stream.as_tcp().is_some() => return,
            Stage::Close | Stage::Linger => {
                drop(guard);
                return Box::pin(close(stream, matches!(stage, Stage::Linger))).await;
            }
        };
    }
}

async fn admit_tcp(server: &Server, address: SocketAddr, stream: Stream) -> Next {
    if let Some(socket) = stream.as_tcp() {
        let _ = SockRef::from(socket).set_tcp_keepalive(&TCP_KEEPALIVE);
    }
    Some((stream, server.service.open_tcp(address).await.map_or(Stage::Linger, Stage::Tunnel)))
}

/// Ends the stream cleanly, which over TLS takes an alert.
async fn close(mut stream: Stream, lingers: bool) {
    if matches!(timeout(CLOSE_TIMEOUT, stream.shutdown()).await, Ok(Ok(()))) && lingers {
        // Closing a socket with bytes unread resets it, and the caller may then lose our answer.
        let mut buffer = vec![0; 4 << 10];
        let discard = async { while let Ok(Ok(1..)) = timeout(CLOSE_TIMEOUT, stream.read(&mut buffer)).await {} };
        let _ = timeout(LINGER_LIMIT, discard).await;
    }
}
