//! Tells a log's format from its first lines.

use std::io;

use super::columns::Columns;
use super::table::{self, SEPARATORS, Splitter};
use super::{Flaw, Format, Reader, Reading, Rename, json};
use crate::tuning::input::lines::{Line, Lines, MAX_LINE};
use crate::tuning::words::excerpt;

/// The lines that decide. Those that a proxy writes about itself are not among them.
const VOTERS: usize = 100;
const MAX_HEAD: usize = 4 * MAX_LINE;

#[derive(Debug)]
pub struct Choice {
    /// `None` for an empty file.
    pub reader: Option<Reader>,
    /// How many of the first lines are a header, or stand above it.
    pub titles: usize,
}

pub fn head(lines: &mut Lines) -> io::Result<Vec<Line<'static>>> {
    let (mut head, mut voters, mut bytes, mut readers) = (Vec::new(), 0, 0, headerless(Columns::new(&[])));
    while voters < VOTERS
        && bytes < MAX_HEAD
        && let Some(line) = lines.next()?
    {
        let text = line.text.as_deref().unwrap_or_default();
        let is_chatter = readers.iter_mut().any(|(_, reader)| reader.read(text) == Ok(Reading::Chatter));
        voters += usize::from(!is_chatter);
        bytes += text.len();
        head.push(line.into_owned());
    }
    Ok(head)
}

/// The error names the cause.
pub fn choose(head: &[Line<'_>], wanted: Option<Format>, renames: &[Rename]) -> Result<Choice, String> {
    let texts: Vec<&str> = head.iter().map(|line| line.text.as_deref().unwrap_or_default()).collect();
    if texts.is_empty() {
        return Ok(Choice { reader: None, titles: 0 });
    }
    let columns = Columns::new(renames);
    let is_wanted = |format| wanted.is_none_or(|wanted| wanted == format);
    let header = best_header(&texts, &columns).filter(|_| is_wanted(Format::Csv));
    let lacking = header.as_ref().and_then(|header| columns.lacking(&header.names));
    if let Some(Header { line, separator, names }) = header.filter(|_| lacking.is_none()) {
        let mut reader = Reader::Table(table::Reader::new(separator, names, &columns, &texts).into());
        // Sorting a file may leave rows above its header.
        let first_row = texts[..line].iter().position(|text| matches!(reader.read(text), Ok(Reading::Call(_))));
        return Ok(Choice { reader: Some(reader), titles: first_row.unwrap_or(line + 1) });
    }

    let others = headerless(columns).into_iter().filter(|(format, _)| is_wanted(*format));
    match others.map(|(_, mut reader)| (votes(&mut reader, &texts), reader)).max_by_key(|(votes, _)| *votes) {
        Some(((0, chatter), Reader::Json(_))) if chatter > texts.len() / 2 => {
            Err("it has a program's messages, and no calls; the sidecar logs those with --access-log".into())
        }
        Some(((requests, chatter), reader)) if wanted.is_some() || requests > 0 || chatter > texts.len() / 2 => {
            Ok(Choice { reader: Some(reader), titles: 0 })
        }
        _ => Err(other_kind_of_file(&texts).or(lacking).unwrap_or_else(|| unknown(&head[0], wanted))),
    }
}

fn headerless(columns: Columns) -> [(Format, Reader); 4] {
    [
        (Format::Envoy, Reader::Envoy),
        (Format::Haproxy, Reader::Haproxy(Default::default())),
        (Format::Nginx, Reader::Nginx(Default::default())),
        (Format::Jsonl, Reader::Json(json::Reader(columns))),
    ]
}

/// The lines that are requests in this format, and those that are its chatter.
fn votes(reader: &mut Reader, texts: &[&str]) -> (usize, usize) {
    texts.iter().fold((0, 0), |(requests, chatter), text| match reader.read(text) {
        Ok(Reading::Chatter) => (requests, chatter + 1),
        Err(Flaw::Shape(_) | Flaw::Json(_)) => (requests, chatter),
        // A JSON object with a wrong column is still JSON Lines.
        _ => (requests + 1, chatter),
    })
}

struct Header {
    line: usize,
    separator: u8,
    names: Vec<String>,
}

/// The line that names the most of our columns, or failing that the first with the most cells.
fn best_header(texts: &[&str], columns: &Columns) -> Option<Header> {
    let mut best = None;
    for separator in SEPARATORS {
        let mut splitter = Splitter::new(separator);
        for (line, text) in texts.iter().enumerate().take(VOTERS) {
            let Ok(row) = splitter.split(text.trim_start_matches(['#', '\u{feff}'])) else { continue };
            let names = || table::as_names(row);
            let known = names().filter(|name| columns.find(name).is_some()).count();
            let score = (known, names().filter(|name| !name.is_empty()).count());
            if score.1 >= 2 && score > best.as_ref().map_or((0, 2), |(score, _)| *score) {
                best = Some((score, Header { line, separator, names: names().map(String::from).collect() }));
            }
        }
    }
    best.map(|(_, header)| header)
}

fn other_kind_of_file(texts: &[&str]) -> Option<String> {
    let first = texts[0].trim();
    if texts.iter().any(|text| text.contains('\0')) {
        Some("it is not text; gzip is the only compression that is read, and UTF-16 needs a BOM".into())
    } else if matches!(first, "[" | "{") || first.starts_with("[{") {
        Some("it is JSON, but not one object a line; `jq -c '.[]'` turns an array into JSON Lines".into())
    } else {
        None
    }
}

fn unknown(first: &Line<'_>, wanted: Option<Format>) -> String {
    let shown = first.text.as_deref().map_or("over 1 MiB long".into(), excerpt);
    let cause = match wanted {
        Some(_) => "there is no header with the columns time, status and duration_ms (see --column)",
        None => "the format is not JSON Lines, CSV, or a usual log of Envoy, HAProxy or nginx (see --format)",
    };
    format!("{cause}; line {} is {shown}", first.number)
}
