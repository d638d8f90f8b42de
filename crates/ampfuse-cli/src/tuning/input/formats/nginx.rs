//! nginx's `combined`, its stock `main`, and ingress-nginx's, each of which extends the one before.

use super::fields::{Field, Fields, begins_like, without_container};
use super::values::{self, Dates};
use super::{Entry, Flaw, Reading, SOLE_UPSTREAM, Stamp, Verdict, is_nameless};
use crate::tuning::call::{Ending, Micros, SECOND};

const CLIENT_CLOSED_REQUEST: u16 = 499;

/// How lines begin in the error log, the image's start-up scripts, and the ingress controller's log and banner.
const CHATTER: [&str; 13] = [
    "9999/99/99 99:99:99 [",
    "nginx: ",
    "/docker-entrypoint",
    "99-listen-on-",
    "99-envsubst-",
    "I9999 99:",
    "W9999 99:",
    "E9999 99:",
    "-----",
    "NGINX Ingress",
    "Release:",
    "Build:",
    "Repository:",
];

#[derive(Debug, Default)]
pub struct Reader(Dates);

impl Reader {
    pub fn read<'a>(&mut self, line: &'a str) -> Result<Reading<'a>, Flaw> {
        let chatter = || is_chatter(without_container(line)).then_some(Reading::Chatter);
        self.request(line).or_else(chatter).ok_or(Flaw::Shape("a line of nginx's `combined` log"))
    }

    fn request<'a>(&mut self, line: &'a str) -> Option<Reading<'a>> {
        let (date, mut fields) = Fields::after_date(line)?;
        let stamp = Stamp { is_second_of_end: true, ..self.0.read("%d/%b/%Y:%H:%M:%S %z", date)? };
        let (request, status) = (fields.quoted()?, values::status(fields.bare()?).ok()?);
        fields.bare()?;
        // The referrer and the user agent, which only the older `common` format lacks.
        if !fields.0.trim_ascii().is_empty() {
            fields.nth(1)?;
        }
        let (duration, upstream) = match ingress(fields.clone()) {
            Some((duration, upstream)) => (Some(duration), upstream),
            None => (fields.find_map(request_time), SOLE_UPSTREAM),
        };
        if !is_well_formed(request) || is_nameless(upstream) || upstream == "internal" {
            return Some(Reading::NoCall);
        }
        let verdict =
            if status == CLIENT_CLOSED_REQUEST { Verdict::Known(Ending::HangUp) } else { Verdict::Status(status) };
        Some(Reading::Call(Entry { stamp, duration, upstream: upstream.into(), verdict }))
    }
}

/// `$request_length $request_time [$proxy_upstream_name]`
fn ingress(mut extras: Fields<'_>) -> Option<(Micros, &str)> {
    extras.bare()?;
    let (duration, name) = (extras.bare()?, extras.bare()?.strip_prefix('[')?.strip_suffix(']')?);
    Some((values::length(duration.parse().ok()?, SECOND)?, name))
}

/// Seconds with decimals, bare or as people often label them. `$msec` looks the same, but is far larger.
fn request_time(field: Field<'_>) -> Option<Micros> {
    let (Field::Bare(text) | Field::Quoted(text)) = field;
    let text = ["rt=", "request_time="].iter().find_map(|label| text.strip_prefix(label)).unwrap_or(text);
    let seconds = text.parse().ok().filter(|seconds| text.contains('.') && *seconds < 1e8)?;
    values::length(seconds, SECOND)
}

fn is_well_formed(request: &str) -> bool {
    let method = request.bytes().take_while(|byte| matches!(byte, b'A'..=b'Z' | b'-' | b'_')).count();
    let has_version = request.rsplit_once(' ').is_some_and(|(_, version)| version.starts_with("HTTP/"));
    method > 0 && request[method..].starts_with(' ') && has_version
}

fn is_chatter(line: &str) -> bool {
    line.starts_with("nginx version") || CHATTER.iter().any(|pattern| begins_like(line, pattern))
}
