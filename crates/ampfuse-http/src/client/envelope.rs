//! The answer to every request, and its JSON form.

use std::borrow::Cow;
use std::fmt;

use ampfuse::{Reason, Refusal};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::{HeaderMap, StatusCode, header};
use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// What a [`Client`](crate::Client) answers with, whatever happened. It serialises, and displays, as JSON.
///
/// | When | JSON |
/// |---|---|
/// | the status is under 500 | `{"http-status": 404, "response-type": "success", "data": ...}` |
/// | the fallback ran | `{"http-status": 200, "response-type": "fallback", "data": ...}` |
/// | otherwise | `{"response-type": "error", "error": {"code": 503, "message": "Circuit is open"}}` |
///
/// `data` is a JSON body just as it came, so large integers are intact. Any other body is its [`text`](Self::text) as
/// a string, and an empty one leaves `data` out.
///
/// ```
/// use ampfuse_http::{Client, ResponseType};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let client = Client::builder("prices").fallback(|_request| [40, 45]).build()?;
/// client.breaker().force_open("maintenance", None);
///
/// let prices = client.get("http://localhost/prices").await;
/// assert_eq!(prices.response_type(), ResponseType::Fallback);
/// assert_eq!(prices.json::<Vec<u32>>()?, [40, 45]);
///
/// let nothing = client.get("prices").await;
/// assert_eq!(nothing.error().unwrap().code, 400);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "it may be an error"]
pub struct Envelope {
    kind: Kind,
    headers: HeaderMap,
    body: Bytes,
    refusal: Option<Refusal>,
}

#[derive(Clone, Debug)]
enum Kind {
    Success(StatusCode),
    Fallback(StatusCode),
    Error(Failure),
}

/// The kinds of [`Envelope`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ResponseType {
    /// The upstream answered with a status under 500.
    Success,
    /// The data came from the fallback.
    Fallback,
    /// There is no data.
    Error,
}

/// Why an [`Envelope`] is an error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// The upstream's last status, or one of ours: 400 for a request that cannot be sent, 502 for a connection error
    /// or an answer that cannot be used, 503 for a refusal, 504 for a timeout, and 500 for a fault in this process.
    pub code: u16,
    /// The cause, in words.
    pub message: String,
}

impl Envelope {
    fn new(kind: Kind) -> Self {
        Self { kind, headers: HeaderMap::new(), body: Bytes::new(), refusal: None }
    }

    pub(super) fn answered(status: StatusCode, headers: HeaderMap, body: Bytes) -> Self {
        let bare = match status.as_u16() {
            ..500 => Self::new(Kind::Success(status)),
            _ => Self::failed(status, format!("The upstream answered {status}")),
        };
        Self { headers, body, ..bare }
    }

    /// A fallback's answer, with its own status and `data` as JSON. It is an error if `data` cannot be JSON.
    pub fn fallback(status: StatusCode, data: &(impl Serialize + ?Sized)) -> Self {
        match serde_json::to_vec(data) {
            Ok(json) => Self { body: json.into(), ..Self::new(Kind::Fallback(status)) },
            Err(error) => Self::failed(StatusCode::INTERNAL_SERVER_ERROR, format!("The fallback is not JSON: {error}")),
        }
    }

    /// An error, for a fallback that has no answer to give.
    pub fn failed(code: StatusCode, message: impl Into<String>) -> Self {
        Self::new(Kind::Error(Failure { code: code.as_u16(), message: message.into() }))
    }

    pub(super) fn refused(refusal: Refusal) -> Self {
        let message = match refusal.reason() {
            Reason::Open | Reason::Ramp => "Circuit is open".to_owned(),
            Reason::Limit => format!("Too many calls in flight: {refusal}"),
            _ => format!("The call was held back: {refusal}"),
        };
        Self { refusal: Some(refusal), ..Self::failed(StatusCode::SERVICE_UNAVAILABLE, message) }
    }

    /// Puts the fallback's answer in the place of this error. Another upstream's success is still a fallback here.
    pub(super) fn replaced_by(self, replacement: Self) -> Self {
        let kind = match replacement.kind {
            Kind::Success(status) => Kind::Fallback(status),
            kind => kind,
        };
        Self { kind, refusal: self.refusal, ..replacement }
    }

    /// Which kind it is.
    pub fn response_type(&self) -> ResponseType {
        match self.kind {
            Kind::Success(_) => ResponseType::Success,
            Kind::Fallback(_) => ResponseType::Fallback,
            Kind::Error(_) => ResponseType::Error,
        }
    }

    /// The upstream's status for a success, the fallback's own (by default 200), and `None` for an error.
    pub fn http_status(&self) -> Option<StatusCode> {
        match self.kind {
            Kind::Success(status) | Kind::Fallback(status) => Some(status),
            Kind::Error(_) => None,
        }
    }

    /// The code and the cause, if it is an error.
    pub fn error(&self) -> Option<&Failure> {
        if let Kind::Error(failure) = &self.kind { Some(failure) } else { None }
    }

    /// The refusal, if the breaker kept the request from being sent at all.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.refusal.as_ref()
    }

    /// The headers of the upstream's last answer, even of a failed one.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The bytes of the upstream's last answer, even of a failed one, or the fallback's JSON.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The body as text, by its byte order mark, else its `charset`, else as UTF-8. Bytes that do not fit become `�`.
    pub fn text(&self) -> Cow<'_, str> {
        let declared = || {
            let media_type: mime::Mime = self.headers.get(header::CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
            Encoding::for_label_no_replacement(media_type.get_param(mime::CHARSET)?.as_str().as_bytes())
        };
        declared().unwrap_or(UTF_8).decode(&self.body).0
    }

    /// Parses the body as JSON.
    ///
    /// # Errors
    ///
    /// The envelope is an error, or its body is not JSON that fits `T`.
    pub fn json<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        match self.error() {
            Some(failure) => Err(serde::de::Error::custom(failure)),
            None => serde_json::from_str(&self.text()),
        }
    }
}

/// A whole response, with its headers and any kind of body, as a fallback's answer.
impl<B: Into<Bytes>> From<http::Response<B>> for Envelope {
    fn from(response: http::Response<B>) -> Self {
        let (head, body) = response.into_parts();
        Self { kind: Kind::Fallback(head.status), headers: head.headers, body: body.into(), refusal: None }
    }
}

impl Serialize for Envelope {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(status) = self.http_status() {
            map.serialize_entry("http-status", &status.as_u16())?;
        }
        map.serialize_entry("response-type", &self.response_type())?;
        if let Some(failure) = self.error() {
            map.serialize_entry("error", failure)?;
        } else if !self.body.is_empty() {
            let text = self.text();
            match serde_json::from_str::<&RawValue>(&text) {
                Ok(json) => map.serialize_entry("data", json)?,
                Err(_) => map.serialize_entry("data", &text)?,
            }
        }
        map.end()
    }
}

impl fmt::Display for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
