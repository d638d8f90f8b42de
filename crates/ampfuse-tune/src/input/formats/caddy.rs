//! Caddy's JSON access log. Its `ts` is the end of a request, and its `duration` is in seconds.

use std::borrow::Cow;

use ampfuse_config::{canonical_host, duration};
use serde::Deserialize;

use super::columns::{Cells, Column, Key, duration_key, key};
use super::values::{self, SECONDS};
use super::{
    CLIENT_CLOSED_REQUEST, LogTime, LoggedCall, ParseError, Parsed, Reported, UNNAMED_UPSTREAM, is_large, is_nameless,
};
use crate::call::micros;

pub static KEYS: [Key; 7] = [
    key("ts", Column::Time),
    key("status", Column::Status),
    duration_key("duration", SECONDS),
    key("size", Column::BodySize),
    key("request", Column::Request),
    key("resp_headers", Column::ResponseHeaders),
    key("logger", Column::Logger),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    host: Option<String>,
    method: String,
    uri: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ResponseHeaders<'a> {
    server: Vec<Cow<'a, str>>,
    date: Vec<Cow<'a, str>>,
    via: Vec<Cow<'a, str>>,
    #[serde(rename = "Content-Type")]
    content_type: Vec<Cow<'a, str>>,
}

impl ResponseHeaders<'_> {
    /// Caddy logs the headers before it adds a `Date` of its own, so one that is logged came from the upstream.
    fn are_caddys_own(&self) -> bool {
        self.server == ["Caddy"] && self.date.is_empty() && self.via.is_empty()
    }
}

/// Other programs that log with zap have the same keys, but no logger of Caddy's or request as an object.
pub fn is_request(cells: &Cells<'_>) -> bool {
    let is_caddys = !cells.has(Column::Logger) || cells.text(Column::Logger).starts_with("http.log.access");
    is_caddys && cells.text(Column::Request).starts_with('{')
}

pub fn read(mut cells: Cells<'_>) -> Result<Parsed<'_>, ParseError> {
    // A failed request is also in `http.log.error`, with the same keys.
    if !is_request(&cells) {
        return Ok(Parsed::NonRequest);
    }
    let time = LogTime { is_end: true, ..values::time(cells.text(Column::Time))? };
    // `duration_format string` writes it as in `3.5ms`.
    let total = cells.duration(Some('.'));
    let total = total.or_else(|error| duration::parse(cells.text(Column::Duration)).map(micros).map_err(|_| error))?;
    let Request { host, method, uri } =
        serde_json::from_str(cells.text(Column::Request)).map_err(|_| ParseError::Shape("a line of Caddy's log"))?;
    let headers: ResponseHeaders<'_> = serde_json::from_str(cells.text(Column::ResponseHeaders)).unwrap_or_default();
    let reported = match values::status(cells.text(Column::Status))? {
        0 | CLIENT_CLOSED_REQUEST => Reported::CANCELLED,
        400..500 if headers.are_caddys_own() => return Ok(Parsed::NoCall),
        502..=504 if headers.are_caddys_own() => Reported::NO_ANSWER,
        status => Reported::Status(status),
    };
    let is_stream = headers.content_type.iter().any(|kind| kind.starts_with("text/event-stream"));
    let is_download = is_stream || is_large(cells.text(Column::BodySize));
    let upstream = cells.take(Column::Upstream).or(host.map(|host| canonical_host(&host).into_owned().into()));
    let upstream = upstream.unwrap_or(UNNAMED_UPSTREAM.into());
    if is_nameless(&upstream) {
        return Ok(Parsed::NoCall);
    }
    let (total, method, path) = (Some(total), method.into(), uri.into());
    Ok(Parsed::Call(LoggedCall { is_download, total, method, path, ..LoggedCall::new(time, upstream, reported) }))
}
