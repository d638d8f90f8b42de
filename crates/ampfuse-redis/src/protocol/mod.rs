//! A node's side of the protocol. It does no I/O and is handed the time, so that a whole fleet can be simulated.
//!
//! A sync is one [`Node::request`], followed by [`Node::accept`] or [`Node::fail`]. Breakers with nothing to say are
//! left out of it: they hear of changes from a log that the script keeps, into which the node holds a cursor.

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

use self::mailbox::SYNCS_UNTIL_ALONE;
pub(crate) use self::mailbox::{Mailbox, Settings};
use self::member::{Member, Turn};
pub(crate) use self::reply::{Raw, Reply};
use self::request::{Request, millis};
use crate::Decide;

/// Why a node syncs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Round {
    /// It is time, so every breaker may report.
    Regular,
    /// There is news, here or elsewhere. Only breakers that have some, or that wait for a lease, report.
    Prompt,
}

#[derive(Debug)]
pub(crate) struct Node {
    mailbox: Arc<Mailbox>,
    members: BTreeMap<u64, Member>,
    /// The members that reported in the latest request, in its order.
    asked: Vec<u64>,
    serial: u64,
    epoch: Option<String>,
    cursor: u64,
    failed_syncs: u32,
    dice: fastrand::Rng,
}

impl Node {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        let (members, dice) = (BTreeMap::new(), fastrand::Rng::with_seed(mailbox.settings.id));
        Self { mailbox, members, asked: Vec::new(), serial: 0, epoch: None, cursor: 0, failed_syncs: 0, dice }
    }

    /// Whether the latest sync failed, in which case the next waits for its time.
    pub fn is_failing(&self) -> bool {
        self.failed_syncs > 0
    }

    /// The script's argument. `now` is on any clock that does not go back.
    pub fn request(&mut self, now: Duration, round: Round) -> serde_json::Result<String> {
        self.read_mail();
        let (settings, mut reports, mut plain) = (&self.mailbox.settings, Vec::new(), Vec::new());
        self.asked.clear();
        self.members.retain(|&number, member| {
            if round == Round::Regular || member.is_due || member.awaits_lease() {
                match member.take_turn(now, settings.decide) {
                    Turn::Report(report) => {
                        self.asked.push(number);
                        reports.push(*report);
                    }
                    Turn::PlainKey => plain.push(member.name.clone()),
                    Turn::Nothing => {}
                    Turn::Gone => return false,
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
            spare_epoch: format!("{:016x}", self.dice.u64(..)),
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
            self.members.values_mut().for_each(Member::start_over);
            self.mailbox.alarm.notify_one();
        }
        for (number, answer) in mem::take(&mut self.asked).into_iter().zip(&answers) {
            if let Some(member) = self.members.get_mut(&number) {
                let view = member.read(answer);
                member.tether.answer(&view);
            }
        }
        let notices: HashMap<_, _> = notices.iter().map(|notice| (&notice.name, notice)).collect();
        for member in self.members.values_mut() {
            if let Some(notice) = notices.get(&member.name) {
                let view = member.read(notice);
                member.tether.notify(&view);
            }
        }
        self.cursor = header.cursor;
        self.epoch.replace(header.epoch).is_some_and(|before| Some(before) != self.epoch)
    }

    /// Notes a sync that failed after `waited`. Every sync that fell due meanwhile has failed with it.
    pub fn fail(&mut self, waited: Duration) {
        self.read_mail();
        let missed = waited.div_duration_f64(self.mailbox.settings.sync) as u32;
        self.failed_syncs = self.failed_syncs.saturating_add(missed.max(1));
        self.members.retain(|_, member| {
            member.start_over();
            if self.failed_syncs >= SYNCS_UNTIL_ALONE {
                member.tether.go_alone();
            }
            // A report also dates the breaker's latest call, which must go on while nobody listens.
            member.tether.report().is_some()
        });
    }

    fn read_mail(&mut self) {
        let mail = self.mailbox.collect();
        self.members.extend(mail.joined);
        for number in mail.rung {
            if let Some(member) = self.members.get_mut(&number) {
                member.is_due = true;
            }
        }
    }
}
