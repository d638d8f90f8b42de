//! The named columns that JSON Lines and CSV have in common.

use std::borrow::Cow;
use std::str::FromStr;

use super::{Entry, Flaw, Reading, SOLE_UPSTREAM, Verdict, is_nameless, values};
use crate::tuning::call::{Ending, Fault};
use crate::tuning::words::excerpt;

const NAMES: [&str; 5] = ["time", "upstream", "status", "duration_ms", "outcome"];
pub const DURATION: usize = 3;
pub const OUTCOME: usize = 4;
const OPTIONAL: [&str; 2] = ["upstream", "outcome"];
const NAMES_SHOWN: usize = 12;

/// A line's cells, in the order of [`NAMES`].
pub type Cells<'a> = [Option<Cow<'a, str>>; NAMES.len()];

/// A `--column`.
#[derive(Clone, Debug)]
pub struct Rename {
    column: usize,
    theirs: String,
}

impl FromStr for Rename {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').filter(|(_, theirs)| !theirs.trim().is_empty());
        let rename = parts.and_then(|(ours, theirs)| {
            Some(Self {
                column: NAMES.iter().position(|name| is_alike(name, ours.trim()))?,
                theirs: theirs.trim().into(),
            })
        });
        rename
            .ok_or_else(|| format!("expected OURS=THEIRS, such as time=ts, where OURS is one of {}", NAMES.join(", ")))
    }
}

/// What this log calls each column.
#[derive(Clone, Debug)]
pub struct Columns {
    names: [String; NAMES.len()],
    required: [bool; NAMES.len()],
}

impl Columns {
    pub fn new(renames: &[Rename]) -> Self {
        let mut columns =
            Self { names: NAMES.map(String::from), required: NAMES.map(|name| !OPTIONAL.contains(&name)) };
        for Rename { column, theirs } in renames {
            // The log's `status` may be wanted for our `outcome`, and then is not our `status` too.
            for other in (0..NAMES.len()).filter(|&other| !columns.required[other] && is_alike(NAMES[other], theirs)) {
                columns.names[other] = "\n".into();
            }
            (columns.names[*column], columns.required[*column]) = (theirs.clone(), true);
        }
        columns
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let name = name.trim_ascii();
        let exact = self.names.iter().position(|ours| ours == name);
        exact.or_else(|| self.names.iter().position(|ours| is_alike(ours, name)))
    }

    pub fn are_in(&self, cells: &Cells<'_>) -> bool {
        self.required.iter().zip(cells).all(|(required, cell)| !required || cell.is_some())
    }

    /// Names the columns that `found` lacks, if any, with the flags that map them.
    pub fn lacking(&self, found: &[impl AsRef<str>]) -> Option<String> {
        let is_found = |column| found.iter().any(|name| self.find(name.as_ref()) == Some(column));
        let missing: Vec<_> = (0..NAMES.len()).filter(|&column| self.required[column] && !is_found(column)).collect();
        let names: Vec<_> = missing.iter().map(|&column| excerpt(&self.names[column])).collect();
        let flags: Vec<_> = missing.iter().map(|&column| format!("--column {}=NAME", NAMES[column])).collect();
        let found: Vec<_> = found.iter().take(NAMES_SHOWN).map(|name| excerpt(name.as_ref())).collect();
        (!missing.is_empty()).then(|| {
            let (names, found, flags) = (names.join(" or "), found.join(", "), flags.join(" "));
            format!("there is no column {names} among [{found}]; say which to use with {flags}")
        })
    }
}

/// Letter case aside, and with a space or a hyphen for an underscore.
fn is_alike(a: &str, b: &str) -> bool {
    let fold = |byte: u8| if matches!(byte, b' ' | b'-') { b'_' } else { byte.to_ascii_lowercase() };
    a.len() == b.len() && a.bytes().map(fold).eq(b.bytes().map(fold))
}

pub fn read(cells: Cells<'_>, decimal_mark: Option<char>) -> Result<Reading<'_>, Flaw> {
    let [time, upstream, status, duration, outcome] = cells;
    let outcome_is = |word| text(&outcome).eq_ignore_ascii_case(word);
    let stamp = values::time(text(&time))?;
    let upstream = upstream.unwrap_or(SOLE_UPSTREAM.into());
    if outcome_is("refused") || is_nameless(&upstream) {
        return Ok(Reading::NoCall);
    }
    let (status, duration) = (values::status(text(&status))?, values::milliseconds(text(&duration), decimal_mark)?);
    let verdict = if outcome_is("success") {
        Verdict::Known(Ending::Success)
    } else if outcome_is("failure") {
        Verdict::Known(Ending::Failure(Fault::of(status)))
    } else if outcome_is("ignored") {
        Verdict::Known(Ending::Ignored)
    } else if outcome_is("timeout") && status == 0 {
        Verdict::Known(Ending::Timeout)
    } else {
        // A timeout with a status was a late answer, which the replayed policy may find in time.
        Verdict::Status(status)
    };
    Ok(Reading::Call(Entry { stamp, duration: Some(duration), upstream, verdict }))
}

fn text<'a>(cell: &'a Option<Cow<'_, str>>) -> &'a str {
    cell.as_deref().unwrap_or_default()
}
