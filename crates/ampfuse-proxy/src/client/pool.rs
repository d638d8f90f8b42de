//! Connections that can stand in for one another, and a call's use of one.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use http::HeaderValue;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::Instant;
use tracing::debug;

use super::Origin;
use super::connection::{Connection, ConnectionInfo, Requirements};
use super::http1::Http1;
use super::http2::{Http2, Http2Call};
use crate::http::ReplayBody;
use crate::net::{Alpn, clock};

const MAX_IDLE_PER_POOL: usize = 512;
const MAX_IDLE_PER_WORKER: usize = 8_192;
/// An HTTP/1 connection that has had no call for this long gives its buffers back.
const PARK_AFTER: Duration = Duration::from_secs(2);
/// An HTTP/2 connection that has had no call for this long is closed, if an earlier one has room.
const CLOSE_SPARE_AFTER: Duration = Duration::from_secs(10);
/// A pool that has had a call this lately keeps one connection ready.
const KEEP_WARM_FOR: Duration = Duration::from_secs(30);

pub struct Pool {
    pub origin: Origin,
    pub alpn: Alpn,
    /// The caller's connection that alone may use this pool.
    pub owner: Option<Weak<dyn Any>>,
    /// Whether the latest connection spoke HTTP/2. Calls then share a dial, since one connection serves all.
    pub multiplexes: Cell<bool>,
    /// For how long an HTTP/1 connection may stay idle, if the upstream has said.
    pub idle_limit: Cell<Option<Duration>>,
    pub waiters: Waiters,
    /// The latest is used first, so that a quiet spell lets the others age out.
    #[expect(clippy::vec_box, reason = "a connection moves in and out on every call")]
    idle: RefCell<Vec<Box<Http1>>>,
    /// The first that has room is used, so that the others fall idle.
    multiplexed: RefCell<Vec<Rc<Http2>>>,
    /// Idle HTTP/1 connections in all of the worker's pools.
    idle_in_worker: Rc<Cell<usize>>,
    host: RefCell<HeaderValue>,
}

/// The calls that found no free connection in a pool.
#[derive(Default)]
pub struct Waiters {
    pub count: Cell<usize>,
    /// Dials that one of them began and still waits for.
    pub dials: Cell<usize>,
    pub connection_freed: Notify,
    pub dial_ended: Notify,
}

impl Pool {
    pub fn new(
        origin: &Origin,
        alpn: Alpn,
        owner: Option<Weak<dyn Any>>,
        idle_in_worker: &Rc<Cell<usize>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            origin: origin.clone(),
            alpn,
            owner,
            multiplexes: Cell::new(origin.is_cleartext_http2(alpn)),
            idle_limit: Cell::default(),
            waiters: Waiters::default(),
            idle: RefCell::default(),
            multiplexed: RefCell::default(),
            idle_in_worker: idle_in_worker.clone(),
            host: HeaderValue::from_static("").into(),
        })
    }

    /// A free connection that suits the call. The others are left for calls that ask less.
    #[inline]
    pub fn take(self: &Rc<Self>, now: Instant, needs: &Requirements) -> Option<Pooled> {
        // A connection that a caller has authenticated is used however old it is, since a new one would not be
        // authenticated.
        let is_recent = |info: &ConnectionInfo| Some(info.established) >= needs.connected_since || self.owner.is_some();
        let is_best = |info: &ConnectionInfo| info.peer.as_ref().is_none_or(|peer| needs.order.accepts(peer));
        let connection = self.find(now, needs, &|info| is_recent(info) && is_best(info));
        // Only a trial is worth a dial for the sake of a better address.
        let second_best = || if needs.order.is_trial() { None } else { self.find(now, needs, &is_recent) };
        connection.or_else(second_best).map(|connection| self.lend(connection, false))
    }

    #[inline]
    fn find(&self, now: Instant, needs: &Requirements, suits: &dyn Fn(&ConnectionInfo) -> bool) -> Option<Connection> {
        let mut idle = self.idle.borrow_mut();
        while let Some(index) = idle.iter().rposition(|http1| !needs.needs_unused && suits(&http1.info)) {
            let mut http1 = idle.remove(index);
            self.idle_in_worker.update(|count| count - 1);
            if self.keeps(http1.retirement(now)) {
                return Some(Connection::Http1(http1));
            }
        }
        let mut multiplexed = self.multiplexed.borrow_mut();
        while let Some(index) = multiplexed.iter().position(|it| it.has_room(needs.has_body) && suits(&it.info)) {
            if self.keeps(multiplexed[index].retirement(now)) {
                return Some(Connection::Http2(Http2Call::new(multiplexed[index].clone())));
            }
            multiplexed.remove(index);
        }
        None
    }

    /// Takes in a new connection, and lends it to the call that dialled it.
    pub fn adopt(self: &Rc<Self>, connection: Connection) -> Pooled {
        self.multiplexes.set(matches!(connection, Connection::Http2(_)));
        if let Connection::Http2(call) = &connection {
            self.multiplexed.borrow_mut().push(call.connection.clone());
            self.waiters.connection_freed.notify_waiters();
        }
        self.lend(connection, true)
    }

    /// An HTTP/2 connection that will take calls again as soon as the upstream has answered a check.
    pub fn suspect(&self) -> Option<Rc<Http2>> {
        self.multiplexed.borrow().iter().find(|http2| http2.is_suspect()).cloned()
    }

    /// This worker's copy of a `Host` value. Cloning the original would write to a count that all the workers share.
    #[inline]
    pub fn local_copy(&self, host: &HeaderValue) -> HeaderValue {
        let mut copy = self.host.borrow_mut();
        if *copy != *host {
            *copy = HeaderValue::from_bytes(host.as_bytes()).unwrap_or_else(|_| host.clone());
        }
        copy.clone()
    }

    /// `keep_warm` is shown the connection that the next call would use, if calls have been coming.
    pub fn sweep(self: &Rc<Self>, now: Instant, keep_warm: impl Fn(&Rc<Self>, &ConnectionInfo)) {
        self.retain_idle(|http1| {
            if http1.info.unused_for(now) >= PARK_AFTER && http1.is_ready() {
                http1.park();
            }
            http1.retirement(now)
        });
        let mut has_first = false;
        self.multiplexed.borrow_mut().retain(|http2| {
            let is_spare = has_first && http2.is_idle() && http2.info.unused_for(now) >= CLOSE_SPARE_AFTER;
            let is_kept = self.keeps(http2.retirement(now).or(is_spare.then_some("another serves all the calls")));
            has_first |= is_kept && http2.has_room(true);
            is_kept
        });
        let (idle, multiplexed) = (self.idle.borrow(), self.multiplexed.borrow());
        let next = idle.last().map(|http1| &http1.info).or(multiplexed.first().map(|http2| &http2.info));
        if let Some(info) = next.filter(|info| info.last_used.get().is_some_and(|used| now - used < KEEP_WARM_FOR)) {
            keep_warm(self, info);
        }
    }

    /// Whether it has no connection, and no call or dial that could give it one.
    pub fn is_unused(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) == 1 && self.idle.borrow().is_empty() && self.multiplexed.borrow().is_empty()
    }

    pub fn close_idle(&self, why: &'static str) {
        self.retain_idle(|_| Some(why));
        self.multiplexed.borrow_mut().retain(|http2| self.keeps(http2.is_idle().then_some(why)));
    }

    fn lend(self: &Rc<Self>, connection: Connection, is_new: bool) -> Pooled {
        Pooled { pool: self.clone(), connection: Some(connection), is_new }
    }

    #[inline]
    fn give_back(&self, mut http1: Box<Http1>) {
        if !self.keeps((!http1.is_ready()).then_some("its call was cut short, or the upstream asked to close it")) {
            return;
        }
        http1.idle_until = self.idle_limit.get().map(|limit| Instant::now() + limit);
        let mut idle = self.idle.borrow_mut();
        idle.push(http1);
        let is_full = idle.len() > MAX_IDLE_PER_POOL || self.idle_in_worker.get() >= MAX_IDLE_PER_WORKER;
        if self.keeps(is_full.then_some("too many are idle")) {
            self.idle_in_worker.update(|count| count + 1);
        } else {
            idle.remove(0);
        }
    }

    fn retain_idle(&self, mut retirement: impl FnMut(&mut Http1) -> Option<&'static str>) {
        let mut idle = self.idle.borrow_mut();
        let before = idle.len();
        idle.retain_mut(|http1| self.keeps(retirement(http1)));
        self.idle_in_worker.update(|count| count + idle.len() - before);
    }

    /// Says whether a connection stays, and logs the reason if it does not.
    #[inline]
    fn keeps(&self, retirement: Option<&'static str>) -> bool {
        retirement.inspect(|why| debug!(origin = self.origin.name(), "Connection retired: {why}.")).is_none()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close_idle("the caller that signed in on it has gone");
    }
}

/// A call's use of a connection. Dropping it gives the connection back, if it is fit for another call.
pub struct Pooled {
    pool: Rc<Pool>,
    connection: Option<Connection>,
    /// It was dialled for this call, and so cannot have gone stale.
    pub is_new: bool,
}

impl Pooled {
    #[inline]
    pub fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("only a drop takes the connection")
    }

    #[inline]
    pub fn note_whole_answer(&mut self) {
        if let Connection::Http2(call) = self.connection() {
            call.is_awaiting_answer = false;
        }
    }

    /// Keeps the connection for as long as `upload` goes on moving over it, with no pause of `idle_timeout`.
    #[inline]
    pub fn release_after(mut self, upload: &ReplayBody, idle_timeout: Duration) {
        let is_sending = match self.connection() {
            Connection::Http1(http1) => http1.is_sending(),
            Connection::Http2(_) => upload.is_held(),
        };
        if !is_sending {
            return;
        }
        let (upload, mut before) = (upload.clone(), None);
        spawn_local(async move {
            while before.replace(upload.bytes_read()) != Some(upload.bytes_read())
                && clock::timeout(idle_timeout, self.sent(&upload)).await.is_none()
            {}
        });
    }

    async fn sent(&mut self, upload: &ReplayBody) {
        match self.connection() {
            Connection::Http1(http1) => http1.sent().await,
            Connection::Http2(_) => upload.released().await,
        }
    }

    /// Has an HTTP/2 connection take no new call.
    pub fn retire(&self, why: &'static str) {
        if let Some(Connection::Http2(Http2Call { connection, .. })) = &self.connection {
            self.pool.multiplexed.borrow_mut().retain(|it| self.pool.keeps(Rc::ptr_eq(it, connection).then_some(why)));
        }
    }
}

impl Drop for Pooled {
    #[inline]
    fn drop(&mut self) {
        if let Some(Connection::Http1(http1)) = self.connection.take() {
            self.pool.give_back(http1);
        }
        if self.pool.waiters.count.get() > 0 {
            self.pool.waiters.connection_freed.notify_one();
        }
    }
}
