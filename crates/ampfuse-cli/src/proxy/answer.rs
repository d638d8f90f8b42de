//! Answers of our own, each in the form that its caller can read.

use ampfuse::Refusal;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;

use super::fault::Fault;
use super::message::Reply;

const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const GRPC_MESSAGE_ESCAPES: &AsciiSet = &CONTROLS.add(b'%');

// An open breaker gives this answer at the full rate of its callers, so it is ready made.
const OPEN_MESSAGE: &str = "Circuit is open";
const OPEN_BODY: &str = r#"{"response-type":"error","error":{"code":503,"message":"Circuit is open"}}"#;
const OPEN_STATUS: HeaderValue = HeaderValue::from_static("ampfuse; error=destination_unavailable");

#[derive(Clone, Copy, Debug)]
pub enum Dialect<'a> {
    Plain,
    Grpc,
    Graphql { subgraph: &'a str },
}

pub fn refusal(refusal: &Refusal, dialect: Dialect<'_>) -> Response<Reply> {
    let status = StatusCode::SERVICE_UNAVAILABLE;
    if let Some(limit) = refusal.limit() {
        let message = format!("Too many calls in flight to {:?}: concurrency is {limit}", refusal.breaker());
        let response = match dialect {
            Dialect::Graphql { subgraph } => graphql(StatusCode::OK, subgraph, "CONCURRENCY_LIMIT"),
            Dialect::Grpc => grpc(&message),
            Dialect::Plain => plain(status, &message),
        };
        return signed(response, "connection_limit_reached");
    }
    let mut response = match dialect {
        // Under status 200, so that a router does not retry it.
        Dialect::Graphql { subgraph } => graphql(StatusCode::OK, subgraph, "CIRCUIT_OPEN"),
        Dialect::Grpc => grpc(OPEN_MESSAGE),
        Dialect::Plain => with_json(status, OPEN_BODY),
    };
    let wait = refusal.retry_after().map_or(1, |wait| wait.as_secs() + u64::from(wait.subsec_nanos() > 0));
    response.headers_mut().insert(PROXY_STATUS, OPEN_STATUS);
    response.headers_mut().insert(header::RETRY_AFTER, wait.max(1).into());
    response
}

pub fn fault(fault: &Fault, upstream: Option<&str>, dialect: Dialect<'_>) -> Response<Reply> {
    let (status, token) = fault.kind.on_the_wire();
    let message = upstream.map_or_else(|| fault.to_string(), |name| format!("Upstream {name:?}: {fault}"));
    let response = match dialect {
        Dialect::Graphql { subgraph } if status.is_server_error() => {
            let is_timeout = status == StatusCode::GATEWAY_TIMEOUT;
            graphql(status, subgraph, if is_timeout { "SUBGRAPH_TIMEOUT" } else { "SUBGRAPH_UNREACHABLE" })
        }
        Dialect::Grpc => grpc(&message),
        _ => plain(status, &message),
    };
    signed(response, token)
}

/// A [`fault`] as bytes, for a connection that hyper has given up on.
pub fn last_words(fault: &Fault) -> String {
    let (status, token) = fault.kind.on_the_wire();
    let body = envelope(status, &fault.to_string());
    let fields = format!("connection: close\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
    format!("HTTP/1.1 {status}\r\nproxy-status: ampfuse; error={token}\r\n{fields}\r\n\r\n{body}")
}

fn envelope(status: StatusCode, message: &str) -> String {
    json!({"response-type": "error", "error": {"code": status.as_u16(), "message": message}}).to_string()
}

fn plain(status: StatusCode, message: &str) -> Response<Reply> {
    with_json(status, envelope(status, message))
}

fn graphql(status: StatusCode, subgraph: &str, code: &str) -> Response<Reply> {
    let message = format!("Failed to fetch from Subgraph '{subgraph}'.");
    with_json(status, json!({"errors": [{"message": message, "extensions": {"code": code}}]}).to_string())
}

/// `UNAVAILABLE`, as a trailers-only response.
fn grpc(message: &str) -> Response<Reply> {
    let mut response = Response::new(Reply::whole(Bytes::new()));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-status", HeaderValue::from_static("14"));
    if let Ok(message) = utf8_percent_encode(message, GRPC_MESSAGE_ESCAPES).to_string().try_into() {
        headers.insert("grpc-message", message);
    }
    response
}

fn with_json(status: StatusCode, body: impl Into<Bytes>) -> Response<Reply> {
    let mut response = Response::new(Reply::whole(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, JSON);
    response
}

fn signed(mut response: Response<Reply>, token: &str) -> Response<Reply> {
    if let Ok(value) = format!("ampfuse; error={token}").try_into() {
        response.headers_mut().insert(PROXY_STATUS, value);
    }
    response
}
