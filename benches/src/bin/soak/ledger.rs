//! What the callers saw.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::Result;

use crate::callers::Kind;

/// Enough to diagnose with, and a bound on a run in which everything goes wrong.
const FAULTS_KEPT: usize = 20;

/// The acceptable ends of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// It got its own id back.
    Echoed,
    /// The same, but so late that the breaker may have counted a timeout.
    Late,
    /// It got the upstream's 500, or the sidecar's 502 or 504 with a reason.
    Failed,
    /// It got the sidecar's 503.
    Refused,
    /// Its tunnel or WebSocket was closed, or the upstream's body was aborted.
    Cut,
    /// The caller left without waiting.
    Abandoned,
}

#[derive(Default)]
pub struct Ledger(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    counts: HashMap<(Kind, Ending), u64>,
    faults: Vec<String>,
}

impl Ledger {
    pub fn record(&self, kind: Kind, id: &str, result: Result<Ending>) {
        let mut entries = self.entries();
        match result {
            Ok(ending) => *entries.counts.entry((kind, ending)).or_default() += 1,
            Err(error) if entries.faults.len() < FAULTS_KEPT => entries.faults.push(format!("{id}: {error:#}")),
            Err(_) => {}
        }
    }

    pub fn count(&self, kind: Kind, ending: Ending) -> u64 {
        self.entries().counts.get(&(kind, ending)).copied().unwrap_or(0)
    }

    /// The first calls that ended in any other way.
    pub fn faults(&self) -> Vec<String> {
        self.entries().faults.clone()
    }

    fn entries(&self) -> std::sync::MutexGuard<'_, Entries> {
        self.0.lock().expect("no caller panics while recording")
    }
}
