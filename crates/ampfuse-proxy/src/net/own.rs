//! Our own listeners, to which we never connect: the proxy's would loop, and the admin API trusts loopback callers.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use arc_swap::ArcSwap;

use crate::error::{ErrorKind, ProxyError};

#[derive(Debug)]
pub struct OwnAddresses {
    main: SocketAddr,
    /// The main listener and all the others.
    all: ArcSwap<Vec<SocketAddr>>,
}

impl OwnAddresses {
    pub fn new(main: SocketAddr) -> Self {
        Self { main, all: ArcSwap::from_pointee(vec![main]) }
    }

    /// Replaces all but the main listener.
    pub fn set_others(&self, others: impl Iterator<Item = SocketAddr>) {
        self.all.store(std::iter::once(self.main).chain(others).collect::<Vec<_>>().into());
    }

    pub fn is_main(&self, listener: &SocketAddr) -> bool {
        self.main == *listener
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.all.load().iter().any(|own| own.port() == port)
    }

    /// The listener to which one of these addresses leads.
    pub fn find(&self, addresses: &[SocketAddr]) -> Option<SocketAddr> {
        let is_reached =
            |own: &&SocketAddr| addresses.iter().any(|to| own.port() == to.port() && reaches(to.ip(), own.ip()));
        self.all.load().iter().find(is_reached).copied()
    }

    /// An error if any of these addresses leads to one of our listeners.
    pub fn forbid(&self, addresses: &[SocketAddr]) -> Result<(), ProxyError> {
        self.find(addresses).map_or(Ok(()), |listener| Err(Self::denial(&listener)))
    }

    pub fn denial(listener: &SocketAddr) -> ProxyError {
        ErrorKind::Denied.because(format_args!(
            "{listener} is one of the sidecar's own listeners. Call it directly, by naming it in no_proxy"
        ))
    }
}

fn reaches(destination: IpAddr, listener: IpAddr) -> bool {
    let (destination, listener) = (destination.to_canonical(), listener.to_canonical());
    // Connecting to the unspecified address connects to this machine.
    destination == listener || destination.is_unspecified() || (listener.is_unspecified() && is_local(destination))
}

/// Only an address of this machine can be bound. Any other failure leaves it in doubt, and so denied.
fn is_local(address: IpAddr) -> bool {
    !UdpSocket::bind((address, 0)).is_err_and(|error| error.kind() == std::io::ErrorKind::AddrNotAvailable)
}
