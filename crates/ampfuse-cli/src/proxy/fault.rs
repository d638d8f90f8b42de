//! Why a request got no answer from an upstream, and whose fault that is.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use ampfuse::{Outcome, Verdict};
use http::StatusCode;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub kind: Kind,
    /// Reads on from "Upstream NAME: ", or stands alone where there is no upstream.
    detail: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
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
    HeadTooLarge,
    CallerSilent,
    Unsupported,
}

impl Kind {
    /// The status of our answer, and its error type from RFC 9209.
    pub fn on_the_wire(self) -> (StatusCode, &'static str) {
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

    pub fn because(self, detail: impl fmt::Display) -> Fault {
        Fault { kind: self, detail: detail.to_string().into() }
    }
}

impl Fault {
    pub fn timeout(limit: Duration) -> Self {
        Kind::ResponseTimeout.because(format_args!("no answer within its timeout of {limit:?}"))
    }

    /// An error on a connection that was made.
    pub fn of_connection(error: &(dyn Error + 'static)) -> Self {
        if let Some(tls) = cause::<rustls::Error>(error) {
            let kind = match tls {
                rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented => Kind::Certificate,
                rustls::Error::AlertReceived(_) => Kind::TlsAlert,
                _ => Kind::Tls,
            };
            return kind.because(format_args!("TLS failed: {tls}"));
        }
        let root = causes(error).last().unwrap_or(error);
        let is_garbled = cause::<hyper::Error>(error).is_some_and(hyper::Error::is_parse)
            || cause::<h2::Error>(error).is_some_and(h2::Error::is_library);
        if is_garbled {
            Kind::Protocol.because(format_args!("its answer is not valid HTTP: {root}"))
        } else {
            Kind::Terminated.because(format_args!("the connection broke: {root}"))
        }
    }

    /// Says which hop it was on.
    pub fn at(self, hop: impl fmt::Display) -> Self {
        self.kind.because(format_args!("{hop}: {}", self.detail))
    }
}

/// Whether the error comes of a limit of this process or machine.
pub fn is_exhaustion(error: &io::Error) -> bool {
    #[cfg(unix)]
    {
        use rustix::io::Errno;
        if let Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS) = Errno::from_io_error(error) {
            return true;
        }
    }
    error.kind() == io::ErrorKind::OutOfMemory
}

/// The error of this type among `error` and its causes.
pub fn cause<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    causes(error).find_map(<dyn Error>::downcast_ref)
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // An `io::Error` passes over the error that it wraps when asked for its source.
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}
