//! Bytes that were read from a socket too early, and must come out of it again.

use bytes::Bytes;
use tokio::io::ReadBuf;

/// Moves what fits into `buf`. Says whether there was anything.
#[inline]
pub fn read_again(unread: &mut Bytes, buf: &mut ReadBuf<'_>) -> bool {
    let has_any = !unread.is_empty();
    if has_any {
        buf.put_slice(&unread.split_to(unread.len().min(buf.remaining())));
    }
    has_any
}
