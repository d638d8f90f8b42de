//! One worker's connections that are free for a call, by origin.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use super::Origin;
use super::link::{Link, Multiplexed, Single};
use crate::proxy::message::Source;

const MAX_IDLE_PER_ORIGIN: usize = 512;
const MAX_IDLE: usize = 2_048;

#[derive(Default)]
pub struct Pools {
    by_origin: RefCell<HashMap<Origin, Rc<Pool>>>,
    /// Idle HTTP/1 connections in all of them.
    idle: Rc<Cell<usize>>,
}

pub struct Pool {
    /// The latest is used first, so that a quiet spell lets the others age out.
    #[expect(clippy::vec_box, reason = "a connection moves in and out on every call")]
    singles: RefCell<Vec<Box<Single>>>,
    multiplexed: RefCell<Vec<Rc<Multiplexed>>>,
    /// Whether the latest connection spoke HTTP/2. Calls then take turns to dial, since one connection serves all.
    pub multiplexes: Cell<bool>,
    pub dialling: Mutex<()>,
    idle_in_all: Rc<Cell<usize>>,
}

impl Pools {
    pub fn of(&self, origin: &Origin) -> Rc<Pool> {
        let mut pools = self.by_origin.borrow_mut();
        if let Some(pool) = pools.get(origin) {
            return pool.clone();
        }
        let (singles, multiplexed, dialling) = Default::default();
        let (multiplexes, idle_in_all) = (Cell::new(origin.transport.http2 && !origin.is_secure), self.idle.clone());
        let pool = Rc::new(Pool { singles, multiplexed, multiplexes, dialling, idle_in_all });
        pools.insert(origin.clone(), pool.clone());
        pool
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        self.by_origin.borrow_mut().retain(|_, pool| {
            pool.keep_singles(|single| single.birth.is_fresh(now) && !single.sender.is_closed());
            pool.multiplexed.borrow_mut().retain(|shared| shared.birth.is_fresh(now) && !shared.sender.is_closed());
            Rc::strong_count(pool) > 1 || !pool.singles.borrow().is_empty() || !pool.multiplexed.borrow().is_empty()
        });
    }

    pub fn close_idle(&self) {
        self.by_origin.borrow().values().for_each(|pool| pool.empty());
    }
}

impl Pool {
    pub fn take(self: &Rc<Self>, now: Instant) -> Option<Lease> {
        while let Some(single) = self.singles.borrow_mut().pop() {
            self.idle_in_all.update(|idle| idle - 1);
            if single.birth.is_fresh(now) && single.sender.is_ready() {
                return Some(self.lend(Link::Http1(single)));
            }
        }
        // The pool holds one reference, and each call another.
        let has_room = |shared: &&Rc<Multiplexed>| Rc::strong_count(shared) <= shared.max_streams.get();
        let multiplexed = self.multiplexed.borrow();
        let mut usable = multiplexed.iter().filter(|shared| shared.birth.is_fresh(now) && !shared.sender.is_closed());
        usable.find(has_room).map(|shared| self.lend(Link::Http2(shared.clone())))
    }

    /// Takes in a new connection, and lends it to the call that dialled it.
    pub fn adopt(self: &Rc<Self>, link: Link) -> Lease {
        self.multiplexes.set(matches!(link, Link::Http2(_)));
        if let Link::Http2(shared) = &link {
            self.multiplexed.borrow_mut().push(shared.clone());
        }
        self.lend(link)
    }

    pub fn empty(&self) {
        self.keep_singles(|_| false);
        self.multiplexed.borrow_mut().clear();
    }

    fn lend(self: &Rc<Self>, link: Link) -> Lease {
        let answers_before = if let Link::Http2(shared) = &link { shared.answers.get() } else { 0 };
        Lease { pool: self.clone(), link: Some(link), answers_before }
    }

    fn keep_singles(&self, keep: impl Fn(&Single) -> bool) {
        let mut singles = self.singles.borrow_mut();
        let before = singles.len();
        singles.retain(|single| keep(single));
        self.idle_in_all.update(|idle| idle + singles.len() - before);
    }
}

/// A call's use of a connection. Dropping it gives the connection back, if it is fit for another call.
pub struct Lease {
    pool: Rc<Pool>,
    link: Option<Link>,
    answers_before: u64,
}

impl Lease {
    pub fn link(&mut self) -> &mut Link {
        self.link.as_mut().expect("only a drop takes the link")
    }

    pub fn note_answer(&self) {
        if let Some(Link::Http2(shared)) = &self.link {
            shared.answers.update(|answers| answers + 1);
        }
    }

    /// Keeps the connection for as long as `upload` goes on moving over it, with no pause of `patience`.
    pub fn end_after(mut self, upload: &Source, patience: Duration) {
        let is_sending = match self.link() {
            Link::Http1(single) => !single.sender.is_ready() && !single.sender.is_closed(),
            Link::Http2(_) => upload.is_held(),
        };
        if !is_sending {
            return;
        }
        let (upload, mut before) = (upload.clone(), None);
        spawn_local(async move {
            while before.replace(upload.bytes_read()) != Some(upload.bytes_read()) {
                if timeout(patience, self.sent(&upload)).await.is_ok() {
                    return;
                }
            }
            if let Link::Http2(shared) = self.link() {
                shared.is_clogged.set(true);
                self.retire();
            }
        });
    }

    async fn sent(&mut self, upload: &Source) {
        match self.link() {
            Link::Http1(single) => _ = single.sender.ready().await,
            Link::Http2(_) => upload.released().await,
        }
    }

    pub fn is_multiplexed(&self) -> bool {
        matches!(self.link, Some(Link::Http2(_)))
    }

    /// The connection takes no new call.
    pub fn retire(&self) {
        if let Some(Link::Http2(shared)) = &self.link {
            self.pool.multiplexed.borrow_mut().retain(|other| !Rc::ptr_eq(other, shared));
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // It has answered nobody since this call began, so it may have died without a word.
        if matches!(&self.link, Some(Link::Http2(shared)) if shared.answers.get() == self.answers_before) {
            self.retire();
        }
        let Pool { singles, idle_in_all, .. } = &*self.pool;
        if let Some(Link::Http1(single)) = self.link.take()
            && single.sender.is_ready()
            && singles.borrow().len() < MAX_IDLE_PER_ORIGIN
            && idle_in_all.get() < MAX_IDLE
        {
            singles.borrow_mut().push(single);
            idle_in_all.update(|idle| idle + 1);
        }
    }
}
