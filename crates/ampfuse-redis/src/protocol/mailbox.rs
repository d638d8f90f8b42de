//! How other threads reach a node without waiting for it.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use ampfuse::Breaker;
use ampfuse::hooks::{Seat, Tether};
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
    pub alarm: Notify,
    shared: AtomicU64,
    mail: Mutex<Mail>,
}

/// Members go by the order in which they were shared.
#[derive(Debug, Default)]
pub(super) struct Mail {
    pub joined: Vec<(u64, Member)>,
    pub rung: Vec<u64>,
}

impl Mailbox {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, alarm: Notify::new(), shared: AtomicU64::new(0), mail: Mutex::default() })
    }

    pub fn share(self: &Arc<Self>, breaker: &Breaker, may_have_plain_key: bool) {
        let (settings, number, mailbox) = (&self.settings, self.shared.fetch_add(1, Relaxed), Arc::downgrade(self));
        let bell = Box::new(move || {
            if let Some(mailbox) = Weak::upgrade(&mailbox) {
                mailbox.post(|mail| mail.rung.push(number));
            }
        });
        let seat = Seat { fleet: settings.id, node: settings.node.clone(), lease_term: settings.lease_term(), bell };
        let (name, id) = (breaker.name(), format!("{}.{number}", settings.node_id()));
        let has_plain_key = settings.plain_keys && may_have_plain_key && !name.starts_with(script::NAMESPACE);
        let member = Member::new(name.to_owned(), id, Tether::tie(breaker, seat), has_plain_key);
        self.post(|mail| mail.joined.push((number, member)));
    }

    pub(super) fn collect(&self) -> Mail {
        mem::take(&mut self.mail.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn post(&self, write: impl FnOnce(&mut Mail)) {
        write(&mut self.mail.lock().unwrap_or_else(PoisonError::into_inner));
        self.alarm.notify_one();
    }
}
