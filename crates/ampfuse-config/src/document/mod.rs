//! One file being read: its tree, and everything found wrong with it, each by line and key.
//!
//! Readers walk it with [`Cursor`] and [`Fields`]. A bad value is recorded and reading goes on, so that one run
//! reports them all.

mod cursor;
mod deserialize;
mod tree;
mod variables;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::cursor::{Cursor, Fields};
pub use self::deserialize::deserialize;
pub use self::tree::{Node, Value};
pub use self::variables::{Dialect, Environment, Expanded, escape, expand, process_environment, variable};
use crate::BadInput;
use crate::template::{Template, Templates};
use crate::text::printable;

pub const MAX_FILE_MIB: u64 = 16;
/// What variables may add to a whole file.
const MAX_EXPANDED_MIB: usize = 64;
const MAX_SHOWN: usize = 100;

/// A file as UTF-8, whatever its BOM says. Reading more than `most_mib` is an error.
pub fn open(path: &Path, most_mib: u64) -> io::Result<impl Read + use<>> {
    let file = File::open(path)?;
    // A pipe has no length, so the limit also holds while reading.
    check_size(file.metadata()?.len(), most_mib)?;
    let limited = Limited { file, read: 0, most_mib };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(limited))
}

pub fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(open(path, MAX_FILE_MIB)?)
}

pub fn unreadable(path: &Path, cause: impl Display) -> BadInput {
    BadInput(format!("cannot read {}: {cause}", path.display()))
}

fn check_size(bytes: u64, most_mib: u64) -> io::Result<()> {
    if bytes > most_mib << 20 { Err(io::Error::other(format!("it is larger than {most_mib} MiB"))) } else { Ok(()) }
}

struct Limited {
    file: File,
    read: u64,
    most_mib: u64,
}

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.read += count as u64;
        check_size(self.read, self.most_mib).map(|()| count)
    }
}

pub struct Document<'a> {
    name: String,
    folder: PathBuf,
    pub tree: Node,
    pub dialect: Dialect,
    pub environment: Environment<'a>,
    found: RefCell<Findings>,
}

#[derive(Default)]
struct Findings {
    lines: HashMap<String, usize>,
    /// A key gets one error, since any other follows from the first.
    failed: HashSet<String>,
    errors: Vec<(Option<usize>, String)>,
    diagnostics: Diagnostics,
    expanded_bytes: usize,
    file_contents: HashMap<PathBuf, Bytes>,
}

/// What reading a valid file gives besides its settings.
#[derive(Default)]
pub struct Diagnostics {
    pub warnings: Vec<String>,
    pub notices: Vec<String>,
    /// Why the sidecar cannot run on this file. To any other command they are warnings.
    pub startup_errors: Vec<String>,
    pub files: Vec<PathBuf>,
    pub templates: Templates,
}

impl<'a> Document<'a> {
    pub fn parse(path: &Path, text: &str, environment: Environment<'a>) -> Result<Self, BadInput> {
        let name = path.display().to_string();
        let tree = tree::parse(text).map_err(|error| {
            let hint = syntax_hint(text, error.line);
            BadInput(format!("{name}:{}: {}{hint}", error.line, error.message))
        })?;
        let folder = path.parent().unwrap_or(path).to_owned();
        Ok(Self { name, folder, tree, dialect: Dialect::Native, environment, found: RefCell::default() })
    }

    pub fn root(&self) -> Cursor<'_> {
        Cursor::new(self, String::new(), &self.tree)
    }

    /// Where a path written in this file leads. Symlinks are kept, since a reload must see them swapped.
    pub fn resolve(&self, path: &str) -> PathBuf {
        let path = self.folder.join(path);
        std::path::absolute(&path).unwrap_or(path)
    }

    /// Whether a reader has come across this key.
    pub fn has(&self, key: &str) -> bool {
        self.found.borrow().lines.contains_key(key)
    }

    pub fn has_errors(&self) -> bool {
        !self.found.borrow().errors.is_empty()
    }

    pub fn has_failed(&self, key: &str) -> bool {
        self.found.borrow().failed.contains(key)
    }

    /// Whether there are more errors than will be shown, so that looking for others is wasted.
    pub fn has_too_many_errors(&self) -> bool {
        self.found.borrow().errors.len() > MAX_SHOWN
    }

    pub fn error(&self, key: &str, message: impl Display) {
        let error = self.locate(key, message);
        let mut found = self.found.borrow_mut();
        if found.failed.insert(key.to_owned()) {
            found.errors.push(error);
        }
    }

    pub fn warn(&self, key: &str, message: impl Display) {
        let (_, warning) = self.locate(key, message);
        self.found.borrow_mut().diagnostics.warnings.push(warning);
    }

    pub fn cannot_serve(&self, key: &str, message: impl Display) {
        let (_, error) = self.locate(key, message);
        self.found.borrow_mut().diagnostics.startup_errors.push(error);
    }

    pub fn notice(&self, message: &str) {
        self.found.borrow_mut().diagnostics.notices.push(message.to_owned());
    }

    /// Notes a file whose change calls for a reload.
    pub fn watch(&self, path: &Path) {
        self.found.borrow_mut().diagnostics.files.push(path.to_owned());
    }

    /// Reads and watches a file that this one names. Keys that name the same file share its content.
    pub fn read_file(&self, path: &Path) -> io::Result<Bytes> {
        if !self.found.borrow().file_contents.contains_key(path) {
            self.watch(path);
            let content = read_text(path)?.into();
            self.found.borrow_mut().file_contents.insert(path.to_owned(), content);
        }
        Ok(self.found.borrow().file_contents[path].clone())
    }

    fn expand(&self, value: &str) -> Result<Expanded, String> {
        let total = &mut self.found.borrow_mut().expanded_bytes;
        if *total > MAX_EXPANDED_MIB << 20 && value.contains('$') {
            return Err(format!("variables add more than {MAX_EXPANDED_MIB} MiB to the file"));
        }
        let expanded = expand(value, self.dialect, self.environment)?;
        *total += expanded.text.len().saturating_sub(value.len());
        Ok(expanded)
    }

    pub fn mask_url(&self, url: &str) -> String {
        self.found.borrow().diagnostics.templates.mask_url(url)
    }

    /// Notes that the value at this key of the native form was written with variables.
    pub fn note_template(&self, key: &str, template: Template) {
        self.found.borrow_mut().diagnostics.templates.insert(key, template);
    }

    pub fn finish(self) -> Result<Diagnostics, BadInput> {
        let Findings { mut errors, diagnostics, .. } = self.found.into_inner();
        errors.sort_by_key(|(line, _)| *line);
        let shown: Vec<_> = errors.iter().take(MAX_SHOWN).map(|(_, error)| error.as_str()).collect();
        match errors.len() {
            0 => Ok(diagnostics),
            1 => Err(BadInput(shown.concat())),
            count @ ..=MAX_SHOWN => Err(BadInput(format!("{count} problems:\n  {}", shown.join("\n  ")))),
            _ => Err(BadInput(format!("too many problems; {MAX_SHOWN} of them:\n  {}", shown.join("\n  ")))),
        }
    }

    /// A key that the file lacks gets the line of the nearest one around it.
    fn locate(&self, key: &str, message: impl Display) -> (Option<usize>, String) {
        let found = self.found.borrow();
        let mut around = std::iter::successors(Some(key), |key| key.rfind(['.', '[']).map(|end| &key[..end]));
        let line = around.find_map(|key| found.lines.get(key).copied());
        let place = [self.name.clone()].into_iter().chain(line.map(|line| line.to_string())).collect::<Vec<_>>();
        let parts = [place.join(":"), printable(key), message.to_string()];
        (line, parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))
    }
}

/// Names a common cause of a syntax error near this line, which the parser's own message does not.
fn syntax_hint(text: &str, line: usize) -> &'static str {
    // The parser may notice only on the next line.
    let near = |sign: fn(&str) -> bool| text.lines().take(line).skip(line.saturating_sub(2)).any(sign);
    let above = |sign: fn(&str) -> bool| text.lines().take(line).any(sign);
    let here = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let hints = [
        (near(|line| line.contains('\u{a0}')), " (there is a no-break space here or on the line before)"),
        (here.contains("*."), " (a host that starts with *. needs quotes)"),
        (above(|line| line.trim_start().starts_with("//")), " (a comment starts with #, not //)"),
        (above(|line| line.starts_with("```")), " (remove the ``` lines)"),
    ];
    hints.into_iter().find(|(applies, _)| *applies).map_or("", |(_, hint)| hint)
}

/// The candidate that `word` is most like, if it is close enough to be a typo.
pub fn closest<'c>(word: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let similarity = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        f64::midpoint(strsim::normalized_damerau_levenshtein(&word, &candidate), strsim::jaro(&word, &candidate))
    };
    let scored = candidates.into_iter().map(|candidate| (similarity(candidate), candidate));
    scored
        .filter(|(similarity, _)| *similarity >= 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

fn unknown_key(key: &str, valid: &[&str]) -> String {
    match closest(key, valid.iter().copied()) {
        _ if key.contains(':') => "unknown key; a colon needs a space after it".into(),
        Some(meant) => format!("unknown key; did you mean {meant}?"),
        None => format!("unknown key; the keys here are {}", valid.join(", ")),
    }
}

/// The path of `key` inside `parent`.
pub fn join(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
}
