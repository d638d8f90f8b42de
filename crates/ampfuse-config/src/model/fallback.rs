//! The `fallback` key.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::value::RawValue;
use serde_json::{Map, json};

use super::headers;
use crate::document::{Cursor, Fields, Value};
use crate::form::{Form, Keys, schema, section, text, whole, word};

/// The content types that `json` and `body` imply.
const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

/// What answers when the upstream does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub answer: FallbackAnswer,
    pub when: Vec<FallbackOn>,
}

/// Where a fallback's answer comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FallbackAnswer {
    Static {
        status: StatusCode,
        /// With the content type that `json` or `body` implies.
        headers: HeaderMap,
        body: Bytes,
    },
    /// Another upstream, which has a `url`.
    Upstream(String),
}

/// The cases of a fallback's `when`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FallbackOn {
    /// The breaker refused the call.
    Refused,
    /// The call got no answer.
    Error,
    /// The answer is a failure.
    Status,
}

section! {
    struct Written {
        /// Another upstream to ask, in place of a fixed answer.
        upstream: Option<String> => text().or_omitted(),
        /// The status of a fixed answer.
        status: Option<u32> => whole(200, 599).or_omitted(),
        /// Its headers.
        headers: Option<HeaderMap> => headers::response().or_omitted(),
        json: Option<String> => json_key(),
        /// Its body, as text.
        body: Option<String> => text().or_omitted(),
        /// The cases that it answers. By default, refused.
        when: Vec<FallbackOn> = vec![FallbackOn::Refused]
            => word(&[("refused", FallbackOn::Refused), ("error", FallbackOn::Error), ("status", FallbackOn::Status)]).list(),
    }
}

pub fn form() -> Form<Fallback> {
    Written::keys().form().convert(from_written, to_written).expecting("off, {status: ...} or {upstream: NAME}")
}

fn from_written(written: Written, at: &Cursor<'_>) -> Option<Fallback> {
    let Written { upstream, status, headers, json, body, when } = written;
    if json.is_some() && body.is_some() {
        return at.refuse("takes json or body, not both");
    }
    let content = json.map(|json| (JSON, json)).or(body.map(|text| (TEXT, text)));
    if let Some(other) = upstream {
        if status.is_some() || headers.is_some() || content.is_some() {
            return at.refuse("upstream cannot be combined with status, headers, json or body");
        }
        return Some(Fallback { answer: FallbackAnswer::Upstream(other), when });
    }
    let status = status.and_then(|status| StatusCode::from_u16(status.try_into().ok()?).ok()).unwrap_or_default();
    let mut headers = headers.unwrap_or_default();
    if let Some((kind, _)) = content {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        if matches!(status.as_u16(), 204 | 205 | 304) {
            return at.refuse(format_args!("status {} cannot have a body", status.as_u16()));
        }
    }
    Some(Fallback {
        answer: FallbackAnswer::Static { status, headers, body: content.unwrap_or_default().1.into() },
        when,
    })
}

fn to_written(fallback: &Fallback) -> Written {
    let written = Written { when: fallback.when.clone(), ..Written::default() };
    let (status, mut headers, text) = match &fallback.answer {
        FallbackAnswer::Upstream(other) => return Written { upstream: Some(other.clone()), ..written },
        FallbackAnswer::Static { status, headers, body } => (status, headers.clone(), String::from_utf8_lossy(body)),
    };
    // A body is printed as `json` only if it would be read back byte for byte, which a very long number would not.
    let is_json = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.to_str().is_ok_and(|kind| kind.contains("json")))
        && serde_json::from_str(&text).is_ok_and(|json: serde_json::Value| text == json.to_string());
    let content = Some(text.into_owned()).filter(|text| !text.is_empty());
    if content.is_some() && headers.get_all(CONTENT_TYPE).iter().eq([if is_json { JSON } else { TEXT }]) {
        headers.remove(CONTENT_TYPE);
    }
    let (json, body) = if is_json { (content, None) } else { (None, content) };
    let headers = Some(headers).filter(|headers| !headers.is_empty());
    Written { status: Some(status.as_u16().into()), headers, json, body, ..written }
}

/// Unlike any other key, `json` is not absent when it is a null.
fn json_key() -> Keys<Option<String>> {
    let read = |json: &mut Option<_>, fields: &mut Fields<'_>| *json = fields.written("json").map(|at| json_text(&at));
    Keys::group([schema::key("json", json!({}), "Its body, as JSON.")], read, |json: &Option<String>| {
        let parsed = json.as_deref().and_then(|text| serde_json::from_str(text).ok());
        Map::from_iter(parsed.map(|json| ("json".to_owned(), json))).into()
    })
}

/// Numbers keep their digits, however many.
fn json_text(at: &Cursor<'_>) -> String {
    let quoted = |text: &str| json!(text).to_string();
    let text = at.scalar().unwrap_or_default();
    let is_number = || {
        text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) && serde_json::from_str::<&RawValue>(text).is_ok()
    };
    match at.node.value {
        Value::List(_) => format!("[{}]", at.items().iter().map(json_text).collect::<Vec<_>>().join(",")),
        Value::Map(_) => {
            let members: Vec<_> =
                at.entries().iter().map(|(key, at)| format!("{}:{}", quoted(key), json_text(at))).collect();
            format!("{{{}}}", members.join(","))
        }
        Value::Tagged => at.expected("JSON").unwrap_or_default(),
        ref scalar if scalar.is_null() => "null".into(),
        Value::Scalar { plain: true, .. } if is_number() => text.to_owned(),
        Value::Scalar { plain: true, .. } if matches!(&*text.to_lowercase(), "true" | "false") => text.to_lowercase(),
        Value::Scalar { .. } => quoted(text),
    }
}
