//! The fleet's thread as other threads see it: how far it has got, and how to wait for it.

use std::sync::{Arc, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use tokio::runtime;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::protocol::Mailbox;

/// The longest that dropping a fleet waits for unsent news to reach Redis.
const DROP_TIMEOUT: Duration = Duration::from_millis(500);

/// How far the thread has got, counted in posts to the [`Mailbox`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub delivered: u64,
    /// If the latest sync failed, the posts that were made before it began.
    pub failed: Option<u64>,
    pub is_connected: bool,
}

/// Keeps the thread running.
#[derive(Debug)]
pub(crate) struct WorkerHandle {
    pub mailbox: Arc<Mailbox>,
    pub progress: watch::Receiver<Progress>,
    /// Waits run on the fleet's own runtime, so that the caller's needs no timer.
    pub runtime: runtime::Handle,
    pub thread: ThreadId,
    pub _stop: oneshot::Sender<()>,
}

/// A wait for everything that was posted before it began.
pub(crate) struct Wait<'a> {
    worker: &'a WorkerHandle,
    posts: u64,
    /// A failed sync ends the wait if it began after this many posts.
    fails_from: u64,
}

impl WorkerHandle {
    /// A wait for the next sync. It fails at once if the latest sync failed.
    pub fn next_sync(&self) -> Wait<'_> {
        Wait { worker: self, posts: self.mailbox.posts(), fails_from: 0 }
    }

    /// Starts a sync, and a wait for it.
    pub fn flush(&self) -> Wait<'_> {
        let posts = self.mailbox.request_flush();
        Wait { worker: self, posts, fails_from: posts }
    }
}

impl Drop for WorkerHandle {
    fn drop(&mut self) {
        if self.progress.borrow().delivered < self.mailbox.posts() {
            self.flush().blocking(DROP_TIMEOUT);
        }
    }
}

impl Wait<'_> {
    pub fn blocking(self, limit: Duration) -> bool {
        self.result_so_far().unwrap_or_else(|| {
            // A breaker's listener may run on the fleet's thread, which cannot wait for itself.
            if thread::current().id() == self.worker.thread {
                return false;
            }
            let ((send, receive), result) = (mpsc::channel(), self.result(limit));
            self.worker.runtime.spawn(async move { send.send(result.await) });
            receive.recv_timeout(limit).unwrap_or(false)
        })
    }

    pub async fn asynchronous(self, limit: Duration) -> bool {
        match self.result_so_far() {
            Some(result) => result,
            None => self.worker.runtime.spawn(self.result(limit)).await.unwrap_or(false),
        }
    }

    fn result_so_far(&self) -> Option<bool> {
        self.worker.progress.borrow().result(self.posts, self.fails_from)
    }

    fn result(&self, limit: Duration) -> impl Future<Output = bool> + use<> {
        let (mut progress, posts, fails_from) = (self.worker.progress.clone(), self.posts, self.fails_from);
        async move {
            let ended =
                timeout(limit, progress.wait_for(|progress| progress.result(posts, fails_from).is_some())).await;
            matches!(ended, Ok(Ok(progress)) if progress.result(posts, fails_from) == Some(true))
        }
    }
}

impl Progress {
    fn result(&self, posts: u64, fails_from: u64) -> Option<bool> {
        if self.failed.is_some_and(|failed| failed >= fails_from) {
            Some(false)
        } else {
            (self.is_connected && self.delivered >= posts).then_some(true)
        }
    }
}
