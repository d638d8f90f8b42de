//! One log file, from its lines to its calls.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use ampfuse_config::BadInput;
use anyhow::bail;
use indicatif::ProgressBar;

use super::formats::{self, Caveat, ColumnMapping, Format, LoggedCall, ParseError, Parsed, Reader, Reported};
use super::lines::{Line, Lines, MAX_LINE, STDIN};
use super::order::{Sorter, TOLERANCE};
use super::summary::FileSummary;
use crate::call::{Call, LoggedOutcome, MINUTE, Micros, SECOND};
use crate::upstreams::{Target, UpstreamIndex};
use crate::words;

const BATCH: usize = 256;
const MAX_NAME: usize = 512;
const MAX_LINES_IN_A_CELL: usize = 100;
const MAX_CALLS_TO_SPREAD: usize = 1 << 18;
/// Where lines have only whole seconds, those of one second are gathered for this long, since slow calls are logged
/// late.
const GATHER_FOR: Micros = 2 * MINUTE;
/// Spreadsheets store a date as a count of days. These counts are the years 2000 to 2064, but read as Unix seconds they
/// fall on the first day of 1970.
const DAY_NUMBERS: Range<Micros> = 36_526 * SECOND..60_000 * SECOND;

pub struct LogFile {
    lines: Lines,
    /// `None` if no line is in any format.
    reader: Option<Reader>,
    collector: Collector,
}

impl LogFile {
    pub fn open(
        path: &Path,
        format: Option<Format>,
        mappings: &[ColumnMapping],
        bar: &ProgressBar,
    ) -> Result<Self, BadInput> {
        let name = if path == STDIN { "stdin".into() } else { words::printable(&path.to_string_lossy()) };
        let mut lines = Lines::open(path, bar).map_err(|error| unreadable(&name, false, &error))?;
        let head = formats::head(&mut lines).map_err(|error| unreadable(&name, lines.is_gzipped, &error))?;
        let detected =
            formats::detect(&head, format, mappings).map_err(|cause| BadInput(format!("{name}: {cause}")))?;
        lines.put_back(head.into_iter().skip(detected.titles));
        let collector =
            Collector { summary: FileSummary::new(name), newest: 0, newest_line: 0, seconds: BTreeMap::new(), held: 0 };
        Ok(Self { lines, reader: detected.reader, collector })
    }

    /// No later line of this file may have begun before this.
    pub fn horizon(&self) -> Micros {
        self.collector.horizon()
    }

    pub fn into_summary(self) -> FileSummary {
        self.collector.summary
    }

    /// Reads some lines, and says whether there may be more.
    pub fn read_batch(&mut self, index: &mut UpstreamIndex<'_>, sorter: &mut Sorter) -> anyhow::Result<bool> {
        let Self { lines, reader: Some(reader), collector } = self else { return Ok(false) };
        let is_gzipped = lines.is_gzipped;
        for _ in 0..BATCH {
            let line = lines.next().map_err(|error| unreadable(&collector.summary.name, is_gzipped, &error))?;
            let Some(line) = line else {
                collector.spread_until(Micros::MAX, sorter);
                return Ok(false);
            };
            match line.text.as_deref().ok_or(ParseError::TooLong).and_then(|text| reader.read(text)) {
                Err(ParseError::OpenQuote) => {
                    let number = line.number;
                    let row = line.text.unwrap_or_default().into_owned();
                    let row = complete_row(row, lines, reader)
                        .map_err(|error| unreadable(&collector.summary.name, is_gzipped, &error))?;
                    collector.take(number, reader.read(&row), index, sorter)?;
                }
                parsed => collector.take(line.number, parsed, index, sorter)?,
            }
        }
        Ok(true)
    }
}

/// Appends the further lines of a quoted cell. It stops before a line that is a valid row by itself, since the first
/// row was then cut off.
#[cold]
fn complete_row(mut row: String, lines: &mut Lines, reader: &mut Reader) -> io::Result<String> {
    for _ in 0..MAX_LINES_IN_A_CELL {
        let Some(line) = lines.next()?.map(Line::into_owned) else { break };
        let mut is_row = |text: &str| {
            text.matches('"').count().is_multiple_of(2) && matches!(reader.read(text), Ok(Parsed::Call(_)))
        };
        let Some(text) = line.text.as_deref().filter(|text| row.len() + text.len() < MAX_LINE && !is_row(text)) else {
            lines.put_back([line].into_iter());
            break;
        };
        row = format!("{row}\n{text}");
        if !matches!(reader.read(&row), Err(ParseError::OpenQuote)) {
            break;
        }
    }
    Ok(row)
}

fn unreadable(name: &str, is_gzipped: bool, error: &io::Error) -> BadInput {
    BadInput(match error.kind() {
        io::ErrorKind::UnexpectedEof if is_gzipped => {
            format!("{name}: the gzip file is truncated, so calls are missing")
        }
        _ if is_gzipped => format!("{name}: the gzip file is corrupt or truncated: {error}"),
        _ => format!("cannot read {name}: {error}"),
    })
}

/// Accounts for each line, and passes its call on.
struct Collector {
    summary: FileSummary,
    newest: Micros,
    newest_line: u64,
    /// The calls of each recent second, where the log tells no more than that, and how many they are in all.
    seconds: BTreeMap<Micros, Vec<Call>>,
    held: usize,
}

impl Collector {
    fn horizon(&self) -> Micros {
        self.newest.saturating_sub(TOLERANCE)
    }

    fn take(
        &mut self,
        number: u64,
        parsed: Result<Parsed<'_>, ParseError>,
        index: &mut UpstreamIndex<'_>,
        sorter: &mut Sorter,
    ) -> anyhow::Result<()> {
        match parsed.and_then(|parsed| self.check(parsed, sorter)) {
            Ok(Parsed::Call(entry)) => self.admit(number, &entry, index, sorter)?,
            Ok(Parsed::NoCall | Parsed::NonRequest) => self.summary.left_out += 1,
            Ok(Parsed::Header) => {}
            Err(error) => self.summary.skip(number, error),
        }
        Ok(())
    }

    fn check<'a>(&self, parsed: Parsed<'a>, sorter: &Sorter) -> Result<Parsed<'a>, ParseError> {
        let Parsed::Call(entry) = &parsed else { return Ok(parsed) };
        // A line is written when its call ends, so a long call is not late for having begun long ago.
        let end = entry.time.micros + if entry.time.is_end { 0 } else { entry.total.unwrap_or(0) };
        if [&entry.upstream, &entry.endpoint, &entry.part].iter().any(|name| name.len() > MAX_NAME) {
            Err(ParseError::LongName)
        } else if end < self.horizon() {
            Err(ParseError::Late { behind: self.newest - end, line: self.newest_line })
        } else if end < sorter.floor() {
            Err(ParseError::BeyondBuffer)
        } else {
            Ok(parsed)
        }
    }

    fn admit(
        &mut self,
        number: u64,
        entry: &LoggedCall<'_>,
        index: &mut UpstreamIndex<'_>,
        sorter: &mut Sorter,
    ) -> anyhow::Result<()> {
        if self.newest_line == 0 && self.summary.calls == 0 && DAY_NUMBERS.contains(&entry.time.micros) {
            bail!(BadInput(format!(
                "{}: the time in line {number} looks like a spreadsheet's count of days, not Unix seconds; \
                 save that column as yyyy-mm-dd hh:mm:ss.000",
                self.summary.name
            )));
        }
        let (time, latency) = (entry.time.micros, entry.latency().unwrap_or(0));
        let start = time.saturating_sub(if entry.time.is_end { entry.total.unwrap_or(latency) } else { 0 });
        let target = Target {
            upstream: &entry.upstream,
            method: &entry.method,
            path: &entry.path,
            endpoint: &entry.endpoint,
            part: &entry.part,
        };
        let call = index.call(&target, start, entry.latency(), |classifier| match entry.reported {
            Reported::Status(status) => classifier.status(status),
            Reported::Grpc(code) => classifier.grpc(code),
            Reported::Known(outcome) => outcome,
        })?;
        self.summary.count(call.outcome == LoggedOutcome::Refused);
        let is_late_success = || call.outcome == LoggedOutcome::Success && call.is_bad(index.timeout_of(&call));
        let caveats = [
            entry.caveat,
            (entry.to_head.is_none() && is_late_success()).then_some(Caveat::SlowWithBody),
            (latency > call.took()).then_some(Caveat::Overlong),
            (!entry.time.has_zone).then_some(Caveat::NoZone),
        ];
        caveats.into_iter().flatten().for_each(|caveat| self.summary.note(caveat));

        if time > self.newest {
            (self.newest, self.newest_line) = (time, number);
        }
        if entry.time.is_whole_second {
            self.seconds.entry(time).or_default().push(call);
            self.held += 1;
            self.spread_until(self.newest.saturating_sub(GATHER_FOR), sorter);
        } else {
            insert(sorter, call);
        }
        Ok(())
    }

    /// Spaces each second's calls evenly. All at one instant, they would crowd out probes and fill any concurrency
    /// limit.
    fn spread_until(&mut self, time: Micros, sorter: &mut Sorter) {
        while let Some(second) = self.seconds.first_entry()
            && (*second.key() < time || self.held >= MAX_CALLS_TO_SPREAD)
        {
            let calls = second.remove();
            self.held -= calls.len();
            for (place, call) in (0..).zip(&calls) {
                insert(sorter, Call { start: call.start + SECOND * place / calls.len() as u64, ..*call });
            }
        }
    }
}

/// A very long call may have begun before calls that are already replayed. It then begins with the next of them.
fn insert(sorter: &mut Sorter, call: Call) {
    sorter.insert(Call { start: call.start.max(sorter.floor()), ..call });
}
