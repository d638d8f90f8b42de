//! What HTTP/1 and HTTP/2 connections have in common: their age, the calls that they suit, and how a send can fail.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use tokio::time::Instant;

use super::addresses::{AddressHistory, AddressOrder, Peer};
use super::body::IncomingBody;
use super::destination::RequestForm;
use super::http1::Http1;
use super::http2::Http2Call;
use crate::error::ProxyError;
use crate::http::AttemptBody;

/// An older connection takes no new call, so that a name which has moved is followed.
const MAX_AGE: Duration = Duration::from_secs(60);
/// A connection that is in use at this age has its successor dialled, so that no call has to wait for that.
const REPLACE_AT: Duration = Duration::from_secs(50);

pub enum Connection {
    Http1(Box<Http1>),
    Http2(Http2Call),
}

impl Connection {
    pub fn info(&self) -> &ConnectionInfo {
        match self {
            Self::Http1(http1) => &http1.info,
            Self::Http2(call) => &call.connection.info,
        }
    }

    pub fn form(&self) -> &RequestForm {
        match self {
            Self::Http1(http1) => &http1.form,
            Self::Http2(_) => &RequestForm::Http2,
        }
    }

    /// Takes the request at once, so that the future does not carry its size.
    #[inline]
    pub fn send(
        &mut self,
        request: Request<AttemptBody>,
    ) -> impl Future<Output = Result<Response<IncomingBody>, SendError>> + use<> {
        use futures_util::future::Either::{Left, Right};
        match self {
            Self::Http1(http1) => Left(http1.send(request)),
            Self::Http2(call) => Right(call.send(request)),
        }
    }
}

/// How a connection is dialled, which is also how its successor will be.
#[derive(Clone)]
pub struct DialSettings {
    pub connect_timeout: Duration,
    /// `None` where the host has only one address, or nothing lasts from one request to the next.
    pub history: Option<Arc<AddressHistory>>,
}

pub struct ConnectionInfo {
    pub established: Instant,
    /// `None` through an egress proxy, which chooses the address itself.
    pub peer: Option<Peer>,
    pub dial: DialSettings,
    /// When it was last given a request.
    pub last_used: Cell<Option<Instant>>,
    /// When it is to be replaced. `None` if a caller has authenticated the connection itself, as with NTLM.
    replace_at: Option<Instant>,
    /// Set once its successor is being dialled, and true once that is in the pool.
    is_replaced: OnceCell<Rc<Cell<bool>>>,
}

impl ConnectionInfo {
    pub fn new(peer: Option<Peer>, dial: DialSettings, ages: bool) -> Self {
        let (established, (last_used, is_replaced)) = (Instant::now(), Default::default());
        Self { established, peer, dial, last_used, replace_at: ages.then(|| established + REPLACE_AT), is_replaced }
    }

    /// Why it takes no more calls, if that is because of its age.
    #[inline]
    pub fn retirement(&self, now: Instant) -> Option<&'static str> {
        if self.replace_at.is_none_or(|replace_at| now < replace_at) {
            None
        } else if self.is_replaced.get().is_some_and(|flag| flag.get()) {
            Some("it has been replaced")
        } else {
            (now - self.established >= MAX_AGE).then_some("it is a minute old")
        }
    }

    /// Once in its life, when it is old enough, returns the flag that its successor sets.
    #[inline]
    pub fn begin_replacement(&self, now: Instant) -> Option<Rc<Cell<bool>>> {
        let is_due = self.replace_at.is_some_and(|replace_at| now >= replace_at) && self.is_replaced.get().is_none();
        is_due.then(|| self.is_replaced.get_or_init(Rc::default).clone())
    }

    pub fn unused_for(&self, now: Instant) -> Duration {
        now - self.last_used.get().unwrap_or(self.established)
    }

    pub fn address(&self) -> Option<std::net::IpAddr> {
        self.peer.as_ref().map(|peer| peer.address)
    }
}

/// What a call asks of its connection.
pub struct Requirements {
    pub connected_since: Option<Instant>,
    pub order: AddressOrder,
    pub has_body: bool,
    /// The call has just met a stale HTTP/1 connection, so it skips the other idle ones, which may be stale too.
    pub needs_unused: bool,
}

#[derive(Debug)]
pub struct SendError {
    pub error: ProxyError,
    pub kind: SendErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendErrorKind {
    /// The connection ended with the request unwritten, or declared unprocessed by a GOAWAY (RFC 9113, 8.7).
    Unsent,
    /// The connection ended, and the upstream may have acted on the request.
    Closed,
    /// `REFUSED_STREAM`, on a connection that works.
    Refused,
    Http1Required,
    /// Any other end of this one stream.
    Reset,
}

impl SendErrorKind {
    pub fn is_unprocessed(self) -> bool {
        matches!(self, Self::Unsent | Self::Refused | Self::Http1Required)
    }
}
