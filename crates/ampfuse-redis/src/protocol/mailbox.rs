//! How other threads reach a node without waiting for it.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use ampfuse::Breaker;
use ampfuse::hooks::{FleetHandle, Membership};
use tokio::sync::Notify;

use super::member::Member;
use crate::{Decide, script};

/// After this many failed syncs a node probes alone, and its lease has lapsed.
pub(super) const SYNCS_UNTIL_ALONE: u32 = 4;

/// However often nodes sync, a lease survives a stall of about this long.
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Settings {
    /// Random, so that nodes need not be told apart by their names.
    pub id: u64,
    pub fleet: String,
    pub node: Arc<str>,
    pub decide: Decide,
    pub sync: Duration,
    pub plain_keys: bool,
}

impl Settings {
    pub fn node_id(&self) -> String {
        format!("{:016x}", self.id)
    }

    pub fn lease_term(&self) -> Duration {
        (self.sync * SYNCS_UNTIL_ALONE).max(SHORTEST_LEASE)
    }
}

#[derive(Debug)]
pub(crate) struct Mailbox {
    pub settings: Settings,
    /// Notified when there is mail, or any other reason to sync now.
    pub wake: Notify,
    /// Notified for a sync that is wanted even if the latest one failed.
    pub flush: Notify,
    shared: AtomicU64,
    mail: Mutex<Mail>,
}

/// What has been posted since the node last looked. A member is identified by its serial number in the order of
/// sharing.
#[derive(Debug, Default)]
pub(super) struct Mail {
    pub joined: Vec<(u64, Member)>,
    /// Members with news. The clone keeps a breaker alive until its news has been sent.
    pub woken: Vec<(u64, Breaker)>,
    pub wants_flush: bool,
    /// How many times anything has been posted since the fleet started.
    pub posts: u64,
}

impl Mailbox {
    pub fn new(settings: Settings) -> Arc<Self> {
        let (wake, flush) = (Notify::new(), Notify::new());
        Arc::new(Self { settings, wake, flush, shared: AtomicU64::new(0), mail: Mutex::default() })
    }

    pub fn share(self: &Arc<Self>, breaker: &Breaker, is_transient: bool) {
        let (settings, number, mailbox) = (&self.settings, self.shared.fetch_add(1, Relaxed), Arc::downgrade(self));
        let waker = Box::new(move |breaker: &Breaker| {
            if let Some(mailbox) = Weak::upgrade(&mailbox) {
                mailbox.post(|mail| mail.woken.push((number, breaker.clone())));
            }
        });
        let membership =
            Membership { fleet: settings.id, node: settings.node.clone(), lease_term: settings.lease_term(), waker };
        let (name, id) = (breaker.name(), format!("{}.{number}", settings.node_id()));
        let has_plain_key = settings.plain_keys && !is_transient && !name.starts_with(script::NAMESPACE);
        let member =
            Member::new(name.to_owned(), id, FleetHandle::join(breaker, membership), is_transient, has_plain_key);
        self.post(|mail| mail.joined.push((number, member)));
    }

    /// Returns the count of posts, this one included.
    pub fn request_flush(&self) -> u64 {
        let posts = self.post(|mail| mail.wants_flush = true);
        self.flush.notify_one();
        posts
    }

    pub fn posts(&self) -> u64 {
        self.lock().posts
    }

    pub(super) fn collect(&self) -> Mail {
        let mut mail = self.lock();
        let posts = mail.posts;
        mem::replace(&mut mail, Mail { posts, ..Mail::default() })
    }

    fn post(&self, write: impl FnOnce(&mut Mail)) -> u64 {
        let mut mail = self.lock();
        write(&mut mail);
        mail.posts += 1;
        self.wake.notify_one();
        mail.posts
    }

    fn lock(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
