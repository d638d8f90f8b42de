//! What GraphQL means to a breaker: which answers are failures, and which requests only read.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;
use std::sync::LazyLock;

use apollo_parser::Parser;
use apollo_parser::cst::Definition;
use flate2::read::MultiGzDecoder;
use http::{HeaderMap, header};
use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::proxy::message::{MAX_KEPT, media_type};

const MAX_DEPTH: usize = 100;
const MAX_TOKENS: usize = 50_000;

static ERRORS_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(br#""errors""#));

/// The encodings of a body that can be inspected.
#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    Identity,
    Gzip,
}

impl Encoding {
    /// `None` for any other encoding, and for a body that is not JSON.
    pub fn of_json(headers: &HeaderMap) -> Option<Self> {
        let kind = media_type(headers);
        let ends_with =
            |end: &[u8]| kind.len() >= end.len() && kind[kind.len() - end.len()..].eq_ignore_ascii_case(end);
        if !ends_with(b"/json") && !ends_with(b"+json") {
            return None;
        }
        match headers.get(header::CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
            None | Some(b"identity") => Some(Self::Identity),
            Some(b"gzip" | b"x-gzip") => Some(Self::Gzip),
            Some(_) => None,
        }
    }

    /// The code that makes this response a failure: one of `codes`, with no data beside it.
    pub fn failure_code<'c>(self, body: &[u8], codes: &'c [String]) -> Option<&'c str> {
        let text = self.decode(body)?;
        // Nearly every response stops here, unparsed.
        ERRORS_KEY.find(&text)?;
        let response: GraphqlResponse<'_> = serde_json::from_slice(&text).ok()?;
        if response.data.is_some_and(|HasValues(has_values)| has_values) {
            return None;
        }
        let mut errors = response.errors.iter().filter_map(|error| serde_json::from_str::<Error>(error.get()).ok());
        errors.find_map(|error| codes.iter().find(|&code| *code == error.extensions.code)).map(String::as_str)
    }

    fn decode(self, body: &[u8]) -> Option<Cow<'_, [u8]>> {
        let Self::Gzip = self else { return Some(body.into()) };
        let mut text = Vec::new();
        MultiGzDecoder::new(body).take(MAX_KEPT as u64 + 1).read_to_end(&mut text).ok()?;
        (text.len() <= MAX_KEPT).then_some(text.into())
    }
}

#[derive(Deserialize)]
struct GraphqlResponse<'a> {
    data: Option<HasValues>,
    /// Read one by one, so that an error of another shape does not hide the rest.
    #[serde(borrow)]
    errors: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Error {
    extensions: Extensions,
}

#[derive(Deserialize)]
struct Extensions {
    code: String,
}

/// Whether an object has any value but null. The values themselves are passed over.
struct HasValues(bool);

impl<'de> Deserialize<'de> for HasValues {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(false))
    }
}

impl<'de> Visitor<'de> for HasValues {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((IgnoredAny, value)) = fields.next_entry::<_, Option<IgnoredAny>>()? {
            self.0 |= value.is_some();
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    query: String,
    operation_name: Option<String>,
}

/// Whether a request's body is known to hold only queries.
pub fn is_query_body(body: &[u8]) -> bool {
    let operations = match body.trim_ascii_start() {
        [b'[', ..] => serde_json::from_slice(body),
        _ => serde_json::from_slice(body).map(|operation| vec![operation]),
    };
    let mut tokens_left = MAX_TOKENS;
    operations.is_ok_and(|all: Vec<Operation>| !all.is_empty() && all.iter().all(|it| it.is_query(&mut tokens_left)))
}

/// Whether a URL's `query`, if it has one, is a query.
pub fn is_query_url(parameters: Option<&str>) -> bool {
    let parameters = url::form_urlencoded::parse(parameters.unwrap_or_default().as_bytes());
    let parameter = |wanted| parameters.into_iter().find(|(name, _)| name == wanted).map(|(_, value)| value.into());
    parameter("query").is_none_or(|query| {
        Operation { query, operation_name: parameter("operationName") }.is_query(&mut { MAX_TOKENS })
    })
}

impl Operation {
    fn is_query(&self, tokens_left: &mut usize) -> bool {
        let tree = Parser::new(&self.query).recursion_limit(MAX_DEPTH).token_limit(*tokens_left).parse();
        *tokens_left = tokens_left.saturating_sub(tree.token_limit().high);
        if tree.errors().len() > 0 {
            return false;
        }
        let wanted = self.operation_name.as_deref().filter(|name| !name.is_empty());
        let chosen = tree.document().definitions().filter_map(|definition| match definition {
            Definition::OperationDefinition(operation) => Some(operation),
            _ => None,
        });
        let chosen =
            chosen.filter(|it| wanted.is_none_or(|wanted| it.name().is_some_and(|name| name.text() == wanted)));
        match &chosen.collect::<Vec<_>>()[..] {
            [only] => only.operation_type().is_none_or(|kind| kind.query_token().is_some()),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_query(query: &str, name: Option<&str>) -> bool {
        is_query_body(json!({"query": query, "operationName": name}).to_string().as_bytes())
    }

    #[test]
    fn the_operation_that_will_run_decides() {
        let both = "query Read { a } mutation Write { a }";
        assert!(is_query(both, Some("Read")));
        assert!(!is_query(both, Some("Write")));
        assert!(!is_query(both, Some("Other")));
        assert!(!is_query(both, None));
    }

    #[test]
    fn words_in_comments_strings_and_fields_do_not_decide() {
        assert!(is_query("# mutation\n{ mutation(a: \"mutation {\") ...F } fragment F on Query { b }", None));
        assert!(!is_query("# query\nmutation { query }", None));
        assert!(!is_query("subscription { a }", None));
    }

    #[test]
    fn a_query_too_deep_or_too_long_is_not_known_to_be_one() {
        assert!(!is_query(&format!("{}b{}", "{a".repeat(100_000), "}".repeat(100_000)), None));
        assert!(!is_query(&format!("{{a(b:{}1{})}}", "[".repeat(20_000), "]".repeat(20_000)), None));
        assert!(!is_query(&format!("{{{}}}", "a ".repeat(MAX_TOKENS)), None));
    }

    #[test]
    fn a_batch_is_a_query_only_if_all_of_it_is() {
        assert!(is_query_body(br#"[{"query": "{ a }"}, {"query": "{ b }"}]"#));
        assert!(!is_query_body(br#"[{"query": "{ a }"}, {"query": "mutation { b }"}]"#));
    }

    #[test]
    fn a_mutation_in_a_url_is_no_query() {
        assert!(is_query_url(Some("query=%7B+a+%7D")) && is_query_url(None));
        assert!(!is_query_url(Some("query=mutation%7B+a+%7D")));
    }

    #[test]
    fn an_error_of_another_shape_does_not_hide_a_listed_code() {
        let body =
            br#"{"data": {"a": null}, "errors": [7, {"extensions": {"code": 5}}, {"extensions": {"code": "DOWN"}}]}"#;
        assert_eq!(Encoding::Identity.failure_code(body, &["DOWN".into()]), Some("DOWN"));
    }
}
