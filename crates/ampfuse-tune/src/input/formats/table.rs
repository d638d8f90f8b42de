//! CSV, with commas, semicolons, tabs or bars.

use std::io::{Cursor, SeekFrom};

use csv::{Position, ReaderBuilder, StringRecord};

use super::columns::{Cells, Column, Columns, Key};
use super::{ParseError, Parsed, decimals, generic};

pub const SEPARATORS: [u8; 4] = *b",;\t|";

/// Splits one line at a time, so that lines keep their numbers and their limit.
#[derive(Debug)]
pub struct Splitter {
    csv: csv::Reader<Cursor<Vec<u8>>>,
    row: StringRecord,
}

impl Splitter {
    pub fn new(separator: u8) -> Self {
        let csv =
            ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(Cursor::default());
        Self { csv, row: StringRecord::new() }
    }

    pub fn split(&mut self, line: &str) -> Result<&StringRecord, ParseError> {
        let not_csv = |_| ParseError::Shape("a row of CSV");
        self.csv.get_mut().get_mut().clear();
        self.csv.seek_raw(SeekFrom::Start(0), Position::new()).map_err(not_csv)?;
        let input = self.csv.get_mut().get_mut();
        input.extend_from_slice(line.as_bytes());
        input.push(b'\n');
        self.csv.read_record(&mut self.row).map_err(not_csv)?;
        // The last cell ends in the newline that was added above only if its quote is still open.
        if self.row.iter().next_back().is_some_and(|cell| cell.ends_with('\n')) {
            Err(ParseError::OpenQuote)
        } else {
            Ok(&self.row)
        }
    }
}

#[derive(Debug)]
pub struct Reader {
    splitter: Splitter,
    header: Vec<String>,
    /// Where each column that we read stands in a row, and which it is.
    places: Vec<(usize, Key)>,
    decimal_mark: Option<char>,
}

impl Reader {
    /// `first_lines` show how its numbers are written.
    pub fn new(separator: u8, header: Vec<String>, columns: &Columns, first_lines: &[&str]) -> Self {
        let places = header.iter().enumerate().filter_map(|(place, name)| Some((place, columns.find(name)?.clone())));
        let (mut splitter, places) = (Splitter::new(separator), places.collect::<Vec<_>>());
        // Spreadsheets separate cells by semicolons in the countries where a point may be a thousands separator.
        let decimal_mark = match places.iter().find(|(_, key)| key.column == Column::Duration) {
            Some(&(place, _)) if separator == b';' => {
                let duration = |line: &&str| Some(tidy(splitter.split(line).ok()?.get(place)?).to_owned());
                let is_number = |cell: &String| decimals::parse(cell).is_some();
                decimals::mark_of(&first_lines.iter().filter_map(duration).filter(is_number).collect::<Vec<_>>())
            }
            _ => Some('.'),
        };
        Self { splitter, header, places, decimal_mark }
    }

    pub fn read(&mut self, line: &str) -> Result<Parsed<'_>, ParseError> {
        let row = self.splitter.split(line)?;
        let is_header = as_names(row).eq(self.header.iter().map(String::as_str));
        if is_header || row.iter().all(|cell| tidy(cell).is_empty()) {
            return Ok(Parsed::Header);
        }
        // A separator inside a bare cell has moved the later ones under the wrong names.
        if row.len() > self.header.len() && row.iter().skip(self.header.len()).any(|cell| !tidy(cell).is_empty()) {
            return Err(ParseError::Shape("a row that fits the header: it has too many cells"));
        }
        let mut cells = Cells::default();
        for (place, key) in &self.places {
            // Some programs drop a row's empty last cells, which these four never are.
            let may_be_empty =
                !matches!(key.column, Column::Time | Column::Upstream | Column::Status | Column::Duration);
            let cell = row.get(*place).or(may_be_empty.then_some(""));
            let cell = cell.ok_or(ParseError::Shape("a row that fits the header: it has too few cells"))?;
            cells.set(key, tidy(cell).into());
        }
        generic::read(cells, self.decimal_mark)
    }
}

/// A header may be written as a comment.
pub fn as_names(row: &StringRecord) -> impl Iterator<Item = &str> {
    row.iter().map(|cell| tidy(cell.trim_start_matches('#')))
}

/// Without padding. To CSV, quotes that follow a space are a part of the cell.
fn tidy(cell: &str) -> &str {
    let trimmed = cell.trim();
    let inside_quotes = || trimmed.strip_prefix('"')?.strip_suffix('"');
    if cell.starts_with(' ') { inside_quotes().unwrap_or(trimmed) } else { trimmed }
}
