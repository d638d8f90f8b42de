//! One shared breaker: whether it reports in a sync, and what its report holds.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::hooks::{self, Counts, FleetHandle, ProposalKind};
use ampfuse::{Mode, Policy};

use super::known::KnownState;
use super::reply::View;
use super::request::{self, Entry, Proposal, Report};
use crate::Decide;

/// A breaker that is forced, or in use on any node, reports at least this often, even if nothing changes.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// The same for a breaker in `observe` mode, which has no vote and only keeps what it shows up to date.
const OBSERVER_HEARTBEAT: Duration = Duration::from_secs(60);

/// What a breaker adds to a sync.
pub(super) enum Contribution {
    Report(Box<Report>),
    /// Nothing, but its plain key is to be checked against this text.
    PlainKey(String),
    Nothing,
    /// It has been dropped, unshared or shared anew.
    Gone,
}

#[derive(Debug)]
pub(super) struct Member {
    pub name: String,
    pub handle: FleetHandle,
    /// Whether it must report in the next sync, even if nothing has changed.
    pub is_due: bool,
    /// Whether it still waits for its turn to make a first report.
    pub is_queued: bool,
    id: String,
    is_transient: bool,
    has_plain_key: bool,
    /// What the fleet last wrote to the plain key, unless that was `CLOSED`.
    plain: Option<String>,
    /// Whether it holds the lease but has stopped renewing it, since nobody calls it.
    is_dormant: bool,
    known: KnownState,
    sent: Sent,
    /// Whether the fleet counts any node as active. A dead node leaves that count only when another node reports.
    has_active_nodes: bool,
    own_policy: Option<SerializedPolicy>,
    opener_policy: Option<OpenerPolicy>,
    has_warned_of_policy: bool,
    has_warned_of_key: bool,
}

/// The latest report.
#[derive(Debug, Default)]
struct Sent {
    at: Duration,
    generation: Option<u64>,
    entry: Option<Entry>,
    wants: bool,
    calls: u64,
    /// `None` if the script may not have added this node's bad calls to the fleet's sums yet.
    bad_calls: Option<u64>,
}

#[derive(Debug)]
struct SerializedPolicy {
    policy: Policy,
    json: String,
    digest: String,
}

/// The policy of the fleet's latest opening, so that it is not parsed at every sync.
#[derive(Debug)]
struct OpenerPolicy {
    json: String,
    policy: Option<Arc<Policy>>,
}

impl Member {
    pub fn new(name: String, id: String, handle: FleetHandle, is_transient: bool, has_plain_key: bool) -> Self {
        Self {
            name,
            handle,
            is_due: true,
            is_queued: is_transient,
            id,
            is_transient,
            has_plain_key,
            plain: None,
            is_dormant: false,
            known: KnownState::default(),
            sent: Sent::default(),
            has_active_nodes: false,
            own_policy: None,
            opener_policy: None,
            has_warned_of_policy: false,
            has_warned_of_key: false,
        }
    }

    /// A failed sync may not have reached Redis, so everything that it carried is sent again.
    pub fn resend(&mut self) {
        (self.is_due, self.sent.bad_calls) = (true, None);
    }

    pub fn awaits_lease(&self) -> bool {
        self.sent.wants
    }

    pub fn contribute(&mut self, now: Duration, decide: Decide) -> Contribution {
        let Some(report) = self.handle.report() else { return Contribution::Gone };
        self.own_policy.take_if(|own| own.policy != report.policy);
        let own = self.own_policy.get_or_insert_with(|| SerializedPolicy::new(&report.policy));
        let entry = entry(&report, decide, &own.digest);
        let is_enforcing = report.policy.mode() == Mode::Enforce;
        let (plain, is_forced) = (self.has_plain_key && is_enforcing, self.known.is_forced());
        let (sent, has_moved) = (&self.sent, report.generation != self.sent.generation);
        let recheck = entry.as_ref().is_some_and(|entry| entry.failures.1 + entry.rate.1 + entry.slow.1 > 0)
            && (has_moved || sent.bad_calls != Some(report.bad_calls));

        let has_changed = entry != sent.entry || (entry.is_some() && has_moved) || recheck;
        let is_abandoned = !report.is_active && report.in_flight == 0;
        self.is_dormant = is_abandoned && report.claim.is_some_and(|claim| !claim.is_released);
        let is_leasing = (report.claim.is_some() && !self.is_dormant) || report.wants_lease || sent.wants;
        let is_refusing = !report.is_at_rest && report.calls != sent.calls;
        // Only the script can rewrite the plain key when a wait or a force ends.
        let is_mirroring = plain && (is_forced || self.plain.as_deref() == Some("OPEN"));
        let heartbeat = if is_enforcing || is_forced { HEARTBEAT } else { OBSERVER_HEARTBEAT };
        let is_in_use = entry.is_some() || is_forced || is_refusing || self.has_active_nodes;
        let is_stale = is_in_use && now - sent.at >= heartbeat;
        if !(self.is_due || has_changed || is_leasing || (is_refusing && is_enforcing) || is_mirroring || is_stale) {
            if self.is_dormant {
                // The lease lapses in Redis, for any node to take. Until one does, the next call here may still probe.
                self.handle.go_alone();
            }
            let expected = || self.plain.as_deref().unwrap_or("CLOSED").to_owned();
            return if plain { Contribution::PlainKey(expected()) } else { Contribution::Nothing };
        }

        let presence = |entry: &Option<Entry>| entry.as_ref().map(|entry| (entry.active, entry.tripped));
        let recount = presence(&entry) != presence(&sent.entry);
        let hooks::Report { generation, wants_lease: wants, calls, bad_calls, .. } = report;
        self.sent = Sent { at: now, generation, entry: entry.clone(), wants, calls, bad_calls: Some(bad_calls) };
        self.is_due = false;
        Contribution::Report(Box::new(Report {
            name: self.name.clone(),
            member: self.id.clone(),
            generation,
            plain,
            transient: self.is_transient,
            entry,
            recount,
            recheck,
            wants,
            failed_ago: report.failed_ago.filter(|_| wants).map(request::age),
            proposal: report.proposal.map(|proposal| Proposal::new(proposal, &own.json)),
            claim: report.claim.map(Into::into),
            order: report.order.map(Into::into),
            reset_ago: report.reset_ago.map(request::age),
            known_order: self.known.order(now),
            known_closing: self.known.closing(),
        }))
    }

    /// Takes the script's answer to this member's report.
    pub fn take_answer(&mut self, view: &View, now: Duration) {
        let view = self.read(view, now);
        self.handle.answer(&view);
    }

    /// Takes a change that another node made. Returns whether the member must report at once.
    pub fn take_notice(&mut self, view: &View, now: Duration) -> bool {
        // Following a record that Redis has rolled back would undo an order, so the member restores the record first.
        let is_outdated = self.known.is_ahead_of(view);
        if !is_outdated {
            let view = self.read(view, now);
            self.handle.notify(&view);
        }
        // Only an answer says whether the lease has gone to another node.
        self.is_due |= is_outdated || self.is_dormant;
        is_outdated
    }

    fn read(&mut self, view: &View, now: Duration) -> hooks::View {
        self.known.note(view, now);
        self.plain.clone_from(&view.plain);
        self.has_active_nodes = view.active > 0;
        self.sent.bad_calls.take_if(|_| view.deferred);
        let json = view.opening.as_ref().map(|opening| &opening.policy);
        self.opener_policy.take_if(|opener_policy| Some(&opener_policy.json) != json);
        let policy = json.and_then(|json| {
            let parse = || OpenerPolicy { json: json.clone(), policy: serde_json::from_str(json).ok().map(Arc::new) };
            self.opener_policy.get_or_insert_with(parse).policy.clone()
        });
        let is_foreign = json.zip(self.own_policy.as_ref()).is_some_and(|(json, own)| *json != own.json);
        if (view.mixed || is_foreign) && !mem::replace(&mut self.has_warned_of_policy, true) {
            tracing::warn!(
                target: "ampfuse_redis",
                breaker = self.name,
                "The nodes of the fleet have differing policies for breaker {:?}. \
                 The policy of the node that opens it governs that opening.",
                self.name,
            );
        }
        if view.plain_taken && !mem::replace(&mut self.has_warned_of_key, true) {
            tracing::warn!(
                target: "ampfuse_redis",
                breaker = self.name,
                "The Redis key {:?} holds something other than a breaker's state, so plain_keys leaves it alone. \
                 Rename the breaker, or give the fleet another database.",
                self.name,
            );
        }
        view.for_engine(&self.id, policy)
    }
}

/// `None` for an idle breaker, which has no vote, no counts and no use for the lease.
fn entry(report: &hooks::Report, decide: Decide, digest: &str) -> Option<Entry> {
    let Counts { failures, rate, slow } = if decide == Decide::Majority { report.counts } else { Counts::default() };
    let tripped = report.proposal.as_ref().is_some_and(|proposal| proposal.kind == ProposalKind::Vote);
    let (active, apart) = (report.is_active, report.is_isolated);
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

impl SerializedPolicy {
    fn new(policy: &Policy) -> Self {
        // The mode is left out, so that a node that only observes is not warned that its policy differs.
        let enforced = policy.to_builder().mode(Mode::Enforce).build().ok();
        let json = serde_json::to_string(&enforced).unwrap_or_default();
        let mut digest = sha1_smol::Sha1::from(&json).digest().to_string();
        digest.truncate(8);
        Self { policy: policy.clone(), json, digest }
    }
}
