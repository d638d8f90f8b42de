//! One worker's cached reference to the table of upstreams.

#![expect(clippy::redundant_allocation, reason = "a call counts on the `Rc`, and so writes nothing that workers share")]

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use arc_swap::{ArcSwap, Cache};

use super::Upstreams;

pub struct LocalUpstreams {
    published: RefCell<Cache<Arc<ArcSwap<Upstreams>>, Arc<Upstreams>>>,
    held: RefCell<Rc<Arc<Upstreams>>>,
}

impl LocalUpstreams {
    pub fn new(published: &Arc<ArcSwap<Upstreams>>) -> Self {
        Self { published: Cache::new(published.clone()).into(), held: Rc::new(published.load_full()).into() }
    }

    pub fn latest(&self) -> Rc<Arc<Upstreams>> {
        self.refresh();
        self.held.borrow().clone()
    }

    /// Lets go of a table that a reload has replaced.
    pub fn refresh(&self) {
        let (mut published, mut held) = (self.published.borrow_mut(), self.held.borrow_mut());
        let latest = published.load();
        if !Arc::ptr_eq(latest, &held) {
            *held = latest.clone().into();
        }
    }
}
