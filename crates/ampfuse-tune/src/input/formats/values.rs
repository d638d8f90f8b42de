//! Times, durations and statuses, as logs write them.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::{LogTime, ParseError, decimals};
use crate::call::{Micros, SECOND};
use crate::words::excerpt;

/// The year 2500. The engine's clock runs for 584 years.
const LATEST: Micros = 16_725_225_600 * SECOND;

/// A unit of time, in microseconds.
pub type Unit = f64;

pub const SECONDS: Unit = 1e6;
pub const MILLISECONDS: Unit = 1e3;
pub const MICROSECONDS: Unit = 1.0;
pub const NANOSECONDS: Unit = 1e-3;

/// RFC 3339, with or without a zone, or a Unix time.
pub fn time(text: &str) -> Result<LogTime, ParseError> {
    let stamp = match text.as_bytes().get(4) {
        Some(b'-' | b'/') => calendar_time(text).or_else(|| calendar_time(&respelled(text))),
        _ => unix_time(text),
    };
    stamp.ok_or_else(|| ParseError::Time(excerpt(text)))
}

fn calendar_time(text: &str) -> Option<LogTime> {
    let before_utc = text.strip_suffix(" UTC");
    let pieces = Pieces::parse(before_utc.unwrap_or(text)).ok()?;
    let offset = pieces.to_numeric_offset().or(before_utc.map(|_| Offset::UTC));
    log_time_at(DateTime::from_parts(pieces.date(), pieces.time()?), offset)
}

/// Without the slashes of `2024/05/01`, or the space that databases put before an offset.
#[cold]
fn respelled(text: &str) -> String {
    text.replacen('/', "-", 2).replacen(" +", "+", 1).replacen(" -", "-", 1)
}

/// Its size tells the unit: a count of milliseconds since 1973 would be seconds beyond the year 5000.
fn unix_time(text: &str) -> Option<LogTime> {
    // A spreadsheet's 1.7E+09 has lost its last digits.
    let is_rounded = text.len() < 14 && text.contains("E+");
    let number =
        text.parse().ok().or_else(|| decimals::parse(text)).filter(|number: &f64| *number >= 0.0 && !is_rounded)?;
    let micros = match number {
        ..1e11 => number * 1e6,
        ..1e14 => number * 1e3,
        ..1e17 => number,
        _ => number / 1e3,
    };
    log_time((micros + 0.5) as Micros, true)
}

fn log_time_at(time: DateTime, offset: Option<Offset>) -> Option<LogTime> {
    let micros = offset.unwrap_or(Offset::UTC).to_timestamp(time).ok()?.as_microsecond();
    log_time(micros.try_into().ok()?, offset.is_some())
}

fn log_time(micros: Micros, has_zone: bool) -> Option<LogTime> {
    (micros < LATEST).then_some(LogTime { micros, has_zone, is_end: false, is_whole_second: false })
}

/// Reads dates such as `19/Dec/2015:11:18:19`. It remembers the last, since most lines repeat it.
#[derive(Debug, Default)]
pub struct Dates {
    text: String,
    stamp: Option<LogTime>,
}

impl Dates {
    pub fn read(&mut self, layout: &str, text: &str) -> Option<LogTime> {
        if text != self.text {
            text.clone_into(&mut self.text);
            let parsed = strtime::parse(layout, text).ok();
            self.stamp = parsed.and_then(|parsed| log_time_at(parsed.to_datetime().ok()?, parsed.offset()));
        }
        self.stamp
    }
}

/// `decimal_mark` is the file's, if that is known.
pub fn duration(text: &str, unit: Unit, decimal_mark: Option<char>) -> Result<Micros, ParseError> {
    let plain = text.parse().ok();
    let is_certain = plain.is_some() && decimal_mark == Some('.');
    if !is_certain && decimals::doubtful_mark(text).is_some_and(|mark| Some(mark) != decimal_mark) {
        return Err(ParseError::Ambiguous(excerpt(text)));
    }
    let number = plain.or_else(|| decimals::parse(text));
    number.and_then(|number| length(number, unit)).ok_or_else(|| ParseError::Duration(excerpt(text)))
}

/// `count` times `unit`, if that is a length of time.
pub fn length(count: f64, unit: Unit) -> Option<Micros> {
    let micros = count * unit;
    (0.0..1e15).contains(&micros).then_some((micros + 0.5) as Micros)
}

/// Data frames write whole numbers as `200.0`.
pub fn status(text: &str) -> Result<u16, ParseError> {
    let status = text.strip_suffix(".0").unwrap_or(text).parse().ok();
    status.filter(|status| matches!(status, 0 | 100..=999)).ok_or_else(|| ParseError::Status(excerpt(text)))
}
