//! One direction of a tunnel, copied through our memory.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{CopyResult, Direction, Stop};

/// The buffer starts small, since most tunnels are idle most of the time, and doubles whenever a read fills it.
const FIRST_BUFFER: usize = 2 << 10;
const MAX_BUFFER: usize = 64 << 10;

pub(super) async fn pump(
    mut direction: Direction<'_>,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> CopyResult {
    forward_unread(&mut direction, &mut to).await?;
    let mut buffer = Vec::with_capacity(FIRST_BUFFER);
    while step(&direction, &mut from, &mut to, &mut buffer).await? {
        if buffer.len() == buffer.capacity() && buffer.len() < MAX_BUFFER {
            buffer = Vec::with_capacity(buffer.len() * 2);
        }
    }
    finish(&direction, &mut to).await
}

pub(super) async fn forward_unread(direction: &mut Direction<'_>, to: &mut (impl AsyncWrite + Unpin)) -> CopyResult {
    let unread = std::mem::take(&mut direction.unread);
    if unread.is_empty() { Ok(()) } else { forward(direction, &unread, to).await }
}

/// Copies one read. Says whether there may be more.
pub(super) async fn step(
    direction: &Direction<'_>,
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    buffer: &mut Vec<u8>,
) -> CopyResult<bool> {
    buffer.clear();
    if direction.check_read(from.read_buf(buffer).await)? == 0 {
        return Ok(false);
    }
    forward(direction, buffer, to).await.map(|()| true)
}

async fn forward(direction: &Direction<'_>, bytes: &[u8], to: &mut (impl AsyncWrite + Unpin)) -> CopyResult {
    direction.on_bytes(bytes);
    to.write_all(bytes).await.or(Err(Stop::WriteFailed))?;
    to.flush().await.or(Err(Stop::WriteFailed))
}

/// Passes a half-close on.
pub(super) async fn finish(direction: &Direction<'_>, to: &mut (impl AsyncWrite + Unpin)) -> CopyResult {
    direction.on_eof()?;
    // If the other end has gone, the other direction still has its last bytes to deliver.
    let _ = to.shutdown().await;
    Ok(())
}
