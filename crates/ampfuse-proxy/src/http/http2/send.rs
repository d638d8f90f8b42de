//! Sending a body on an HTTP/2 stream, no faster than its peer makes room.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::{Body, Frame};

/// A smaller piece is copied, since many of them may be queued, and each would keep the buffer that it was read into.
const MIN_SHARED: usize = 4 << 10;

/// Ends with the body or with the stream. If the body breaks off, the stream is reset with `if_broken`.
///
/// `on_piece` is told, for each piece, whether it has to wait for room.
pub fn send_body(
    mut body: impl Body<Data = Bytes> + Unpin,
    mut stream: SendStream<Bytes>,
    if_broken: Reason,
    mut on_piece: impl FnMut(bool),
) -> impl Future<Output = Result<(), h2::Error>> {
    let mut piece = Bytes::new();
    poll_fn(move |cx| {
        while stream.poll_reset(cx)?.is_pending() {
            if piece.is_empty() {
                match ready!(Pin::new(&mut body).poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
                    Some(Ok(Ok(next))) => piece = next,
                    Some(Ok(Err(other))) => {
                        return Poll::Ready(stream.send_trailers(other.into_trailers().unwrap_or_default()));
                    }
                    Some(Err(_)) => {
                        stream.send_reset(if_broken);
                        break;
                    }
                    None => return Poll::Ready(stream.send_data(Bytes::new(), true)),
                }
                continue;
            }
            let room = poll_room(&mut stream, cx, piece.len());
            on_piece(room.is_pending());
            let room = ready!(room)?;
            let is_last = room == piece.len() && body.is_end_stream();
            let part = piece.split_to(room);
            let part = if room < MIN_SHARED && !is_last { Bytes::copy_from_slice(&part) } else { part };
            stream.send_data(part, is_last)?;
            if is_last {
                break;
            }
        }
        Poll::Ready(Ok(()))
    })
}

/// How many of `wanted` bytes may be sent now, which is at least one. h2 itself would queue any amount.
pub(super) fn poll_room(
    stream: &mut SendStream<Bytes>,
    cx: &mut Context<'_>,
    wanted: usize,
) -> Poll<Result<usize, h2::Error>> {
    stream.reserve_capacity(wanted);
    loop {
        if let room @ 1.. = stream.capacity() {
            return Poll::Ready(Ok(room.min(wanted)));
        }
        ready!(stream.poll_capacity(cx)).unwrap_or(Err(Reason::STREAM_CLOSED.into()))?;
    }
}
