//! Wakes each breaker when its wait or its force ends, so that the event comes on time though nobody calls it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::mem;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ampfuse::Breaker;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

/// Deadlines this close together are handled in one pass, so an event may be this late.
const GRANULARITY: Duration = Duration::from_millis(25);
/// A breaker that a reload has removed is let go within this time, however far off its deadline.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Deadlines {
    /// By name, the breakers whose deadlines have come closer since the last pass.
    changed: Mutex<HashMap<String, Breaker>>,
    has_changes: Notify,
}

impl Deadlines {
    /// For [`BreakerBuilder::on_deadline`](ampfuse::BreakerBuilder::on_deadline).
    pub fn changed(&self, breaker: &Breaker) {
        self.changed.lock().unwrap_or_else(PoisonError::into_inner).insert(breaker.name().into(), breaker.clone());
        self.has_changes.notify_one();
    }

    /// `exists` says whether the sidecar still has a breaker of that name.
    pub async fn run(&self, exists: impl Fn(&str) -> bool) -> Infallible {
        let mut waiting = HashMap::<String, (Instant, Breaker)>::new();
        loop {
            match waiting.values().map(|&(due, _)| due).min() {
                Some(due) => drop(timeout_at(due, self.has_changes.notified()).await),
                None => self.has_changes.notified().await,
            }
            let now = Instant::now();
            let due = waiting.extract_if(|_, (due, _)| *due <= now).filter(|(name, _)| exists(name));
            let mut woken: HashMap<_, _> = due.map(|(name, (_, breaker))| (name, breaker)).collect();
            woken.extend(mem::take(&mut *self.changed.lock().unwrap_or_else(PoisonError::into_inner)));
            for (name, breaker) in woken {
                match breaker.next_deadline() {
                    Some(wait) => waiting.insert(name, (Instant::now() + wait.min(LONGEST_SLEEP), breaker)),
                    None => waiting.remove(&name),
                };
            }
            sleep(GRANULARITY).await;
        }
    }
}
