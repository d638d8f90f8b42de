//! Keeps upstreams apart although callers reach them all at the sidecar's one origin.
//!
//! A client decides where its tokens and cookies go by the URL that it called. So each URL and cookie path in an answer
//! is translated from the upstream's address to the caller's, as a reverse proxy does.

mod cookies;
mod dot_segments;
mod urls;

use http::header::{CONTENT_LOCATION, LINK, LOCATION, REFRESH, SET_COOKIE};
use http::{HeaderMap, HeaderName};
use url::Url;

pub use self::cookies::restore_cookie_names;
pub use self::dot_segments::climbs_out;
use super::headers::rewrite;

/// How the caller addressed the upstream that has answered it.
#[derive(Clone, Copy, Debug)]
pub struct Mount<'a> {
    /// The upstream's `url`.
    pub url: &'a Url,
    /// The path by which the caller reached `url`: `/NAME`, or nothing on an own port.
    ///
    /// For a fallback's answer it is still the first upstream's. A client sends its keys wherever a redirect leads, and
    /// only on this way to the fallback are they removed.
    pub prefix: &'a str,
    /// The path that leads to `url` and to no other upstream, which is where its cookies belong.
    ///
    /// It is `None` if this listener has no such path, as when a fallback answers on another upstream's port.
    pub cookie_prefix: Option<&'a str>,
    /// The sidecar's host and port, as the caller wrote them.
    pub authority: Option<&'a str>,
    /// The request's path after the prefix.
    pub rest: &'a str,
}

impl Mount<'_> {
    /// Whether [`map_response`](Self::map_response) has anything to do, which for most answers it has not.
    #[inline]
    pub fn is_needed_for(headers: &HeaderMap) -> bool {
        headers.keys().any(|name| matches!(*name, LINK | REFRESH | SET_COOKIE) || holds_url(name))
    }

    /// Rewrites the URLs and cookies in the headers of an answer for the caller.
    pub fn map_response(&self, headers: &mut HeaderMap) {
        for name in headers.keys().filter(|name| holds_url(name)).cloned().collect::<Vec<_>>() {
            rewrite(headers, name, |value| Some(urls::map_reference(self, value)));
        }
        rewrite(headers, REFRESH, |value| Some(urls::map_refresh(self, value)));
        rewrite(headers, LINK, |value| Some(urls::map_links(self, value)));
        rewrite(headers, SET_COOKIE, |value| cookies::confine(self, value));
    }

    /// The path of `url` without a final slash, to which the rest of a request's path is appended.
    fn base_path(&self) -> &str {
        self.url.path().strip_suffix('/').unwrap_or(self.url.path())
    }

    /// The path that the upstream was asked for.
    fn upstream_path(&self) -> String {
        if self.rest.is_empty() { self.url.path().to_owned() } else { [self.base_path(), self.rest].concat() }
    }
}

/// Whether a header's whole value is a URL that clients follow.
#[inline]
fn holds_url(name: &HeaderName) -> bool {
    matches!(*name, LOCATION | CONTENT_LOCATION)
        || matches!(name.as_str(), "operation-location" | "azure-asyncoperation")
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    /// What the caller gets for one header of the answer to a request for `rest` at `prefix`.
    pub fn mapped(url: &str, prefix: Option<&str>, rest: &str, name: HeaderName, value: &str) -> Option<String> {
        let mut headers = HeaderMap::from_iter([(name.clone(), HeaderValue::from_bytes(value.as_bytes()).unwrap())]);
        assert!(Mount::is_needed_for(&headers));
        let (url, authority) = (&url.parse().unwrap(), Some("localhost:3129"));
        Mount { url, prefix: prefix.unwrap_or(""), cookie_prefix: prefix, authority, rest }.map_response(&mut headers);
        headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into())
    }

    #[test]
    fn other_headers_that_clients_follow_stay_with_their_upstream() {
        let map = |name: &str, value| mapped("http://h", Some("/u"), "/a", name.parse().unwrap(), value).unwrap();
        assert_eq!(map("operation-location", "/search/x"), "/u/search/x");
        assert_eq!([map("refresh", "0; URL='/search/x'"), map("refresh", "5")], ["0; url=/u/search/x", "5"]);
    }

    #[test]
    fn lines_stay_apart_and_in_order_and_other_headers_are_untouched() {
        let fields = |fields: [(&str, &str); 4]| -> HeaderMap {
            fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
        };
        let mut headers = fields([
            ("set-cookie", "b=1"),
            ("x-path", "/a"),
            ("set-cookie", "a=2"),
            ("content-location", "http://h/a"),
        ]);
        Mount { url: &"http://h".parse().unwrap(), prefix: "/u", cookie_prefix: Some("/u"), authority: None, rest: "" }
            .map_response(&mut headers);
        let (first, second) = (("set-cookie", "b=1; Path=/u"), ("set-cookie", "a=2; Path=/u"));
        assert_eq!(headers, fields([first, second, ("x-path", "/a"), ("content-location", "/u/a")]));
    }
}
