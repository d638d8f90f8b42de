//! Sending a request's body on an HTTP/2 stream.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::Body;

use super::Shared;
use crate::http::AttemptBody;

/// Ends with the body or with the stream. The call learns of any error from the stream's other half.
pub async fn run(body: AttemptBody, stream: SendStream<Bytes>, shared: Rc<Shared>) {
    let mut upload = Upload { body, stream, piece: Bytes::new(), is_blocked: false, shared };
    let _ = poll_fn(|cx| upload.poll(cx)).await;
}

struct Upload {
    body: AttemptBody,
    stream: SendStream<Bytes>,
    /// Read from the caller, and not yet sent.
    piece: Bytes,
    is_blocked: bool,
    shared: Rc<Shared>,
}

impl Upload {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        while self.stream.poll_reset(cx)?.is_pending() {
            if self.piece.is_empty() {
                match ready!(Pin::new(&mut self.body).poll_frame(cx)).map(|frame| frame.map(|it| it.into_data())) {
                    Some(Ok(Ok(piece))) => self.piece = piece,
                    Some(Ok(Err(other))) => {
                        return Poll::Ready(self.stream.send_trailers(other.into_trailers().unwrap_or_default()));
                    }
                    Some(Err(_)) => {
                        self.stream.send_reset(Reason::CANCEL);
                        break;
                    }
                    None => return Poll::Ready(self.stream.send_data(Bytes::new(), true)),
                }
                continue;
            }
            // h2 would queue any amount. Giving it only what fits shows when the upstream has stopped reading.
            self.stream.reserve_capacity(self.piece.len());
            let room = self.stream.capacity().min(self.piece.len());
            self.set_blocked(room == 0);
            if room == 0 {
                match ready!(self.stream.poll_capacity(cx)).transpose()? {
                    Some(_) => continue,
                    None => break,
                }
            }
            let is_last = room == self.piece.len() && self.body.is_end_stream();
            self.stream.send_data(self.piece.split_to(room), is_last)?;
            if is_last {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn set_blocked(&mut self, is_blocked: bool) {
        let was_blocked = std::mem::replace(&mut self.is_blocked, is_blocked);
        self.shared.blocked_uploads.update(|count| count + usize::from(is_blocked) - usize::from(was_blocked));
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.set_blocked(false);
    }
}
