//! One direction of a tunnel, moved from socket to socket inside the kernel.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::{self, PipeFlags, SpliceFlags};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::{CopyResult, Direction, Stop, copy};

const PIPE_SIZE: usize = 256 << 10;
const MAX_SPARE: usize = 16;
/// For the first read, which is copied so that it can be looked at, and for when no pipe can be had.
const COPY_BUFFER: usize = 16 << 10;

thread_local! {
    /// A tunnel holds a pipe only while bytes are in it, so that an idle tunnel costs two descriptors.
    static SPARE: RefCell<Vec<Pipe>> = const { RefCell::new(Vec::new()) };
}

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

impl Pipe {
    fn take() -> Option<Self> {
        SPARE.with_borrow_mut(Vec::pop).or_else(|| {
            let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // This fails over the user's quota of pipe memory, and the pipe then works at its default size.
            let _ = pipe::fcntl_setpipe_size(&writer, PIPE_SIZE);
            Some(Self { reader, writer })
        })
    }

    fn give_back(self) {
        SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < MAX_SPARE).then_some(self)));
    }
}

pub(super) fn close_spare_pipes() {
    SPARE.take();
}

pub(super) async fn pump(mut direction: Direction<'_>, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> CopyResult {
    copy::forward_unread(&mut direction, &mut to).await?;
    let (mut is_first, mut is_open) = (true, true);
    while is_open {
        direction.check_read(std::future::poll_fn(|cx| from.as_ref().poll_read_ready(cx)).await)?;
        is_open = match if std::mem::take(&mut is_first) { None } else { Pipe::take() } {
            Some(pipe) => {
                let is_open = step(&direction, from.as_ref(), to.as_ref(), &pipe).await?;
                pipe.give_back();
                is_open
            }
            None => copy::step(&direction, &mut from, &mut to, &mut Vec::with_capacity(COPY_BUFFER)).await?,
        };
    }
    copy::finish(&direction, &mut to).await
}

/// Moves what has arrived, and leaves the pipe empty. Says whether there may be more.
async fn step(direction: &Direction<'_>, from: &TcpStream, to: &TcpStream, pipe: &Pipe) -> CopyResult<bool> {
    let mut in_pipe = match from.try_io(Interest::READABLE, || splice(from, &pipe.writer, PIPE_SIZE)) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
        result => direction.check_read(result)?,
    };
    let is_open = in_pipe > 0;
    while in_pipe > 0 {
        direction.on_bytes(&[]);
        let written = to.async_io(Interest::WRITABLE, || splice(&pipe.reader, to, in_pipe)).await;
        in_pipe -= written.or(Err(Stop::WriteFailed))?;
    }
    Ok(is_open)
}

fn splice(from: impl AsFd, to: impl AsFd, length: usize) -> io::Result<usize> {
    Ok(pipe::splice(from, None, to, None, length, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
}
