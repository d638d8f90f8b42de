//! A map of header names to values.

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::json;

use crate::document::{Cursor, Value};
use crate::form::{Form, Object, Style, schema};

const FRAMING: [&str; 3] = ["connection", "content-length", "transfer-encoding"];
/// These belong to one connection or one exchange, so a fixed value would break a request.
const PER_REQUEST: [&str; 8] =
    ["expect", "host", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer", "upgrade"];

/// Headers of an answer. Any caller may get them, so they are no secret.
pub fn response() -> Form<HeaderMap> {
    Form::new(shape(), |at| read(at, false), |headers, _| print(headers, Style::Exact))
}

/// Headers that are added to requests. Every value is taken for a secret.
pub fn request() -> Form<HeaderMap> {
    Form::new(shape(), |at| read(at, true), print)
}

fn shape() -> serde_json::Value {
    schema::map_of(schema::list(json!({"type": ["string", "number", "boolean"]})))
}

/// No error repeats a value, or a name that a value may have run into.
fn read(at: &Cursor<'_>, is_request: bool) -> Option<HeaderMap> {
    let Value::Map(entries) = &at.node.value else {
        return at.refuse("expected a map of headers, such as {X-Api-Key: \"${KEY}\"}");
    };
    if let Some((name, _)) = entries.iter().find(|(name, _)| name.parse::<HeaderName>().is_err()) {
        let start: String = name.chars().take_while(|&c| c.is_ascii_alphanumeric() || c == '-').take(40).collect();
        return at.refuse(format_args!(
            "the key that starts with {start:?} is not a header name; write Name: value, with a space after the colon"
        ));
    }
    let mut headers = HeaderMap::new();
    for (name, at) in at.entries() {
        let name: HeaderName = name.parse().ok()?;
        if FRAMING.contains(&name.as_str()) || is_request && PER_REQUEST.contains(&name.as_str()) {
            at.error("the proxy sets this header itself, so leave it out");
        }
        let parse = |text: &str| text.parse().map_err(|_| "a header cannot hold control characters".into());
        for mut value in at.list(|value| value.parse::<HeaderValue>(parse)) {
            value.set_sensitive(is_request);
            if headers.try_append(&name, value).is_err() {
                at.error("there are too many headers");
            }
        }
    }
    Some(headers)
}

fn print(headers: &HeaderMap, style: Style<'_>) -> Object {
    let entry = |name: &HeaderName| {
        let values = headers.get_all(name).iter().map(|value| style.secret(&String::from_utf8_lossy(value.as_bytes())));
        let values: Vec<_> = values.collect();
        (name.to_string(), if let [one] = &values[..] { json!(one) } else { json!(values) })
    };
    headers.keys().map(entry).collect()
}
