//! Noticing that files have changed, by polling.
//!
//! Unlike a kernel's notifications, that follows a swapped symlink and works on every file system.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A larger file is taken to hold more than white space.
const LARGEST_BLANK: u64 = 64;

/// Some files at one moment. `None` is for a path that leads to no regular file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    /// The device, the inode and its time of change, which catch a file that was given an old date.
    #[cfg(unix)]
    inode: (u64, u64, i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;

        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some(Self {
            size: file.len(),
            modified: file.modified().ok(),
            #[cfg(unix)]
            inode: (file.dev(), file.ino(), file.ctime(), file.ctime_nsec()),
        })
    }
}

impl Stamps {
    /// Stamps files whose reading started at `began`. One that was written since gets no stamp, so the next poll sees a
    /// change.
    pub fn after_reading(files: &[PathBuf], began: SystemTime) -> Self {
        let meanwhile = began..=SystemTime::now();
        let was_at_rest = |stamp: &Stamp| !stamp.modified.is_some_and(|time| meanwhile.contains(&time));
        Self(files.iter().map(|path| (path.clone(), Stamp::of(path).filter(was_at_rest))).collect())
    }

    /// Like [`after_reading`](Self::after_reading), but a file that `self` stamped before the reading keeps that stamp.
    pub fn carried_over_to(&self, files: &[PathBuf], began: SystemTime) -> Self {
        let known = |path: &PathBuf| self.0.iter().find(|(known, _)| known == path).cloned();
        Self(Self::after_reading(files, began).0.into_iter().map(|file| known(&file.0).unwrap_or(file)).collect())
    }

    /// The same files, now.
    pub fn refreshed(&self) -> Self {
        Self(self.0.iter().map(|(path, _)| (path.clone(), Stamp::of(path))).collect())
    }

    /// Whether any of the same files is larger than it was.
    pub fn has_grown_since(&self, before: &Self) -> bool {
        let size = |(_, stamp): &(PathBuf, Option<Stamp>)| stamp.map(|stamp| stamp.size);
        self.0.iter().zip(&before.0).any(|(now, before)| size(now) > size(before))
    }

    /// The path of the first file, which is the configuration itself if there is one, if it is gone.
    pub fn missing_main_file(&self) -> Option<&Path> {
        self.0.first().filter(|(_, stamp)| stamp.is_none()).map(|(path, _)| &**path)
    }

    /// The files that hold nothing, as one does between being truncated and being written.
    pub fn blank(&self) -> impl Iterator<Item = &PathBuf> {
        let small = self.0.iter().filter(|(_, stamp)| stamp.is_some_and(|stamp| stamp.size <= LARGEST_BLANK));
        let is_blank = |path: &&PathBuf| fs::read(path).is_ok_and(|content| content.trim_ascii().is_empty());
        small.map(|(path, _)| path).filter(is_blank)
    }
}
