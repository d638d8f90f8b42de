//! Bytes relayed both ways untouched, after a CONNECT or a WebSocket's upgrade. Nothing of ours is ever written in.

mod copy;
#[cfg(target_os = "linux")]
mod splice;
#[cfg(test)]
mod tests;

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};

use super::Stream;
#[cfg(target_os = "linux")]
use super::stream::StreamKind;

/// A peer that takes no more bytes may still have an answer on its way, so we go on reading from it for this long.
const FINAL_READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Caller,
    Upstream,
}

/// Hears of the bytes and the closes that pass through a tunnel.
pub trait Observer {
    /// `start` is how the bytes begin. It is empty for all but the first bytes of a side that is spliced.
    fn on_bytes(&self, from: Side, start: &[u8]);

    /// `side` has closed its half. Returns whether to keep relaying the other direction.
    fn on_close(&self, side: Side) -> bool;
}

/// Gives back the descriptors of this thread's empty pipes.
pub fn close_spare_pipes() {
    #[cfg(target_os = "linux")]
    splice::close_spare_pipes();
}

/// Moves bytes both ways until both directions have ended.
pub async fn relay(mut caller: Stream, mut upstream: Stream, observer: &dyn Observer) {
    let direction =
        |from, stream: &mut Stream| Direction { from, unread: std::mem::take(&mut stream.unread), observer };
    let (outward, back) = (direction(Side::Caller, &mut caller), direction(Side::Upstream, &mut upstream));
    #[cfg(target_os = "linux")]
    if let (StreamKind::Tcp(caller), StreamKind::Tcp(upstream)) = (&mut caller.kind, &mut upstream.kind) {
        let ((from_caller, to_caller), (from_upstream, to_upstream)) = (caller.split(), upstream.split());
        let outward = splice::pump(outward, from_caller, to_upstream);
        return run_both(outward, splice::pump(back, from_upstream, to_caller)).await;
    }
    let (from_caller, to_caller) = tokio::io::split(caller);
    let (from_upstream, to_upstream) = tokio::io::split(upstream);
    run_both(copy::pump(outward, from_caller, to_upstream), copy::pump(back, from_upstream, to_caller)).await;
}

async fn run_both(outward: impl Future<Output = CopyResult>, back: impl Future<Output = CopyResult>) {
    let (outward, back) = (pin!(outward), pin!(back));
    let (first, other) = match select(outward, back).await {
        Either::Left((first, back)) => (first, Either::Left(back)),
        Either::Right((first, outward)) => (first, Either::Right(outward)),
    };
    match first {
        Ok(()) => _ = other.await,
        // A peer may answer and close while it is still being sent to.
        Err(Stop::WriteFailed) => _ = tokio::time::timeout(FINAL_READ_TIMEOUT, other).await,
        Err(Stop::Aborted) => {}
    }
}

type CopyResult<T = ()> = Result<T, Stop>;

/// Why a direction ended short of a half-close.
enum Stop {
    WriteFailed,
    /// The whole tunnel is to end.
    Aborted,
}

/// One direction of a tunnel, as its pump reports it.
struct Direction<'a> {
    from: Side,
    unread: Bytes,
    observer: &'a dyn Observer,
}

impl Direction<'_> {
    fn on_bytes(&self, start: &[u8]) {
        self.observer.on_bytes(self.from, start);
    }

    fn on_eof(&self) -> CopyResult {
        let goes_on = self.observer.on_close(self.from);
        if goes_on { Ok(()) } else { Err(Stop::Aborted) }
    }

    fn check_read<T>(&self, result: io::Result<T>) -> CopyResult<T> {
        result.map_err(|_| {
            self.observer.on_close(self.from);
            Stop::Aborted
        })
    }
}
