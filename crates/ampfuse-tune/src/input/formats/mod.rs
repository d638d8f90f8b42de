//! The log formats. Each reads one line at a time, and borrows from it.

mod alb;
mod caddy;
mod columns;
mod decimals;
mod detect;
mod envoy;
mod error;
mod fields;
mod generic;
mod grpc;
mod haproxy;
mod json;
mod nginx;
mod table;
#[cfg(test)]
mod tests;
mod traefik;
mod values;

use std::borrow::Cow;

pub use self::columns::ColumnMapping;
pub use self::detect::{detect, head};
pub use self::error::ParseError;
use crate::call::{FailureCause, LoggedOutcome, Micros};

/// The name of the one upstream of a log that names none.
const UNNAMED_UPSTREAM: &str = "upstream";

const SWITCHING_PROTOCOLS: u16 = 101;
/// What nginx, Caddy and Traefik log when the caller leaves before the answer.
const CLIENT_CLOSED_REQUEST: u16 = 499;

/// Whether a body of this many bytes may take long to send, however soon its head came.
fn is_large(bytes: &str) -> bool {
    bytes.parse().is_ok_and(|bytes: u64| bytes >= 1 << 20)
}

/// Whether a line's place for the upstream is blank.
fn is_nameless(upstream: &str) -> bool {
    matches!(upstream.trim(), "" | "-")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// JSON Lines, such as our own access log
    #[value(aliases = ["json", "ndjson", "ampfuse", "access"])]
    Jsonl,
    /// A header and rows, with commas, semicolons or tabs
    #[value(alias = "tsv")]
    Csv,
    /// An AWS Application Load Balancer's
    Alb,
    /// Caddy's JSON
    Caddy,
    /// Envoy's or Istio's, as text or JSON
    #[value(alias = "istio")]
    Envoy,
    /// HAProxy's `option httplog`
    Haproxy,
    /// nginx's or Apache's `combined`, nginx's `main`, or ingress-nginx's
    #[value(aliases = ["ingress-nginx", "combined", "apache"])]
    Nginx,
    /// Traefik's, as text or JSON
    Traefik,
}

/// What a line says.
#[derive(Debug, PartialEq)]
pub enum Parsed<'a> {
    Call(LoggedCall<'a>),
    /// A request that never went to an upstream.
    NoCall,
    /// A line about the proxy itself, such as its start-up.
    NonRequest,
    /// A header or an empty row, which is not counted at all.
    Header,
}

#[derive(Debug, PartialEq)]
pub struct LoggedCall<'a> {
    pub time: LogTime,
    pub upstream: Cow<'a, str>,
    pub reported: Reported,
    /// The time until the head of the answer, which is what the live proxy's `timeout` covers.
    pub to_head: Option<Micros>,
    /// The time until the end of the body, or of an upgraded connection.
    pub total: Option<Micros>,
    /// The body was large or a stream, so `total` says nothing of how soon the upstream answered.
    pub is_download: bool,
    pub method: Cow<'a, str>,
    /// It may have a query, or be a whole URL.
    pub path: Cow<'a, str>,
    pub endpoint: Cow<'a, str>,
    pub part: Cow<'a, str>,
    pub caveat: Option<Caveat>,
}

impl<'a> LoggedCall<'a> {
    fn new(time: LogTime, upstream: impl Into<Cow<'a, str>>, reported: Reported) -> Self {
        let (upstream, [method, path, endpoint, part]) = (upstream.into(), Default::default());
        Self {
            time,
            upstream,
            reported,
            to_head: None,
            total: None,
            is_download: false,
            method,
            path,
            endpoint,
            part,
            caveat: None,
        }
    }

    /// Takes the method and the path from a line such as `GET /a HTTP/1.1`.
    fn with_request(self, line: &'a str) -> Self {
        let mut words = line.split(' ').map(Cow::from);
        Self { method: words.next().unwrap_or_default(), path: words.next().unwrap_or_default(), ..self }
    }

    /// The latency that the live proxy would have judged. The length of a WebSocket, a tunnel or a download is not one.
    pub fn latency(&self) -> Option<Micros> {
        let is_tunnel = match self.reported {
            Reported::Status(status) => status == SWITCHING_PROTOCOLS || (status == 200 && self.method == "CONNECT"),
            Reported::Grpc(_) | Reported::Known(_) => false,
        };
        self.to_head.or(self.total.filter(|_| !is_tunnel && !self.is_download))
    }
}

/// Something that a log leaves in doubt, of which the report warns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caveat {
    NoDuration,
    /// There is a number that may be a duration, in any unit.
    UnnamedNumber,
    /// Several fields look like times, and nothing says which is the request's.
    SeveralTimes,
    /// A field was taken for nginx's `$request_time` by its form.
    UnnamedRequestTime,
    /// A good answer was over the timeout only by a duration that includes its body.
    SlowWithBody,
    /// A duration is too long for a call.
    Overlong,
    /// `--column` gave a proxy's duration another unit than that proxy writes.
    UnitOverruled,
    NoZone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogTime {
    pub micros: Micros,
    pub has_zone: bool,
    /// It is when the call ended, and not when it began.
    pub is_end: bool,
    /// The log has no finer times than seconds.
    pub is_whole_second: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reported {
    /// The upstream's settings say what this means.
    Status(u16),
    /// A `grpc-status` under status 200, whose meaning the settings give too.
    Grpc(u16),
    Known(LoggedOutcome),
}

impl Reported {
    const CANCELLED: Self = Self::Known(LoggedOutcome::Cancelled);
    const NO_ANSWER: Self = Self::Known(LoggedOutcome::Failure(FailureCause::NoAnswer));
    const NO_CONNECTION: Self = Self::Known(LoggedOutcome::Failure(FailureCause::NoConnection));
    const BROKEN_BODY: Self = Self::Known(LoggedOutcome::Failure(FailureCause::BrokenBody));
}

#[derive(Debug)]
pub enum Reader {
    Json(json::Reader),
    Table(Box<table::Reader>),
    Alb,
    Envoy,
    Haproxy(haproxy::Reader),
    Nginx(nginx::Reader),
    Traefik(traefik::Reader),
}

impl Reader {
    pub fn read<'a>(&'a mut self, line: &'a str) -> Result<Parsed<'a>, ParseError> {
        // Files that were joined have a BOM at each seam.
        let line = line.trim_start_matches('\u{feff}');
        match self {
            Self::Json(reader) => reader.read(line),
            Self::Table(reader) => reader.read(line),
            Self::Alb => alb::read(line),
            Self::Envoy => envoy::read(line),
            Self::Haproxy(reader) => reader.read(line),
            Self::Nginx(reader) => reader.read(line),
            Self::Traefik(reader) => reader.read(line),
        }
    }
}
