//! HAProxy's `option httplog`.

use memchr::memchr_iter;

use super::fields::Fields;
use super::values::{self, Dates};
use super::{Entry, Flaw, Reading, Stamp, Verdict, is_nameless};
use crate::tuning::call::{Ending, Fault, MILLISECOND};

/// What HAProxy says of itself, its servers' health, and connections that never became requests.
const CHATTER: [&str; 17] = [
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
    pub fn read<'a>(&mut self, line: &'a str) -> Result<Reading<'a>, Flaw> {
        let chatter = || is_chatter(line).then_some(Reading::Chatter);
        self.request(line).or_else(chatter).ok_or(Flaw::Shape("a line of HAProxy's `option httplog`"))
    }

    fn request<'a>(&mut self, line: &'a str) -> Option<Reading<'a>> {
        let (date, rest) = line[date_at(line)?..].split_once(']')?;
        let (second, millis) = date.rsplit_once('.')?;
        let stamp = self.0.read("%d/%b/%Y:%H:%M:%S", second)?;
        let stamp = Stamp { micros: stamp.micros + u64::from(millis.parse::<u16>().ok()?) * MILLISECOND, ..stamp };

        let mut fields = Fields(rest);
        let (_frontend, (backend, server)) = (fields.bare()?, fields.bare()?.split_once('/')?);
        let mut timers = fields.bare()?.as_bytes().split(|&byte| byte == b'/').skip(3);
        let (response, total) = (timers.next()?, timers.next()?);
        let millis: u32 = str::from_utf8(if response == b"-1" { total } else { response }).ok()?.parse().ok()?;
        let status = fields.bare().and_then(|word| if word == "-1" { Some(0) } else { values::status(word).ok() })?;
        // The bytes sent and two cookies come first.
        fields.nth(2)?;
        let &[cause, stage, _, _] = fields.bare()?.as_bytes() else { return None };

        let verdict = match (cause, stage) {
            _ if is_nameless(backend) || server == "<STATS>" || rest.trim_ascii_end().ends_with("\"<BADREQ>\"") => None,
            // Before a whole request had come, or an answer that it made itself.
            (_, b'R' | b'T') | (b'L', _) | (b'P', b'C') => None,
            (b'C', _) => Some(Verdict::Known(Ending::HangUp)),
            (b'S' | b's', b'C' | b'Q' | b'H') => Some(Verdict::Known(Ending::Failure(Fault::NoAnswer))),
            _ if server.starts_with('<') => None,
            _ => Some(Verdict::Status(status)),
        };
        let duration = Some(u64::from(millis) * MILLISECOND);
        let call = |verdict| Reading::Call(Entry { stamp, duration, upstream: backend.into(), verdict });
        Some(verdict.map_or(Reading::NoCall, call))
    }
}

/// Passes over the brackets of a syslog prefix.
fn date_at(line: &str) -> Option<usize> {
    let bytes = line.as_bytes();
    memchr_iter(b'[', bytes).map(|at| at + 1).find(|&at| bytes.get(at + 2) == Some(&b'/'))
}

fn is_chatter(line: &str) -> bool {
    CHATTER.iter().any(|words| line.contains(words))
        || (line.contains("haproxy[") && line.contains("]: ") && !line.contains(" ["))
}
