//! The forms of plain values.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use ampfuse::go_duration;
use serde_json::{Value, json};
use url::Url;

use super::{Form, Style, schema};
use crate::address::{MASK, parse_address, url_text};
use crate::document::Cursor;

pub fn text() -> Form<String> {
    Form::new(schema::text(), |at| at.text(), |text, _| text.clone())
}

/// Text that `parse` reads and `Display` writes.
pub fn parsed<T: Display + 'static>(parse: fn(&str) -> Result<T, String>) -> Form<T> {
    Form::new(schema::text(), move |at| at.parse(parse), |value, _| value.to_string())
}

pub fn switch() -> Form<bool> {
    Form::new(json!({"enum": [true, false, "on", "off"]}), |at| at.switch(), |&on, _| on)
}

/// One of some words, in any letter case.
pub fn word<T: Copy + PartialEq + Sync>(words: &'static [(&str, T)]) -> Form<T> {
    let schema = json!({"enum": words.iter().map(|(word, _)| *word).collect::<Value>()});
    let print = |value: &T, _: Style<'_>| words.iter().find(|(_, meaning)| meaning == value).map(|(word, _)| *word);
    Form::new(schema, |at| at.choice(words), print)
}

pub fn whole(least: u32, most: u32) -> Form<u32> {
    Form::new(schema::whole(least, most), move |at| at.whole(least..=most), |&number, _| number)
}

pub fn duration() -> Form<Duration> {
    Form::new(schema::duration(), |at| at.duration(), |&time, _| go_duration::format(time))
}

pub fn positive_duration() -> Form<Duration> {
    let positive = |time: Duration, at: &Cursor<'_>| {
        if time.is_zero() { at.expected("a duration above zero") } else { Some(time) }
    };
    duration().convert(positive, |&time| time)
}

pub fn address() -> Form<SocketAddr> {
    parsed(parse_address)
}

pub fn url(parse: fn(&str) -> Result<Url, String>) -> Form<Url> {
    Form::new(schema::text(), move |at| at.parse(parse), |url, style| style.url(url_text(url)))
}

/// A list of numbers and ranges of numbers within `valid`. `off` is the empty list.
pub fn ranges(valid: RangeInclusive<u16>, what: &'static str, example: &'static str) -> Form<Vec<RangeInclusive<u16>>> {
    let (least, most) = (*valid.start(), *valid.end());
    let as_text = json!({"type": "string", "pattern": "^[0-9]+( *- *[0-9]+)?$"});
    let read = move |at: &Cursor<'_>| {
        let number = |text: &str| text.trim().parse().ok().filter(|number| valid.contains(number));
        let range = at.scalar().and_then(|text| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(number(first)?..=number(last)?)
        });
        range
            .filter(|range| !range.is_empty())
            .or_else(|| at.expected(format_args!("{what} from {least} to {most}, or a range such as {example}")))
    };
    let print = |range: &RangeInclusive<u16>, _: Style<'_>| match (range.start(), range.end()) {
        (first, last) if first == last => json!(first),
        (first, last) => json!(format!("{first}-{last}")),
    };
    let range = Form::new(schema::any_of([schema::whole(least.into(), most.into()), as_text]), read, print);
    range.list_or_off()
}

impl Style<'_> {
    pub fn url(self, url: &str) -> String {
        match self {
            Self::Exact => url.to_owned(),
            Self::Masked(templates) => templates.mask_url(url),
        }
    }

    pub fn secret(self, text: &str) -> String {
        match self {
            Self::Exact => text.to_owned(),
            Self::Masked(_) => MASK.to_owned(),
        }
    }
}
