//! Who may use the admin listener: whoever has the token or, where there is none, whoever is on this host.
//!
//! Both rules read the configuration in effect, so a reload changes the token at once.

use std::sync::Arc;

use ampfuse_config::{Secret, canonical_host, parse_ip};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use subtle::ConstantTimeEq;

use super::error::ApiError;
use crate::state::Sidecar;

pub async fn require_token(State(sidecar): State<Arc<Sidecar>>, request: Request, next: Next) -> Response {
    if sidecar.config.load().admin_token.as_ref().is_none_or(|token| has_token(request.headers(), token)) {
        return next.run(request).await;
    }
    let message = "The admin token is missing or wrong. Send it as \"Authorization: Bearer TOKEN\".";
    ([(WWW_AUTHENTICATE, "Bearer realm=\"ampfuse\"")], ApiError::new(StatusCode::UNAUTHORIZED, message)).into_response()
}

/// Keeps out other sites' pages, which can reach loopback from an operator's browser, directly or by DNS rebinding.
pub async fn require_local_without_token(
    State(sidecar): State<Arc<Sidecar>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if sidecar.config.load().admin_token.is_none() {
        is_local(request.headers()).map_err(|why| ApiError::new(StatusCode::FORBIDDEN, why))?;
    }
    Ok(next.run(request).await)
}

fn has_token(headers: &HeaderMap, Secret(token): &Secret) -> bool {
    const SCHEME: &[u8] = b"Bearer ";
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(SCHEME.len()));
    // A token from a mounted secret often ends in a newline, which no header can hold.
    credentials.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case(SCHEME) && given.trim_ascii().ct_eq(token.as_bytes().trim_ascii()).into()
    })
}

fn is_local(headers: &HeaderMap) -> Result<(), &'static str> {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let Some(host) = host.filter(|host| is_loopback(host.host())) else {
        return Err("Without an admin_token, the Host must be a loopback name, such as localhost.");
    };
    // The port must match too, since a page from another port belongs to another program.
    let is_ours = |origin: &HeaderValue| {
        Uri::try_from(origin.as_bytes())
            .is_ok_and(|origin| origin.host().is_some_and(is_loopback) && origin.port_u16() == host.port_u16())
    };
    if headers.get_all(ORIGIN).iter().all(is_ours) {
        Ok(())
    } else {
        Err("Without an admin_token, requests from another site are refused.")
    }
}

fn is_loopback(host: &str) -> bool {
    let host = canonical_host(host);
    match parse_ip(&host) {
        Some(address) => address.to_canonical().is_loopback(),
        None => host == "localhost" || host.ends_with(".localhost"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn a_foreign_name_is_not_local_whatever_comes_before_it(before in "(localhost|127.0.0.1|\\[::1\\])?[ -~]{0,6}") {
            let Ok(host) = HeaderValue::try_from(format!("{before}.example:9129")) else { return Ok(()) };
            // After the host, a colon starts the port, where a browser would send nothing but digits.
            prop_assume!(!before.replace("[::1]", "").contains(':') && !before.starts_with('['));
            prop_assert!(is_local(&HeaderMap::from_iter([(HOST, host)])).is_err());
        }

        #[test]
        fn no_headers_panic_or_pass_for_the_token(text in "(http://|Bearer |\\[)?\\PC{0,12}") {
            let Ok(value) = HeaderValue::try_from(text) else { return Ok(()) };
            let headers = HeaderMap::from_iter([HOST, ORIGIN, AUTHORIZATION].map(|name| (name, value.clone())));
            prop_assert!(is_local(&headers).is_err());
            prop_assert!(!has_token(&headers, &Secret("longer than any of them".into())));
        }
    }
}
