//! One log file, from its lines to its calls.

use std::io;
use std::ops::Range;
use std::path::Path;

use anyhow::bail;
use indicatif::ProgressBar;

use super::formats::{self, Entry, Flaw, Format, Reader, Reading, Rename, Verdict};
use super::lines::{Line, Lines, MAX_LINE, STDIN};
use super::order::{Sorter, TOLERANCE};
use super::tally::Account;
use crate::BadInput;
use crate::tuning::call::{Call, Micros, SECOND};
use crate::tuning::roster::Roster;
use crate::tuning::words;

const BATCH: usize = 256;
const MAX_NAME: usize = 512;
const MAX_LINES_IN_A_CELL: usize = 100;
const MAX_CALLS_TO_SPREAD: usize = 1 << 18;
/// Spreadsheets count days, and these are the years 2000 to 2064. As Unix seconds they are a few hours of 1970.
const DAY_NUMBERS: Range<Micros> = 36_526 * SECOND..60_000 * SECOND;

pub struct Source {
    lines: Lines,
    /// `None` if no line is in any format.
    reader: Option<Reader>,
    intake: Intake,
}

impl Source {
    pub fn open(path: &Path, format: Option<Format>, renames: &[Rename], bar: &ProgressBar) -> Result<Self, BadInput> {
        let name = if path == STDIN { "stdin".into() } else { words::printable(&path.to_string_lossy()) };
        let mut lines = Lines::open(path, bar).map_err(|error| unreadable(&name, false, &error))?;
        let head = formats::head(&mut lines).map_err(|error| unreadable(&name, lines.is_gzipped, &error))?;
        let choice = formats::choose(&head, format, renames).map_err(|cause| BadInput(format!("{name}: {cause}")))?;
        lines.put_back(head.into_iter().skip(choice.titles));
        let intake =
            Intake { account: Account::new(name), newest: 0, newest_line: 0, second: 0, in_second: Vec::new() };
        Ok(Self { lines, reader: choice.reader, intake })
    }

    /// No later line of this file may have begun before this.
    pub fn horizon(&self) -> Micros {
        self.intake.horizon()
    }

    pub fn into_account(self) -> Account {
        self.intake.account
    }

    /// Reads some lines, and says whether there may be more.
    pub fn read_batch(&mut self, roster: &mut Roster<'_>, sorter: &mut Sorter) -> anyhow::Result<bool> {
        let Self { lines, reader: Some(reader), intake } = self else { return Ok(false) };
        let is_gzipped = lines.is_gzipped;
        for _ in 0..BATCH {
            let line = lines.next().map_err(|error| unreadable(&intake.account.name, is_gzipped, &error))?;
            let Some(line) = line else {
                intake.spread(sorter);
                return Ok(false);
            };
            match line.text.as_deref().ok_or(Flaw::TooLong).and_then(|text| reader.read(text)) {
                Err(Flaw::OpenQuote) => {
                    let number = line.number;
                    let row = line.text.unwrap_or_default().into_owned();
                    let row = complete_row(row, lines, reader)
                        .map_err(|error| unreadable(&intake.account.name, is_gzipped, &error))?;
                    intake.take(number, reader.read(&row), roster, sorter)?;
                }
                reading => intake.take(line.number, reading, roster, sorter)?,
            }
        }
        Ok(true)
    }
}

/// Adds the lines of a quoted cell. It stops short of one that is a row by itself: then this row was cut off.
#[cold]
fn complete_row(mut row: String, lines: &mut Lines, reader: &mut Reader) -> io::Result<String> {
    for _ in 0..MAX_LINES_IN_A_CELL {
        let Some(line) = lines.next()?.map(Line::into_owned) else { break };
        let mut is_row = |text: &str| {
            text.matches('"').count().is_multiple_of(2) && matches!(reader.read(text), Ok(Reading::Call(_)))
        };
        let Some(text) = line.text.as_deref().filter(|text| row.len() + text.len() < MAX_LINE && !is_row(text)) else {
            lines.put_back([line].into_iter());
            break;
        };
        row = format!("{row}\n{text}");
        if !matches!(reader.read(&row), Err(Flaw::OpenQuote)) {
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
struct Intake {
    account: Account,
    newest: Micros,
    newest_line: u64,
    /// The calls that ended in one second, where the log tells no more than that.
    second: Micros,
    in_second: Vec<Call>,
}

impl Intake {
    fn horizon(&self) -> Micros {
        self.newest.saturating_sub(TOLERANCE)
    }

    fn take(
        &mut self,
        number: u64,
        reading: Result<Reading<'_>, Flaw>,
        roster: &mut Roster<'_>,
        sorter: &mut Sorter,
    ) -> anyhow::Result<()> {
        match reading.and_then(|reading| self.check(reading, sorter)) {
            Ok(Reading::Call(entry)) => self.admit(number, &entry, roster, sorter)?,
            Ok(Reading::NoCall | Reading::Chatter) => self.account.left_out += 1,
            Ok(Reading::Filler) => {}
            Err(flaw) => self.account.skip(number, flaw),
        }
        Ok(())
    }

    fn check<'a>(&self, reading: Reading<'a>, sorter: &Sorter) -> Result<Reading<'a>, Flaw> {
        let Reading::Call(entry) = &reading else { return Ok(reading) };
        // A line is written when its call ends, so a long call is not late for having begun long ago.
        let end = entry.stamp.micros + if entry.stamp.is_second_of_end { 0 } else { entry.duration.unwrap_or(0) };
        if entry.upstream.len() > MAX_NAME {
            Err(Flaw::LongName)
        } else if end < self.horizon() {
            Err(Flaw::Late { behind: self.newest - end, line: self.newest_line })
        } else if end < sorter.floor() {
            Err(Flaw::Crowded)
        } else {
            Ok(reading)
        }
    }

    fn admit(
        &mut self,
        number: u64,
        entry: &Entry<'_>,
        roster: &mut Roster<'_>,
        sorter: &mut Sorter,
    ) -> anyhow::Result<()> {
        if self.account.calls == 0 && DAY_NUMBERS.contains(&entry.stamp.micros) {
            bail!(BadInput(format!(
                "{}: the time in line {number} looks like a spreadsheet's count of days, not Unix seconds; \
                 save that column as yyyy-mm-dd hh:mm:ss.000",
                self.account.name
            )));
        }
        let upstream = roster.place_of(&entry.upstream)?;
        let ending = match entry.verdict {
            Verdict::Status(status) => roster.upstreams[usize::from(upstream)].judge(status),
            Verdict::Known(ending) => ending,
        };
        let (time, duration) = (entry.stamp.micros, entry.duration.unwrap_or(0).try_into().unwrap_or(u32::MAX));
        self.account.calls += 1;
        self.account.untimed += u64::from(entry.duration.is_none());
        self.account.has_times_without_zone |= !entry.stamp.has_zone;

        let call = Call { start: time, duration, upstream, ending };
        if entry.stamp.is_second_of_end {
            if time != self.second || self.in_second.len() == MAX_CALLS_TO_SPREAD {
                self.spread(sorter);
            }
            self.second = time;
            self.in_second.push(call);
        } else {
            insert(sorter, call);
        }
        if time > self.newest {
            (self.newest, self.newest_line) = (time, number);
        }
        Ok(())
    }

    /// Spaces a second's calls evenly. All at one instant, they would crowd out probes and fill any concurrency limit.
    fn spread(&mut self, sorter: &mut Sorter) {
        let count = self.in_second.len() as u64;
        for (place, call) in (0..).zip(self.in_second.drain(..)) {
            let end = self.second + SECOND * place / count;
            insert(sorter, Call { start: end.saturating_sub(call.took()), ..call });
        }
    }
}

/// A very long call may have begun before calls that are already replayed. It then begins with the next of them.
fn insert(sorter: &mut Sorter, call: Call) {
    sorter.insert(Call { start: call.start.max(sorter.floor()), ..call });
}
