//! Finds errors in a stream of server-sent events, however it is cut into pieces.

use std::sync::LazyLock;

use memchr::memchr2;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::Value;

use super::MAX_INSPECTED;

/// What a buffer keeps between events, so that one large event does not hold its memory for the whole stream.
const RETAINED_BYTES: usize = 1024;

static ERROR_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(br#""error""#));

/// An error is an event named `error` or `response.failed`, or one whose data is a JSON object with a top-level `error`.
#[derive(Debug, Default)]
pub(super) struct EventScanner {
    line: Vec<u8>,
    /// The `data` lines of the present event.
    data: Vec<u8>,
    /// The last byte was a CR, so an LF that follows belongs to the same line ending.
    is_after_cr: bool,
}

impl EventScanner {
    /// Whether these bytes complete an error.
    pub fn push(&mut self, mut bytes: &[u8]) -> bool {
        while let Some(end) = memchr2(b'\n', b'\r', bytes) {
            let is_rest_of_crlf = self.is_after_cr && bytes[0] == b'\n';
            self.is_after_cr = bytes[end] == b'\r';
            append(&mut self.line, &bytes[..end]);
            if !is_rest_of_crlf && self.end_line() {
                return true;
            }
            bytes = &bytes[end + 1..];
        }
        self.is_after_cr &= bytes.is_empty();
        append(&mut self.line, bytes);
        false
    }

    /// Whether the stream ends in an error that lacks its closing blank line.
    pub fn finish(&mut self) -> bool {
        self.end_line() || has_error(&self.data)
    }

    pub fn buffered(&self) -> usize {
        self.line.capacity() + self.data.capacity()
    }

    fn end_line(&mut self) -> bool {
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        let mut is_error = false;
        if line.is_empty() {
            is_error = has_error(&self.data);
            clear(&mut self.data);
        } else if let Some(data) = line.strip_prefix(b"data:") {
            append(&mut self.data, data);
            append(&mut self.data, b"\n");
        } else if let Some(name) = line.strip_prefix(b"event:") {
            is_error = matches!(name.trim_ascii(), b"error" | b"response.failed");
        }
        clear(&mut self.line);
        is_error
    }
}

/// Drops what does not fit. JSON that has lost its end does not parse, so an oversized event is no error.
fn append(buffer: &mut Vec<u8>, bytes: &[u8]) {
    buffer.extend_from_slice(&bytes[..bytes.len().min(MAX_INSPECTED - buffer.len())]);
}

fn clear(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(RETAINED_BYTES);
}

fn has_error(data: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Object {
        #[serde(default)]
        error: Value,
    }
    // Nearly every event fails the search, and is never parsed.
    data.trim_ascii_start().starts_with(b"{")
        && ERROR_KEY.find(data).is_some()
        && serde_json::from_slice(data).is_ok_and(|object: Object| blames_upstream(&object.error))
}

fn blames_upstream(error: &Value) -> bool {
    // These are JSON-RPC's codes for a request that is not valid, as MCP servers send them.
    let is_callers_mistake = matches!(error["code"].as_i64(), Some(-32_700 | -32_602..=-32_600));
    !matches!(error, Value::Null | Value::Bool(false)) && !is_callers_mistake
}
