//! The log formats. Each reads one line at a time, and borrows from it.

mod choice;
mod columns;
mod decimals;
mod envoy;
mod fields;
mod flaw;
mod haproxy;
mod json;
mod nginx;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::borrow::Cow;

pub use self::choice::{choose, head};
pub use self::columns::Rename;
pub use self::flaw::Flaw;
use crate::tuning::call::{Ending, Micros};

/// The name of the one upstream of a log that names none.
const SOLE_UPSTREAM: &str = "upstream";

/// Whether a line's place for the upstream is blank.
fn is_nameless(upstream: &str) -> bool {
    matches!(upstream.trim(), "" | "-")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// JSON Lines, such as our own access log
    #[value(aliases = ["json", "ndjson", "ampfuse", "access"])]
    Jsonl,
    /// A header and rows, with commas, semicolons or tabs
    #[value(alias = "tsv")]
    Csv,
    /// Envoy's or Istio's default
    #[value(alias = "istio")]
    Envoy,
    /// HAProxy's `option httplog`
    Haproxy,
    /// nginx's `combined` or `main`, or ingress-nginx's
    #[value(aliases = ["ingress-nginx", "combined"])]
    Nginx,
}

/// What a line says.
#[derive(Debug, PartialEq)]
pub enum Reading<'a> {
    Call(Entry<'a>),
    /// A request that never went to an upstream.
    NoCall,
    /// A line about the proxy itself, such as its start-up.
    Chatter,
    /// A header or an empty row, which is not counted at all.
    Filler,
}

#[derive(Debug, PartialEq)]
pub struct Entry<'a> {
    pub stamp: Stamp,
    pub duration: Option<Micros>,
    pub upstream: Cow<'a, str>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub micros: Micros,
    pub has_zone: bool,
    /// It is the second in which the call ended, and not the moment when it began.
    pub is_second_of_end: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The upstream's settings say what this means.
    Status(u16),
    Known(Ending),
}

#[derive(Debug)]
pub enum Reader {
    Json(json::Reader),
    Table(Box<table::Reader>),
    Envoy,
    Haproxy(haproxy::Reader),
    Nginx(nginx::Reader),
}

impl Reader {
    pub fn read<'a>(&'a mut self, line: &'a str) -> Result<Reading<'a>, Flaw> {
        // Files that were joined have a BOM at each seam.
        let line = line.trim_start_matches('\u{feff}');
        match self {
            Self::Json(reader) => reader.read(line),
            Self::Table(reader) => reader.read(line),
            Self::Envoy => envoy::read(line),
            Self::Haproxy(reader) => reader.read(line),
            Self::Nginx(reader) => reader.read(line),
        }
    }
}
