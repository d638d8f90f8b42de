//! Turns log files into one stream of calls, in the order in which they began.

mod file;
mod formats;
mod lines;
mod order;
mod summary;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use ampfuse_config::BadInput;
use anyhow::bail;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::file::LogFile;
use self::formats::{ColumnMapping, Format};
use self::order::Sorter;
pub use self::summary::InputSummary;
use super::call::Call;
use super::upstreams::UpstreamIndex;

/// The logs, and how to read them.
#[derive(Debug, clap::Args)]
pub struct Logs {
    /// Access logs, gzipped or not, which are merged by time [default: -, which is stdin]
    #[arg(value_name = "LOG")]
    paths: Vec<PathBuf>,
    /// The logs' format [default: chosen from each one's first lines]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Read a column from another name, as in time=ts. A duration is duration_s, duration_ms, duration_us or
    /// duration_ns
    #[arg(long = "column", value_name = "OURS=THEIRS")]
    mappings: Vec<ColumnMapping>,
}

impl Logs {
    /// Whether writing to `path` would destroy a log.
    pub fn include(&self, path: &Path) -> bool {
        path.canonicalize()
            .is_ok_and(|path| self.paths.iter().any(|log| log.canonicalize().is_ok_and(|log| log == path)))
    }

    /// Hands over every call, and accounts for every line.
    pub fn read(
        &self,
        index: &mut UpstreamIndex<'_>,
        mut take: impl FnMut(&UpstreamIndex<'_>, Call),
    ) -> anyhow::Result<InputSummary> {
        let paths = self.paths()?;
        let progress = progress_bar(&paths)?;
        let open = |path: &&Path| LogFile::open(path, self.format, &self.mappings, &progress);
        let mut files = paths.iter().map(open).collect::<Result<Vec<_>, _>>()?;

        // Always reading the file that is furthest behind keeps them all within one horizon.
        let mut behind: BinaryHeap<_> = (0..files.len()).map(|place| Reverse((0, place))).collect();
        let mut sorter = Sorter::default();
        while let Some(Reverse((horizon, place))) = behind.pop() {
            sorter.release_before(horizon, |call| take(index, call));
            if files[place].read_batch(index, &mut sorter)? {
                behind.push(Reverse((files[place].horizon(), place)));
            }
        }
        sorter.release_before(u64::MAX, |call| take(index, call));
        Ok(InputSummary::of(files.into_iter().map(LogFile::into_summary).collect())?)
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
