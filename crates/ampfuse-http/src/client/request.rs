//! A request that can be sent any number of times.

use std::fmt;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use reqwest::Url;
use serde::Serialize;

/// A request for a [`Client`](crate::Client). An `http::Request` converts into one.
///
/// Making one never fails: a bad URL, header or body becomes an error envelope when it is sent.
///
/// ```
/// use ampfuse_http::Request;
///
/// let request = Request::post("https://pay.example/charges")
///     .with_header("idempotency-key", "order-17")
///     .with_json(&serde_json::json!({"cents": 995}));
/// assert_eq!(request.headers()["content-type"], "application/json");
/// assert_eq!(request.body(), r#"{"cents":995}"#);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Request {
    method: Method,
    url: String,
    headers: HeaderMap,
    body: Bytes,
    /// Why it cannot be sent: the first thing that was wrong with it.
    invalid: Option<String>,
}

impl Request {
    /// A request with no headers or body.
    pub fn new(method: Method, url: impl Into<String>) -> Self {
        Self { method, url: url.into(), headers: HeaderMap::new(), body: Bytes::new(), invalid: None }
    }

    /// A `GET` request.
    pub fn get(url: impl Into<String>) -> Self {
        Self::new(Method::GET, url)
    }

    /// A `POST` request. Once it has been sent, it is retried only if it has an `Idempotency-Key` header.
    pub fn post(url: impl Into<String>) -> Self {
        Self::new(Method::POST, url)
    }

    /// Adds a header, beside any others of that name.
    pub fn with_header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        let name = name.as_ref();
        let problem = match (HeaderName::try_from(name), HeaderValue::from_bytes(value.as_ref())) {
            (Ok(name), Ok(value)) => self.headers.try_append(name, value).err().map(|_| "there are too many headers"),
            (Err(_), _) => Some("its name has a character that is not allowed"),
            (_, Err(_)) => Some("its value has a character that is not allowed"),
        };
        self.invalid = self.invalid.or(problem.map(|problem| format!("Invalid header {name:?}: {problem}")));
        self
    }

    /// Sets the body.
    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body to `value` as JSON, and the `Content-Type` unless there is one.
    pub fn with_json(self, value: &(impl Serialize + ?Sized)) -> Self {
        match serde_json::to_vec(value) {
            Ok(json) if self.headers.contains_key(CONTENT_TYPE) => self.with_body(json),
            Ok(json) => self.with_header(CONTENT_TYPE, "application/json").with_body(json),
            Err(error) => Self { invalid: self.invalid.or(Some(format!("Invalid JSON body: {error}"))), ..self },
        }
    }

    /// The method.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The URL, as it was given.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The body.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// Where it goes, or why it cannot be sent. The reason leaves the URL out, since that may hold a secret.
    pub(super) fn target(&self) -> Result<Url, String> {
        if let Some(reason) = &self.invalid {
            return Err(reason.clone());
        }
        let url = Url::parse(&self.url).map_err(|error| format!("Invalid URL: {error}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("Invalid URL: it must start with http:// or https://".to_owned());
        }
        url.as_str().parse::<http::Uri>().map_err(|error| format!("Invalid URL: {error}"))?;
        Ok(url)
    }
}

impl<B: Into<Bytes>> From<http::Request<B>> for Request {
    fn from(request: http::Request<B>) -> Self {
        let (head, body) = request.into_parts();
        Self { headers: head.headers, ..Self::new(head.method, head.uri.to_string()).with_body(body) }
    }
}

// The URL and the headers may hold secrets.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("method", &self.method).finish_non_exhaustive()
    }
}
