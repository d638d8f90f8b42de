//! What became of each line, and what the user should hear about it.

use std::collections::BTreeMap;
use std::mem::discriminant;

use ampfuse_config::BadInput;

use super::formats::{Caveat, ParseError};
use crate::words::{count, plural};

const SHOWN: usize = 5;
/// A file with fewer lines may be mostly unreadable, if the other files are not.
const FEW_LINES: u64 = 10;

/// One file's lines.
#[derive(Debug, Default)]
pub struct FileSummary {
    pub name: String,
    pub calls: u64,
    pub left_out: u64,
    /// Those of the lines left out that a breaker refused at the time.
    refused: u64,
    /// With the calls that each applies to.
    caveats: BTreeMap<Caveat, u64>,
    skipped: u64,
    first_skipped: Vec<(u64, ParseError)>,
    /// Each kind of error, with its count and the first line that had it.
    errors: Vec<(u64, u64, ParseError)>,
}

impl FileSummary {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn count(&mut self, was_refused: bool) {
        if was_refused {
            (self.left_out, self.refused) = (self.left_out + 1, self.refused + 1);
        } else {
            self.calls += 1;
        }
    }

    pub fn note(&mut self, caveat: Caveat) {
        *self.caveats.entry(caveat).or_default() += 1;
    }

    pub fn skip(&mut self, line: u64, error: ParseError) {
        self.skipped += 1;
        if self.first_skipped.len() < SHOWN {
            self.first_skipped.push((line, error.clone()));
        }
        match self.errors.iter_mut().find(|(_, _, known)| discriminant(known) == discriminant(&error)) {
            Some((times, ..)) => *times += 1,
            None => self.errors.push((1, line, error)),
        }
    }

    fn lines(&self) -> u64 {
        self.calls + self.left_out + self.skipped
    }

    fn rejection(&self) -> Option<BadInput> {
        let (_, line, error) = self.errors.iter().max_by_key(|(times, ..)| times)?;
        let (name, skipped, lines) = (&self.name, count(self.skipped), plural(self.lines(), "line"));
        (self.skipped > self.lines() / 2)
            .then(|| BadInput(format!("{name}: {skipped} of {lines} cannot be read, such as line {line}: {error}")))
    }
}

/// All the files' lines, less headers and blank ones.
#[derive(Debug, Default)]
pub struct InputSummary {
    pub files: Vec<String>,
    pub calls: u64,
    pub skipped: u64,
    pub left_out: u64,
    /// What a reader must know before any figure.
    pub warning: Option<String>,
    /// The first few skipped lines, each with its cause.
    pub examples: Vec<String>,
    /// What the logs cannot tell.
    pub notes: Vec<String>,
}

impl InputSummary {
    /// Fails if most of a file could not be read.
    pub(super) fn of(files: Vec<FileSummary>) -> Result<Self, BadInput> {
        let sum = |part: fn(&FileSummary) -> u64| files.iter().map(part).sum::<u64>();
        let (calls, skipped, left_out) = (sum(|a| a.calls), sum(|a| a.skipped), sum(|a| a.left_out));
        let matters = |summary: &&FileSummary| summary.lines() >= FEW_LINES || skipped > calls + left_out;
        if let Some(rejection) = files.iter().filter(matters).find_map(FileSummary::rejection) {
            return Err(rejection);
        }

        let examples = files.iter().flat_map(|summary| {
            summary.first_skipped.iter().map(|(line, error)| format!("{}, line {line}: {error}", summary.name))
        });
        let mut notes = Vec::new();
        if calls == 0 {
            let why =
                " A line is left out if it names no upstream, is a drill, or is a proxy's own message or refusal.";
            notes.push(format!("The logs hold no calls.{}", if left_out > 0 { why } else { "" }));
        }
        let mut caveats = BTreeMap::<Caveat, u64>::new();
        for (caveat, calls) in files.iter().flat_map(|file| &file.caveats) {
            *caveats.entry(*caveat).or_default() += calls;
        }
        notes.extend(caveats.into_iter().map(|(caveat, calls)| explain(caveat, &plural(calls, "call"))));
        let warning = Some(sum(|file| file.refused)).filter(|refused| *refused > 0).map(|refused| {
            format!(
                "A breaker refused {} while this log was written. Their outcomes are unknown, so the figures for \
                 calls spared and refused leave them out, and understate what a policy does. A log written under \
                 `mode: observe` has the outcome of every call.",
                plural(refused, "call")
            )
        });
        let (examples, files) = (examples.take(SHOWN).collect(), files.iter().map(|file| file.name.clone()).collect());
        Ok(Self { files, calls, skipped, left_out, warning, examples, notes })
    }

    pub fn lines(&self) -> u64 {
        self.calls + self.skipped + self.left_out
    }

    pub fn summary(&self) -> String {
        let (lines, calls) = (plural(self.lines(), "line"), plural(self.calls, "call"));
        format!("{lines}: {calls}, {} skipped, {} left out.", count(self.skipped), count(self.left_out))
    }
}

fn explain(caveat: Caveat, calls: &str) -> String {
    let untimed =
        format!("The log has no durations for {calls}, so timeouts, slow calls and overlap cannot be judged.");
    match caveat {
        Caveat::NoDuration => format!("{untimed} Add rt=$request_time to the end of nginx's log_format."),
        Caveat::UnnamedNumber => format!(
            "{untimed} If a field after the user agent is one, give its unit and its position or label: \
             --column duration_us=1 reads Apache's %D from the first."
        ),
        Caveat::SeveralTimes => format!(
            "{untimed} Several fields after the user agent look like times. Give the position of \
             $upstream_header_time or $request_time among them, as in --column duration_s=1."
        ),
        Caveat::UnnamedRequestTime => "The one added field with three decimals is read as nginx's $request_time. \
                                       To read another, give its position, as in --column duration_s=2."
            .into(),
        Caveat::SlowWithBody => format!(
            "The timeout makes {calls} with a good status bad, by a duration that includes the body. \
             The sidecar times only the head, so if these are downloads or streams, it would not cut them."
        ),
        Caveat::Overlong => format!("The log has {calls} of over 71 minutes. Check the unit of its durations."),
        Caveat::UnitOverruled => "Durations are read in the unit that this proxy writes, and not in that of --column. \
                                  To read the columns as given, add --format jsonl."
            .into(),
        Caveat::NoZone => "Times with no zone are taken as UTC.".into(),
    }
}
