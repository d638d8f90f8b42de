//! The access log of an AWS Application Load Balancer.

use super::fields::Fields;
use super::values::{self, SECONDS};
use super::{LogTime, LoggedCall, ParseError, Parsed, Reported};

const CONNECTION_TYPES: [&str; 6] = ["http", "https", "h2", "grpcs", "ws", "wss"];
/// What the balancer logs when the caller leaves before the answer.
const CLIENT_CLOSED_CONNECTION: u16 = 460;

pub fn read(line: &str) -> Result<Parsed<'_>, ParseError> {
    request(line).ok_or(ParseError::Shape("a line of an Application Load Balancer's log"))
}

fn request(line: &str) -> Option<Parsed<'_>> {
    let mut fields = Fields(line);
    fields.bare().filter(|kind| CONNECTION_TYPES.contains(kind))?;
    let end = values::time(fields.bare()?).ok()?;
    // The balancer and the client.
    fields.nth(1)?;
    let has_target = fields.bare()? != "-";
    // A time is -1 if its step never ended.
    let mut seconds = || fields.bare()?.parse().ok().map(|seconds| values::length(seconds, SECONDS));
    let (before_sending, to_head, _) = (seconds()?, seconds()?, seconds()?);
    let (own_status, target_status) = (values::status(fields.bare()?).ok(), values::status(fields.bare()?).ok());
    // The bytes received and sent.
    fields.nth(1)?;
    let request = fields.quoted()?;
    // The user agent, the cipher and the TLS version come before the target group's ARN.
    let group = fields.nth(3)?.text().split_once(":targetgroup/").and_then(|(_, rest)| rest.split('/').next());
    // The trace id, the server name, the certificate and the rule come before the time of arrival. Old logs end sooner.
    let arrival = fields.nth(4).and_then(|field| values::time(field.text()).ok());
    let was_forwarded = has_target || fields.quoted().is_some_and(|actions| actions.ends_with("forward"));

    let reported = match (target_status, own_status) {
        (Some(status), _) => Reported::Status(status),
        (None, Some(CLIENT_CLOSED_CONNECTION)) if has_target => Reported::CANCELLED,
        (None, Some(502..=504)) if was_forwarded => Reported::NO_ANSWER,
        // A Lambda function has no address.
        (None, Some(status @ ..400)) if was_forwarded => Reported::Status(status),
        _ => return Some(Parsed::NoCall),
    };
    let Some(group) = group.filter(|group| !group.is_empty()) else { return Some(Parsed::NoCall) };
    let sent = arrival.map(|arrival| arrival.micros + before_sending.unwrap_or(0));
    let total = sent.map(|sent| end.micros.saturating_sub(sent)).or(to_head);
    let call = LoggedCall::new(LogTime { is_end: true, ..end }, group, reported);
    Some(Parsed::Call(LoggedCall { to_head, total, ..call }.with_request(request)))
}
