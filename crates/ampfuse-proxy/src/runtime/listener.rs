//! A listening socket, and the task that accepts on it.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ampfuse_http::internal::is_exhaustion;
use anyhow::Context;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::worker::Dispatcher;
use crate::server::Server;
use crate::service::ListenerId;

/// The kernel cuts this to its own limit.
const BACKLOG: u16 = u16::MAX;
const PAUSE_WHEN_EXHAUSTED: Duration = Duration::from_millis(20);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// A non-blocking listening socket. On `[::]` it takes IPv4 too. With `reuse_port` another process can share it.
pub fn bind(address: SocketAddr, reuse_port: bool) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // Elsewhere this option lets a second process take the port.
    socket.set_reuse_address(cfg!(unix) || reuse_port)?;
    #[cfg(unix)]
    socket.set_reuse_port(reuse_port)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG.into())?;
    Ok(socket.into())
}

#[derive(Debug)]
pub struct Listener {
    socket: std::net::TcpListener,
    address: SocketAddr,
    id: ListenerId,
    is_shared: bool,
    stop: watch::Receiver<()>,
}

/// Dropping it closes the listener.
#[derive(Debug)]
pub struct ListenerHandle {
    /// As it was bound, so its port is never 0.
    pub address: SocketAddr,
    stop: watch::Sender<()>,
}

impl ListenerHandle {
    /// Waits until the socket is closed, and the connections that it had queued have been given to workers.
    pub async fn close(&self) {
        self.stop.send_replace(());
        self.stop.closed().await;
    }
}

impl Listener {
    pub fn bind(address: SocketAddr, id: ListenerId, reuse_port: bool) -> anyhow::Result<(Self, ListenerHandle)> {
        let bound = bind(address, reuse_port).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.with_context(|| format!("cannot listen on {address}"))?;
        let (sender, stop) = watch::channel(());
        Ok((Self { socket, address, id, is_shared: reuse_port, stop }, ListenerHandle { address, stop: sender }))
    }

    /// Accepts until its handle closes it.
    pub async fn run(self, dispatcher: Dispatcher, server: Rc<Server>) {
        let Self { socket, address, id, is_shared, mut stop } = self;
        let dispatch = |stream| dispatcher.dispatch(stream, id.clone());
        let served = async {
            let listener = TcpListener::from_std(socket)?;
            tokio::select! {
                never = accept(&listener, address, dispatch, &server) => match never {},
                _ = stop.changed() => {}
            }
            if is_shared {
                stop_handshakes(&listener).await;
            }
            // Closing the socket resets the connections that it has queued, so they are served first.
            let socket = listener.into_std()?;
            let queued = socket.incoming().take(BACKLOG.into()).map_while(Result::ok);
            queued.filter(|stream| stream.set_nonblocking(true).is_ok()).for_each(dispatch);
            io::Result::Ok(())
        };
        if let Err(error) = served.await {
            tracing::error!("Cannot accept on {address}: {error}.");
        }
    }
}

/// No error ends it: callers wait in the backlog until descriptors are free again.
async fn accept(
    listener: &TcpListener,
    address: SocketAddr,
    dispatch: impl Fn(std::net::TcpStream),
    server: &Server,
) -> Infallible {
    let mut warned: Option<Instant> = None;
    loop {
        match listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
            Ok(stream) => dispatch(stream),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if warned.is_none_or(|at| at.elapsed() > BETWEEN_WARNINGS) {
                    tracing::warn!("Cannot accept on {address} for now: {error}.");
                    warned = Some(Instant::now());
                }
                if is_exhaustion(&error) {
                    server.service.shed_descriptors();
                }
                tokio::time::sleep(PAUSE_WHEN_EXHAUSTED).await;
            }
        }
    }
}

/// Linux gives a shared port's new connections to each of its sockets, up to the moment that one closes and resets
/// them. So the socket first ignores new SYNs, whose callers send them again and then reach the other process.
#[cfg(target_os = "linux")]
async fn stop_handshakes(listener: &TcpListener) {
    use socket2::{SockFilter, SockRef};

    /// Time for the handshakes that have begun to complete.
    const ROUND_TRIP: Duration = Duration::from_millis(5);
    const DROP_SYN: [SockFilter; 4] = [
        SockFilter::new(0x30, 0, 0, 13),       // Load the TCP header's flags.
        SockFilter::new(0x45, 0, 1, 0x02),     // If SYN is set,
        SockFilter::new(0x06, 0, 0, 0),        // drop the packet,
        SockFilter::new(0x06, 0, 0, u32::MAX), // and otherwise keep it.
    ];
    match SockRef::from(listener).attach_filter(&DROP_SYN) {
        Ok(()) => tokio::time::sleep(ROUND_TRIP).await,
        Err(error) => tracing::warn!("A connection that arrives just as the port closes may be reset: {error}."),
    }
}

#[cfg(not(target_os = "linux"))]
async fn stop_handshakes(_: &TcpListener) {}
