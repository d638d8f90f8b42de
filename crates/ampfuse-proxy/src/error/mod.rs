//! Why a request got no answer from an upstream, and whose fault that is.

mod tls;

use std::error::Error;
use std::fmt;
use std::time::Duration;

use ampfuse::{Outcome, Verdict};
use ampfuse_http::internal::{cause, causes};
use http::StatusCode;

pub use self::tls::webpki_cause;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct ProxyError {
    pub kind: ErrorKind,
    /// Follows "Upstream NAME: " in a message, or is the whole message if there is no upstream.
    detail: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    ResponseTimeout,
    ConnectTimeout,
    Refused,
    Unroutable,
    Dns,
    Terminated,
    Certificate,
    TlsAlert,
    Tls,
    Protocol,
    Egress,
    /// We have run out of descriptors, ports or memory.
    Exhausted,
    NotFound,
    Denied,
    Looping,
    BadRequest,
    /// A request inside an intercepted connection names another host.
    Misdirected,
    HeadTooLarge,
    CallerSilent,
    Unsupported,
}

impl ErrorKind {
    /// The status of our answer, and its error type from RFC 9209.
    pub fn status_and_token(self) -> (StatusCode, &'static str) {
        match self {
            Self::ResponseTimeout => (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout"),
            Self::ConnectTimeout => (StatusCode::GATEWAY_TIMEOUT, "connection_timeout"),
            Self::Refused | Self::Egress => (StatusCode::BAD_GATEWAY, "connection_refused"),
            Self::Unroutable => (StatusCode::BAD_GATEWAY, "destination_ip_unroutable"),
            Self::Dns => (StatusCode::BAD_GATEWAY, "dns_error"),
            Self::Terminated => (StatusCode::BAD_GATEWAY, "connection_terminated"),
            Self::Certificate => (StatusCode::BAD_GATEWAY, "tls_certificate_error"),
            Self::TlsAlert => (StatusCode::BAD_GATEWAY, "tls_alert_received"),
            Self::Tls => (StatusCode::BAD_GATEWAY, "tls_protocol_error"),
            Self::Protocol => (StatusCode::BAD_GATEWAY, "http_protocol_error"),
            Self::Exhausted => (StatusCode::SERVICE_UNAVAILABLE, "proxy_internal_error"),
            Self::NotFound => (StatusCode::NOT_FOUND, "destination_not_found"),
            Self::Denied => (StatusCode::FORBIDDEN, "http_request_denied"),
            Self::Looping => (StatusCode::BAD_GATEWAY, "proxy_loop_detected"),
            Self::BadRequest => (StatusCode::BAD_REQUEST, "http_request_error"),
            Self::Misdirected => (StatusCode::MISDIRECTED_REQUEST, "http_request_error"),
            Self::HeadTooLarge => (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "http_request_error"),
            Self::CallerSilent => (StatusCode::REQUEST_TIMEOUT, "http_request_error"),
            Self::Unsupported => (StatusCode::NOT_IMPLEMENTED, "http_request_error"),
        }
    }

    /// What it says of the upstream, with the cause that a trip's sentence names.
    pub fn verdict(self) -> Verdict {
        match self {
            Self::ResponseTimeout => Outcome::Timeout.into(),
            Self::ConnectTimeout => Outcome::Timeout.because("a timeout while connecting"),
            Self::Refused => Outcome::Failure.because("connection refused"),
            Self::Unroutable => Outcome::Failure.because("no route to the host"),
            Self::Dns => Outcome::Failure.because("a failed DNS look-up"),
            Self::Terminated => Outcome::Failure.because("a connection that broke"),
            Self::Certificate => Outcome::Failure.because("an invalid certificate"),
            Self::TlsAlert | Self::Tls => Outcome::Failure.because("a TLS error"),
            Self::Protocol => Outcome::Failure.because("an invalid answer"),
            Self::Egress => Outcome::Failure.because("a refusal by the egress proxy"),
            _ => Outcome::Ignored.into(),
        }
    }

    pub fn blames_upstream(self) -> bool {
        self.verdict().outcome().is_failure()
    }

    pub fn because(self, detail: impl fmt::Display) -> ProxyError {
        ProxyError { kind: self, detail: detail.to_string().into() }
    }
}

impl ProxyError {
    pub fn timeout(limit: Duration) -> Self {
        ErrorKind::ResponseTimeout.because(format_args!("no answer within its timeout of {limit:?}"))
    }

    pub fn caller_silent(limit: Duration) -> Self {
        ErrorKind::CallerSilent.because(format_args!("the request's body was silent for {limit:?}"))
    }

    /// Classifies an error on a connection that was already established.
    pub fn of_connection(error: &(dyn Error + 'static)) -> Self {
        if let Some(error) = cause::<rustls::Error>(error) {
            return tls::explain(error);
        }
        let root = causes(error).last().unwrap_or(error);
        let is_garbled = cause::<hyper::Error>(error).is_some_and(hyper::Error::is_parse)
            || cause::<h2::Error>(error).is_some_and(h2::Error::is_library);
        if is_garbled {
            ErrorKind::Protocol.because(format_args!("its answer is not valid HTTP: {root}"))
        } else {
            ErrorKind::Terminated.because(format_args!("the connection broke: {root}"))
        }
    }

    /// Names the hop that failed, such as the egress proxy.
    pub fn at(self, hop: impl fmt::Display) -> Self {
        self.kind.because(format_args!("{hop}: {}", self.detail))
    }
}
