//! An amount of memory, such as `64MiB`.

use serde_json::json;

use super::Form;
use crate::document::Cursor;

/// Smallest first. They are also read without the `B`, as Kubernetes writes them.
const UNITS: [(&str, u64); 7] = [
    ("B", 1),
    ("kB", 1_000),
    ("KiB", 1 << 10),
    ("MB", 1_000_000),
    ("MiB", 1 << 20),
    ("GB", 1_000_000_000),
    ("GiB", 1 << 30),
];
const MAX_BYTES: f64 = (1_u64 << 40) as f64;

pub fn size() -> Form<usize> {
    let pattern = "^[0-9]+(\\.[0-9]+)? *([kKmMgG]i?)?[bB]?$";
    let read = |at: &Cursor<'_>| {
        at.scalar().and_then(parse).or_else(|| at.expected("a size such as 512KiB or 64MiB, of at most 1024GiB"))
    };
    Form::new(json!({"type": ["string", "integer"], "pattern": pattern, "minimum": 0}), read, |&bytes, _| format(bytes))
}

fn parse(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim().strip_suffix('b').unwrap_or(unit.trim());
    let (_, scale) = UNITS.iter().find(|(name, _)| name.trim_end_matches('B').eq_ignore_ascii_case(unit))?;
    let bytes = number.parse::<f64>().ok()? * *scale as f64;
    (bytes <= MAX_BYTES).then_some(bytes as usize)
}

fn format(bytes: usize) -> String {
    let bytes = bytes as u64;
    let (unit, scale) =
        UNITS.iter().rfind(|(_, scale)| bytes >= *scale && bytes.is_multiple_of(*scale)).unwrap_or(&UNITS[0]);
    format!("{}{unit}", bytes / scale)
}
