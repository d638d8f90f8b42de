//! What a scripted origin does with a request.

use std::io;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::message::{Fields, add_unless_set, encode};
use crate::{Conn, Gate, Message};

/// An answer, or a way of failing to give one.
#[derive(Clone, Debug)]
pub struct Reply {
    action: Action,
    headers: Fields,
    body: Vec<u8>,
    delay: Duration,
    gate: Option<Gate>,
    close: bool,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Status(u16),
    Raw,
    Hang,
    Reset,
}

impl Reply {
    fn new(action: Action) -> Self {
        Self { action, headers: Vec::new(), body: Vec::new(), delay: Duration::ZERO, gate: None, close: false }
    }

    /// 200 with the body `ok`.
    pub fn ok() -> Self {
        Self::status(200).body("ok")
    }

    /// This status, with no body.
    pub fn status(status: u16) -> Self {
        Self::new(Action::Status(status))
    }

    /// Exactly these bytes.
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self::new(Action::Raw).body(bytes)
    }

    /// Silence until the peer closes.
    pub fn hang() -> Self {
        Self::new(Action::Hang)
    }

    /// A TCP reset.
    pub fn reset() -> Self {
        Self::new(Action::Reset)
    }

    /// Adds a header line.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets a JSON body and its `Content-Type`.
    pub fn json(self, body: &Value) -> Self {
        self.header("Content-Type", "application/json").body(body.to_string())
    }

    /// Waits this long first.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Waits for the gate first.
    pub fn when(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    /// Closes the connection afterwards, without announcing it.
    pub fn then_close(self) -> Self {
        Self { close: true, ..self }
    }

    /// Acts on `conn`, and hands it back if it can take another request.
    pub fn perform(mut self, request: &Message, mut conn: Conn) -> io::Result<Option<Conn>> {
        if let Some(gate) = &self.gate {
            gate.wait();
        }
        thread::sleep(self.delay);
        match self.action {
            Action::Hang => return conn.rest().map(|_| None),
            Action::Reset => return conn.reset().map(|()| None),
            Action::Raw => conn.send(&self.body)?,
            Action::Status(status) => {
                if !matches!(status, 204 | 304) {
                    add_unless_set(&mut self.headers, "Content-Length", self.body.len());
                }
                let body = if request.method == "HEAD" { &[][..] } else { &self.body };
                conn.send(encode(&format!("HTTP/1.1 {status} Scripted"), &self.headers, body))?;
            }
        }
        let close = self.close || request.header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"));
        Ok((!close).then_some(conn))
    }
}
