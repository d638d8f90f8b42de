//! The header fields that belong to one hop (RFC 9110, 7.6).

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{self, Entry, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode, Version};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::proxy::fault::{Fault, Kind};

pub const PSEUDONYM: &str = "ampfuse";

/// What a message's own hop said, in the fields that are not passed on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hop {
    pub is_websocket: bool,
    pub takes_trailers: bool,
    /// A transfer coding other than `chunked`, which hyper does not undo.
    pub has_unknown_coding: bool,
}

/// Removes the fields of the hop that a message came over, and adds `Via`.
pub fn leave_hop(headers: &mut HeaderMap, version: Version) -> Hop {
    let (mut hop, mut named) = (Hop::default(), Vec::new());
    let (mut has_connection, mut has_others) = (false, false);
    for (name, value) in headers.iter().filter(|(name, _)| is_hop_by_hop(name)) {
        let mut items = list(value);
        match *name {
            header::CONNECTION => {
                let fields = items.filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"));
                named.extend(fields.filter_map(|field| HeaderName::from_bytes(field).ok()));
                has_connection = true;
                continue;
            }
            header::UPGRADE => hop.is_websocket |= items.any(|item| item.eq_ignore_ascii_case(b"websocket")),
            header::TE => hop.takes_trailers |= items.any(|item| item.eq_ignore_ascii_case(b"trailers")),
            header::TRANSFER_ENCODING => {
                hop.has_unknown_coding |= items.any(|item| !item.eq_ignore_ascii_case(b"chunked"));
            }
            _ => {}
        }
        has_others = true;
    }
    hop.is_websocket &= version == Version::HTTP_11 && named.contains(&header::UPGRADE);

    if has_connection {
        headers.remove(header::CONNECTION);
    }
    while has_others && let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        headers.remove(name);
    }
    named.into_iter().for_each(|name| drop(headers.remove(name)));
    headers.append(header::VIA, via(version));
    hop
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade" | "http2-settings")
        || name.starts_with("proxy-")
}

fn via(version: Version) -> HeaderValue {
    match version {
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 ampfuse") },
        Version::HTTP_2 => const { HeaderValue::from_static("2 ampfuse") },
        _ => const { HeaderValue::from_static("1.1 ampfuse") },
    }
}

/// The items of a comma-separated value.
pub fn list(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Readies an upstream's response for the caller.
pub fn relay_response<B>(response: &mut Response<B>, offered_websocket: bool) -> Result<(), Fault> {
    let version = std::mem::replace(response.version_mut(), Version::HTTP_11);
    let hop = leave_hop(response.headers_mut(), version);
    if hop.has_unknown_coding {
        return Err(Kind::Protocol.because("its answer has a transfer coding other than chunked"));
    }
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        if !(offered_websocket && hop.is_websocket) {
            return Err(Kind::Protocol.because("it switched to a protocol that was not offered"));
        }
        name_websocket(response.headers_mut());
    }
    Ok(())
}

pub fn name_websocket(headers: &mut HeaderMap) {
    headers.append(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// HTTP/2 may split `cookie`, and HTTP/1 must have it whole (RFC 9113, 8.2.3).
pub fn join_cookies(headers: &mut HeaderMap) {
    if let Entry::Occupied(mut entry) = headers.entry(header::COOKIE) {
        let crumbs: Vec<_> = entry.iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
            entry.insert(joined);
        }
    }
}

/// `Content-Type` without its parameters.
pub fn media_type(headers: &HeaderMap) -> &[u8] {
    let value = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii()
}

/// The credentials in a URL, as Basic authentication.
pub fn basic_credentials(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let encoded = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>());
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}
