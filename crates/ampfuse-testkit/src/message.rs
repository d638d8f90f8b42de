//! HTTP/1 messages: requests to send, and whatever was received.

use std::fmt;

use serde_json::Value;

pub(crate) type Fields = Vec<(String, String)>;

/// A request or a response as it arrived.
#[derive(Clone, Default)]
pub struct Message {
    /// Empty in a response.
    pub method: String,
    /// The request target, byte for byte. Empty in a response.
    pub target: String,
    /// Zero in a request.
    pub status: u16,
    /// The header lines, in order.
    pub headers: Vec<(String, String)>,
    /// The body, without its chunk framing.
    pub body: Vec<u8>,
    /// The trailer lines, in order.
    pub trailers: Vec<(String, String)>,
}

impl Message {
    /// The first header of this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.header_lines(name).first().copied()
    }

    /// Every header of this name.
    pub fn header_lines(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| &**value).collect()
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The error token of `Proxy-Status`, if the sidecar wrote this answer itself.
    pub fn proxy_error(&self) -> Option<&str> {
        self.header("proxy-status")?.strip_prefix("ampfuse; error=")?.split(';').next()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, target, status, headers, body, .. } = self;
        match status {
            0 => write!(f, "{method} {target}")?,
            _ => write!(f, "{status}")?,
        }
        write!(f, " {headers:?} {:?}", String::from_utf8_lossy(&body[..body.len().min(500)]))
    }
}

/// An HTTP/1.1 request to send. `Host` and `Content-Length` are added unless set.
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) method: String,
    target: String,
    headers: Fields,
    body: Option<Vec<u8>>,
}

impl Request {
    /// `target` is a path, or a whole URL for a forward proxy.
    pub fn new(method: &str, target: &str) -> Self {
        Self { method: method.into(), target: target.into(), headers: Vec::new(), body: None }
    }

    /// A GET.
    pub fn get(target: &str) -> Self {
        Self::new("GET", target)
    }

    /// A POST with this body.
    pub fn post(target: &str, body: impl Into<Vec<u8>>) -> Self {
        Self::new("POST", target).body(body)
    }

    /// Adds a header line.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the body.
    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = Some(body.into());
        self
    }

    /// Sets a JSON body and its `Content-Type`.
    pub fn json(self, body: &Value) -> Self {
        self.header("Content-Type", "application/json").body(body.to_string())
    }

    pub(crate) fn encode(&self, default_host: &str) -> Vec<u8> {
        let mut headers = self.headers.clone();
        let host = self.target.strip_prefix("http://").and_then(|rest| rest.split(['/', '?']).next());
        add_unless_set(&mut headers, "Host", host.unwrap_or(default_host));
        if let Some(body) = &self.body {
            add_unless_set(&mut headers, "Content-Length", body.len());
        }
        encode(&format!("{} {} HTTP/1.1", self.method, self.target), &headers, self.body.as_deref().unwrap_or(&[]))
    }
}

pub(crate) fn add_unless_set(headers: &mut Fields, name: &str, value: impl ToString) {
    if !headers.iter().any(|(key, _)| key.eq_ignore_ascii_case(name)) {
        headers.push((name.into(), value.to_string()));
    }
}

pub(crate) fn encode(first_line: &str, headers: &Fields, body: &[u8]) -> Vec<u8> {
    let lines: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    [format!("{first_line}\r\n{lines}\r\n").as_bytes(), body].concat()
}
