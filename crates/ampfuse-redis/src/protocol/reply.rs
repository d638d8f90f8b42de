//! What the script returns. It has checked the type of every stored value, but not that text is UTF-8.

use std::sync::Arc;
use std::time::Duration;

use ampfuse::{Policy, Rule, State, hooks};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A header, answers and notices, each in JSON.
pub(crate) type RawReply = (Vec<u8>, Vec<Vec<u8>>, Vec<Vec<u8>>);

#[derive(Debug)]
pub(crate) struct Reply {
    pub(super) header: Header,
    pub(super) answers: Vec<View>,
    pub(super) notices: Vec<View>,
}

impl Reply {
    pub fn parse((header, answers, notices): &RawReply) -> serde_json::Result<Self> {
        fn parse<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
            serde_json::from_str(&String::from_utf8_lossy(json))
        }
        let views = |views: &[Vec<u8>]| views.iter().map(|view| parse(view)).collect::<Result<_, _>>();
        Ok(Self { header: parse(header)?, answers: views(answers)?, notices: views(notices)? })
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct Header {
    pub epoch: String,
    pub cursor: u64,
    /// The notices do not cover all that has changed.
    #[serde(default)]
    pub behind: bool,
    /// The request was ignored, since Redis had seen this later serial.
    pub overtaken_by: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct View {
    pub name: String,
    pub active: u64,
    /// The nodes' policies differ.
    pub mixed: bool,
    /// The counts were not summed this time.
    pub deferred: bool,
    pub opening: Option<Opening>,
    pub generation: u64,
    pub changed_by: String,
    pub reset: bool,
    pub order: Option<Order>,
    /// What the fleet last wrote to the plain key, unless that was `CLOSED`.
    pub plain: Option<String>,
    /// The plain key holds something other than a breaker's state.
    pub plain_taken: bool,
    outside: bool,
    lease: Option<Lease>,
    sums: Option<Sums>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Opening {
    pub policy: String,
    node: String,
    wait: u64,
    level: u64,
    rule: String,
    bad: u64,
    calls: u64,
    why: String,
    successes: u64,
    failures: u64,
    granted: u64,
    resumes_in: u64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
struct Lease {
    id: u64,
    vouched: bool,
    contested: bool,
    patience: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Order {
    pub id: u64,
    pub by: String,
    pub node: String,
    pub force: Option<String>,
    pub reason: String,
    pub lasting: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
struct Sums {
    failures: (u64, u64),
    rate: (u64, u64),
    slow: (u64, u64),
}

impl View {
    /// The view as `member` sees it. `policy` is what was read from the opening's.
    pub fn for_engine(&self, member: &str, policy: Option<Arc<Policy>>) -> hooks::View {
        hooks::View {
            generation: self.generation,
            is_ours: self.changed_by == member,
            was_reset: self.reset,
            active_nodes: saturating_u32(self.active),
            opening: self.opening.as_ref().map(|opening| opening.for_engine(policy, self.lease)),
            order: self.order.as_ref().map(|order| order.for_engine(member)),
            sums: self.sums.map(|Sums { failures, rate, slow }| hooks::Counts { failures, rate, slow }),
            is_tripped_outside: self.outside,
        }
    }
}

impl Opening {
    fn for_engine(&self, policy: Option<Arc<Policy>>, lease: Option<Lease>) -> hooks::Opening {
        hooks::Opening {
            node: self.node.as_str().into(),
            policy,
            evidence: hooks::Evidence {
                rule: Rule::ALL.iter().copied().find(|rule| rule.as_str() == self.rule),
                bad_calls: self.bad,
                calls: self.calls,
                // It goes into logs unquoted.
                sentence: self.why.replace(char::is_control, " ").into(),
            },
            wait: Duration::from_millis(self.wait),
            level: Duration::from_millis(self.level),
            tally: hooks::Tally {
                successes: saturating_u32(self.successes),
                failures: saturating_u32(self.failures),
                granted: saturating_u32(self.granted),
                resumes_in: Duration::from_millis(self.resumes_in),
            },
            lease: lease.map(|Lease { id, vouched, contested, patience }| hooks::Lease {
                id,
                is_vouched: vouched,
                is_contested: contested,
                patience: Duration::from_millis(patience),
            }),
        }
    }
}

impl Order {
    fn for_engine(&self, member: &str) -> hooks::Ordered {
        let force = self.force.as_ref().map(|force| hooks::Override {
            state: if force == State::Open.as_str() { State::Open } else { State::Closed },
            reason: self.reason.as_str().into(),
            lasting: self.lasting.map(Duration::from_millis),
        });
        hooks::Ordered { id: self.id, node: self.node.as_str().into(), is_ours: self.by == member, force }
    }
}

fn saturating_u32(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
