//! Which requests may be sent a second time, and how soon.

#[cfg(feature = "sidecar")]
pub(crate) mod graphql;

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

/// The wait that an answer's `Retry-After` asks for: a number of seconds, which may have a fraction, or a date.
///
/// A date is measured from the answer's own `Date` if it has one, since the upstream's clock may differ from ours.
///
/// ```
/// use std::time::Duration;
///
/// let response = http::Response::builder().header("retry-after", "1.5").body(())?;
/// assert_eq!(ampfuse_http::retry_after(response.headers()), Some(Duration::from_millis(1500)));
/// # Ok::<(), http::Error>(())
/// ```
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let seconds = text(header::RETRY_AFTER)?;
    if seconds.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Some(Duration::try_from_secs_f64(seconds.parse().ok()?).unwrap_or(Duration::from_secs(u64::MAX)));
    }
    let now = date(header::DATE).unwrap_or_else(SystemTime::now);
    Some(date(header::RETRY_AFTER)?.duration_since(now).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(retry_after: &str, date: Option<&str>) -> Option<Duration> {
        let mut headers = HeaderMap::from_iter([(header::RETRY_AFTER, retry_after.parse().unwrap())]);
        headers.extend(date.map(|date| (header::DATE, date.parse().unwrap())));
        super::retry_after(&headers)
    }

    #[test]
    fn seconds_may_have_a_fraction_but_no_sign_or_exponent() {
        for (text, millis) in [("0", 0), ("7", 7000), ("0.25", 250), (".5", 500), (" 2.0 ", 2000)] {
            assert_eq!(wait(text, None), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", ".", "1.2.3", "-1", "+1", "1e3", "inf", "NaN", "soon"] {
            assert_eq!(wait(text, None), None, "{text}");
        }
    }

    #[test]
    fn a_date_is_measured_by_the_upstreams_clock() {
        let (earlier, later) = ("Sun, 06 Nov 1994 08:49:37 GMT", "Sun, 06 Nov 1994 08:49:40 GMT");
        assert_eq!(wait(later, Some(earlier)), Some(Duration::from_secs(3)));
        assert_eq!(wait(earlier, Some(later)), Some(Duration::ZERO));
        assert_eq!([wait(later, None), wait(later, Some("today"))], [Some(Duration::ZERO); 2]);
    }
}
