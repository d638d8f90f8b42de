//! Traefik's access log, in JSON and in its extension of the common format.

use std::collections::HashMap;

use super::columns::{Cells, Column, Key, duration_key, key};
use super::fields::{Fields, begins_like, without_container};
use super::values::{self, Dates, MILLISECONDS, NANOSECONDS};
use super::{
    CLIENT_CLOSED_REQUEST, LogTime, LoggedCall, ParseError, Parsed, Reported, SWITCHING_PROTOCOLS, is_large,
    is_nameless,
};
use crate::call::LoggedOutcome;

/// The size of the body with which Traefik says that a service has no server left: "no available server" and a newline.
const NO_SERVER_BYTES: &str = "20";
const MAX_ROUTERS: usize = 10_000;

pub static KEYS: [Key; 13] = [
    key("StartUTC", Column::Time),
    key("StartLocal", Column::Time),
    key("ServiceName", Column::Upstream),
    key("BackendName", Column::Upstream),
    key("RouterName", Column::Route),
    key("DownstreamContentSize", Column::BodySize),
    key("DownstreamStatus", Column::Status),
    key("OriginStatus", Column::OriginStatus),
    duration_key("Duration", NANOSECONDS),
    key("OriginDuration", Column::HeadTime),
    key("ServiceAddr", Column::Server),
    key("RequestMethod", Column::Method),
    key("RequestPath", Column::Path),
];

/// The service behind each router. A request that reached no server names only its router.
#[derive(Debug, Default)]
pub struct Services(HashMap<String, String>);

pub fn read_json<'a>(mut cells: Cells<'a>, Services(services): &mut Services) -> Result<Parsed<'a>, ParseError> {
    let (time, whole) = (values::time(cells.text(Column::Time))?, cells.duration(Some('.'))?);
    let (sent, origin) =
        (values::status(cells.text(Column::Status))?, values::status(cells.text(Column::OriginStatus)));
    // A middleware that refuses a request leaves the origin's status at 0, or out.
    let was_forwarded = matches!(origin, Ok(1..))
        || matches!(sent, ..400 | CLIENT_CLOSED_REQUEST | 502 | 504)
        || (origin.is_err() && cells.has(Column::Server));
    let (service, router) = (cells.take(Column::Upstream).unwrap_or_default(), cells.text(Column::Route));
    let (upstream, reported) = if was_forwarded {
        if !is_nameless(&service) && services.len() < MAX_ROUTERS && !services.contains_key(router) {
            services.insert(router.into(), service.to_string());
        }
        (service, Some(reported(origin.ok().filter(|status| *status > 0).unwrap_or(sent))))
    } else {
        let by_router = || services.get(router).filter(|_| !router.is_empty()).map_or(router, String::as_str);
        let upstream = if is_nameless(&service) { by_router().to_owned().into() } else { service };
        (upstream, without_server(sent, cells.text(Column::BodySize)))
    };
    let Some(reported) = reported.filter(|_| !is_own(&upstream)) else { return Ok(Parsed::NoCall) };
    // Both durations include the body, but the origin's leaves out the time in middlewares.
    let at_origin =
        values::duration(cells.text(Column::HeadTime), NANOSECONDS, Some('.')).ok().filter(|time| *time > 0);
    let (total, is_download) = (at_origin.or(Some(whole)), is_large(cells.text(Column::BodySize)));
    let [method, path] = [Column::Method, Column::Path].map(|column| cells.take(column).unwrap_or_default());
    Ok(Parsed::Call(LoggedCall { total, is_download, method, path, ..LoggedCall::new(time, upstream, reported) }))
}

#[derive(Debug, Default)]
pub struct Reader(Dates);

impl Reader {
    pub fn read<'a>(&mut self, line: &'a str) -> Result<Parsed<'a>, ParseError> {
        let non_request = || is_non_request(line).then_some(Parsed::NonRequest);
        self.request(line).or_else(non_request).ok_or(ParseError::Shape("a line of Traefik's common log"))
    }

    /// The fields of `combined` are followed by a count of requests, the router, the server's URL and the duration.
    fn request<'a>(&mut self, line: &'a str) -> Option<Parsed<'a>> {
        let (date, mut fields) = Fields::after_date(line)?;
        let time = LogTime { is_whole_second: true, ..self.0.read("%d/%b/%Y:%H:%M:%S %z", date)? };
        let (request, status) = (fields.quoted()?, fields.bare()?);
        let size = fields.bare()?;
        fields.nth(2)?;
        let (router, server) = (fields.next()?.text(), fields.next()?.text());
        let total = values::length(fields.bare()?.strip_suffix("ms")?.parse().ok()?, MILLISECONDS);
        let reported = match values::status(status) {
            Ok(status) if is_nameless(server) => without_server(status, size),
            Ok(status) => Some(reported(status)),
            Err(_) if status == "-" => None,
            Err(_) => return None,
        };
        let Some(reported) = reported.filter(|_| !is_own(router)) else { return Some(Parsed::NoCall) };
        let call = LoggedCall { total, is_download: is_large(size), ..LoggedCall::new(time, router, reported) };
        Some(Parsed::Call(call.with_request(request)))
    }
}

/// Whether no service took the request, or one such as Traefik's dashboard did.
fn is_own(name: &str) -> bool {
    is_nameless(name) || name.ends_with("@internal")
}

/// What an answer that Traefik made itself says of the service. Any 503 but that for no server is its breaker's.
fn without_server(status: u16, size: &str) -> Option<Reported> {
    let refused = Reported::Known(LoggedOutcome::Refused);
    (status == 503).then_some(if size == NO_SERVER_BYTES { Reported::NO_CONNECTION } else { refused })
}

fn reported(status: u16) -> Reported {
    match status {
        // Traefik does not see the status of an upgraded connection. A call with no answer has 502 or 504.
        0 => Reported::Status(SWITCHING_PROTOCOLS),
        CLIENT_CLOSED_REQUEST => Reported::CANCELLED,
        _ => Reported::Status(status),
    }
}

/// Traefik's own log, with or without its colours.
pub fn is_non_request(line: &str) -> bool {
    let line = without_container(line).trim_start_matches("\x1b[90m");
    let has_level =
        || line.split(' ').nth(1).is_some_and(|word| ["DBG", "INF", "WRN", "ERR"].iter().any(|it| word.contains(it)));
    begins_like(line, "time=\"9999-99-99T") || (begins_like(line, "9999-99-99T99:99:99") && has_level())
}
