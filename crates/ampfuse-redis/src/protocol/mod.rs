//! A node's side of the protocol. It does no I/O and is handed the time, so that a whole fleet can be simulated.
//!
//! A sync is one [`Node::request`], followed by [`Node::accept`] or [`Node::fail`]. Breakers with nothing to say are
//! left out of it: they hear of changes from a log that the script keeps, into which the node holds a cursor.

mod known;
mod mailbox;
mod member;
mod reply;
mod request;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::Breaker;

use self::mailbox::SYNCS_UNTIL_ALONE;
pub(crate) use self::mailbox::{Mailbox, Settings};
use self::member::{Contribution, Member};
pub(crate) use self::reply::{RawReply, Reply};
use self::request::{Request, millis};
use crate::Decide;

/// At most this many transient breakers a second make their first report, however fast callers invent names.
const NEW_TRANSIENTS_PER_SECOND: u32 = 400;

/// Why a node syncs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyncKind {
    /// The interval has passed, so every breaker may report.
    Regular,
    /// There is news, here or elsewhere. Only breakers that have some, or that wait for a lease, report.
    Prompt,
}

#[derive(Debug)]
pub(crate) struct Node {
    mailbox: Arc<Mailbox>,
    members: BTreeMap<u64, Member>,
    /// The members that reported in the latest request, in its order.
    reporting: Vec<u64>,
    serial: u64,
    epoch: Option<String>,
    cursor: u64,
    failed_syncs: u32,
    rng: fastrand::Rng,
    /// When the latest request was made.
    now: Duration,
    /// The present second, and how many more transient breakers may make their first report in it.
    allowance: (u64, u32),
    posts: Posts,
    /// Breakers whose news may be unsent, each with the mailbox's count of posts when it was collected.
    unsent: Vec<(u64, Breaker)>,
}

/// How far the node has got with the mailbox's posts.
#[derive(Debug, Default)]
struct Posts {
    collected: u64,
    /// Carried by a sync that succeeded.
    sent: u64,
    /// Sent, and needing no further sync. A vote, for example, is sent again if the answer shows that it was cast in an
    /// old generation.
    delivered: u64,
}

impl Node {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(mailbox.settings.id),
            mailbox,
            members: BTreeMap::new(),
            reporting: Vec::new(),
            serial: 0,
            epoch: None,
            cursor: 0,
            failed_syncs: 0,
            now: Duration::ZERO,
            allowance: (0, NEW_TRANSIENTS_PER_SECOND),
            posts: Posts::default(),
            unsent: Vec::new(),
        }
    }

    /// How many of the mailbox's posts have had their whole effect in Redis.
    pub fn delivered(&self) -> u64 {
        self.posts.delivered
    }

    /// Has every breaker report in a prompt sync, since Redis may hold something other than what they last heard.
    pub fn resend_all(&mut self) {
        self.members.values_mut().for_each(Member::resend);
        self.mailbox.wake.notify_one();
    }

    /// Whether the latest sync failed. Only regular syncs are tried until one succeeds.
    pub fn is_failing(&self) -> bool {
        self.failed_syncs > 0
    }

    /// The script's argument. `now` is on any clock that does not go back.
    pub fn request(&mut self, now: Duration, kind: SyncKind) -> serde_json::Result<String> {
        let is_regular = self.read_mail() || kind == SyncKind::Regular;
        let (settings, mut reports, mut plain) = (&self.mailbox.settings, Vec::new(), Vec::new());
        self.now = now;
        if self.allowance.0 != now.as_secs() {
            self.allowance = (now.as_secs(), NEW_TRANSIENTS_PER_SECOND);
        }
        self.reporting.clear();
        self.members.retain(|&number, member| {
            if member.is_queued && self.allowance.1 == 0 {
                return !is_regular || member.handle.report().is_some();
            }
            if is_regular || member.is_due || member.awaits_lease() {
                match member.contribute(now, settings.decide) {
                    Contribution::Report(report) => {
                        self.allowance.1 -= u32::from(mem::take(&mut member.is_queued));
                        self.reporting.push(number);
                        reports.push(*report);
                    }
                    Contribution::PlainKey(expected) => plain.push((member.name.clone(), expected)),
                    Contribution::Nothing => {}
                    Contribution::Gone => return false,
                }
            }
            true
        });
        self.serial += 1;
        serde_json::to_string(&Request {
            node: &settings.node_id(),
            name: &settings.node,
            serial: self.serial,
            epoch: self.epoch.as_deref(),
            spare_epoch: format!("{:016x}", self.rng.u64(..)),
            cursor: self.cursor,
            any: settings.decide == Decide::Any,
            sync: millis(settings.sync),
            term: millis(settings.lease_term()),
            reports,
            plain,
        })
    }

    /// Hands the reply to the breakers. Returns whether Redis has lost the fleet's data since the last one.
    pub fn accept(&mut self, Reply { header, answers, notices }: Reply) -> bool {
        self.failed_syncs = 0;
        if header.behind || header.overtaken_by.is_some() {
            self.serial = header.overtaken_by.unwrap_or(self.serial);
            self.resend_all();
        }
        for (number, answer) in mem::take(&mut self.reporting).into_iter().zip(&answers) {
            if let Some(member) = self.members.get_mut(&number) {
                member.take_answer(answer, self.now);
            }
        }
        let notices: HashMap<_, _> = notices.iter().map(|notice| (&notice.name, notice)).collect();
        for member in self.members.values_mut() {
            if notices.get(&member.name).is_some_and(|notice| member.take_notice(notice, self.now)) {
                self.mailbox.wake.notify_one();
            }
        }
        let Posts { collected, sent, .. } = self.posts;
        let needs_follow_up = header.overtaken_by.is_some() || self.mailbox.posts() != collected;
        self.posts = Posts { collected, sent: collected, delivered: if needs_follow_up { sent } else { collected } };
        self.unsent.retain(|(post, _)| *post > self.posts.delivered);
        self.cursor = header.cursor;
        self.epoch.replace(header.epoch).is_some_and(|before| Some(before) != self.epoch)
    }

    /// Notes a sync that failed after `waited`. Every sync that fell due meanwhile has failed with it.
    pub fn fail(&mut self, waited: Duration) {
        self.read_mail();
        let missed = waited.div_duration_f64(self.mailbox.settings.sync) as u32;
        self.failed_syncs = self.failed_syncs.saturating_add(missed.max(1));
        if self.failed_syncs >= SYNCS_UNTIL_ALONE {
            // Redis may be away for long, and dropped breakers must not pile up meanwhile.
            self.unsent.clear();
        }
        self.members.retain(|_, member| {
            member.resend();
            if self.failed_syncs >= SYNCS_UNTIL_ALONE {
                member.handle.go_alone();
            }
            // Taking a report notes the time of the breaker's latest call, which is needed once Redis is back.
            member.handle.report().is_some()
        });
    }

    /// Returns whether a flush was asked for.
    fn read_mail(&mut self) -> bool {
        let mail = self.mailbox.collect();
        self.posts.collected = mail.posts;
        self.members.extend(mail.joined);
        for (number, breaker) in mail.woken {
            if let Some(member) = self.members.get_mut(&number) {
                (member.is_due, member.is_queued) = (true, false);
                self.unsent.push((mail.posts, breaker));
            }
        }
        mail.wants_flush
    }
}
