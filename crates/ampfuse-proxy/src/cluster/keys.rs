//! The key that `split` makes of a request, which names the part of its upstream that it belongs to.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use ampfuse_config::{Fleet, SplitKey};
use ampfuse_http::internal::{is_credential, operation_name, path_pattern};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use http::header;
use serde_json::value::RawValue;

use crate::http::{ProxyRequest, is_secret_value};

/// Stands for a value that a request lacks, in a key of several.
const MISSING: &str = "-";
const HASH_BYTES: usize = 6;

/// Turns a credential into a short hash that can be shown.
#[derive(Clone, Debug)]
pub(super) struct CredentialHasher(Arc<hmac::Key>);

impl CredentialHasher {
    /// The nodes of a fleet must give a part the same name, so they derive the key from their Redis's address and
    /// password. A process with no fleet has a random key.
    pub fn new(fleet: Option<&Fleet>) -> Self {
        static RANDOM: LazyLock<Arc<hmac::Key>> = LazyLock::new(|| {
            let key = hmac::Key::generate(HMAC_SHA256, &aws_lc_rs::rand::SystemRandom::new());
            key.expect("the system has random numbers").into()
        });
        let Some(Fleet { name, redis, .. }) = fleet else { return Self(RANDOM.clone()) };
        let urls = redis.sentinel.iter().chain(&redis.cluster).flatten().chain([&redis.url]);
        let secret = urls.fold(name.clone(), |secret, url| secret + "\n" + &url.0);
        Self(hmac::Key::new(HMAC_SHA256, secret.as_bytes()).into())
    }

    fn hash(&self, credential: &[u8]) -> String {
        let mut text = String::from("~");
        hmac::sign(&self.0, credential).as_ref()[..HASH_BYTES].iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
        text
    }
}

/// Whether the key is in the body of `request`, which must then be read before the first attempt.
///
/// A stream that waits for an answer before it ends must not be read, so a body of unknown length has to say that it
/// is one JSON document.
pub(super) fn needs_body(split: &[SplitKey], request: &ProxyRequest) -> bool {
    let is_json = || {
        let content_type = request.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|it| it.split(';').next()).map(|it| it.trim().to_ascii_lowercase());
        media_type.is_none_or(|it| it == "application/json" || it.ends_with("+json"))
    };
    split.iter().any(|key| matches!(key, SplitKey::Json(_) | SplitKey::Graphql))
        && request.body.as_ref().is_some_and(|body| body.length().is_some() || is_json())
        && !request.is_grpc()
}

/// The values that `split` lists, with spaces between. `None` if the request has none of them.
pub(super) fn key_of(split: &[SplitKey], request: &ProxyRequest, hasher: &CredentialHasher) -> Option<String> {
    let value = |kind| value_of(kind, request, hasher).filter(|value| !value.is_empty());
    let key = match split {
        [only] => value(only)?,
        _ => {
            let values: Vec<_> = split.iter().map(value).collect();
            values.iter().any(Option::is_some).then_some(())?;
            values.iter().map(|value| value.as_deref().unwrap_or(MISSING)).collect::<Vec<_>>().join(" ")
        }
    };
    Some(if key.contains(char::is_control) { key.replace(char::is_control, "\u{fffd}") } else { key })
}

fn value_of(kind: &SplitKey, request: &ProxyRequest, hasher: &CredentialHasher) -> Option<String> {
    let shown = |name: &str, value: Cow<'_, str>| match is_credential(name) || is_secret_value(&value) {
        true if !value.is_empty() => hasher.hash(value.as_bytes()),
        _ => value.into_owned(),
    };
    match kind {
        SplitKey::Path => Some(path_pattern(request.upstream_path())),
        SplitKey::Method => Some(request.method.to_string()),
        SplitKey::Header(name) => {
            Some(shown(name.as_str(), String::from_utf8_lossy(request.headers.get(name)?.as_bytes())))
        }
        SplitKey::Query(name) => Some(shown(name, request.query_pairs().find(|(other, _)| other == name)?.1)),
        SplitKey::Json(name) => Some(shown(name, request.with_whole_body(|body| json_field(body?, name))?.into())),
        SplitKey::Graphql => request.with_whole_body(|body| operation_name(body?, request.uri.query())),
    }
}

/// A top-level string, number or boolean, as text.
fn json_field(body: &[u8], name: &str) -> Option<String> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let value = serde_json::from_slice::<BTreeMap<String, &RawValue>>(body).ok()?.get(name)?.get();
    match value.as_bytes().first()? {
        b'"' => serde_json::from_str(value).ok(),
        b'{' | b'[' | b'n' => None,
        _ => Some(value.to_owned()),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use bytes::Bytes;
    use http::{HeaderName, Request};
    use http_body_util::Empty;

    use super::*;

    pub fn request(uri: &str, headers: &[(&str, &str)]) -> ProxyRequest {
        let request = headers.iter().fold(Request::get(uri), |request, (name, value)| request.header(*name, *value));
        ProxyRequest::new(request.body(Empty::<Bytes>::new()).unwrap())
    }

    fn key(split: &[SplitKey], request: &ProxyRequest) -> Option<String> {
        key_of(split, request, &CredentialHasher::new(None))
    }

    #[test]
    fn a_key_is_its_values_in_order_and_a_request_with_none_has_no_key() {
        let (tenant, region) =
            (SplitKey::Header(HeaderName::from_static("x-tenant")), SplitKey::Query("region".into()));
        let split = [SplitKey::Method, SplitKey::Path, tenant, region];
        assert_eq!(
            key(&split, &request("/orders/17?region=eu%0Awest", &[])).unwrap(),
            "GET /orders/* - eu\u{fffd}west"
        );
        assert_eq!(key(&split[2..], &request("/?region=", &[("x-tenant", "")])), None);
    }

    #[test]
    fn a_credential_becomes_a_short_hash_under_any_name() {
        let by_header =
            |name, value| key(&[SplitKey::Header(HeaderName::from_static(name))], &request("/", &[(name, value)]));
        let by_query = key(&[SplitKey::Query("api_key".into())], &request("/?api_key=hush", &[]));
        let keys = [by_header("x-api-key", "hush"), by_header("x-user", "Bearer hush-1"), by_query].map(Option::unwrap);
        assert!(keys.iter().all(|key| key.len() == 13 && key.starts_with('~')), "{keys:?}");
        assert!(keys[0] != keys[1] && keys[0] == keys[2]);
    }

    #[test]
    fn only_a_simple_value_at_the_top_of_a_json_object_is_a_key() {
        let model = |body: &str| json_field(body.as_bytes(), "model");
        assert_eq!(model("\u{feff}{\"a\": {\"model\": 1}, \"mod\\u0065l\": \"l\\u00e4rge\"}\r\n").unwrap(), "lärge");
        assert_eq!(model(r#"{"model": 12345678901234567890123}"#).unwrap(), "12345678901234567890123");
        for body in ["", "model", r#"[{"model": 1}]"#, r#"{"model": null}"#, r#"{"model": [1]}"#, r#"{"model": "a""#] {
            assert_eq!(model(body), None, "{body}");
        }
    }
}
