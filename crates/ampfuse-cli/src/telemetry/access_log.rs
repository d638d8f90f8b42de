//! A line for each attempt, written off the request path.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ampfuse::Outcome;
use http::Method;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::spool::{Destination, Spool};
use crate::BadInput;

/// Goes up only when a field changes its meaning or goes away.
const VERSION: u8 = 1;
const QUEUE_BYTES: usize = 4 << 20;
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

/// An attempt that has just ended, or was refused.
#[derive(Debug)]
pub struct Attempt<'a> {
    pub upstream: &'a str,
    pub method: &'a Method,
    /// With no query. For a tunnel, its `host:port`.
    pub path: &'a str,
    /// 0 when there was no answer.
    pub status: u16,
    /// `None` for a refusal.
    pub outcome: Option<Outcome>,
    /// How long the upstream took, which leaves out waits for the caller's body.
    pub duration: Duration,
    /// How long ago it began.
    pub age: Duration,
}

#[derive(Debug, Default)]
pub struct AccessLog {
    file: Option<Arc<Spool>>,
    is_verbose: AtomicBool,
}

impl AccessLog {
    /// Appends to `path`, where `-` is stdout.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (name, path) = (format!("the access log {}", path.display()), path.to_owned());
        let open = move || -> io::Result<Destination> {
            if path == Path::new("-") {
                return Ok(Box::new(io::stdout()));
            }
            Ok(Box::new(File::options().create(true).append(true).open(&path)?))
        };
        match Spool::start(name.clone(), QUEUE_BYTES, open) {
            Ok(spool) => Ok(Self { file: Some(spool), ..Self::default() }),
            Err(error) => Err(BadInput(format!("cannot open {name}: {error}")).into()),
        }
    }

    /// Whether each attempt also gets a line in the main log.
    pub fn set_verbose(&self, is_verbose: bool) {
        self.is_verbose.store(is_verbose, Relaxed);
    }

    /// Whether [`record`](Self::record) does anything: there is a file, or `verbose` is on.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.file.is_some() || self.is_verbose.load(Relaxed)
    }

    /// Never waits.
    pub fn record(&self, attempt: &Attempt<'_>) {
        thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

        let line = Line::new(attempt, Timestamp::now());
        if let Some(file) = &self.file {
            // This fails only for an attempt that is dropped while its thread ends.
            let _ = SCRATCH.try_with(|scratch| file.push(line.encode(&mut scratch.borrow_mut())));
        }
        if self.is_verbose.load(Relaxed) {
            let Line { upstream, method, path, status, duration_ms, outcome, .. } = line;
            tracing::info!(upstream, method, path, status, duration_ms, outcome, "Call");
        }
    }

    /// Starts a new file, after the old one has been rotated away.
    pub fn reopen(&self) {
        self.file.iter().for_each(|file| file.reopen());
    }

    /// Waits a little for the last lines to be written.
    pub fn flush(&self) {
        if self.file.as_ref().is_some_and(|file| !file.flush(FLUSH_PATIENCE)) {
            tracing::warn!("The access log is stalled, so its last lines are lost.");
        }
    }
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(serialize_with = "to_the_microsecond")]
    time: Timestamp,
    upstream: &'a str,
    status: u16,
    duration_ms: f64,
    outcome: &'static str,
    method: &'a str,
    path: &'a str,
    v: u8,
}

impl<'a> Line<'a> {
    fn new(attempt: &Attempt<'a>, now: Timestamp) -> Self {
        Self {
            time: now.checked_sub(attempt.age).unwrap_or(now),
            upstream: attempt.upstream,
            status: attempt.status,
            duration_ms: attempt.duration.as_micros() as f64 / 1e3,
            outcome: attempt.outcome.map_or("refused", Outcome::as_str),
            method: attempt.method.as_str(),
            path: attempt.path,
            v: VERSION,
        }
    }

    fn encode<'b>(&self, buffer: &'b mut Vec<u8>) -> &'b [u8] {
        buffer.clear();
        serde_json::to_writer(&mut *buffer, self).expect("text and numbers always serialise");
        buffer.push(b'\n');
        buffer
    }
}

/// A fixed width, so that sorting the lines sorts them by time.
fn to_the_microsecond<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_written_as_version_1_has_them() {
        let attempts = [
            (Method::GET, "/v1/charges", 200, Some(Outcome::Success), 12_345),
            (Method::POST, "/v1/\"quoted\"\n", 503, Some(Outcome::Failure), 800),
            (Method::GET, "/v1/charges", 0, Some(Outcome::Timeout), 10_000_000),
            (Method::CONNECT, "pay.example:443", 200, Some(Outcome::Ignored), 1_500),
            (Method::GET, "/v1/charges", 0, None, 0),
        ];
        let (mut now, mut written) = ("2026-03-01T12:00:00Z".parse::<Timestamp>().unwrap(), Vec::new());
        for (method, path, status, outcome, micros) in attempts {
            let age = Duration::from_micros(micros);
            now += age;
            let attempt = Attempt { upstream: "payments", method: &method, path, status, outcome, duration: age, age };
            written.extend_from_slice(Line::new(&attempt, now).encode(&mut Vec::new()));
        }
        assert_eq!(String::from_utf8(written).unwrap(), include_str!("access-log-v1.jsonl"));
    }
}
