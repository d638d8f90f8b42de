//! The threads that serve connections, and how a new connection is given to one.

use std::io;
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_local};

use super::Shared;
use super::guard::Timers;
use super::listen::{self, Callers, Door, Listener};
use super::route::LocalRoutes;
use super::tunnel::Pipes;
use super::upstream::{Pools, Resolver};

/// How often idle connections are looked over. One timer for them all keeps timers off the path of a call.
pub const SWEEP: Duration = Duration::from_secs(1);

/// What the tasks of one thread share.
pub struct Worker {
    pub index: usize,
    pub shared: Arc<Shared>,
    pub callers: Callers,
    pub pools: Pools,
    pub resolver: Resolver,
    pub pipes: Pipes,
    pub timers: Timers,
    pub routes: LocalRoutes,
}

pub enum Order {
    Accept(Vec<Listener>, Dispatcher),
    Serve(TcpStream, Door, Seat),
    Drain,
    Stop,
}

/// The workers, as their owner sees them.
#[derive(Debug)]
pub struct Crew {
    dispatcher: Dispatcher,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Clone, Debug, Default)]
pub struct Dispatcher(Vec<Inbox>);

#[derive(Clone, Debug)]
struct Inbox {
    /// Bounded by the descriptors that the process may hold.
    orders: mpsc::UnboundedSender<Order>,
    connections: Arc<AtomicUsize>,
}

/// Counts a connection against its worker until dropped.
pub struct Seat(Arc<AtomicUsize>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Crew {
    pub fn start(shared: &Arc<Shared>, workers: usize) -> io::Result<Self> {
        let mut crew = Self { dispatcher: Dispatcher::default(), threads: Vec::new() };
        for index in 0..workers {
            let (orders, inbox) = mpsc::unbounded_channel();
            crew.threads.push(spawn(index, shared.clone(), inbox)?);
            crew.dispatcher.0.push(Inbox { orders, connections: Arc::default() });
        }
        Ok(crew)
    }

    /// The first worker accepts for all of them. Left to the kernel, one would take every connection of a burst.
    pub fn open(&self, listeners: Vec<Listener>) {
        let _ = self.dispatcher.0[0].orders.send(Order::Accept(listeners, self.dispatcher.clone()));
    }

    pub fn tell_all(&self, order: impl Fn() -> Order) {
        self.dispatcher.0.iter().for_each(|inbox| drop(inbox.orders.send(order())));
    }

    pub fn connections(&self) -> usize {
        self.dispatcher.0.iter().map(|inbox| inbox.connections.load(Relaxed)).sum()
    }
}

impl Drop for Crew {
    /// Waits, so that the calls which are cut reach the access log before it is flushed.
    fn drop(&mut self) {
        self.tell_all(|| Order::Stop);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Dispatcher {
    /// Gives a connection to the worker that has the fewest.
    pub fn dispatch(&self, stream: TcpStream, door: Door) {
        if let Some(inbox) = self.0.iter().min_by_key(|inbox| inbox.connections.load(Relaxed)) {
            inbox.connections.fetch_add(1, Relaxed);
            let _ = inbox.orders.send(Order::Serve(stream, door, Seat(inbox.connections.clone())));
        }
    }
}

fn spawn(index: usize, shared: Arc<Shared>, inbox: mpsc::UnboundedReceiver<Order>) -> io::Result<JoinHandle<()>> {
    let (report, started) = std::sync::mpsc::channel();
    let thread = std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
            Ok(runtime) => {
                let _ = report.send(Ok(()));
                runtime.block_on(Worker::new(index, shared).obey(inbox));
                // A look-up that hangs must not hold up the exit.
                runtime.shutdown_background();
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    started.recv().map_err(io::Error::other)?.map(|()| thread)
}

impl Worker {
    fn new(index: usize, shared: Arc<Shared>) -> Rc<Self> {
        let (callers, pools, resolver, pipes, timers) = Default::default();
        let routes = LocalRoutes::new(&shared.routes);
        Rc::new(Self { index, shared, callers, pools, resolver, pipes, timers, routes })
    }

    async fn obey(self: Rc<Self>, mut inbox: mpsc::UnboundedReceiver<Order>) {
        spawn_local(self.clone().sweep());
        let mut acceptors = JoinSet::new();
        while let Some(order) = inbox.recv().await {
            match order {
                Order::Accept(listeners, dispatcher) => {
                    for listener in listeners {
                        acceptors.spawn_local(listener.accept(dispatcher.clone(), self.clone()));
                    }
                }
                Order::Serve(stream, door, seat) => drop(spawn_local(listen::serve(self.clone(), stream, door, seat))),
                Order::Drain => {
                    acceptors.abort_all();
                    self.callers.drain();
                }
                Order::Stop => break,
            }
        }
    }

    async fn sweep(self: Rc<Self>) {
        loop {
            tokio::time::sleep(SWEEP).await;
            self.routes.refresh();
            self.callers.sweep();
            self.pools.sweep();
            self.timers.drop_spare();
            self.pipes.close_spare();
        }
    }

    /// Gives back the descriptors that no call is using.
    pub fn shed_descriptors(&self) {
        self.pools.close_idle();
        self.pipes.close_spare();
    }
}
