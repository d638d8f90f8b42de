//! Bytes relayed both ways untouched, after a CONNECT or a WebSocket's upgrade. Nothing of ours is ever written in.

mod copy;
#[cfg(target_os = "linux")]
mod splice;
mod watch;

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

#[cfg(target_os = "linux")]
pub use self::splice::Pipes;
use self::watch::{Side, Watch};
use super::guard::Call;
use super::route::Upstream;

/// How long an end that takes no more bytes is still listened to.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// Only Linux has `splice`.
#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub struct Pipes;

#[cfg(not(target_os = "linux"))]
impl Pipes {
    pub fn close_spare(&self) {}
}

trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

/// One end of a tunnel.
pub struct End {
    stream: Stream,
    /// What was read from it along with the last of its HTTP.
    unread: Bytes,
}

enum Stream {
    Tcp(TcpStream),
    Other(Box<dyn Duplex>),
}

impl End {
    pub fn tcp(stream: TcpStream, unread: Bytes) -> Self {
        Self { stream: Stream::Tcp(stream), unread }
    }

    pub fn other(stream: impl AsyncRead + AsyncWrite + Unpin + 'static, unread: Bytes) -> Self {
        Self { stream: Stream::Other(Box::new(stream)), unread }
    }
}

impl Stream {
    fn boxed(self) -> Box<dyn Duplex> {
        match self {
            Self::Tcp(stream) => Box::new(stream),
            Self::Other(stream) => stream,
        }
    }
}

/// A tunnel whose upstream end is open.
pub struct Tunnel {
    upstream: End,
    watch: Watch,
}

impl Tunnel {
    pub fn new(end: End, call: Call, upstream: &Upstream) -> Self {
        Self { upstream: end, watch: Watch::new(call, upstream) }
    }

    pub async fn run(self, caller: End) {
        let watch = RefCell::new(self.watch);
        tokio::select! {
            biased;
            () = relay(caller, self.upstream, &watch) => {}
            () = watch::until_cut(&watch) => {}
        }
    }
}

async fn relay(caller: End, upstream: End, watch: &RefCell<Watch>) {
    let flow = |from, unread| Flow { from, unread, watch };
    let (outward, back) = (flow(Side::Caller, caller.unread), flow(Side::Upstream, upstream.unread));
    match (caller.stream, upstream.stream) {
        #[cfg(target_os = "linux")]
        (Stream::Tcp(mut caller), Stream::Tcp(mut upstream)) => {
            let worker = watch.borrow().worker();
            let ((from_caller, to_caller), (from_upstream, to_upstream)) = (caller.split(), upstream.split());
            let outward = splice::pump(outward, from_caller, to_upstream, &worker.pipes);
            both(outward, splice::pump(back, from_upstream, to_caller, &worker.pipes)).await;
        }
        (caller, upstream) => {
            let (from_caller, to_caller) = tokio::io::split(caller.boxed());
            let (from_upstream, to_upstream) = tokio::io::split(upstream.boxed());
            both(copy::pump(outward, from_caller, to_upstream), copy::pump(back, from_upstream, to_caller)).await;
        }
    }
}

async fn both(outward: impl Future<Output = Pumped>, back: impl Future<Output = Pumped>) {
    let (outward, back) = (pin!(outward), pin!(back));
    let (first, other) = match select(outward, back).await {
        Either::Left((first, back)) => (first, Either::Left(back)),
        Either::Right((first, outward)) => (first, Either::Right(outward)),
    };
    match first {
        Ok(()) => _ = other.await,
        // An end may answer and close while it is still being sent to.
        Err(Stop::Unwritable) => _ = tokio::time::timeout(LAST_WORDS, other).await,
        Err(Stop::Over) => {}
    }
}

type Pumped<T = ()> = Result<T, Stop>;

/// Why a direction ended short of a half-close.
enum Stop {
    Unwritable,
    /// The other direction is of no more use either.
    Over,
}

/// One direction of a tunnel, as its pump reports it.
struct Flow<'a> {
    from: Side,
    unread: Bytes,
    watch: &'a RefCell<Watch>,
}

impl Flow<'_> {
    /// `start` is how the bytes begin, where they passed through our memory.
    fn moved(&self, start: &[u8]) {
        self.watch.borrow_mut().on_bytes(self.from, start);
    }

    fn ended(&self) -> Pumped {
        let goes_on = self.watch.borrow_mut().on_close(self.from);
        if goes_on { Ok(()) } else { Err(Stop::Over) }
    }

    fn read<T>(&self, result: io::Result<T>) -> Pumped<T> {
        result.map_err(|_| {
            self.watch.borrow_mut().on_close(self.from);
            Stop::Over
        })
    }
}
