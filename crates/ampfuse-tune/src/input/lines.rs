//! A file's lines as text, whatever its compression and line ends, in bounded memory.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

pub const STDIN: &str = "-";
pub const MAX_LINE: usize = 1 << 20;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A line that is not blank.
#[derive(Debug)]
pub struct Line<'a> {
    pub number: u64,
    /// `None` if it is over [`MAX_LINE`].
    pub text: Option<Cow<'a, str>>,
}

impl Line<'_> {
    pub fn into_owned(self) -> Line<'static> {
        Line { number: self.number, text: self.text.map(|text| text.into_owned().into()) }
    }
}

pub struct Lines {
    reader: BufReader<Box<dyn Read>>,
    pub is_gzipped: bool,
    /// Lines that were looked at and put back.
    returned: VecDeque<Line<'static>>,
    bytes: Vec<u8>,
    number: u64,
    ended_in_cr: bool,
}

impl Lines {
    pub fn open(path: &Path, progress: &ProgressBar) -> io::Result<Self> {
        let file: Box<dyn Read> = if path == STDIN { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        Self::new(progress.wrap_read(file))
    }

    pub fn new(mut file: impl Read + 'static) -> io::Result<Self> {
        let mut magic = Vec::new();
        file.by_ref().take(2).read_to_end(&mut magic)?;
        let is_gzipped = magic == GZIP_MAGIC;
        let file = Cursor::new(magic).chain(file);
        let plain: Box<dyn Read> = if is_gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
        let reader = BufReader::with_capacity(64 << 10, Box::new(text) as _);
        Ok(Self { reader, is_gzipped, returned: VecDeque::new(), bytes: Vec::new(), number: 0, ended_in_cr: false })
    }

    /// Makes `lines` the next ones.
    pub fn put_back(&mut self, lines: impl DoubleEndedIterator<Item = Line<'static>>) {
        lines.rev().for_each(|line| self.returned.push_front(line));
    }

    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        if let Some(line) = self.returned.pop_front() {
            return Ok(Some(line));
        }
        loop {
            if !self.fill()? {
                return Ok(None);
            }
            if self.bytes.len() > MAX_LINE || !self.bytes.trim_ascii_start().is_empty() {
                break;
            }
        }
        // The lossy conversion alone would do, but is several times slower on valid text.
        let decode = |bytes| str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
        Ok(Some(Line { number: self.number, text: (self.bytes.len() <= MAX_LINE).then(|| decode(&self.bytes)) }))
    }

    /// Reads to the next LF, CR or CRLF, keeping at most one byte more than a line may have.
    fn fill(&mut self) -> io::Result<bool> {
        self.bytes.clear();
        self.number += 1;
        loop {
            let buffer = self.reader.fill_buf()?;
            if std::mem::take(&mut self.ended_in_cr) && buffer.first() == Some(&b'\n') {
                self.reader.consume(1);
                continue;
            }
            if buffer.is_empty() {
                return Ok(!self.bytes.is_empty());
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            self.bytes.extend_from_slice(&buffer[..length.min(MAX_LINE + 1 - self.bytes.len())]);
            self.ended_in_cr = buffer.get(length) == Some(&b'\r');
            self.reader.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}
