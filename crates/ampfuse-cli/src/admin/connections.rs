//! Serves the connections of the admin and metrics listeners, with limits on their number, size and idle time.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, Socket};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

const MAX_CONNECTIONS: usize = 256;
/// Descriptors held in reserve, so that a health check gets in when the proxy's callers have taken all the others.
const RESERVED_DESCRIPTORS: usize = 8;
const MAX_HEAD: usize = 64 * 1024;
/// Also ends a connection that is idle between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

/// Accepts until `close` ends, and serves the connections until dropped.
pub async fn serve(listener: TcpListener, router: Router, close: impl Future<Output = ()>) {
    let mut connections = Connections { router, open: VecDeque::new(), reserve: Vec::new(), ended: Arc::default() };
    let mut close = pin!(close);
    loop {
        let missing = RESERVED_DESCRIPTORS - connections.reserve.len();
        connections.reserve.extend((0..missing).map_while(|_| SockRef::from(&listener).try_clone().ok()));
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => connections.add(stream),
                Err(_) => connections.accept_from_reserve(&listener).await,
            },
            // A connection has ended. The next pass puts its descriptor in the reserve, before the proxy can take it.
            () = connections.ended.notified() => {}
            () = &mut close => break,
        }
    }
    connections.reserve.clear();
    // Closing the listener would reset the connections that are queued on it.
    while let Ok((socket, _)) = SockRef::from(&listener).accept() {
        let stream = socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket.into()));
        stream.into_iter().for_each(|stream| connections.add(stream));
    }
    drop(listener);
    std::future::pending().await
}

struct Connections {
    router: Router,
    /// Oldest first.
    open: VecDeque<AbortOnDropHandle<()>>,
    reserve: Vec<Socket>,
    ended: Arc<Notify>,
}

impl Connections {
    fn add(&mut self, stream: TcpStream) {
        self.open.retain(|connection| !connection.is_finished());
        // The oldest connection is closed, so that stalled clients cannot keep out a health check or an operator.
        if self.open.len() == MAX_CONNECTIONS {
            self.open.pop_front();
        }
        let ended = self.ended.clone();
        let task = serve_connection(stream, self.router.clone()).map(move |()| ended.notify_one());
        self.open.push_back(AbortOnDropHandle::new(tokio::spawn(task)));
    }

    /// Frees a reserved descriptor, or else that of the oldest connection, and accepts again at once.
    async fn accept_from_reserve(&mut self, listener: &TcpListener) {
        self.open.retain(|connection| !connection.is_finished());
        if self.reserve.pop().is_none()
            && let Some(oldest) = self.open.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        // Without a free descriptor, accepting fails even when nobody is waiting.
        match listener.accept().now_or_never() {
            Some(Ok((stream, _))) => self.add(stream),
            None => {}
            Some(Err(error)) => {
                tracing::debug!("The admin listener cannot accept a connection: {error}");
                sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
            }
        }
    }
}

/// Errors are not logged, since they come from the client and affect only its connection.
async fn serve_connection(mut stream: TcpStream, router: Router) {
    let _ = stream.set_nodelay(true);
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD)
        .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router))
        .await;
    // Closing with some of a body unread resets the connection, and the client might then never read our 413.
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
