//! One direction of a tunnel, copied through our memory.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Flow, Pumped, Stop};

/// The buffer starts small, since most tunnels are idle most of the time, and doubles whenever a read fills it.
const FIRST_BUFFER: usize = 2 << 10;
const MAX_BUFFER: usize = 64 << 10;

pub(super) async fn pump(
    mut flow: Flow<'_>,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> Pumped {
    forward_unread(&mut flow, &mut to).await?;
    let mut buffer = Vec::with_capacity(FIRST_BUFFER);
    while step(&flow, &mut from, &mut to, &mut buffer).await? {
        if buffer.len() == buffer.capacity() && buffer.len() < MAX_BUFFER {
            buffer = Vec::with_capacity(buffer.len() * 2);
        }
    }
    finish(&flow, &mut to).await
}

pub(super) async fn forward_unread(flow: &mut Flow<'_>, to: &mut (impl AsyncWrite + Unpin)) -> Pumped {
    let unread = std::mem::take(&mut flow.unread);
    if unread.is_empty() { Ok(()) } else { forward(flow, &unread, to).await }
}

/// Copies one read. Says whether there may be more.
pub(super) async fn step(
    flow: &Flow<'_>,
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    buffer: &mut Vec<u8>,
) -> Pumped<bool> {
    buffer.clear();
    if flow.read(from.read_buf(buffer).await)? == 0 {
        return Ok(false);
    }
    forward(flow, buffer, to).await.map(|()| true)
}

async fn forward(flow: &Flow<'_>, bytes: &[u8], to: &mut (impl AsyncWrite + Unpin)) -> Pumped {
    flow.moved(bytes);
    to.write_all(bytes).await.or(Err(Stop::Unwritable))?;
    to.flush().await.or(Err(Stop::Unwritable))
}

/// Passes a half-close on.
pub(super) async fn finish(flow: &Flow<'_>, to: &mut (impl AsyncWrite + Unpin)) -> Pumped {
    flow.ended()?;
    // If the other end has gone, the other direction still has its last bytes to deliver.
    let _ = to.shutdown().await;
    Ok(())
}
