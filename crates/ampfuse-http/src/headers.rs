//! What a message's headers say of its body.

use http::{HeaderMap, HeaderValue, header};

/// `Content-Type` without its parameters.
pub fn media_type(headers: &HeaderMap) -> &[u8] {
    let value = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii()
}

/// Whether the message is gRPC. gRPC-Web does not count, since its status travels in the body.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    matches!(media_type(headers).strip_prefix(b"application/grpc"), Some([] | [b'+', ..]))
}
