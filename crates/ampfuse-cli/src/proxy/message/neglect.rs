//! Ending a download that an HTTP/2 caller has stopped reading.
//!
//! hyper no longer polls such a body, so no timer inside it can ring. The worker's sweep reaches it from outside.

use std::cell::{Cell, RefCell};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;

use crate::proxy::fault::{Fault, Kind};
use crate::proxy::guard::Download;

pub struct Tended {
    download: RefCell<Option<Box<Download>>>,
    /// For how long the caller has not come back for more. `None` while it waits for the upstream.
    neglected: Cell<Option<Duration>>,
}

impl Tended {
    pub fn new(download: Box<Download>) -> Self {
        Self { download: Some(download).into(), neglected: Some(Duration::ZERO).into() }
    }

    pub fn poll_frame(&self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let next = match self.download.borrow_mut().as_mut() {
            Some(download) => download.poll_frame(cx),
            None => Poll::Ready(Some(Err(Kind::CallerSilent.because("the caller stopped reading")))),
        };
        self.neglected.set(next.is_ready().then_some(Duration::ZERO));
        next
    }

    pub fn has_ended(&self) -> bool {
        self.download.borrow().as_ref().is_some_and(|download| download.has_ended())
    }

    /// Lets `time` pass, and drops the download if the caller has stayed away for its `idle_timeout`.
    pub fn age(&self, time: Duration) {
        self.download.borrow_mut().iter_mut().for_each(|download| download.judge_if_late());
        let neglected = self.neglected.replace(self.neglected.get().map(|so_far| so_far + time));
        let is_over =
            |download: &mut Box<Download>| neglected.zip(download.idle_timeout()).is_some_and(|(a, b)| a >= b);
        self.download.borrow_mut().take_if(is_over);
    }
}
