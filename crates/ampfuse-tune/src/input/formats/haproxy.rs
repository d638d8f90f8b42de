//! HAProxy's `option httplog`.

use memchr::memchr_iter;

use super::fields::Fields;
use super::values::{self, Dates};
use super::{LogTime, LoggedCall, ParseError, Parsed, Reported, SWITCHING_PROTOCOLS, is_nameless};
use crate::call::MILLISECOND;

/// What HAProxy says of itself, its servers' health, and connections that never became requests.
const NON_REQUESTS: [&str; 17] = [
    "[NOTICE]",
    "[WARNING]",
    "[ALERT]",
    " started.",
    " stopped (",
    "Stopping ",
    "Pausing ",
    " is DOWN",
    " is UP",
    " is going DOWN",
    " was DOWN",
    "Health check for ",
    "no server available",
    "Connect from ",
    "SSL handshake failure",
    "Connection closed during ",
    "Connection error during ",
];

#[derive(Debug, Default)]
pub struct Reader(Dates);

impl Reader {
    pub fn read<'a>(&mut self, line: &'a str) -> Result<Parsed<'a>, ParseError> {
        let non_request = || is_non_request(line).then_some(Parsed::NonRequest);
        self.request(line).or_else(non_request).ok_or(ParseError::Shape("a line of HAProxy's `option httplog`"))
    }

    fn request<'a>(&mut self, line: &'a str) -> Option<Parsed<'a>> {
        let (date, rest) = line[date_at(line)?..].split_once(']')?;
        let (second, millis) = date.rsplit_once('.')?;
        let stamp = self.0.read("%d/%b/%Y:%H:%M:%S", second)?;
        let stamp = LogTime { micros: stamp.micros + u64::from(millis.parse::<u16>().ok()?) * MILLISECOND, ..stamp };

        let mut fields = Fields(rest);
        let (_frontend, (backend, server)) = (fields.bare()?, fields.bare()?.split_once('/')?);
        let mut timers = fields.bare()?.as_bytes().split(|&byte| byte == b'/').skip(3);
        let mut timer = || Some(str::from_utf8(timers.next()?).ok()?.parse::<i32>().ok()?.try_into().ok());
        let [to_head, total] = [timer()?, timer()?].map(|millis: Option<u64>| Some(millis? * MILLISECOND));
        let status = fields.bare().and_then(|word| if word == "-1" { Some(0) } else { values::status(word).ok() })?;
        // The bytes sent and two cookies come first.
        fields.nth(2)?;
        let &[cause, stage, _, _] = fields.bare()?.as_bytes() else { return None };

        let reported = match (cause, stage) {
            _ if is_nameless(backend) || server == "<STATS>" || rest.trim_ascii_end().ends_with("\"<BADREQ>\"") => None,
            // The session ended before a whole request had come, or HAProxy answered it itself.
            (_, b'R' | b'T') | (b'L', _) | (b'P', b'C') => None,
            // Once the head has come, a caller who leaves changes nothing.
            (b'C', _) if to_head.is_none() || stage == b'H' => Some(Reported::CANCELLED),
            (b'S' | b's', b'C' | b'Q') => Some(Reported::NO_CONNECTION),
            (b'S' | b's', b'H') => Some(Reported::NO_ANSWER),
            (b'S' | b's', b'D') if status != SWITCHING_PROTOCOLS => Some(Reported::BROKEN_BODY),
            _ if server.starts_with('<') => None,
            _ => Some(Reported::Status(status)),
        };
        let Some(reported) = reported else { return Some(Parsed::NoCall) };
        // The request comes last, after any captured headers.
        let request = rest.rsplit('"').nth(1).unwrap_or_default();
        Some(Parsed::Call(
            LoggedCall { to_head, total, ..LoggedCall::new(stamp, backend, reported) }.with_request(request),
        ))
    }
}

/// Passes over the brackets of a syslog prefix.
fn date_at(line: &str) -> Option<usize> {
    let bytes = line.as_bytes();
    memchr_iter(b'[', bytes).map(|at| at + 1).find(|&at| bytes.get(at + 2) == Some(&b'/'))
}

fn is_non_request(line: &str) -> bool {
    NON_REQUESTS.iter().any(|words| line.contains(words))
        || (line.contains("haproxy[") && line.contains("]: ") && !line.contains(" ["))
}
