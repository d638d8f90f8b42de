//! Keeping hyper's read buffers small when many bodies move at once.
//!
//! hyper doubles a buffer whenever a read fills it, and keeps it for as long as the call waits. Large reads cost less
//! CPU, so a few of each worker's sockets are allowed them. The others read too little for their buffers to grow.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use super::Stream;

/// Just too little to fill a buffer of 16 KiB.
const SMALL_READ: usize = 15 << 10;
const MAX_UNLIMITED: usize = 32;

thread_local! {
    /// Each clone is a permit.
    static UNLIMITED: Rc<()> = Rc::default();
}

/// One socket's allowance. Drop it together with hyper's buffers.
#[derive(Default)]
pub struct ReadLimit(Option<Rc<()>>);

impl ReadLimit {
    /// For a reader whose buffer does not grow. It takes none of the permits.
    pub fn none() -> Self {
        Self(Some(Rc::default()))
    }

    #[inline]
    pub fn poll_read(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if buf.remaining() <= SMALL_READ || self.has_permit() {
            return Pin::new(stream).poll_read(cx, buf);
        }
        let mut part = ReadBuf::new(buf.initialize_unfilled_to(SMALL_READ));
        ready!(Pin::new(stream).poll_read(cx, &mut part))?;
        let length = part.filled().len();
        buf.advance(length);
        Poll::Ready(Ok(()))
    }

    fn has_permit(&mut self) -> bool {
        if self.0.is_none() {
            self.0 = UNLIMITED.with(|permits| (Rc::strong_count(permits) <= MAX_UNLIMITED).then(|| permits.clone()));
        }
        self.0.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn read(limit: &mut ReadLimit) -> usize {
        let (mut stream, mut space) = (Stream::boxed(io::Cursor::new(vec![0; 64 << 10])), vec![0; 64 << 10]);
        let mut buf = ReadBuf::new(&mut space);
        assert!(limit.poll_read(&mut stream, &mut Context::from_waker(Waker::noop()), &mut buf).is_ready());
        buf.filled().len()
    }

    #[test]
    fn only_a_few_sockets_at_a_time_read_much_at_once() {
        let mut first: Vec<ReadLimit> = (0..MAX_UNLIMITED).map(|_| ReadLimit::default()).collect();
        assert!(first.iter_mut().all(|limit| read(limit) == 64 << 10));
        let mut late = ReadLimit::default();
        assert_eq!((read(&mut late), read(&mut ReadLimit::none())), (SMALL_READ, 64 << 10));
        first.pop();
        assert_eq!(read(&mut late), 64 << 10);
    }
}
