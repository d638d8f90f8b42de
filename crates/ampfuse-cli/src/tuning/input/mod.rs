//! Turns log files into one stream of calls, in the order in which they began.

mod formats;
mod lines;
mod order;
mod source;
mod tally;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::bail;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::formats::{Format, Rename};
use self::order::Sorter;
use self::source::Source;
pub use self::tally::Tally;
use super::call::Call;
use super::roster::Roster;
use crate::BadInput;

/// The logs, and how to read them.
#[derive(Debug, clap::Args)]
pub struct Logs {
    /// Access logs, gzipped or not, which are merged by time [default: -, which is stdin]
    #[arg(value_name = "LOG")]
    paths: Vec<PathBuf>,
    /// The logs' format [default: chosen from each one's first lines]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Read one of time, upstream, status, duration_ms and outcome from another column, as in time=ts
    #[arg(long = "column", value_name = "OURS=THEIRS")]
    renames: Vec<Rename>,
}

impl Logs {
    /// Whether writing to `path` would destroy a log.
    pub fn include(&self, path: &Path) -> bool {
        path.canonicalize()
            .is_ok_and(|path| self.paths.iter().any(|log| log.canonicalize().is_ok_and(|log| log == path)))
    }

    /// Hands over every call, and accounts for every line.
    pub fn read(&self, roster: &mut Roster<'_>, mut take: impl FnMut(&Roster<'_>, Call)) -> anyhow::Result<Tally> {
        let paths = self.paths()?;
        let progress = progress_bar(&paths)?;
        let open = |path: &&Path| Source::open(path, self.format, &self.renames, &progress);
        let mut sources = paths.iter().map(open).collect::<Result<Vec<_>, _>>()?;

        // Always reading the file that is furthest behind keeps them all within one horizon.
        let mut behind: BinaryHeap<_> = (0..sources.len()).map(|place| Reverse((0, place))).collect();
        let mut sorter = Sorter::default();
        while let Some(Reverse((horizon, place))) = behind.pop() {
            sorter.release_before(horizon, |call| take(roster, call));
            if sources[place].read_batch(roster, &mut sorter)? {
                behind.push(Reverse((sources[place].horizon(), place)));
            }
        }
        sorter.release_before(u64::MAX, |call| take(roster, call));
        Ok(Tally::of(sources.into_iter().map(Source::into_account).collect())?)
    }

    fn paths(&self) -> anyhow::Result<Vec<&Path>> {
        if self.paths.is_empty() && std::io::stdin().is_terminal() {
            bail!(BadInput("name a log file, or pipe one in".into()));
        }
        if self.paths.iter().filter(|path| *path == lines::STDIN).count() > 1 {
            bail!(BadInput("stdin (-) can be read only once".into()));
        }
        let named = self.paths.iter().map(PathBuf::as_path);
        Ok(named.chain(self.paths.is_empty().then_some(Path::new(lines::STDIN))).collect())
    }
}

/// It draws only on a terminal.
fn progress_bar(paths: &[&Path]) -> anyhow::Result<ProgressBar> {
    let size = |path: &&Path| path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
    let (bar, template) = match paths.iter().map(size).sum() {
        Some(total) => (ProgressBar::new(total), "Reading {wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "Reading {spinner} {bytes}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear))
}
