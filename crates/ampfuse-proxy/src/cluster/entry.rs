//! One breaker, with what the sidecar keeps beside it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, SystemTime};

use ampfuse::cluster::{Avoided, Labels};
use ampfuse::{Breaker, Event, EventKind, Snapshot, State};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::drill::DrillSlot;
use super::{Group, Metrics};

/// The breaker of an upstream, of an endpoint or of a part. Its counts include those of the breakers under it.
#[derive(Debug)]
pub struct BreakerEntry {
    pub breaker: Breaker,
    pub metrics: Metrics,
    pub drill: DrillSlot,
    pub created: SystemTime,
    /// The highest count of refusals without a feature flag that has been exported, which keeps that counter from
    /// falling.
    pub unflagged_refusals: AtomicU64,
    pub(super) openings: Arc<Openings>,
    group: Weak<Group>,
    /// The length of the start of its name that is the group's.
    group_length: usize,
    endpoint: Option<Box<str>>,
    part: Option<Box<str>>,
}

impl BreakerEntry {
    pub(super) fn new(
        breaker: Breaker,
        openings: Arc<Openings>,
        group: Weak<Group>,
        labels: Labels<'_>,
        workers: usize,
    ) -> Self {
        Self {
            breaker,
            metrics: Metrics::new(workers),
            drill: DrillSlot::default(),
            created: SystemTime::now(),
            unflagged_refusals: 0.into(),
            openings,
            group,
            group_length: labels.cluster.len(),
            endpoint: labels.endpoint.map(Into::into),
            part: labels.part.map(Into::into),
        }
    }

    /// The name of the upstream's own breaker.
    pub fn group(&self) -> &str {
        &self.breaker.name()[..self.group_length]
    }

    pub fn endpoint(&self) -> Option<&str> {
        self.endpoint.as_deref()
    }

    pub fn part(&self) -> Option<&str> {
        self.part.as_deref()
    }

    /// The priority of its endpoint.
    pub fn priority(&self) -> Option<u32> {
        self.group.upgrade()?.priority_of(self.endpoint()?)
    }

    /// Why the endpoint whose breaker this is gets few calls, if it does.
    pub fn avoided(&self) -> Option<Avoided> {
        self.group.upgrade()?.cluster().avoided(self.endpoint().filter(|_| self.part.is_none())?)
    }

    /// Its snapshot as calls meet it: under any force from above, and for an upstream in its best endpoint's state.
    pub fn snapshot(&self) -> Snapshot {
        let in_cluster = self.group.upgrade().and_then(|group| group.cluster().snapshot(self.breaker.name()));
        in_cluster.unwrap_or_else(|| self.breaker.snapshot())
    }

    /// Resets it and every breaker under it.
    pub fn reset(&self) {
        if let Some(group) = self.group.upgrade() {
            group.cluster().reset(self.breaker.name());
        }
    }

    /// Whether `other` is this breaker or one under it.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_part = |part: &str| {
            let rest = other.part().and_then(|other| other.strip_prefix(part));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        self.group() == other.group()
            && self.endpoint().is_none_or(|endpoint| other.endpoint() == Some(endpoint))
            && self.part().is_none_or(covers_part)
    }

    pub(super) fn is_root(&self) -> bool {
        self.endpoint.is_none() && self.part.is_none()
    }
}

/// An entry in the form in which the engine's cluster holds it.
#[derive(Clone, Debug)]
pub(super) struct SharedEntry(pub Arc<BreakerEntry>);

impl AsRef<Breaker> for SharedEntry {
    #[inline]
    fn as_ref(&self) -> &Breaker {
        &self.0.breaker
    }
}

/// Tells the proxy that a breaker has opened.
#[derive(Debug, Default)]
pub(super) struct Openings {
    /// Nanoseconds from [`EPOCH`] to the latest opening, where 0 is none.
    latest: AtomicU64,
    pub notify: Notify,
}

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

impl Openings {
    #[inline]
    pub fn latest(&self) -> Option<Instant> {
        Some(self.latest.load(Relaxed)).filter(|&nanos| nanos > 0).map(|nanos| *EPOCH + Duration::from_nanos(nanos))
    }

    pub fn note(&self, event: &Event) {
        if let EventKind::Transition { to: State::Open, .. } | EventKind::Force { to: State::Open, .. } = event.kind {
            self.latest.store((EPOCH.elapsed().as_nanos() as u64).max(1), Relaxed);
            self.notify.notify_waiters();
        }
    }
}
