//! Tells a log's format from its first lines.

use std::io;

use super::columns::{Columns, OUR_KEYS};
use super::json::{self, Dialect};
use super::table::{self, SEPARATORS, Splitter};
use super::{ColumnMapping, Format, ParseError, Parsed, Reader, nginx};
use crate::input::lines::{Line, Lines, MAX_LINE};
use crate::words::excerpt;

/// How many lines decide the format, not counting those that a proxy writes about itself.
const SAMPLED_LINES: usize = 100;
const MAX_HEAD: usize = 4 * MAX_LINE;

const DIALECTS: [(Format, Dialect); 4] = [
    (Format::Jsonl, Dialect::Generic),
    (Format::Caddy, Dialect::Caddy),
    (Format::Envoy, Dialect::Envoy),
    (Format::Traefik, Dialect::Traefik),
];

#[derive(Debug)]
pub struct Detected {
    /// `None` for an empty file.
    pub reader: Option<Reader>,
    /// How many of the first lines are a header, or stand above it.
    pub titles: usize,
}

pub fn head(lines: &mut Lines) -> io::Result<Vec<Line<'static>>> {
    let json = DIALECTS.map(|(format, dialect)| (format, Reader::Json(json::Reader::new(dialect, &[]))));
    let mut readers: Vec<_> = text_readers(&[]).into_iter().chain(json).collect();
    let (mut head, mut sampled, mut bytes) = (Vec::new(), 0, 0);
    while sampled < SAMPLED_LINES
        && bytes < MAX_HEAD
        && let Some(line) = lines.next()?
    {
        let text = line.text.as_deref().unwrap_or_default();
        let is_non_request = readers.iter_mut().any(|(_, reader)| reader.read(text) == Ok(Parsed::NonRequest));
        sampled += usize::from(!is_non_request);
        bytes += text.len();
        head.push(line.into_owned());
    }
    Ok(head)
}

/// The error names the cause.
pub fn detect(head: &[Line<'_>], wanted: Option<Format>, mappings: &[ColumnMapping]) -> Result<Detected, String> {
    let texts: Vec<&str> = head.iter().map(|line| line.text.as_deref().unwrap_or_default()).collect();
    if texts.is_empty() {
        return Ok(Detected { reader: None, titles: 0 });
    }
    let columns = Columns::new(&OUR_KEYS, mappings);
    let is_wanted = |format| wanted.is_none_or(|wanted| wanted == format);
    let header = best_header(&texts, &columns).filter(|_| is_wanted(Format::Csv));
    let lacking = header.as_ref().and_then(|header| columns.lacking(&header.names));
    if let Some(HeaderRow { line, separator, names }) = header.filter(|_| lacking.is_none()) {
        let mut reader = Reader::Table(table::Reader::new(separator, names, &columns, &texts).into());
        // Sorting a file may leave rows above its header.
        let first_row = texts[..line].iter().position(|text| matches!(reader.read(text), Ok(Parsed::Call(_))));
        return Ok(Detected { reader: Some(reader), titles: first_row.unwrap_or(line + 1) });
    }

    let others = text_readers(mappings).into_iter().filter(|(format, _)| is_wanted(*format));
    let others = others.chain(json_reader(&texts, wanted, mappings));
    let scored = others.map(|(_, mut reader)| (count_matches(&mut reader, &texts), reader));
    match scored.max_by_key(|(counts, _)| *counts) {
        Some(((0, messages), Reader::Json(_))) if messages > texts.len() / 2 => {
            Err("it has a program's messages, and no calls; the sidecar logs those with --access-log".into())
        }
        Some(((requests, messages), reader)) if wanted.is_some() || requests > 0 || messages > texts.len() / 2 => {
            Ok(Detected { reader: Some(reader), titles: 0 })
        }
        _ => Err(other_kind_of_file(&texts).or(lacking).unwrap_or_else(|| unknown(&head[0], wanted))),
    }
}

/// On a tie the later reader wins. Traefik comes after nginx, because each of its lines is also a valid `combined` one.
fn text_readers(mappings: &[ColumnMapping]) -> [(Format, Reader); 5] {
    [
        (Format::Alb, Reader::Alb),
        (Format::Envoy, Reader::Envoy),
        (Format::Haproxy, Reader::Haproxy(Default::default())),
        (Format::Nginx, Reader::Nginx(nginx::Reader::new(mappings))),
        (Format::Traefik, Reader::Traefik(Default::default())),
    ]
}

/// A proxy's keys are recognised whatever `--column` says, unless `--format jsonl` asks for the columns as given.
fn json_reader(texts: &[&str], wanted: Option<Format>, mappings: &[ColumnMapping]) -> Option<(Format, Reader)> {
    let is_recognised = |(_, dialect): &(Format, Dialect)| {
        let reader = json::Reader::new(*dialect, &[]);
        texts.iter().any(|text| reader.recognises(text))
    };
    let (format, dialect) = match wanted {
        Some(Format::Jsonl) if !mappings.is_empty() => DIALECTS[0],
        None | Some(Format::Jsonl) => DIALECTS.into_iter().find(is_recognised).unwrap_or(DIALECTS[0]),
        Some(wanted) => DIALECTS.into_iter().find(|(format, _)| *format == wanted)?,
    };
    Some((format, Reader::Json(json::Reader::new(dialect, mappings))))
}

/// The lines that are requests in this format, and those that are the proxy's own messages.
fn count_matches(reader: &mut Reader, texts: &[&str]) -> (usize, usize) {
    texts.iter().fold((0, 0), |(requests, messages), text| match reader.read(text) {
        Ok(Parsed::NonRequest) => (requests, messages + 1),
        Err(ParseError::Shape(_) | ParseError::Json(_)) => (requests, messages),
        // A JSON object with a wrong column is still JSON Lines.
        _ => (requests + 1, messages),
    })
}

struct HeaderRow {
    line: usize,
    separator: u8,
    names: Vec<String>,
}

/// The line that names the most of our columns, or failing that the first with the most cells.
fn best_header(texts: &[&str], columns: &Columns) -> Option<HeaderRow> {
    let mut best = None;
    for separator in SEPARATORS {
        let mut splitter = Splitter::new(separator);
        for (line, text) in texts.iter().enumerate().take(SAMPLED_LINES) {
            let Ok(row) = splitter.split(text.trim_start_matches(['#', '\u{feff}'])) else { continue };
            let names = || table::as_names(row);
            let known = names().filter(|name| columns.find(name).is_some()).count();
            let score = (known, names().filter(|name| !name.is_empty()).count());
            if score.1 >= 2 && score > best.as_ref().map_or((0, 2), |(score, _)| *score) {
                best = Some((score, HeaderRow { line, separator, names: names().map(String::from).collect() }));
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
        None => {
            "the format is not JSON Lines, CSV, \
                 or a usual log of ALB, Apache, Caddy, Envoy, HAProxy, nginx or Traefik (see --format)"
        }
    };
    format!("{cause}; line {} is {shown}", first.number)
}
