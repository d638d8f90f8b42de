//! Numbers, times and a log's own text, as people read them.

use indicatif::HumanCount;
use jiff::Timestamp;

use super::call::{MILLISECOND, MINUTE, Micros, SECOND};
pub use ampfuse_config::printable;

pub fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.*}%", if share > 0.0 && share < 0.01 { 2 } else { 1 }, share * 100.0)
}

/// A length of time, to about three digits.
pub fn span(length: Micros) -> String {
    const HOUR: Micros = 60 * MINUTE;
    const UNITS: [(Micros, Micros, &str); 4] =
        [(48 * HOUR, 24 * HOUR, "days"), (2 * HOUR, HOUR, "h"), (2 * MINUTE, MINUTE, "min"), (SECOND, SECOND, "s")];
    let (_, unit, name) = UNITS.into_iter().find(|unit| length >= unit.0).unwrap_or((0, MILLISECOND, "ms"));
    let amount = length as f64 / unit as f64;
    let digits = format!("{amount:.*}", usize::from(amount < 100.0));
    format!("{} {name}", digits.strip_suffix(".0").unwrap_or(&digits))
}

/// In UTC.
pub fn moment(time: Micros) -> String {
    moment_as("%F %T", time)
}

pub fn moment_as(layout: &str, time: Micros) -> String {
    Timestamp::from_microsecond(time.cast_signed()).unwrap_or(Timestamp::MAX).strftime(layout).to_string()
}

/// The start of a log's text, in quotes and with nothing that a terminal would act on.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// In seconds.
pub const YEAR: f64 = 365.0 * 86_400.0;
pub const NEVER: f64 = 1000.0 * YEAR;

/// Such as `about once in 3 days`.
pub fn how_often(seconds_between: f64) -> String {
    const UNITS: [(f64, &str); 4] = [(YEAR, "years"), (86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    if seconds_between > NEVER {
        return "practically never".into();
    }
    if seconds_between < 1.0 {
        return "within a second".into();
    }
    let (length, unit) = UNITS.into_iter().find(|unit| seconds_between >= 2.0 * unit.0).unwrap_or((1.0, "seconds"));
    let amount = seconds_between / length;
    format!("about once in {amount:.*} {unit}", usize::from(amount < 10.0))
}
