//! An entry of `split`.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;

use crate::document::{Cursor, closest};
use crate::form::{Form, schema};

const FORMS: &str = "path, method, header:NAME, query:NAME, json:FIELD or graphql";
const MAX_KEYS: usize = 8;

/// One ingredient of the key that says which part of an upstream a call belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SplitKey {
    Path,
    Method,
    Header(HeaderName),
    Query(String),
    /// A top-level field of the body.
    Json(String),
    /// The operation's name.
    Graphql,
}

impl FromStr for SplitKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        let (kind, name) = (kind.trim().to_ascii_lowercase(), name.trim());
        match (kind.as_str(), name.is_empty()) {
            ("path", true) => Ok(Self::Path),
            ("method", true) => Ok(Self::Method),
            ("graphql", true) => Ok(Self::Graphql),
            ("header", false) => name.parse().map(Self::Header).map_err(|_| "header: needs a header's name".into()),
            ("query", false) => Ok(Self::Query(name.to_owned())),
            ("json", false) => Ok(Self::Json(name.to_owned())),
            _ => Err(match closest(&kind, ["path", "method", "graphql", "header", "query", "json"]) {
                Some(kind @ ("header" | "query" | "json")) => {
                    format!("did you mean {kind}:{}? A key is {FORMS}", if name.is_empty() { "NAME" } else { name })
                }
                Some(kind) => format!("did you mean {kind}? A key is {FORMS}"),
                None => format!("unknown kind of key; a key is {FORMS}"),
            }),
        }
    }
}

impl fmt::Display for SplitKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path => f.write_str("path"),
            Self::Method => f.write_str("method"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Json(field) => write!(f, "json:{field}"),
            Self::Graphql => f.write_str("graphql"),
        }
    }
}

pub fn list() -> Form<Vec<SplitKey>> {
    let read = |at: &Cursor<'_>| match at.is_map() {
        true => at.refuse(format_args!("write the key with no space after its colon: {FORMS}")),
        false => at.parse(str::parse),
    };
    let check = |keys: Vec<SplitKey>, at: &Cursor<'_>| match keys.len() {
        ..=MAX_KEYS => Some(keys),
        count => at.refuse(format_args!("has {count} keys, and the limit is {MAX_KEYS}")),
    };
    Form::new(schema::text(), read, |key: &SplitKey, _| key.to_string()).list_or_off().convert(check, Vec::clone)
}
