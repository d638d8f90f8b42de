//! Answers of our own, each in the form that its caller can read.

use ampfuse::{Reason, Refusal};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;

use crate::error::ProxyError;

const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const GRPC_MESSAGE_ESCAPES: &AsciiSet = &CONTROLS.add(b'%');

// An open breaker gives this answer at the full rate of its callers, so it is ready made.
const OPEN_MESSAGE: &str = "Circuit is open";
const OPEN_BODY: &str = r#"{"response-type":"error","error":{"code":503,"message":"Circuit is open"}}"#;
const OPEN_STATUS: HeaderValue = HeaderValue::from_static("ampfuse; error=destination_unavailable");

#[derive(Clone, Copy, Debug)]
pub enum AnswerFormat<'a> {
    Plain,
    Grpc,
    Graphql { subgraph: &'a str },
}

/// The error type from RFC 9209.
pub fn refusal_token(refusal: &Refusal) -> &'static str {
    match refusal.reason() {
        Reason::Limit => "connection_limit_reached",
        Reason::Cooldown => "http_request_denied",
        _ => "destination_unavailable",
    }
}

pub fn refusal(refusal: &Refusal, format: AnswerFormat<'_>) -> Response<Bytes> {
    let status = StatusCode::SERVICE_UNAVAILABLE;
    if let Some(limit) = refusal.limit() {
        let message = format!("Too many calls in flight to {:?}: concurrency is {limit}", refusal.breaker());
        let response = match format {
            AnswerFormat::Graphql { subgraph } => graphql(StatusCode::OK, subgraph, "CONCURRENCY_LIMIT"),
            AnswerFormat::Grpc => grpc(&message),
            AnswerFormat::Plain => plain(status, &message),
        };
        return with_proxy_status(response, refusal_token(refusal));
    }
    let wait = refusal.retry_after().map_or(1, |wait| wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).max(1);
    if refusal.reason() == Reason::Cooldown {
        return with_proxy_status(cooldown(refusal.breaker(), wait, format), refusal_token(refusal));
    }
    let mut response = match format {
        // Under status 200, so that a router does not retry it.
        AnswerFormat::Graphql { subgraph } => graphql(StatusCode::OK, subgraph, "CIRCUIT_OPEN"),
        AnswerFormat::Grpc => grpc(OPEN_MESSAGE),
        AnswerFormat::Plain => with_json(status, OPEN_BODY),
    };
    response.headers_mut().insert(PROXY_STATUS, OPEN_STATUS);
    response.headers_mut().insert(header::RETRY_AFTER, wait.into());
    response
}

/// What the upstream itself would have said, so that an SDK raises its rate-limit error.
fn cooldown(breaker: &str, seconds: u64, format: AnswerFormat<'_>) -> Response<Bytes> {
    let message = format!("{breaker:?} has been answering 429, so these calls are held back for {seconds} s more");
    let mut response = match format {
        AnswerFormat::Graphql { subgraph } => graphql(StatusCode::TOO_MANY_REQUESTS, subgraph, "RATE_LIMITED"),
        // A gRPC client reads an HTTP 429 as `UNAVAILABLE` too.
        AnswerFormat::Grpc => grpc(&message),
        AnswerFormat::Plain => plain(StatusCode::TOO_MANY_REQUESTS, &message),
    };
    response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    response
}

pub fn error(error: &ProxyError, upstream: Option<&str>, format: AnswerFormat<'_>) -> Response<Bytes> {
    let (status, token) = error.kind.status_and_token();
    let message = upstream.map_or_else(|| error.to_string(), |name| format!("Upstream {name:?}: {error}"));
    let response = match format {
        AnswerFormat::Graphql { subgraph } if status.is_server_error() => {
            let is_timeout = status == StatusCode::GATEWAY_TIMEOUT;
            graphql(status, subgraph, if is_timeout { "SUBGRAPH_TIMEOUT" } else { "SUBGRAPH_UNREACHABLE" })
        }
        AnswerFormat::Grpc => grpc(&message),
        _ => plain(status, &message),
    };
    with_proxy_status(response, token)
}

/// An [`error`] as bytes, for a connection that hyper has given up on.
pub fn raw_error_response(error: &ProxyError) -> String {
    let (status, token) = error.kind.status_and_token();
    let body = envelope(status, &error.to_string());
    let fields = format!("connection: close\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
    format!("HTTP/1.1 {status}\r\nproxy-status: ampfuse; error={token}\r\n{fields}\r\n\r\n{body}")
}

fn envelope(status: StatusCode, message: &str) -> String {
    json!({"response-type": "error", "error": {"code": status.as_u16(), "message": message}}).to_string()
}

pub fn plain(status: StatusCode, message: &str) -> Response<Bytes> {
    with_json(status, envelope(status, message))
}

fn graphql(status: StatusCode, subgraph: &str, code: &str) -> Response<Bytes> {
    let message = format!("Failed to fetch from Subgraph '{subgraph}'.");
    with_json(status, json!({"errors": [{"message": message, "extensions": {"code": code}}]}).to_string())
}

/// `UNAVAILABLE`, as a trailers-only response.
fn grpc(message: &str) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    *response.headers_mut() = grpc_unavailable(message);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

/// The trailers that end a gRPC call as `UNAVAILABLE`.
pub fn grpc_unavailable(message: &str) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("14"));
    if let Ok(message) = utf8_percent_encode(message, GRPC_MESSAGE_ESCAPES).to_string().try_into() {
        trailers.insert("grpc-message", message);
    }
    trailers
}

fn with_json(status: StatusCode, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, JSON);
    response
}

fn with_proxy_status(mut response: Response<Bytes>, token: &str) -> Response<Bytes> {
    if let Ok(value) = format!("ampfuse; error={token}").try_into() {
        response.headers_mut().insert(PROXY_STATUS, value);
    }
    response
}
