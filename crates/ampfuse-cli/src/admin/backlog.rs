//! Bounds the memory of large answers that their clients are slow to read.
//!
//! With 10,000 upstreams, `/metrics` is over 20 MiB. Such an answer is sent piece by piece from a buffer that can be
//! freed early. The oldest answers are cut off to make room for a new one, so a stalled scraper cannot keep out a
//! working one.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;
use http::header::CONTENT_LENGTH;
use http_body_util::BodyExt;

const MAX_BYTES: usize = 64 << 20;
/// An answer that is no larger than one piece is not counted.
const PIECE_BYTES: usize = 64 << 10;

/// The answers of both listeners that are still being sent, oldest first.
static BACKLOG: Mutex<VecDeque<Weak<Answer>>> = Mutex::new(VecDeque::new());

/// An answer's bytes, or `None` once they have been freed to make room for a newer answer.
type Answer = Mutex<Option<Bytes>>;

pub async fn bound(response: Response) -> Response {
    if response.body().size_hint().exact().is_none_or(|size| size <= PIECE_BYTES as u64) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let bytes = body.collect().await.unwrap_or_default().to_bytes();
    let (size, answer) = (bytes.len(), admit(bytes));
    let pieces = (0..size).step_by(PIECE_BYTES).map(move |start| match &*lock(&answer) {
        // A slice would keep the whole buffer alive.
        Some(bytes) => Ok(Bytes::copy_from_slice(&bytes[start..size.min(start + PIECE_BYTES)])),
        None => Err(io::Error::other("the client was too slow to read its answer")),
    });
    head.headers.insert(CONTENT_LENGTH, size.into());
    Response::from_parts(head, Body::from_stream(stream::iter(pieces)))
}

fn admit(bytes: Bytes) -> Arc<Answer> {
    let mut backlog = lock(&BACKLOG);
    let mut total = bytes.len();
    for answer in backlog.iter().rev().filter_map(Weak::upgrade) {
        let mut answer = lock(&answer);
        total += answer.as_ref().map_or(0, Bytes::len);
        answer.take_if(|_| total > MAX_BYTES);
    }
    backlog.retain(|answer| answer.strong_count() > 0);
    let answer = Arc::new(Mutex::new(Some(bytes)));
    backlog.push_back(Arc::downgrade(&answer));
    answer
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_oldest_unread_answers_make_room_and_the_others_arrive_whole() {
        let content = Bytes::from_iter((0..=250).cycle().take(1001).collect::<Vec<u8>>().repeat(20_000));
        let mut unread = Vec::new();
        for _ in 0..5 {
            unread.push(bound(Response::new(content.clone().into())).await);
        }
        let mut arrived = Vec::new();
        for response in unread {
            arrived.push(response.into_body().collect().await.ok().map(|body| body.to_bytes() == content));
        }
        assert_eq!(arrived, [None, None, Some(true), Some(true), Some(true)]);
    }
}
