//! The fleet's thread: when to sync, and what to say about how that went.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::{oneshot, watch};
use tokio::time::{MissedTickBehavior, interval, sleep_until};

use crate::Redis;
use crate::client::{Client, SyncError};
use crate::handle::{Progress, WorkerHandle};
use crate::protocol::{Mailbox, Node, Reply, SyncKind};

/// Syncs for news are at least this far apart, which bounds the load that a burst of news puts on Redis.
const MIN_PROMPT_INTERVAL: Duration = Duration::from_millis(5);

/// A look-up of a name cannot be cancelled, so those that hang must not pile up threads.
const MAX_LOOKUPS: usize = 32;

pub(crate) fn spawn(redis: Redis, mailbox: Arc<Mailbox>) -> io::Result<WorkerHandle> {
    let ((publisher, progress), (_stop, stopped)) = (watch::channel(Progress::default()), oneshot::channel());
    let worker = Worker {
        node: Node::new(mailbox.clone()),
        client: Client::new(redis, mailbox.clone()),
        mailbox: mailbox.clone(),
        began: Instant::now(),
        progress: publisher,
        logged: Logged::Nothing,
    };
    let runtime =
        tokio::runtime::Builder::new_current_thread().max_blocking_threads(MAX_LOOKUPS).enable_all().build()?;
    // The runtime is sent only once the thread exists. A failed spawn would drop it here, which panics inside another
    // runtime.
    let (hand_over, handed) = std::sync::mpsc::channel::<tokio::runtime::Runtime>();
    let run = move || handed.recv().map(|runtime| runtime.block_on(worker.run(stopped)));
    match thread::Builder::new().name("ampfuse-fleet".into()).spawn(run) {
        Ok(spawned) => {
            let (handle, thread) = (runtime.handle().clone(), spawned.thread().id());
            drop(hand_over.send(runtime));
            Ok(WorkerHandle { mailbox, progress, runtime: handle, thread, _stop })
        }
        Err(error) => {
            runtime.shutdown_background();
            Err(error)
        }
    }
}

struct Worker {
    node: Node,
    client: Client,
    mailbox: Arc<Mailbox>,
    began: Instant,
    progress: watch::Sender<Progress>,
    logged: Logged,
}

/// What has been logged of the outage under way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Logged {
    Nothing,
    Outage,
    LoginRefused,
}

impl Worker {
    async fn run(mut self, mut stopped: oneshot::Receiver<()>) {
        let mut ticks = interval(self.mailbox.settings.sync);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut next_prompt = Instant::now();
        loop {
            let news = async {
                sleep_until(next_prompt.into()).await;
                self.mailbox.wake.notified().await;
            };
            let kind = tokio::select! {
                biased;
                _ = &mut stopped => break,
                _ = ticks.tick() => SyncKind::Regular,
                () = self.mailbox.flush.notified() => SyncKind::Regular,
                () = news, if !self.node.is_failing() => SyncKind::Prompt,
            };
            next_prompt = Instant::now() + MIN_PROMPT_INTERVAL;
            self.sync(kind).await;
        }
        // A drop on this thread, as from a listener, cannot wait for unsent news, so one last sync sends it.
        if !self.node.is_failing() {
            self.sync(SyncKind::Prompt).await;
        }
    }

    async fn sync(&mut self, kind: SyncKind) {
        let (started, posts, connections) = (Instant::now(), self.mailbox.posts(), self.client.connections);
        let raw = self.client.sync(|| self.node.request(self.began.elapsed(), kind)).await;
        match raw.and_then(|raw| Ok(Reply::parse(&raw)?)) {
            Ok(reply) => {
                let has_lost_data = self.node.accept(reply);
                if self.progress.borrow().is_connected && self.client.connections != connections {
                    // The server may have restarted from an old snapshot, or be a replica that had fallen behind.
                    self.node.resend_all();
                }
                self.log_success(has_lost_data);
                let delivered = self.node.delivered();
                self.progress.send_replace(Progress { delivered, failed: None, is_connected: true });
            }
            Err(error) => {
                self.node.fail(started.elapsed());
                self.log_failure(&error);
                let delivered = self.node.delivered();
                self.progress.send_replace(Progress { delivered, failed: Some(posts), is_connected: false });
            }
        }
    }

    fn log_success(&mut self, has_lost_data: bool) {
        let (fleet, node) = (&self.mailbox.settings.fleet, &*self.mailbox.settings.node);
        if !self.progress.borrow().is_connected {
            tracing::info!(target: "ampfuse_redis", fleet, node, "Joined fleet {fleet:?} as {node:?}.");
        }
        if has_lost_data {
            tracing::warn!(target: "ampfuse_redis", fleet, "Redis has lost the state of fleet {fleet:?}.");
        }
        self.logged = Logged::Nothing;
    }

    fn log_failure(&mut self, error: &SyncError) {
        let (fleet, news) =
            (&self.mailbox.settings.fleet, if error.is_login { Logged::LoginRefused } else { Logged::Outage });
        if news > self.logged {
            self.logged = news;
            tracing::warn!(
                target: "ampfuse_redis",
                fleet,
                "Fleet {fleet:?} cannot sync with Redis, so this node goes on alone until it can ({error}).",
            );
        }
    }
}
