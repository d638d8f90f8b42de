//! Envoy's access log and Istio's, as text or JSON. Istio's text has more fields between the same ones.

use ampfuse_config::canonical_host;

use super::columns::{Cells, Column, Key, duration_key, key};
use super::fields::{Field, Fields, begins_like, without_container};
use super::values::{self, MILLISECONDS};
use super::{
    LoggedCall, ParseError, Parsed, Reported, SWITCHING_PROTOCOLS, UNNAMED_UPSTREAM, grpc, is_large, is_nameless,
};
use crate::call::{FailureCause, LoggedOutcome, Micros};

/// The flags of requests that Envoy refused itself: by its breaker, a missing route or cluster, a rate limit,
/// authorization, overload, a bad request or a failed health check.
const OWN_REFUSALS: [&str; 12] = ["UO", "NR", "NC", "NFCF", "RL", "RLSE", "UAEX", "OM", "DO", "DPE", "IH", "LH"];
/// No healthy host, a connection that failed, and a name that was not found.
const NO_CONNECTION: [&str; 3] = ["UH", "UF", "DF"];
/// The upstream closed the connection, reset the stream, or broke the protocol.
const BROKEN_OFF: [&str; 3] = ["UC", "UR", "UPE"];
const TIMED_OUT: &str = "UT";
const OUT_OF_RETRIES: &str = "URX";

/// Envoy has no default JSON format. These are Istio's keys, and those of Envoy Gateway where they differ.
pub static KEYS: [Key; 17] = [
    key("start_time", Column::Time),
    key("timestamp", Column::Time),
    key("time", Column::Time),
    key("authority", Column::Upstream),
    key(":authority", Column::Upstream),
    key("upstream_cluster", Column::Route),
    key("response_code", Column::Status),
    key("grpc_status", Column::GrpcStatus),
    key("response_flags", Column::Cause),
    duration_key("duration", MILLISECONDS),
    key("upstream_service_time", Column::HeadTime),
    key("x-envoy-upstream-service-time", Column::HeadTime),
    key("bytes_sent", Column::BodySize),
    key("upstream_host", Column::Server),
    key("method", Column::Method),
    key("path", Column::Path),
    key("x-envoy-origin-path", Column::Path),
];

pub fn read(line: &str) -> Result<Parsed<'_>, ParseError> {
    let non_request = || is_non_request(line).then_some(Parsed::NonRequest);
    request(line).or_else(non_request).ok_or(ParseError::Shape("a line of Envoy's or Istio's default log"))
}

pub fn read_json(mut cells: Cells<'_>) -> Result<Parsed<'_>, ParseError> {
    let time = values::time(cells.text(Column::Time))?;
    let upstream =
        cells.take(Column::Upstream).or_else(|| cells.take(Column::Route)).unwrap_or(UNNAMED_UPSTREAM.into());
    if is_nameless(&upstream) {
        return Ok(Parsed::NoCall);
    }
    let (status, flags) = (values::status(cells.text(Column::Status))?, cells.text(Column::Cause));
    let (to_head, is_download) = (milliseconds(cells.text(Column::HeadTime)), is_large(cells.text(Column::BodySize)));
    // Envoy writes `Unknown` for a plain HTTP answer, and for a stream that its caller left, so that code says nothing.
    let grpc_code = grpc::code(cells.text(Column::GrpcStatus)).filter(|code| *code != grpc::UNKNOWN);
    let Some(reported) = reported(status, flags, to_head.is_some() || is_download, grpc_code) else {
        return Ok(Parsed::NoCall);
    };
    let total = Some(cells.duration(Some('.'))?);
    let [method, path] = [Column::Method, Column::Path].map(|column| cells.take(column).unwrap_or_default());
    let call = LoggedCall::new(time, canonical_host(&upstream).into_owned(), reported);
    Ok(Parsed::Call(LoggedCall { to_head, total, is_download, method, path, ..call }))
}

fn request(line: &str) -> Option<Parsed<'_>> {
    let (date, mut fields) = Fields::after_date(line)?;
    let (time, request) = (values::time(date).ok()?, fields.quoted()?);
    let (status, flags) = (values::status(fields.bare()?).ok()?, fields.bare()?);
    let (sent, duration) = bytes_sent_and_duration(&mut fields)?;
    let (is_download, total) = (is_large(sent), milliseconds(duration));
    let to_head = milliseconds(fields.next()?.text());
    let reported = reported(status, flags, to_head.is_some() || is_download, None);
    // X-Forwarded-For, the user agent and the request's id come first.
    fields.nth(2)?;
    let upstream = canonical_host(fields.quoted()?);
    let Some(reported) = reported.filter(|_| !is_nameless(&upstream)) else { return Some(Parsed::NoCall) };
    let call = LoggedCall { to_head, total, is_download, ..LoggedCall::new(time, upstream, reported) };
    Some(Parsed::Call(call.with_request(request)))
}

fn milliseconds(text: &str) -> Option<Micros> {
    values::length(text.parse().ok()?, MILLISECONDS)
}

/// `None` if Envoy refused the request itself. `was_answered` means that the line shows an answer from the upstream.
fn reported(status: u16, flags: &str, was_answered: bool, grpc_code: Option<u16>) -> Option<Reported> {
    let has = |wanted: &[&str]| flags != "-" && flags.split(',').any(|flag| wanted.contains(&flag));
    // Envoy gives its own failures status 200 if the request is gRPC.
    let may_be_own_failure = matches!(status, 0 | 500..) || (status == 200 && !was_answered);
    Some(match status {
        _ if has(&OWN_REFUSALS) => return None,
        _ if may_be_own_failure && has(&NO_CONNECTION) => Reported::NO_CONNECTION,
        _ if may_be_own_failure && (has(&BROKEN_OFF) || has(&[TIMED_OUT])) => Reported::NO_ANSWER,
        // Envoy answers every failure, so it sent no status only if the caller had left.
        0 => Reported::CANCELLED,
        // Either side may end an upgraded connection as it likes.
        _ if status != SWITCHING_PROTOCOLS && has(&BROKEN_OFF) => Reported::BROKEN_BODY,
        // Only a gRPC error is retried under status 200.
        200 if grpc_code.is_none() && has(&[OUT_OF_RETRIES]) => {
            Reported::Known(LoggedOutcome::Failure(FailureCause::Other))
        }
        200 => grpc_code.map_or(Reported::Status(status), Reported::Grpc),
        _ => Reported::Status(status),
    })
}

/// The bytes received, the bytes sent and the duration are the first three numbers in a row, in every version.
fn bytes_sent_and_duration<'a>(fields: &mut Fields<'a>) -> Option<(&'a str, &'a str)> {
    let (mut run, mut previous) = (0, "");
    fields.find_map(|field| {
        run = if matches!(field, Field::Bare(word) if word.parse::<u64>().is_ok()) { run + 1 } else { 0 };
        let sent = std::mem::replace(&mut previous, field.text());
        (run == 3).then_some((sent, field.text()))
    })
}

/// Envoy's own log, or that of Istio's agent.
pub fn is_non_request(line: &str) -> bool {
    let line = without_container(line);
    (begins_like(line, "[9999-99-99 99:99:99") && line.contains("]["))
        || (begins_like(line, "9999-99-99T99:99:99") && line.contains("Z\t"))
}
