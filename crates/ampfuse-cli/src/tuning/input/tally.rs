//! What became of each line, and what the user should hear about it.

use std::mem::discriminant;

use super::formats::Flaw;
use crate::BadInput;
use crate::tuning::words::{count, plural};

const SHOWN: usize = 5;
/// Beside good files, one shorter than this is not held to having mostly good lines.
const FEW_LINES: u64 = 10;

/// One file's lines.
#[derive(Debug, Default)]
pub struct Account {
    pub name: String,
    pub calls: u64,
    pub left_out: u64,
    /// Calls with no duration.
    pub untimed: u64,
    pub has_times_without_zone: bool,
    skipped: u64,
    first_skipped: Vec<(u64, Flaw)>,
    /// Each kind of flaw, with its count and the first line that had it.
    flaws: Vec<(u64, u64, Flaw)>,
}

impl Account {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn skip(&mut self, line: u64, flaw: Flaw) {
        self.skipped += 1;
        if self.first_skipped.len() < SHOWN {
            self.first_skipped.push((line, flaw.clone()));
        }
        match self.flaws.iter_mut().find(|(_, _, known)| discriminant(known) == discriminant(&flaw)) {
            Some((times, ..)) => *times += 1,
            None => self.flaws.push((1, line, flaw)),
        }
    }

    fn lines(&self) -> u64 {
        self.calls + self.left_out + self.skipped
    }

    fn refusal(&self) -> Option<BadInput> {
        let (_, line, flaw) = self.flaws.iter().max_by_key(|(times, ..)| times)?;
        let (name, skipped, lines) = (&self.name, count(self.skipped), plural(self.lines(), "line"));
        (self.skipped > self.lines() / 2)
            .then(|| BadInput(format!("{name}: {skipped} of {lines} cannot be read, such as line {line}: {flaw}")))
    }
}

/// All the files' lines, less headers and blank ones.
#[derive(Debug, Default)]
pub struct Tally {
    pub files: Vec<String>,
    pub calls: u64,
    pub skipped: u64,
    pub left_out: u64,
    /// The first few skipped lines, each with its cause.
    pub examples: Vec<String>,
    /// What the logs cannot tell.
    pub notes: Vec<String>,
}

impl Tally {
    /// Fails if most of a file could not be read.
    pub(super) fn of(accounts: Vec<Account>) -> Result<Self, BadInput> {
        let sum = |part: fn(&Account) -> u64| accounts.iter().map(part).sum::<u64>();
        let (calls, skipped, left_out) = (sum(|a| a.calls), sum(|a| a.skipped), sum(|a| a.left_out));
        let matters = |account: &&Account| account.lines() >= FEW_LINES || skipped > calls + left_out;
        if let Some(refusal) = accounts.iter().filter(matters).find_map(Account::refusal) {
            return Err(refusal);
        }

        let examples = accounts.iter().flat_map(|account| {
            account.first_skipped.iter().map(|(line, flaw)| format!("{}, line {line}: {flaw}", account.name))
        });
        let mut notes = Vec::new();
        if calls == 0 {
            let why = " A line is left out if it names no upstream, or is a proxy's own message or refusal.";
            notes.push(format!("The logs hold no calls.{}", if left_out > 0 { why } else { "" }));
        }
        if let untimed @ 1.. = sum(|a| a.untimed) {
            notes.push(format!(
                "The log has no durations for {}, so timeouts, slow calls and overlap cannot be judged. \
                 Add $request_time to the end of nginx's log_format.",
                plural(untimed, "call")
            ));
        }
        if accounts.iter().any(|account| account.has_times_without_zone) {
            notes.push("Times with no zone are taken as UTC.".into());
        }
        let examples = examples.take(SHOWN).collect();
        Ok(Self { files: accounts.into_iter().map(|a| a.name).collect(), calls, skipped, left_out, examples, notes })
    }

    pub fn lines(&self) -> u64 {
        self.calls + self.skipped + self.left_out
    }

    pub fn summary(&self) -> String {
        let (lines, calls) = (plural(self.lines(), "line"), plural(self.calls, "call"));
        format!("{lines}: {calls}, {} skipped, {} left out.", count(self.skipped), count(self.left_out))
    }
}
