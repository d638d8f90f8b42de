//! The `combined` log of nginx and Apache, nginx's stock `main`, and ingress-nginx's, each of which extends the one
//! before.

use super::columns::{Column, ColumnMapping, Key};
use super::fields::{Field, Fields, begins_like, without_container};
use super::values::{self, Dates, SECONDS};
use super::{
    CLIENT_CLOSED_REQUEST, Caveat, LogTime, LoggedCall, ParseError, Parsed, Reported, UNNAMED_UPSTREAM, is_large,
    is_nameless,
};
use crate::call::Micros;

/// How lines begin in the error log, the image's start-up scripts, and the ingress controller's log and banner.
const NON_REQUESTS: [&str; 13] = [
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

#[derive(Debug)]
pub struct Reader {
    dates: Dates,
    /// From `--column`. Its name is the duration's label, or its position after the usual fields.
    duration: Option<Key>,
}

impl Reader {
    pub fn new(mappings: &[ColumnMapping]) -> Self {
        let duration = mappings.iter().map(|mapping| &mapping.0).rfind(|key| key.column == Column::Duration);
        Self { dates: Dates::default(), duration: duration.cloned() }
    }

    pub fn read<'a>(&mut self, line: &'a str) -> Result<Parsed<'a>, ParseError> {
        let non_request = || is_non_request(without_container(line)).then_some(Parsed::NonRequest);
        self.request(line).or_else(non_request).ok_or(ParseError::Shape("a line of nginx's `combined` log"))
    }

    fn request<'a>(&mut self, line: &'a str) -> Option<Parsed<'a>> {
        let (date, mut fields) = Fields::after_date(line)?;
        let time = LogTime { is_end: true, is_whole_second: true, ..self.dates.read("%d/%b/%Y:%H:%M:%S %z", date)? };
        let (request, status) = (fields.quoted()?, values::status(fields.bare()?).ok()?);
        let is_download = is_large(fields.bare()?);
        // The referrer and the user agent, which only the older `common` format lacks.
        if fields.0.trim_ascii_start().starts_with('"') {
            fields.nth(1)?;
        }
        let ingress = ingress(fields.clone());
        let upstream = ingress.map_or(UNNAMED_UPSTREAM, |(_, upstream)| upstream);
        if !is_well_formed(request) || is_nameless(upstream) || upstream == "internal" {
            return Some(Parsed::NoCall);
        }
        let reported = if status == CLIENT_CLOSED_REQUEST { Reported::CANCELLED } else { Reported::Status(status) };
        let mut call = LoggedCall { is_download, ..LoggedCall::new(time, upstream, reported) }.with_request(request);
        match (&self.duration, ingress) {
            (Some(key), _) => {
                let text = match key.name.parse::<usize>() {
                    Ok(position) => position.checked_sub(1).and_then(|skipped| fields.nth(skipped)).map(Field::text),
                    Err(_) => labelled(fields, &[&key.name]),
                };
                call.total = text.and_then(|text| values::length(text.parse().ok()?, key.unit));
                call.time.is_end = !text.is_some_and(is_apaches_duration);
                call.caveat = call.total.is_none().then_some(Caveat::UnnamedNumber);
            }
            (None, Some((total, _))) => call.total = Some(total),
            (None, None) => find_durations(&mut call, fields),
        }
        Some(Parsed::Call(call))
    }
}

/// `$request_length $request_time [$proxy_upstream_name]`
fn ingress(mut extras: Fields<'_>) -> Option<(Micros, &str)> {
    extras.bare()?;
    let (duration, name) = (extras.bare()?, extras.bare()?.strip_prefix('[')?.strip_suffix(']')?);
    Some((values::length(duration.parse().ok()?, SECONDS)?, name))
}

/// Looks among the fields that a site has added to the format.
fn find_durations(call: &mut LoggedCall<'_>, mut extras: Fields<'_>) {
    let seconds = |labels| values::length(labelled(extras.clone(), labels)?.parse().ok()?, SECONDS);
    (call.to_head, call.total) = (seconds(&["uht", "upstream_header_time"]), seconds(&["rt", "request_time"]));
    call.time.is_end = !labelled(extras.clone(), &["rt", "request_time"]).is_some_and(is_apaches_duration);
    if call.to_head.or(call.total).is_some() {
        return;
    }
    let mut times = extras.clone().filter_map(|field| nginx_time(field.text()));
    let (first, has_several) = (times.next(), times.next().is_some());
    call.total = first.filter(|_| !has_several);
    let is_whole_number = |field: Field<'_>| field.text().trim_end_matches(['m', 'u', 's']).parse::<u64>().is_ok();
    call.caveat = Some(match call.total {
        Some(_) => Caveat::UnnamedRequestTime,
        None if has_several => Caveat::SeveralTimes,
        None if extras.any(is_whole_number) => Caveat::UnnamedNumber,
        None => Caveat::NoDuration,
    });
}

/// The value of a field such as `rt=0.012` or `uht="0.011"`.
fn labelled<'a>(mut extras: Fields<'a>, labels: &[&str]) -> Option<&'a str> {
    extras.find_map(|field| {
        let (label, value) = field.text().split_once('=')?;
        labels.contains(&label).then(|| value.trim_matches('"'))
    })
}

/// Apache dates a line by the start of its request, and nginx by the end. Their lines differ only in the duration,
/// which Apache writes as a whole number and nginx never does.
fn is_apaches_duration(text: &str) -> bool {
    text.parse::<u64>().is_ok()
}

/// nginx writes a time with three decimals, and `$gzip_ratio` with two. `$msec` has three, but is far larger.
fn nginx_time(text: &str) -> Option<Micros> {
    text.split_once('.').filter(|(_, decimals)| decimals.len() == 3)?;
    values::length(text.parse().ok().filter(|seconds| *seconds < 1e8)?, SECONDS)
}

fn is_well_formed(request: &str) -> bool {
    let method = request.bytes().take_while(|byte| matches!(byte, b'A'..=b'Z' | b'-' | b'_')).count();
    let has_version = request.rsplit_once(' ').is_some_and(|(_, version)| version.starts_with("HTTP/"));
    method > 0 && request[method..].starts_with(' ') && has_version
}

fn is_non_request(line: &str) -> bool {
    line.starts_with("nginx version") || NON_REQUESTS.iter().any(|pattern| begins_like(line, pattern))
}
