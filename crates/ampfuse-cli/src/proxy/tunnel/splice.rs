//! One direction of a tunnel, moved from socket to socket inside the kernel.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::{self, PipeFlags, SpliceFlags};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::{Flow, Pumped, Stop, copy};

const PIPE_SIZE: usize = 256 << 10;
const MAX_SPARE: usize = 16;
/// For the first read, which is copied so that it can be looked at, and for when no pipe can be had.
const COPY_BUFFER: usize = 16 << 10;

/// A worker's empty pipes. A tunnel holds one only while bytes are in it, so an idle tunnel costs two descriptors.
#[derive(Default)]
pub struct Pipes(RefCell<Vec<Pipe>>);

struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
}

impl Pipes {
    pub fn close_spare(&self) {
        self.0.borrow_mut().clear();
    }

    fn take(&self) -> Option<Pipe> {
        self.0.borrow_mut().pop().or_else(|| {
            let (outlet, inlet) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // Over the user's quota it keeps the size that it has.
            let _ = pipe::fcntl_setpipe_size(&inlet, PIPE_SIZE);
            Some(Pipe { outlet, inlet })
        })
    }

    fn give_back(&self, pipe: Pipe) {
        let mut spare = self.0.borrow_mut();
        if spare.len() < MAX_SPARE {
            spare.push(pipe);
        }
    }
}

pub(super) async fn pump(mut flow: Flow<'_>, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, pipes: &Pipes) -> Pumped {
    copy::forward_unread(&mut flow, &mut to).await?;
    let (mut is_first, mut is_open) = (true, true);
    while is_open {
        flow.read(std::future::poll_fn(|cx| from.as_ref().poll_read_ready(cx)).await)?;
        is_open = match if std::mem::take(&mut is_first) { None } else { pipes.take() } {
            Some(pipe) => {
                let is_open = step(&flow, from.as_ref(), to.as_ref(), &pipe).await?;
                pipes.give_back(pipe);
                is_open
            }
            None => copy::step(&flow, &mut from, &mut to, &mut Vec::with_capacity(COPY_BUFFER)).await?,
        };
    }
    copy::finish(&flow, &mut to).await
}

/// Moves what has arrived, and leaves the pipe empty. Says whether there may be more.
async fn step(flow: &Flow<'_>, from: &TcpStream, to: &TcpStream, pipe: &Pipe) -> Pumped<bool> {
    let mut in_pipe = match from.try_io(Interest::READABLE, || splice(from, &pipe.inlet, PIPE_SIZE)) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(true),
        result => flow.read(result)?,
    };
    let is_open = in_pipe > 0;
    while in_pipe > 0 {
        flow.moved(&[]);
        let written = to.async_io(Interest::WRITABLE, || splice(&pipe.outlet, to, in_pipe)).await;
        in_pipe -= written.or(Err(Stop::Unwritable))?;
    }
    Ok(is_open)
}

fn splice(from: impl AsFd, to: impl AsFd, length: usize) -> io::Result<usize> {
    Ok(pipe::splice(from, None, to, None, length, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
}
