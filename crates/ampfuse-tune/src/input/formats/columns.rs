//! The named columns of JSON Lines and CSV, and what each log calls them.

use std::borrow::Cow;
use std::str::FromStr;

use super::ParseError;
use super::values::{self, MICROSECONDS, MILLISECONDS, NANOSECONDS, SECONDS, Unit};
use crate::call::Micros;
use crate::words::excerpt;

/// An error lists this many of a log's columns.
const MAX_NAMES_SHOWN: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Time,
    Upstream,
    Status,
    Duration,
    Outcome,
    Method,
    Path,
    Endpoint,
    Part,
    /// Why a call failed: our `cause`, or Envoy's response flags.
    Cause,
    Drill,
    /// The time until the head of the answer.
    HeadTime,
    /// The upstream's own status, where `Status` is the proxy's.
    OriginStatus,
    GrpcStatus,
    /// The address to which the call was sent.
    Server,
    /// Traefik's router or Envoy's cluster, which names the upstream where nothing else does.
    Route,
    BodySize,
    Request,
    ResponseHeaders,
    Logger,
}

const COLUMNS: usize = Column::Logger as usize + 1;

/// A name for a column. The unit is that of a duration under this name.
#[derive(Clone, Debug)]
pub struct Key {
    pub name: Cow<'static, str>,
    pub column: Column,
    pub unit: Unit,
}

pub const fn key(name: &'static str, column: Column) -> Key {
    Key { name: Cow::Borrowed(name), column, unit: MILLISECONDS }
}

pub const fn duration_key(name: &'static str, unit: Unit) -> Key {
    Key { name: Cow::Borrowed(name), column: Column::Duration, unit }
}

/// The names in our own access log, which are also those that `--column` takes.
pub static OUR_KEYS: [Key; 14] = [
    key("time", Column::Time),
    key("upstream", Column::Upstream),
    key("status", Column::Status),
    duration_key("duration_ms", MILLISECONDS),
    key("outcome", Column::Outcome),
    key("method", Column::Method),
    key("path", Column::Path),
    key("endpoint", Column::Endpoint),
    key("part", Column::Part),
    key("cause", Column::Cause),
    key("drill", Column::Drill),
    duration_key("duration_s", SECONDS),
    duration_key("duration_us", MICROSECONDS),
    duration_key("duration_ns", NANOSECONDS),
];

/// A `--column`.
#[derive(Clone, Debug)]
pub struct ColumnMapping(pub(super) Key);

impl FromStr for ColumnMapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').filter(|(_, theirs)| !theirs.trim().is_empty());
        let mapping = parts.and_then(|(ours, theirs)| {
            let ours = OUR_KEYS.iter().find(|key| is_alike(&key.name, ours.trim()))?;
            Some(Self(Key { name: theirs.trim().to_owned().into(), ..*ours }))
        });
        mapping.ok_or_else(|| {
            let names = OUR_KEYS.each_ref().map(|key| &*key.name).join(", ");
            format!("expected OURS=THEIRS, such as time=ts, where OURS is one of {names}")
        })
    }
}

/// What one log calls each column.
#[derive(Clone, Debug)]
pub struct Columns {
    keys: Vec<Key>,
    required: Vec<Column>,
}

impl Columns {
    pub fn new(usual: &[Key], mappings: &[ColumnMapping]) -> Self {
        let mut columns = Self { keys: usual.into(), required: vec![Column::Time, Column::Status, Column::Duration] };
        for ColumnMapping(mapped) in mappings {
            // The log's `status` may be wanted for our `outcome`, and then is not our `status` too.
            columns.keys.retain(|key| key.column != mapped.column && !is_alike(&key.name, &mapped.name));
            columns.keys.push(mapped.clone());
            columns.required.retain(|column| *column != mapped.column);
            columns.required.push(mapped.column);
        }
        columns
    }

    pub fn find(&self, name: &str) -> Option<&Key> {
        let name = name.trim_ascii();
        let exact = self.keys.iter().find(|key| key.name == name);
        exact.or_else(|| self.keys.iter().find(|key| is_alike(&key.name, name)))
    }

    pub fn are_in(&self, cells: &Cells<'_>) -> bool {
        self.required.iter().all(|&column| cells.has(column))
    }

    /// Names the columns that `found` lacks, if any, with the flags that map them.
    pub fn lacking(&self, found: &[impl AsRef<str>]) -> Option<String> {
        let is_found =
            |column| found.iter().any(|name| self.find(name.as_ref()).is_some_and(|key| key.column == column));
        let missing: Vec<_> = self.required.iter().copied().filter(|&column| !is_found(column)).collect();
        if missing.is_empty() {
            return None;
        }
        let name_in = |keys: &[Key], column| {
            keys.iter()
                .chain(&OUR_KEYS)
                .find(|key| key.column == column)
                .map(|key| key.name.clone())
                .unwrap_or_default()
        };
        let names: Vec<_> = missing.iter().map(|&column| excerpt(&name_in(&self.keys, column))).collect();
        let flag = |&column: &Column| match column {
            Column::Duration => "--column duration_UNIT=NAME".to_owned(),
            _ => format!("--column {}=NAME", name_in(&OUR_KEYS, column)),
        };
        let flags: Vec<_> = missing.iter().map(flag).collect();
        let units =
            if missing.contains(&Column::Duration) { ", where UNIT is that column's: s, ms, us or ns" } else { "" };
        let more = if found.len() > MAX_NAMES_SHOWN { ", ..." } else { "" };
        let found: Vec<_> = found.iter().take(MAX_NAMES_SHOWN).map(|name| excerpt(name.as_ref())).collect();
        let (names, found, flags) = (names.join(" or "), found.join(", "), flags.join(" "));
        Some(format!("there is no column {names} among [{found}{more}]; say which to use with {flags}{units}"))
    }
}

/// Letter case aside, and with a space or a hyphen for an underscore.
pub fn is_alike(a: &str, b: &str) -> bool {
    let fold = |byte: u8| if matches!(byte, b' ' | b'-') { b'_' } else { byte.to_ascii_lowercase() };
    a.len() == b.len() && a.bytes().map(fold).eq(b.bytes().map(fold))
}

/// One line's text in each column.
#[derive(Debug, Default)]
pub struct Cells<'a> {
    texts: [Option<Cow<'a, str>>; COLUMNS],
    unit: Unit,
}

impl<'a> Cells<'a> {
    /// If a line has a column under two names, the first counts.
    pub fn set(&mut self, key: &Key, text: Cow<'a, str>) {
        if key.column == Column::Duration && !self.has(Column::Duration) {
            self.unit = key.unit;
        }
        self.texts[key.column as usize].get_or_insert(text);
    }

    pub fn has(&self, column: Column) -> bool {
        self.texts[column as usize].is_some()
    }

    pub fn text(&self, column: Column) -> &str {
        self.texts[column as usize].as_deref().unwrap_or_default()
    }

    pub fn take(&mut self, column: Column) -> Option<Cow<'a, str>> {
        self.texts[column as usize].take()
    }

    /// `decimal_mark` is the file's, if that is known.
    pub fn duration(&self, decimal_mark: Option<char>) -> Result<Micros, ParseError> {
        values::duration(self.text(Column::Duration), self.unit, decimal_mark)
    }
}
