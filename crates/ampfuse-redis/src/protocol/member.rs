//! One shared breaker: whether it has anything to say in a sync, and how that is put.

use std::sync::Arc;
use std::time::Duration;

use ampfuse::hooks::{self, Counts, MotionKind, Tether};
use ampfuse::{Mode, Policy};

use super::reply::View;
use super::request::{self, Entry, Motion, Report};
use crate::Decide;

/// A breaker that is in use or not at rest is heard from at least this often, even if nothing changes.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// What a breaker adds to a sync.
pub(super) enum Turn {
    Report(Box<Report>),
    /// Nothing, but its plain key is to be checked.
    PlainKey,
    Nothing,
    /// It has been dropped, unshared or shared anew.
    Gone,
}

#[derive(Debug)]
pub(super) struct Member {
    pub name: String,
    pub tether: Tether,
    /// It reports in the next sync, whatever it has to say.
    pub is_due: bool,
    id: String,
    has_plain_key: bool,
    sent: Sent,
    /// Whether the fleet counts active nodes, who might die without a word.
    has_company: bool,
    own: Option<Described>,
    governing: Option<Governing>,
    has_warned: bool,
}

/// The latest report.
#[derive(Debug, Default)]
struct Sent {
    at: Duration,
    generation: Option<u64>,
    entry: Option<Entry>,
    wants: bool,
    calls: u64,
    /// `None` if they may not have been checked against the sums.
    bad_calls: Option<u64>,
}

#[derive(Debug)]
struct Described {
    policy: Policy,
    json: String,
    digest: String,
}

/// The policy of the fleet's latest opening, so that it is not parsed at every sync.
#[derive(Debug)]
struct Governing {
    json: String,
    policy: Option<Arc<Policy>>,
}

impl Member {
    pub fn new(name: String, id: String, tether: Tether, has_plain_key: bool) -> Self {
        let (sent, own, governing) = (Sent::default(), None, None);
        Self {
            name,
            tether,
            is_due: true,
            id,
            has_plain_key,
            sent,
            has_company: false,
            own,
            governing,
            has_warned: false,
        }
    }

    /// Takes nothing that was sent for received.
    pub fn start_over(&mut self) {
        (self.is_due, self.sent.bad_calls) = (true, None);
    }

    pub fn awaits_lease(&self) -> bool {
        self.sent.wants
    }

    pub fn take_turn(&mut self, now: Duration, decide: Decide) -> Turn {
        let Some(report) = self.tether.report() else { return Turn::Gone };
        self.own.take_if(|own| own.policy != report.policy);
        let own = self.own.get_or_insert_with(|| Described::new(&report.policy));
        let entry = entry(&report, decide, &own.digest);
        let plain = self.has_plain_key && report.policy.mode() == Mode::Enforce;
        let (sent, has_moved) = (&self.sent, report.generation != self.sent.generation);
        let recheck = entry.as_ref().is_some_and(|entry| entry.failures.1 + entry.rate.1 + entry.slow.1 > 0)
            && (has_moved || sent.bad_calls != Some(report.bad_calls));

        let has_changed = entry != sent.entry || (entry.is_some() && has_moved) || recheck;
        let is_leasing = report.claim.is_some() || report.wants_lease || sent.wants;
        let is_watching = !report.is_at_rest && (plain || report.calls != sent.calls);
        let is_alive = entry.is_some() || !report.is_at_rest || self.has_company;
        let is_stale = is_alive && now - sent.at >= HEARTBEAT;
        if !(self.is_due || has_changed || is_leasing || is_watching || is_stale) {
            return if plain { Turn::PlainKey } else { Turn::Nothing };
        }

        let presence = |entry: &Option<Entry>| entry.as_ref().map(|entry| (entry.active, entry.tripped));
        let recount = presence(&entry) != presence(&sent.entry);
        let hooks::Report { generation, wants_lease: wants, calls, bad_calls, .. } = report;
        self.sent = Sent { at: now, generation, entry: entry.clone(), wants, calls, bad_calls: Some(bad_calls) };
        self.is_due = false;
        Turn::Report(Box::new(Report {
            name: self.name.clone(),
            member: self.id.clone(),
            generation,
            plain,
            entry,
            recount,
            recheck,
            wants,
            failed_ago: report.failed_ago.filter(|_| wants).map(request::age),
            motion: report.motion.map(|motion| Motion::new(motion, &own.json)),
            claim: report.claim.map(Into::into),
            order: report.order.map(Into::into),
            reset_ago: report.reset_ago.map(request::age),
        }))
    }

    pub fn read(&mut self, view: &View) -> hooks::View {
        self.has_company = view.active > 0;
        self.sent.bad_calls.take_if(|_| view.put_off);
        let json = view.opening.as_ref().map(|opening| &opening.policy);
        self.governing.take_if(|governing| Some(&governing.json) != json);
        let policy = json.and_then(|json| {
            let parse = || Governing { json: json.clone(), policy: serde_json::from_str(json).ok().map(Arc::new) };
            self.governing.get_or_insert_with(parse).policy.clone()
        });
        let is_foreign = json.zip(self.own.as_ref()).is_some_and(|(json, own)| *json != own.json);
        if (view.mixed || is_foreign) && !self.has_warned {
            self.has_warned = true;
            tracing::warn!(
                target: "ampfuse_redis",
                breaker = self.name,
                "The nodes of the fleet have differing policies for breaker {:?}. \
                 The policy of the node that opens it governs that opening.",
                self.name,
            );
        }
        view.for_engine(&self.id, policy)
    }
}

/// `None` for a breaker that has no say in anything.
fn entry(report: &hooks::Report, decide: Decide, digest: &str) -> Option<Entry> {
    let Counts { failures, rate, slow } = if decide == Decide::Majority { report.counts } else { Counts::default() };
    let tripped = report.motion.as_ref().is_some_and(|motion| motion.kind == MotionKind::Vote);
    let (active, apart) = (report.is_active, report.is_apart);
    (active || report.wants_lease || failures.0 + rate.0 + slow.0 > 0).then(|| Entry {
        digest: digest.to_owned(),
        active,
        tripped,
        apart,
        failures,
        rate,
        slow,
    })
}

impl Described {
    fn new(policy: &Policy) -> Self {
        // A node that only observes does not differ from its peers for that.
        let enforced = policy.to_builder().mode(Mode::Enforce).build().ok();
        let json = serde_json::to_string(&enforced).unwrap_or_default();
        let mut digest = sha1_smol::Sha1::from(&json).digest().to_string();
        digest.truncate(8);
        Self { policy: policy.clone(), json, digest }
    }
}
