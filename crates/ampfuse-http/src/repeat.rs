//! Which requests may be sent a second time, and how soon.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Method, header};

/// The requests that may be sent again after the upstream may have acted on them.
///
/// By default they are those with an idempotent method (RFC 9110, 9.2.2) or an `Idempotency-Key` header.
///
/// ```
/// use ampfuse_http::{Method, Repeatable};
///
/// let headers = http::HeaderMap::new();
/// assert!(!Repeatable::default().allows(&Method::POST, &headers));
/// assert!(Repeatable::methods([Method::GET, Method::POST]).allows(&Method::POST, &headers));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Repeatable {
    methods: Option<Vec<Method>>,
}

impl Repeatable {
    /// Takes `methods` in place of the idempotent ones.
    pub fn methods(methods: impl IntoIterator<Item = Method>) -> Self {
        Self { methods: Some(methods.into_iter().collect()) }
    }

    /// Whether a request with this method and these headers may be repeated.
    pub fn allows(&self, method: &Method, headers: &HeaderMap) -> bool {
        self.methods.as_ref().map_or_else(|| method.is_idempotent(), |methods| methods.contains(method))
            || headers.get("idempotency-key").is_some_and(|key| !key.is_empty())
    }
}

/// The wait that an answer's `Retry-After` asks for, whether it is in seconds or a date.
#[doc(hidden)]
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(text.parse().unwrap_or(u64::MAX)));
    }
    Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
}
