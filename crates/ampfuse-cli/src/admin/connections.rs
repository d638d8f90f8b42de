//! Accepts connections for a router, within bounds.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD: usize = 64 * 1024;
/// Also ends a connection that is idle between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

pub async fn serve(listener: TcpListener, router: Router) {
    let mut open = VecDeque::<AbortOnDropHandle<()>>::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Running out of descriptors passes, and the connection waits in the backlog meanwhile.
                tracing::debug!("The admin listener cannot accept a connection: {error}");
                sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
                continue;
            }
        };
        open.retain(|connection| !connection.is_finished());
        // The oldest makes room, so that stalled clients cannot keep out a health check or an operator.
        if open.len() == MAX_CONNECTIONS {
            open.pop_front();
        }
        open.push_back(AbortOnDropHandle::new(tokio::spawn(converse(stream, router.clone()))));
    }
}

/// An error here is the client's doing, and concerns nobody else.
async fn converse(mut stream: TcpStream, router: Router) {
    let _ = stream.set_nodelay(true);
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD)
        .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router))
        .await;
    // Closing on a refused body would reset the connection, and its sender might never read the refusal.
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
