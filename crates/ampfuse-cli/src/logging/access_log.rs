//! A line for each attempt, written off the request path.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ampfuse::Outcome;
use ampfuse_config::BadInput;
use ampfuse_proxy::{AttemptLog, AttemptRecord};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::spool::{Destination, Spool};

/// Goes up only when a field changes its meaning or goes away.
const VERSION: u8 = 1;
const QUEUE_BYTES: usize = 4 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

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

    /// Starts a new file, after the old one has been rotated away.
    pub fn reopen(&self) {
        self.file.iter().for_each(|file| file.reopen());
    }

    /// Waits a little for the last lines to be written.
    pub fn flush(&self) {
        if self.file.as_ref().is_some_and(|file| !file.flush(FLUSH_TIMEOUT)) {
            tracing::warn!("The access log is stalled, so its last lines are lost.");
        }
    }
}

impl AttemptLog for AccessLog {
    fn is_on(&self) -> bool {
        self.file.is_some() || self.is_verbose.load(Relaxed)
    }

    fn record(&self, attempt: &AttemptRecord<'_>) {
        thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

        let line = Line::new(attempt, Timestamp::now());
        if let Some(file) = &self.file {
            // This fails only for an attempt that is dropped while its thread ends.
            let _ = SCRATCH.try_with(|scratch| file.push(line.encode(&mut scratch.borrow_mut())));
        }
        if self.is_verbose.load(Relaxed) {
            let Line { upstream, method, path, status, duration_ms, outcome, endpoint, cause, .. } = line;
            tracing::info!(upstream, method, path, status, duration_ms, outcome, endpoint, cause, "Call");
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
    attempt: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    endpoint: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    part: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fallback: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drill: Option<bool>,
    v: u8,
}

impl<'a> Line<'a> {
    fn new(attempt: &AttemptRecord<'a>, now: Timestamp) -> Self {
        Self {
            time: now.checked_sub(attempt.age).unwrap_or(now),
            upstream: attempt.upstream,
            status: attempt.status,
            duration_ms: attempt.duration.as_micros() as f64 / 1e3,
            outcome: attempt.outcome.map_or("refused", Outcome::as_str),
            method: attempt.method.as_str(),
            path: attempt.path,
            attempt: attempt.attempt,
            endpoint: attempt.endpoint,
            part: attempt.part,
            cause: attempt.cause,
            fallback: attempt.fallback,
            trace_id: attempt.trace_id,
            request_id: attempt.request_id,
            drill: attempt.is_drill.then_some(true),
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
    use http::Method;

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
            let attempt = AttemptRecord {
                upstream: "payments",
                method: &method,
                path,
                status,
                outcome,
                duration: age,
                age,
                attempt: 1,
                cause: None,
                fallback: None,
                trace_id: None,
                request_id: None,
                endpoint: None,
                part: None,
                is_drill: false,
            };
            written.extend_from_slice(Line::new(&attempt, now).encode(&mut Vec::new()));
        }
        // The sample is from before `attempt` was added.
        let written = String::from_utf8(written).unwrap().replace(r#""attempt":1,"#, "");
        assert_eq!(written, include_str!("access-log-v1.jsonl"));
    }
}
