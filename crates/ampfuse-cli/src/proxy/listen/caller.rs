//! What is known of each caller's connection, so that its worker can end the ones that have gone quiet.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::task::Waker;
use std::time::Duration;

use http::Version;

use super::Door;
use crate::proxy::message::Tended;
use crate::proxy::tunnel::Tunnel;
use crate::proxy::worker::{SWEEP, Worker};

/// How long a connection may go without a complete request head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(300);

/// What a worker wants of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    /// Finish the calls under way, and take no more.
    Finish,
    Close,
}

pub struct Caller {
    pub worker: Rc<Worker>,
    pub door: Door,
    /// The tunnel that this HTTP/1 connection becomes once its answer is out.
    pub tunnel: Cell<Option<Box<Tunnel>>>,
    pub last: Cell<LastRequest>,
    pub wish: Cell<Option<Wish>>,
    /// Whether some answer is still to be written.
    pub is_owed: Cell<bool>,
    /// For how long it has not read what we have for it.
    pub stalled: Cell<Option<Duration>>,
    quiet: Cell<Duration>,
    calls: Cell<u32>,
    task: Waker,
}

/// What the latest request means for the way in which its connection ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastRequest {
    pub may_send_more: bool,
    /// It is the last on its connection, so the caller may close its half and still want the answer.
    pub may_half_close: bool,
    pub version: Version,
    pub idle_timeout: Option<Duration>,
}

impl Caller {
    pub fn new(worker: Rc<Worker>, door: Door, task: Waker) -> Rc<Self> {
        let wish = Cell::new(worker.callers.is_draining.get().then_some(Wish::Finish));
        let (tunnel, last, is_owed, stalled, quiet, calls) = Default::default();
        let caller = Rc::new(Self { worker, door, tunnel, last, wish, is_owed, stalled, quiet, calls, task });
        caller.worker.callers.all.borrow_mut().push(Rc::downgrade(&caller));
        caller
    }

    pub fn has_calls(&self) -> bool {
        self.calls.get() > 0
    }

    fn tell(&self, wish: Wish) {
        self.wish.set(Some(wish));
        self.task.wake_by_ref();
    }

    /// Lets one sweep's time pass, and says whether that was too long. The first sweep may have come at once.
    fn is_overdue(&self) -> bool {
        let quiet = self.quiet.replace(if self.has_calls() { Duration::ZERO } else { self.quiet.get() + SWEEP });
        let stalled = self.stalled.replace(self.stalled.get().map(|time| time + SWEEP));
        quiet >= HEAD_TIMEOUT || stalled.zip(self.last.get().idle_timeout).is_some_and(|(time, limit)| time >= limit)
    }
}

/// A call under way, from its request's head to the end of its answer.
pub struct Busy(Rc<Caller>);

impl Busy {
    pub fn new(caller: &Rc<Caller>) -> Self {
        caller.calls.set(caller.calls.get() + 1);
        caller.quiet.set(Duration::ZERO);
        caller.is_owed.set(true);
        Self(caller.clone())
    }

    pub fn is_multiplexed(&self) -> bool {
        self.0.last.get().version == Version::HTTP_2
    }

    pub fn tend(&self, download: &Rc<Tended>) {
        self.0.worker.callers.downloads.borrow_mut().push(Rc::downgrade(download));
    }

    pub(super) fn caller(&self) -> &Rc<Caller> {
        &self.0
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.calls.set(self.0.calls.get() - 1);
    }
}

/// One worker's callers.
#[derive(Default)]
pub struct Callers {
    all: RefCell<Vec<Weak<Caller>>>,
    downloads: RefCell<Vec<Weak<Tended>>>,
    is_draining: Cell<bool>,
}

impl Callers {
    pub fn sweep(&self) {
        self.all.borrow_mut().retain(|caller| caller.strong_count() > 0);
        self.tell(Wish::Close, Caller::is_overdue);
        self.downloads.borrow_mut().retain(|download| download.upgrade().inspect(|it| it.age(SWEEP)).is_some());
    }

    pub fn drain(&self) {
        self.is_draining.set(true);
        self.tell(Wish::Finish, |_| true);
    }

    fn tell(&self, wish: Wish, applies: impl Fn(&Caller) -> bool) {
        let all = self.all.borrow();
        all.iter().filter_map(Weak::upgrade).filter(|caller| applies(caller)).for_each(|caller| caller.tell(wish));
    }
}
