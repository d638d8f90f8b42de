//! The threads that serve connections, and how a new connection is given to one.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::listener::Listener;
use crate::server::{self, CertificateAuthority, Server};
use crate::service::{ListenerId, Service, Shared};

/// How often idle connections are looked over. One timer for them all keeps timers off the path of a call.
const SWEEP: Duration = Duration::from_secs(1);
/// After how many tasks a busy worker asks the kernel for events. tokio's 61 is a system call for every 14 requests.
const EVENT_INTERVAL: u32 = 255;

pub enum Command {
    Accept(Listener, Dispatcher),
    Serve(TcpStream, ListenerId, ConnectionGuard),
    /// An upstream's own port has closed.
    DrainPort(SocketAddr),
    Drain {
        spares_idle: bool,
    },
    Stop,
}

/// The workers, as their owner sees them.
#[derive(Debug)]
pub struct WorkerPool {
    dispatcher: Dispatcher,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Clone, Debug, Default)]
pub struct Dispatcher(Vec<WorkerHandle>);

#[derive(Clone, Debug)]
struct WorkerHandle {
    /// Bounded by the descriptors that the process may hold.
    commands: mpsc::UnboundedSender<Command>,
    connections: Arc<AtomicUsize>,
}

/// Counts a connection against its worker until dropped.
pub struct ConnectionGuard(Arc<AtomicUsize>);

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl WorkerPool {
    pub fn start(
        shared: &Arc<Shared>,
        authority: &Arc<ArcSwapOption<CertificateAuthority>>,
        count: usize,
    ) -> io::Result<Self> {
        let mut workers = Self { dispatcher: Dispatcher::default(), threads: Vec::new() };
        for index in 0..count {
            let (commands, receiver) = mpsc::unbounded_channel();
            let (shared, authority) = (shared.clone(), authority.clone());
            workers.threads.push(spawn(index, move || Server::new(Service::new(index, shared), authority), receiver)?);
            workers.dispatcher.0.push(WorkerHandle { commands, connections: Arc::default() });
        }
        Ok(workers)
    }

    /// The first worker accepts for all of them. Left to the kernel, one would take every connection of a burst.
    pub fn accept_on(&self, listener: Listener) {
        let _ = self.dispatcher.0[0].commands.send(Command::Accept(listener, self.dispatcher.clone()));
    }

    pub fn broadcast(&self, command: impl Fn() -> Command) {
        self.dispatcher.0.iter().for_each(|worker| drop(worker.commands.send(command())));
    }

    pub fn connections(&self) -> usize {
        self.dispatcher.0.iter().map(|worker| worker.connections.load(Relaxed)).sum()
    }
}

impl Drop for WorkerPool {
    /// Waits, so that the calls which are cut reach the access log before it is flushed.
    fn drop(&mut self) {
        self.broadcast(|| Command::Stop);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Dispatcher {
    /// Gives a connection to the worker that has the fewest.
    pub fn dispatch(&self, stream: TcpStream, listener: ListenerId) {
        if let Some(worker) = self.0.iter().min_by_key(|worker| worker.connections.load(Relaxed)) {
            worker.connections.fetch_add(1, Relaxed);
            let _ = worker.commands.send(Command::Serve(stream, listener, ConnectionGuard(worker.connections.clone())));
        }
    }
}

/// The server is made on its thread, since it cannot be sent there.
fn spawn(
    index: usize,
    make_server: impl FnOnce() -> Server + Send + 'static,
    receiver: mpsc::UnboundedReceiver<Command>,
) -> io::Result<JoinHandle<()>> {
    let (report, started) = std::sync::mpsc::channel();
    let thread = std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        match Builder::new_current_thread()
            .event_interval(EVENT_INTERVAL)
            .enable_all()
            .build_local(LocalOptions::default())
        {
            Ok(runtime) => {
                let _ = report.send(Ok(()));
                runtime.block_on(run(make_server().into(), receiver));
                // A look-up that hangs must not hold up the exit.
                runtime.shutdown_background();
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    started.recv().map_err(io::Error::other)?.map(|()| thread)
}

async fn run(server: Rc<Server>, mut commands: mpsc::UnboundedReceiver<Command>) {
    spawn_local(sweep(server.clone()));
    while let Some(command) = commands.recv().await {
        match command {
            Command::Accept(listener, dispatcher) => drop(spawn_local(listener.run(dispatcher, server.clone()))),
            Command::Serve(stream, listener, guard) => {
                if let Ok(stream) = stream.set_nodelay(true).and_then(|()| tokio::net::TcpStream::from_std(stream)) {
                    spawn_local(server::serve(server.clone(), stream.into(), listener, guard));
                }
            }
            Command::DrainPort(address) => server.drain_port(address),
            Command::Drain { spares_idle } => server.drain(spares_idle),
            Command::Stop => break,
        }
    }
}

async fn sweep(server: Rc<Server>) {
    loop {
        tokio::time::sleep(SWEEP).await;
        server.sweep(SWEEP);
        // mimalloc gives freed memory back only as a side effect of allocating, which stops when the calls do.
        mimalloc::collect(false);
    }
}
