//! Recognising the credentials in a request, and removing them before it goes to an origin that they were not meant
//! for.

use ampfuse_http::internal::is_credential;
use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use tracing::debug;

use super::headers::rewrite;

/// Schemes of `Authorization`, which mark a credential under any name.
const SCHEMES: [&str; 3] = ["bearer", "basic", "token"];
/// How a JWT starts, and the keys of some vendors.
const TOKEN_PREFIXES: [&str; 9] =
    ["eyJ", "sk-", "sk_live_", "sk_test_", "ghp_", "github_pat_", "glpat-", "xoxb-", "AIza"];
/// A shorter value with such a prefix is something else, such as the language `sk-SK`.
const MIN_TOKEN_LENGTH: usize = 20;

/// Removes every header whose name or value looks like a credential.
pub fn strip_credential_headers(headers: &mut HeaderMap) {
    let secret = headers.iter().filter(|(name, value)| is_secret_header(name, value));
    for name in secret.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        debug!("Removing the header {name}, which looks like a credential.");
        headers.remove(name);
    }
    // A browser cannot add headers to a WebSocket, so some APIs take their key as one of its subprotocols.
    rewrite(headers, SEC_WEBSOCKET_PROTOCOL, |offered| {
        let offered = str::from_utf8(offered).ok()?.split(',').map(str::trim);
        let kept: Vec<_> = offered.filter(|name| !is_credential(name) && !is_secret_value(name)).collect();
        (!kept.is_empty()).then(|| kept.join(", ").into_bytes())
    });
}

/// Whether a header's name or value looks like a credential.
pub fn is_secret_header(name: &HeaderName, value: &HeaderValue) -> bool {
    is_credential(name.as_str()) || is_secret_value(value.to_str().unwrap_or_default())
}

/// The query without the parameters that look like credentials, or `None` if that leaves nothing.
pub fn strip_credential_parameters(query: &str) -> Option<String> {
    let (secret, kept): (Vec<_>, Vec<_>) = query.split('&').partition(|it| has_secret_parameter(it, is_secret_value));
    for (name, _) in secret.iter().filter_map(|pair| pair.split_once('=')) {
        debug!("Removing the query parameter {name:?}, which looks like a credential.");
    }
    (!kept.is_empty()).then(|| kept.join("&"))
}

fn has_secret_parameter(query: &str, is_secret: fn(&str) -> bool) -> bool {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    // Some servers also separate parameters by `;`.
    let mut parameters = query.split(['&', ';']).filter_map(|parameter| parameter.split_once('='));
    parameters.any(|(name, value)| is_credential(&decode(name)) || is_secret(&decode(value)))
}

/// Whether a value is a credential, or a URL with a login or with a credential in its query.
pub fn is_secret_value(value: &str) -> bool {
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split(['/', '?', '#', ' ']).next());
    is_token(value)
        || authority.is_some_and(|authority| authority.contains('@'))
        || value.split_once('?').is_some_and(|(_, query)| has_secret_parameter(query, is_token))
}

fn is_token(value: &str) -> bool {
    match value.split_once(' ') {
        // A token has no spaces, which tells `Basic dTpw` from a search for `Basic black shoes`.
        Some((scheme, token)) => {
            SCHEMES.iter().any(|known| scheme.eq_ignore_ascii_case(known))
                && !token.contains(' ')
                && !token.bytes().all(|byte| byte.is_ascii_lowercase())
        }
        // Any JSON object in Base64 starts as a JWT does, and page cursors are often that. A JWT also has dots.
        None if value.starts_with("eyJ") && !value.contains('.') => false,
        None => value.len() >= MIN_TOKEN_LENGTH && TOKEN_PREFIXES.iter().any(|prefix| value.starts_with(prefix)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(fields: &[(&str, &str)]) -> HeaderMap {
        fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_the_headers_that_look_like_credentials_go() {
        let kept = [("idempotency-key", "7"), ("accept", "a"), ("accept", "b"), ("sec-websocket-key", "bm9uY2U=")];
        let secret = [
            ("authorization", "hush"),
            ("cookie", "a=hush"),
            ("cookie", "b=hush"),
            ("x-goog-api-key", "hush"),
            ("x-acme-user", "Bearer hush-1"),
            ("x-identity", "eyJhbGciOiJIUzI1NiJ9.e30.hush"),
            ("x-user", "eyJ0eXAiOiJKV1QifQ.e30.hush"),
            ("x-as", "bearer hush-1"),
            ("x-caller", "Token hush-1"),
            ("uptrace-dsn", "https://hush@uptrace.example/1"),
            ("x-account", "sk-ant-0123456789abcdef"),
            ("x-original-url", "/x?api_key=hush"),
            ("referer", "http://shop.example/?page=2&token=hush"),
            ("sec-websocket-protocol", "realtime, insecure-api-key.hush"),
        ];
        let mut headers = fields(&[&kept[..], &secret].concat());
        strip_credential_headers(&mut headers);
        assert_eq!(headers, fields(&[&kept[..], &[("sec-websocket-protocol", "realtime")]].concat()));
    }

    #[test]
    fn the_other_parameters_keep_their_bytes_and_order() {
        let query = "q=a+%2f&key=hush&%61pi%5Fk%65y=hush&&flag&a=1;Token=hush&as=Bearer+hush-1&plan=Basic+plan&q=key";
        assert_eq!(strip_credential_parameters(query).unwrap(), "q=a+%2f&&flag&plan=Basic+plan&q=key");
        assert_eq!(strip_credential_parameters("sig=hush&next=%2Fa%3Ftoken%3Dhush"), None);
        let harmless = "lang=sk-SK&cursor=eyJpZCI6MTIzNDU2Nzg5MH0";
        assert_eq!(strip_credential_parameters(harmless).unwrap(), harmless);
        assert!(!is_secret_value(&"a=?".repeat(20_000)));
    }
}
