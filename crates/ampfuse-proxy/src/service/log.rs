//! What the proxy reports of each attempt, for the access log.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ampfuse::Outcome;
use http::Method;

use crate::cluster::Target;
use crate::http::ProxyRequest;

/// A longer `X-Request-Id` is cut to this many bytes.
const MAX_REQUEST_ID: usize = 200;

pub trait AttemptLog: fmt::Debug + Send + Sync {
    /// While this is false, the proxy does not spend time on making records.
    fn is_on(&self) -> bool;

    /// Runs on a worker's thread, so it must never wait.
    fn record(&self, attempt: &AttemptRecord<'_>);
}

/// An attempt that has just ended, or was refused.
#[derive(Debug)]
pub struct AttemptRecord<'a> {
    pub upstream: &'a str,
    pub method: &'a Method,
    /// With no query. For a tunnel, its `host:port`.
    pub path: &'a str,
    /// 0 when there was no answer.
    pub status: u16,
    /// `None` for a refusal.
    pub outcome: Option<Outcome>,
    /// How long the upstream took, which leaves out waits for the caller's body.
    pub duration: Duration,
    /// How long ago it began.
    pub age: Duration,
    /// Its number among the attempts of its request, from 1.
    pub attempt: u32,
    /// The `Proxy-Status` token of its error, or what went wrong in the body.
    pub cause: Option<&'static str>,
    /// The kind of fallback that answered its request.
    pub fallback: Option<&'static str>,
    pub trace_id: Option<&'a str>,
    pub request_id: Option<&'a str>,
    pub endpoint: Option<&'a str>,
    pub part: Option<&'a str>,
    /// It never reached the upstream, or was delayed, because of a drill.
    pub is_drill: bool,
}

/// The records of one request. They are held back until its answer is chosen, so that they can name a fallback.
pub(super) struct RequestLog {
    log: Arc<dyn AttemptLog>,
    method: Method,
    trace_id: Option<String>,
    request_id: Option<String>,
    attempts: Cell<u32>,
    pub fallback: Cell<Option<&'static str>>,
    /// `None` once records are no longer held back.
    held: RefCell<Option<Vec<Entry>>>,
}

/// What a record says of its own attempt.
pub(super) struct Entry {
    began: Instant,
    attempt: u32,
    upstream: String,
    path: String,
    pub endpoint: Option<String>,
    pub part: Option<String>,
    pub is_drill: bool,
    pub cause: Option<&'static str>,
    status: u16,
    outcome: Option<Outcome>,
    duration: Duration,
}

/// The record of an attempt that has not ended.
pub(super) struct PendingRecord {
    log: Rc<RequestLog>,
    pub entry: Entry,
}

impl RequestLog {
    pub fn new(log: Arc<dyn AttemptLog>, request: &ProxyRequest) -> Rc<Self> {
        let text = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
        Rc::new(Self {
            log,
            method: request.method.clone(),
            trace_id: text("traceparent").and_then(trace_id).map(str::to_ascii_lowercase),
            request_id: text("x-request-id").map(|id| id[..id.len().min(MAX_REQUEST_ID)].into()),
            attempts: Cell::new(0),
            fallback: Cell::new(None),
            held: RefCell::new(Some(Vec::new())),
        })
    }

    pub fn begin(self: &Rc<Self>, target: &Target<'_>, request: &ProxyRequest) -> Box<PendingRecord> {
        let path = match request.upstream_path() {
            _ if request.method == Method::CONNECT => target.origin().name(),
            "" => "/",
            path => path,
        };
        self.attempts.update(|attempts| attempts + 1);
        let entry = Entry {
            began: Instant::now(),
            attempt: self.attempts.get(),
            upstream: target.name().into(),
            path: path.into(),
            endpoint: None,
            part: None,
            is_drill: false,
            cause: None,
            status: 0,
            outcome: None,
            duration: Duration::ZERO,
        };
        Box::new(PendingRecord { log: self.clone(), entry })
    }

    /// Writes the records that were held back, and from now on each as its attempt ends.
    pub fn release(&self) {
        self.held.take().iter().flatten().for_each(|entry| self.write(entry));
    }

    fn write(&self, entry: &Entry) {
        self.log.record(&AttemptRecord {
            upstream: &entry.upstream,
            method: &self.method,
            path: &entry.path,
            status: entry.status,
            outcome: entry.outcome,
            duration: entry.duration,
            age: entry.began.elapsed(),
            attempt: entry.attempt,
            cause: entry.cause,
            fallback: self.fallback.get(),
            trace_id: self.trace_id.as_deref(),
            request_id: self.request_id.as_deref(),
            endpoint: entry.endpoint.as_deref(),
            part: entry.part.as_deref(),
            is_drill: entry.is_drill,
        });
    }
}

impl PendingRecord {
    /// `outcome` is `None` for a refusal.
    pub fn end(self, status: u16, outcome: Option<Outcome>, duration: Duration) {
        let entry = Entry { status, outcome, duration, ..self.entry };
        match &mut *self.log.held.borrow_mut() {
            Some(held) => held.push(entry),
            None => self.log.write(&entry),
        }
    }
}

/// The second field of a W3C `traceparent`, which is 32 hexadecimal digits that are not all zero.
fn trace_id(traceparent: &str) -> Option<&str> {
    let id = traceparent.split('-').nth(1)?;
    (id.len() == 32 && u128::from_str_radix(id, 16).is_ok_and(|id| id != 0)).then_some(id)
}
