//! Ports that stay free.

use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

use socket2::{Domain, Socket, Type};

/// Below the range that outgoing connections draw from, so that none of them takes a port of ours.
const PORTS: Range<u16> = 10_000..20_000;
const BLOCK: u16 = 50;

/// A process owns a block of TCP ports for as long as it holds the UDP port at the block's start.
struct Claims {
    locks: Vec<UdpSocket>,
    unused: Range<u16>,
}

static CLAIMS: Mutex<Claims> = Mutex::new(Claims { locks: Vec::new(), unused: 0..0 });

/// A loopback port that nothing listens on, and that no other test, in any process, will be given.
pub fn free_port() -> u16 {
    let mut claims = CLAIMS.lock().unwrap();
    loop {
        if let Some(port) = claims.unused.find(|&port| can_bind(port)) {
            return port;
        }
        let (start, lock) = PORTS
            .step_by(BLOCK.into())
            .find_map(|start| Some((start, UdpSocket::bind(loopback(start)).ok()?)))
            .expect("every block of test ports is taken");
        claims.locks.push(lock);
        claims.unused = start..start + BLOCK;
    }
}

/// Whether a connection to this loopback port is accepted.
pub fn is_listening(port: u16) -> bool {
    TcpStream::connect(loopback(port)).is_ok()
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Does not listen: a child that is being forked would keep a listener, and so the port, for a moment.
fn can_bind(port: u16) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).expect("a socket");
    socket.set_reuse_address(true).and_then(|()| socket.bind(&loopback(port).into())).is_ok()
}
