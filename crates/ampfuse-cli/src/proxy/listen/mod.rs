//! The callers' side: listeners, connections, and each request's way in.

mod caller;
mod connection;
mod service;
mod socket;

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

pub use self::caller::{Busy, Callers};
pub use self::connection::serve;
use super::fault::is_exhaustion;
use super::worker::{Dispatcher, Worker};

/// The kernel cuts this to its own limit.
const BACKLOG: i32 = 65_535;
const PAUSE_WHEN_EXHAUSTED: Duration = Duration::from_millis(20);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// The listener that a connection came in by.
#[derive(Clone, Debug)]
pub enum Door {
    Main,
    Own { upstream: Arc<str>, address: SocketAddr },
}

#[derive(Debug)]
pub struct Listener {
    socket: std::net::TcpListener,
    address: SocketAddr,
    door: Door,
}

impl Listener {
    pub fn bind(address: SocketAddr, door: Door) -> anyhow::Result<Self> {
        let bind = || -> io::Result<Self> {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            // Elsewhere this option lets a second process take the port.
            socket.set_reuse_address(cfg!(unix))?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            let socket = std::net::TcpListener::from(socket);
            Ok(Self { address: socket.local_addr()?, socket, door })
        };
        bind().with_context(|| format!("cannot listen on {address}"))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Accepts until dropped. No error ends it: callers wait in the backlog until descriptors are free again.
    pub async fn accept(self, dispatcher: Dispatcher, worker: Rc<Worker>) {
        let Self { socket, address, door } = self;
        let listener = match TcpListener::from_std(socket) {
            Ok(listener) => listener,
            Err(error) => return tracing::error!("Cannot accept on {address}: {error}."),
        };
        let mut warned: Option<Instant> = None;
        loop {
            match listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => dispatcher.dispatch(stream, door.clone()),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if warned.is_none_or(|at| at.elapsed() > BETWEEN_WARNINGS) {
                        tracing::warn!("Cannot accept on {address} for now: {error}.");
                        warned = Some(Instant::now());
                    }
                    if is_exhaustion(&error) {
                        worker.shed_descriptors();
                    }
                    tokio::time::sleep(PAUSE_WHEN_EXHAUSTED).await;
                }
            }
        }
    }
}
