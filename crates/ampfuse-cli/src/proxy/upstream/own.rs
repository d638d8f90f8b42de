//! Our own listeners, to which we never connect: the proxy's would loop, and the admin API trusts loopback callers.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use crate::proxy::fault::{Fault, Kind};

#[derive(Debug)]
pub struct OwnAddresses(Vec<SocketAddr>);

impl FromIterator<SocketAddr> for OwnAddresses {
    fn from_iter<I: IntoIterator<Item = SocketAddr>>(addresses: I) -> Self {
        Self(addresses.into_iter().collect())
    }
}

impl OwnAddresses {
    pub fn has_port(&self, port: u16) -> bool {
        self.0.iter().any(|own| own.port() == port)
    }

    /// An error if any of these addresses leads to one of our listeners.
    pub fn forbid(&self, addresses: &[SocketAddr]) -> Result<(), Fault> {
        let is_own = |to: &&SocketAddr| self.0.iter().any(|own| own.port() == to.port() && reaches(to.ip(), own.ip()));
        addresses.iter().find(is_own).map_or(Ok(()), |address| {
            Err(Kind::Denied.because(format_args!(
                "{address} is one of the sidecar's own listeners. Call it directly, by naming it in no_proxy"
            )))
        })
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
