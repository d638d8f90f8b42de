//! The fleet's thread: when to sync, and what to say about how that went.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::oneshot;
use tokio::time::{MissedTickBehavior, interval, sleep_until};

use crate::Redis;
use crate::link::{Fault, Link};
use crate::protocol::{Mailbox, Node, Reply, Round};

/// Syncs for news are at least this far apart, which bounds the load that a burst of news puts on Redis.
const PROMPT_GAP: Duration = Duration::from_millis(5);

/// A look-up of a name cannot be cancelled, so those that hang must not pile up threads.
const MOST_LOOKUPS: usize = 32;

/// Keeps the thread running.
#[derive(Debug)]
pub(crate) struct Running {
    pub is_connected: Arc<AtomicBool>,
    _stop: oneshot::Sender<()>,
}

pub(crate) fn spawn(redis: Redis, mailbox: Arc<Mailbox>) -> io::Result<Running> {
    let (is_connected, (_stop, stopped)) = (Arc::<AtomicBool>::default(), oneshot::channel());
    let worker = Worker {
        node: Node::new(mailbox.clone()),
        link: Link::new(redis, mailbox.clone()),
        mailbox,
        began: Instant::now(),
        is_connected: is_connected.clone(),
        told: Told::Nothing,
    };
    let runtime =
        tokio::runtime::Builder::new_current_thread().max_blocking_threads(MOST_LOOKUPS).enable_all().build()?;
    // A runtime may not be dropped inside another, as this one would be if no thread took it.
    let (hand_over, handed) = std::sync::mpsc::channel::<tokio::runtime::Runtime>();
    let run = move || handed.recv().map(|runtime| runtime.block_on(worker.run(stopped)));
    match thread::Builder::new().name("ampfuse-fleet".into()).spawn(run) {
        Ok(_) => drop(hand_over.send(runtime)),
        Err(error) => {
            runtime.shutdown_background();
            return Err(error);
        }
    }
    Ok(Running { is_connected, _stop })
}

struct Worker {
    node: Node,
    link: Link,
    mailbox: Arc<Mailbox>,
    began: Instant,
    is_connected: Arc<AtomicBool>,
    told: Told,
}

/// What the log has been told of the outage under way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Told {
    Nothing,
    Outage,
    LoginRefused,
}

impl Worker {
    async fn run(mut self, mut stopped: oneshot::Receiver<()>) {
        let mut ticks = interval(self.mailbox.settings.sync);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut rested = Instant::now();
        loop {
            let news = async {
                sleep_until(rested.into()).await;
                self.mailbox.alarm.notified().await;
            };
            let round = tokio::select! {
                biased;
                _ = &mut stopped => break,
                _ = ticks.tick() => Round::Regular,
                () = news, if !self.node.is_failing() => Round::Prompt,
            };
            rested = Instant::now() + PROMPT_GAP;
            self.sync(round).await;
        }
        // An order that was given just before the fleet was dropped still goes out.
        if !self.node.is_failing() {
            self.sync(Round::Prompt).await;
        }
    }

    async fn sync(&mut self, round: Round) {
        let started = Instant::now();
        let raw = self.link.sync(|| self.node.request(self.began.elapsed(), round)).await;
        match raw.and_then(|raw| Ok(Reply::parse(&raw)?)) {
            Ok(reply) => {
                let has_lost_data = self.node.accept(reply);
                self.note_success(has_lost_data);
            }
            Err(fault) => {
                self.node.fail(started.elapsed());
                self.note_failure(&fault);
            }
        }
    }

    fn note_success(&mut self, has_lost_data: bool) {
        let (fleet, node) = (&self.mailbox.settings.fleet, &*self.mailbox.settings.node);
        if !self.is_connected.load(Relaxed) {
            tracing::info!(target: "ampfuse_redis", fleet, node, "Joined fleet {fleet:?} as {node:?}.");
        }
        if has_lost_data {
            tracing::warn!(target: "ampfuse_redis", fleet, "Redis has lost the state of fleet {fleet:?}.");
        }
        self.told = Told::Nothing;
        self.is_connected.store(true, Relaxed);
    }

    fn note_failure(&mut self, fault: &Fault) {
        let (fleet, news) =
            (&self.mailbox.settings.fleet, if fault.is_login { Told::LoginRefused } else { Told::Outage });
        if news > self.told {
            self.told = news;
            tracing::warn!(
                target: "ampfuse_redis",
                fleet,
                "Fleet {fleet:?} cannot sync with Redis, so this node goes on alone until it can ({fault}).",
            );
        }
        self.is_connected.store(false, Relaxed);
    }
}
