//! The `fallback` key.

use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::value::RawValue;

use crate::config::document::{At, Value};
use crate::config::{Fallback, FallbackAnswer, Trouble};

pub fn read(at: &At<'_>) -> Option<Fallback> {
    if !at.is_map() {
        return at.expected("off, {status: ...} or {upstream: NAME}");
    }
    let mut fields = at.fields();
    let upstream = fields.read("upstream", At::text);
    let status = fields.read("status", |at| StatusCode::from_u16(at.whole(200..=599)?).ok());
    let headers = fields.read("headers", |at| Some(headers(at)));
    let json = fields.written("json").map(|at| json(&at));
    let text = fields.read("body", At::text);
    let when = fields.read("when", |at| Some(at.list(|case| case.choice(&Trouble::WORDS))));
    fields.deny_unknown();

    if json.is_some() && text.is_some() {
        at.error("takes json or body, not both");
    }
    let content = json.map(|json| (FallbackAnswer::JSON, json)).or(text.map(|text| (FallbackAnswer::TEXT, text)));
    let answer = match upstream {
        Some(other) => {
            if status.is_some() || headers.is_some() || content.is_some() {
                at.error("upstream cannot be combined with status, headers, json or body");
            }
            FallbackAnswer::Upstream(other)
        }
        None => {
            let (status, mut headers) = (status.unwrap_or_default(), headers.unwrap_or_default());
            if let Some((kind, _)) = content {
                headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
                if matches!(status.as_u16(), 204 | 205 | 304) {
                    at.error(format_args!("status {} cannot have a body", status.as_u16()));
                }
            }
            FallbackAnswer::Static { status, headers, body: content.unwrap_or_default().1.into() }
        }
    };
    Some(Fallback { answer, when: when.unwrap_or_else(|| vec![Trouble::Refused]) })
}

fn headers(at: &At<'_>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, at) in at.entries() {
        match name.parse::<HeaderName>() {
            Err(_) => at.error("not a header name"),
            Ok(CONNECTION | CONTENT_LENGTH | TRANSFER_ENCODING) => at.error("the proxy sets this header itself"),
            Ok(name) => {
                let parse = |text: &str| text.parse().map_err(|_| "a header cannot hold control characters".into());
                for value in at.list(|value| value.parse::<HeaderValue>(parse)) {
                    if headers.try_append(&name, value).is_err() {
                        at.error("there are too many headers");
                    }
                }
            }
        }
    }
    headers
}

/// Numbers keep their digits, however many.
fn json(at: &At<'_>) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let text = at.scalar().unwrap_or_default();
    let is_number = || {
        text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) && serde_json::from_str::<&RawValue>(text).is_ok()
    };
    match at.node.value {
        Value::List(_) => format!("[{}]", at.items().iter().map(json).collect::<Vec<_>>().join(",")),
        Value::Map(_) => {
            let members: Vec<_> =
                at.entries().iter().map(|(key, at)| format!("{}:{}", quoted(key), json(at))).collect();
            format!("{{{}}}", members.join(","))
        }
        Value::Tagged => at.expected("JSON").unwrap_or_default(),
        ref scalar if scalar.is_null() => "null".into(),
        Value::Scalar { plain: true, .. } if is_number() => text.to_owned(),
        Value::Scalar { plain: true, .. } if matches!(&*text.to_lowercase(), "true" | "false") => text.to_lowercase(),
        Value::Scalar { .. } => quoted(text),
    }
}
