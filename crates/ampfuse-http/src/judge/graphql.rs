//! Which GraphQL responses are failures.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;

static ERRORS_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(br#""errors""#));

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    /// Parsed one by one, so that an error of another shape does not hide the rest.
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

/// The code that makes this response a failure: one of `codes`, with no data beside it.
pub(super) fn failure_code<'c>(body: &[u8], codes: &'c [String]) -> Option<&'c str> {
    // Nearly every response stops here, unparsed.
    ERRORS_KEY.find(body)?;
    let response: Response<'_> =
        serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).ok()?;
    let mut errors = response.errors.iter().filter_map(|error| parse::<Error>(error));
    let code = errors.find_map(|error| codes.iter().find(|&code| *code == error.extensions.code))?;
    response.data.is_none_or(is_empty_data).then_some(code)
}

/// A federated subgraph answers with a list of entities, which is there even if every resolver threw.
fn is_empty_data(data: &RawValue) -> bool {
    let is_empty_entity = |entity| is_null(entity) || all_fields(entity, |_, value| is_null(value));
    all_fields(data, |name, value| {
        let has_no_entity = || parse::<Vec<_>>(value).is_some_and(|all| all.into_iter().all(is_empty_entity));
        is_null(value) || (name == "_entities" && has_no_entity())
    })
}

/// Whether `object` is one, and all its fields pass `test`. `__typename` needs no resolver, so it is left out.
fn all_fields<'a>(object: &'a RawValue, test: impl Fn(&str, &'a RawValue) -> bool) -> bool {
    parse::<BTreeMap<String, &RawValue>>(object)
        .is_some_and(|fields| fields.iter().all(|(name, value)| name == "__typename" || test(name, value)))
}

fn is_null(value: &RawValue) -> bool {
    value.get() == "null"
}

fn parse<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}
