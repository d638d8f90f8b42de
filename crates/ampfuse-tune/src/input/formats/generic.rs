//! Our own access log, and any JSON Lines or CSV with its columns.

use super::columns::{Cells, Column};
use super::{LoggedCall, ParseError, Parsed, Reported, SWITCHING_PROTOCOLS, UNNAMED_UPSTREAM, is_nameless, values};
use crate::call::{FailureCause, LoggedOutcome};

/// How the `cause` of a call begins if no connection was made. They are error types of `Proxy-Status`.
const CONNECT_FAILURES: [&str; 5] = ["connection_refused", "connection_timeout", "destination_", "dns_", "tls_"];

pub fn read(mut cells: Cells<'_>, decimal_mark: Option<char>) -> Result<Parsed<'_>, ParseError> {
    let time = values::time(cells.text(Column::Time))?;
    let upstream = cells.take(Column::Upstream).unwrap_or(UNNAMED_UPSTREAM.into());
    let is_drill = !["", "-", "0", "false"].iter().any(|no| cells.text(Column::Drill).eq_ignore_ascii_case(no));
    if is_drill || is_nameless(&upstream) {
        return Ok(Parsed::NoCall);
    }
    let (reported, duration) = if cells.text(Column::Outcome).eq_ignore_ascii_case("refused") {
        (Reported::Known(LoggedOutcome::Refused), 0)
    } else {
        (reported(&cells)?, cells.duration(decimal_mark)?)
    };
    // Other programs log an upgraded connection when it closes.
    let to_head = (reported != Reported::Status(SWITCHING_PROTOCOLS)).then_some(duration);
    let [method, path, endpoint, part] = [Column::Method, Column::Path, Column::Endpoint, Column::Part]
        .map(|column| cells.take(column).unwrap_or_default());
    let mut call =
        LoggedCall { to_head, total: Some(duration), method, path, part, ..LoggedCall::new(time, upstream, reported) };
    // In many programs' logs, an `endpoint` is a path.
    let is_path = endpoint.starts_with('/') || endpoint.contains(" /");
    if !is_path {
        call.endpoint = endpoint;
    }
    Ok(Parsed::Call(call))
}

fn reported(cells: &Cells<'_>) -> Result<Reported, ParseError> {
    let status = values::status(cells.text(Column::Status))?;
    let outcome_is = |word| cells.text(Column::Outcome).eq_ignore_ascii_case(word);
    let has_failed = outcome_is("failure") || outcome_is("timeout");
    Ok(if has_failed && CONNECT_FAILURES.iter().any(|start| cells.text(Column::Cause).starts_with(start)) {
        Reported::NO_CONNECTION
    } else if outcome_is("success") {
        Reported::Known(LoggedOutcome::Success)
    } else if outcome_is("failure") {
        Reported::Known(LoggedOutcome::Failure(FailureCause::of(status)))
    } else if outcome_is("ignored") {
        Reported::Known(LoggedOutcome::Ignored)
    } else if outcome_is("timeout") && (status == 0 || cells.text(Column::Cause) == "body_timeout") {
        Reported::Known(LoggedOutcome::Timeout)
    } else {
        // A timeout with a status was a late answer, which the replayed policy may find in time.
        Reported::Status(status)
    })
}
