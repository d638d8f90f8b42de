//! The life of a caller's connection: HTTP/1, which may turn into HTTP/2 or a tunnel, and then its end.

use std::future::poll_fn;
use std::io::Cursor;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Door;
use super::caller::{Busy, Caller, Wish};
use super::service::respond;
use super::socket::Socket;
use crate::proxy::answer;
use crate::proxy::fault::{Fault, Kind};
use crate::proxy::message::{MAX_BUFFER, MAX_FIELDS, MAX_HEAD};
use crate::proxy::tunnel::End;
use crate::proxy::worker::{Seat, Worker};

/// As much of HTTP/2's preface as hyper must have read in order to reject it.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";
const MAX_STREAMS: u32 = 1_000;
/// Room for many streams, so that one whose upstream is not reading does not hold up the others.
const CONNECTION_WINDOW: u32 = 16 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(60);
const LINGER_SILENCE: Duration = Duration::from_secs(2);
const LINGER_LIMIT: Duration = Duration::from_secs(30);

pub async fn serve(worker: Rc<Worker>, stream: std::net::TcpStream, door: Door, seat: Seat) {
    let Ok(stream) = stream.set_nodelay(true).and_then(|()| TcpStream::from_std(stream)) else { return };
    let caller = Caller::new(worker, door, poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
    if let Some((socket, result)) = serve_http1(&caller, Socket::new(stream, caller.clone()), None).await {
        // Boxed, so that an idle connection does not carry its size.
        Box::pin(conclude(socket, result, seat)).await;
    }
}

/// With no `max_fields` hyper allows 100, and parses them without allocating. `None` if the worker closed it.
async fn serve_http1(
    caller: &Rc<Caller>,
    socket: Socket,
    max_fields: Option<usize>,
) -> Option<(Socket, hyper::Result<()>)> {
    let mut connection = {
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_header_size(MAX_HEAD).max_buf_size(MAX_BUFFER);
        // The socket looks for a hang-up itself. hyper would take a new buffer for that on every call.
        builder.half_close(true);
        max_fields.into_iter().for_each(|limit| _ = builder.max_headers(limit));
        builder.serve_connection(TokioIo::new(socket), service_fn(|request| respond(Busy::new(caller), request)))
    };
    let result = drive(caller, Pin::new(&mut connection), http1::Connection::graceful_shutdown).await?;
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    Some((io.into_inner().unreading(read_buf), result))
}

/// Runs a connection to its end, or until its worker closes it.
fn drive<C: Future>(
    caller: &Caller,
    mut connection: Pin<&mut C>,
    finish: fn(Pin<&mut C>),
) -> impl Future<Output = Option<C::Output>> {
    poll_fn(move |cx| {
        loop {
            if let Poll::Ready(result) = connection.as_mut().poll(cx) {
                return Poll::Ready(Some(result));
            }
            match caller.wish.take() {
                Some(Wish::Finish) => finish(connection.as_mut()),
                Some(Wish::Close) => return Poll::Ready(None),
                None => return Poll::Pending,
            }
        }
    })
}

async fn conclude(mut socket: Socket, mut result: hyper::Result<()>, seat: Seat) {
    let caller = socket.caller.clone();
    if socket.was_rejected && result.as_ref().is_err_and(hyper::Error::is_parse_too_large) {
        socket.was_rejected = false;
        let Some(again) = serve_http1(&caller, socket, Some(MAX_FIELDS)).await else { return };
        (socket, result) = again;
    }
    if result.is_ok() || socket.was_rejected {
        socket.reset_on_close(false);
    }
    let Socket { mut stream, unread, was_rejected, .. } = socket;
    match (result, caller.tunnel.take()) {
        (Ok(()), Some(tunnel)) => tunnel.run(End::tcp(stream, unread)).await,
        (Err(error), _) if error.is_parse() && unread.starts_with(HTTP2_PREFACE) => {
            serve_http2(&caller, stream, unread).await;
        }
        (Err(error), _) if was_rejected => {
            drop(seat);
            let words = answer::last_words(&rejection(&error));
            if let Ok(Ok(())) = timeout(LINGER_SILENCE, stream.write_all(words.as_bytes())).await {
                linger(stream).await;
            }
        }
        (Ok(()), None) if caller.last.get().may_send_more => {
            drop(seat);
            linger(stream).await;
        }
        _ => {}
    }
}

fn rejection(error: &hyper::Error) -> Fault {
    if error.is_parse_too_large() {
        Kind::HeadTooLarge
            .because(format_args!("A head may have at most {} KiB and {MAX_FIELDS} fields", MAX_HEAD >> 10))
    } else {
        Kind::BadRequest.because(format_args!("The request is not valid HTTP: {error}"))
    }
}

/// Runs each HTTP/2 stream on the worker that owns its connection.
#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

async fn serve_http2(caller: &Rc<Caller>, stream: TcpStream, unread: Bytes) {
    let (reader, writer) = stream.into_split();
    let socket = TokioIo::new(tokio::io::join(Cursor::new(unread).chain(reader), writer));
    let owner = caller.clone();
    let connection = http2::Builder::new(LocalExecutor)
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buf_size(MAX_BUFFER)
        .serve_connection(socket, service_fn(move |request| respond(Busy::new(&owner), request)));
    drive(caller, pin!(connection), http2::Connection::graceful_shutdown).await;
}

/// Closing a socket with bytes unread resets it, and the caller may then lose our answer. So read them first.
async fn linger(mut stream: TcpStream) {
    let discard = async {
        let _ = stream.shutdown().await;
        while let Ok(Ok(())) = timeout(LINGER_SILENCE, stream.readable()).await {
            match stream.try_read(&mut [0; 16 << 10]) {
                Ok(1..) => {}
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                _ => break,
            }
            tokio::task::coop::consume_budget().await;
        }
    };
    let _ = timeout(LINGER_LIMIT, discard).await;
}
