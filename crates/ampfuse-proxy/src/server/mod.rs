//! A caller's connection, over any stream: HTTP/1, HTTP/2, tunnels, intercepted TLS and plain TCP.

mod body;
mod connection;
mod downstream;
mod http1;
mod http2;
mod intercept;
mod request;
mod socket;

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;

pub use self::connection::serve;
use self::downstream::DownstreamConnections;
pub use self::intercept::CertificateAuthority;
use crate::service::{ListenerId, Service};

/// Serves the connections of one worker.
pub struct Server {
    pub service: Service,
    authority: Arc<ArcSwapOption<CertificateAuthority>>,
    connections: DownstreamConnections,
    /// What [`Service::keeps_header_case`] was at the last sweep.
    kept_header_case: Cell<bool>,
}

impl Server {
    pub fn new(service: Service, authority: Arc<ArcSwapOption<CertificateAuthority>>) -> Self {
        let kept_header_case = service.keeps_header_case().into();
        Self { service, authority, connections: DownstreamConnections::default(), kept_header_case }
    }

    /// Frees or closes what has been idle too long. `interval` is the time since the last sweep.
    pub fn sweep(&self, interval: Duration) {
        let keeps_header_case = self.service.keeps_header_case();
        if self.kept_header_case.replace(keeps_header_case) != keeps_header_case {
            // hyper takes its settings only when it is handed a socket.
            self.connections.release_buffers();
        }
        self.connections.sweep(interval);
        self.service.sweep(interval);
    }

    /// Has each connection close when its calls have ended.
    ///
    /// With `spares_idle`, an idle one stays for another second or two. A request that is on its way is then served,
    /// and its answer tells the caller to connect again.
    pub fn drain(&self, spares_idle: bool) {
        self.connections.start_draining();
        if !spares_idle {
            self.connections.shut_down(|_| true);
        }
    }

    /// Has the connections that came by an upstream's own port close when their calls have ended.
    pub fn drain_port(&self, port: SocketAddr) {
        self.connections.shut_down(|listener| matches!(listener, ListenerId::Own(address) if *address == port));
    }
}
