//! What a node remembers of the fleet's decisions, so that it can restore them when Redis forgets.
//!
//! Redis may evict a record, or restart from an old snapshot. Every report therefore carries the latest order and the
//! latest closing that the node has heard of, and the script puts back whichever is newer than its record.

use std::time::Duration;

use super::reply::{Order, View};
use super::request::{KnownClosing, KnownOrder, millis};

#[derive(Debug, Default)]
pub(super) struct KnownState {
    generation: u64,
    /// With the time at which it was heard, from which a force's expiry counts.
    order: Option<(Order, Duration)>,
    closing: Option<KnownClosing>,
}

impl KnownState {
    pub fn note(&mut self, view: &View, now: Duration) {
        self.generation = view.generation;
        self.order = view.order.clone().map(|order| (order, now));
        if view.opening.is_none() && view.generation > 0 {
            let by = view.changed_by.clone();
            self.closing = Some(KnownClosing { generation: view.generation, by, reset: view.reset });
        }
    }

    /// Whether `view` lacks something that this node has already heard.
    pub fn is_ahead_of(&self, view: &View) -> bool {
        let stored = view.order.as_ref().map_or(0, |order| order.id);
        view.generation < self.generation || self.order.as_ref().is_some_and(|(order, _)| order.id > stored)
    }

    /// Whether a force was in effect when the node last heard from the fleet.
    pub fn is_forced(&self) -> bool {
        self.order.as_ref().is_some_and(|(order, _)| order.force.is_some())
    }

    pub fn order(&self, now: Duration) -> Option<KnownOrder> {
        let (order, heard) = self.order.as_ref()?;
        let lasting = order.lasting.map(|lasting| lasting.saturating_sub(millis(now - *heard)));
        let force = order.force.clone().filter(|_| lasting != Some(0));
        Some(KnownOrder {
            id: order.id,
            by: order.by.clone(),
            node: order.node.clone(),
            reason: force.as_ref().map(|_| order.reason.clone()),
            lasting: lasting.filter(|_| force.is_some()),
            force,
        })
    }

    pub fn closing(&self) -> Option<KnownClosing> {
        self.closing.clone()
    }
}
