//! What a node sends to the script, as JSON. Times are milliseconds, and whatever is false or absent is left out.

use std::ops::Not;
use std::time::Duration;

use ampfuse::hooks::{self, ProposalKind};
use serde::Serialize;

/// Longer times are sent as this, which keeps every sum in the script exact.
const CENTURY: u64 = 100 * 365 * 86_400_000;

/// Rounds up, so that no wait is cut short.
pub(super) fn millis(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000).min(CENTURY.into()) as u64
}

#[derive(Debug, Serialize)]
pub(super) struct Request<'a> {
    pub node: &'a str,
    pub name: &'a str,
    pub serial: u64,
    pub epoch: Option<&'a str>,
    /// Becomes the epoch if there is none.
    pub spare_epoch: String,
    pub cursor: u64,
    pub any: bool,
    pub sync: u64,
    pub term: u64,
    pub reports: Vec<Report>,
    /// Breakers with nothing to report, each with what its plain key should still say.
    pub plain: Vec<(String, String)>,
}

#[derive(Debug, Serialize)]
pub(super) struct Report {
    pub name: String,
    pub member: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    #[serde(skip_serializing_if = "Not::not")]
    pub plain: bool,
    /// Callers choose the breaker's name, so it may be one of very many that come and go.
    #[serde(skip_serializing_if = "Not::not")]
    pub transient: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<Entry>,
    /// The node has begun or ceased to be active, or to vote.
    #[serde(skip_serializing_if = "Not::not")]
    pub recount: bool,
    /// There are new bad calls, so a rule may hold on the sums.
    #[serde(skip_serializing_if = "Not::not")]
    pub recheck: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub wants: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_ago: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposal: Option<Proposal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_ago: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_order: Option<KnownOrder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_closing: Option<KnownClosing>,
}

/// The latest force or release that the node has heard of, on whichever node it was given.
#[derive(Debug, Serialize)]
pub(super) struct KnownOrder {
    pub id: u64,
    pub by: String,
    pub node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lasting: Option<u64>,
}

/// The latest closing or reset that the node has heard of.
#[derive(Clone, Debug, Serialize)]
pub(super) struct KnownClosing {
    pub generation: u64,
    pub by: String,
    #[serde(skip_serializing_if = "Not::not")]
    pub reset: bool,
}

/// What other nodes need to know of this one. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(super) struct Entry {
    pub digest: String,
    #[serde(skip_serializing_if = "Not::not")]
    pub active: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub tripped: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub apart: bool,
    #[serde(skip_serializing_if = "is_empty")]
    pub failures: (u64, u64),
    #[serde(skip_serializing_if = "is_empty")]
    pub rate: (u64, u64),
    #[serde(skip_serializing_if = "is_empty")]
    pub slow: (u64, u64),
}

fn is_empty(count: &(u64, u64)) -> bool {
    count.0 == 0
}

#[derive(Debug, Serialize)]
pub(super) struct Proposal {
    kind: &'static str,
    wait: u64,
    level: u64,
    policy: String,
    paced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'static str>,
    bad: u64,
    calls: u64,
    why: String,
}

impl Proposal {
    pub fn new(hooks::Proposal { kind, wait, level, is_paced, evidence }: hooks::Proposal, policy: &str) -> Self {
        Self {
            kind: match kind {
                ProposalKind::Vote => "vote",
                ProposalKind::Open => "open",
                ProposalKind::Reopen => "reopen",
                ProposalKind::Close => "close",
            },
            wait: millis(wait),
            level: millis(level),
            policy: policy.to_owned(),
            paced: is_paced,
            rule: evidence.rule.map(|rule| rule.as_str()),
            bad: evidence.bad_calls,
            calls: evidence.calls,
            why: evidence.sentence.to_string(),
        }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Claim {
    id: u64,
    successes: u32,
    failures: u32,
    granted: u32,
    resumes_in: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    succeeded: Option<bool>,
    used: bool,
    released: bool,
}

impl From<hooks::Claim> for Claim {
    fn from(hooks::Claim { id, tally, last_succeeded, was_used, is_released }: hooks::Claim) -> Self {
        let hooks::Tally { successes, failures, granted, resumes_in } = tally;
        let (resumes_in, succeeded) = (millis(resumes_in), last_succeeded);
        Self { id, successes, failures, granted, resumes_in, succeeded, used: was_used, released: is_released }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Order {
    age: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    force: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lasting: Option<u64>,
}

impl From<hooks::Order> for Order {
    fn from(hooks::Order { age, force }: hooks::Order) -> Self {
        Self {
            age: self::age(age),
            force: force.as_ref().map(|force| force.state.as_str()),
            reason: force.as_ref().map(|force| force.reason.to_string()),
            lasting: force.and_then(|force| force.lasting).map(millis),
        }
    }
}

/// Rounds down, so that an order never seems older than the earlier one that it overrides.
pub(super) fn age(time: Duration) -> u64 {
    time.as_millis().min(CENTURY.into()) as u64
}
