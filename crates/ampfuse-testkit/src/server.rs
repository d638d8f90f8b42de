//! A TCP server that runs a closure for each connection.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use socket2::SockRef;

use crate::port::loopback;
use crate::{Conn, free_port};

type Handler = Box<dyn Fn(Conn) -> io::Result<()> + Send + Sync>;

/// Serves each connection on a thread of its own. An error from the closure only ends that connection.
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    handler: Handler,
    stopping: AtomicBool,
    accepted: AtomicUsize,
    open: Mutex<HashMap<usize, TcpStream>>,
}

impl Server {
    /// Listens on a free port of 127.0.0.1.
    pub fn start(handler: impl Fn(Conn) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self::start_at(loopback(free_port()), handler)
    }

    /// Listens on this address.
    pub fn start_at(address: SocketAddr, handler: impl Fn(Conn) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let shared =
            Shared { handler: Box::new(handler), stopping: false.into(), accepted: 0.into(), open: Mutex::default() };
        let server = Self { address, shared: Arc::new(shared), acceptor: Mutex::default() };
        server.resume();
        server
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Such as `127.0.0.1:10001`.
    pub fn authority(&self) -> String {
        self.address.to_string()
    }

    /// Such as `http://127.0.0.1:10001`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Such as `https://localhost:10001`.
    pub fn https_url(&self) -> String {
        format!("https://localhost:{}", self.port())
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// How many connections it is still serving.
    pub fn open_connections(&self) -> usize {
        self.shared.open.lock().unwrap().len()
    }

    /// Closes every connection, and goes on listening.
    pub fn close_connections(&self) {
        for socket in self.shared.open.lock().unwrap().values() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// An outage: closes every connection and refuses new ones.
    pub fn stop(&self) {
        if let Some(acceptor) = self.acceptor.lock().unwrap().take() {
            self.shared.stopping.store(true, SeqCst);
            // Wakes the acceptor.
            let _ = TcpStream::connect(self.address);
            let _ = acceptor.join();
        }
        self.close_connections();
    }

    /// Listens again on the same port, after [`stop`](Self::stop).
    pub fn resume(&self) {
        let listener = TcpListener::bind(self.address).unwrap_or_else(|error| panic!("{}: {error}", self.address));
        SockRef::from(&listener).listen(4096).expect("a longer backlog");
        self.shared.stopping.store(false, SeqCst);
        let shared = Arc::clone(&self.shared);
        *self.acceptor.lock().unwrap() = Some(thread::spawn(move || shared.accept(&listener)));
    }
}

impl Shared {
    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for socket in listener.incoming().take_while(|_| !self.stopping.load(SeqCst)).flatten() {
            let Ok(handle) = socket.try_clone() else { continue };
            let id = self.accepted.fetch_add(1, SeqCst);
            self.open.lock().unwrap().insert(id, handle);
            let shared = Arc::clone(&self);
            thread::spawn(move || {
                let _ = Conn::plain(socket).and_then(&shared.handler);
                shared.open.lock().unwrap().remove(&id);
            });
        }
        // A child that is being forked holds a copy of the listener, which closing alone would leave open.
        let _ = SockRef::from(listener).shutdown(Shutdown::Both);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
