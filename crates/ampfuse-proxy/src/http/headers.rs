//! Rewriting the header fields of a message in transit, above all those that belong to one hop (RFC 9110, 7.6).

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{self, Entry, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode, Version};
use percent_encoding::percent_decode_str;
use url::Url;

use super::gateway::Mount;
use super::{Addressing, ProxyRequest};
use crate::error::{ErrorKind, ProxyError};

const PSEUDONYM: &str = "ampfuse";
/// RFC 8586. A gateway sends it in place of `Via`, which makes nginx stop compressing.
const CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");

/// What a message's own hop said, in the fields that are not passed on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hop {
    pub is_websocket: bool,
    pub takes_trailers: bool,
    /// A transfer coding other than `chunked` or `identity`, which hyper does not undo.
    pub has_unknown_coding: bool,
}

/// Removes the fields of the hop that a message came over.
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
                hop.has_unknown_coding |=
                    items.any(|item| !item.eq_ignore_ascii_case(b"chunked") && !item.eq_ignore_ascii_case(b"identity"));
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
    hop
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade" | "http2-settings")
        || (name.starts_with("proxy-") && name != "proxy-status")
}

/// Says that a request has passed through us, so that a loop of sidecars can be noticed.
pub fn add_loop_marker(headers: &mut HeaderMap, version: Version, addressing: Addressing) {
    match addressing {
        Addressing::Forward => headers.append(header::VIA, via(version)),
        Addressing::Gateway | Addressing::OwnPort => headers.append(CDN_LOOP, HeaderValue::from_static(PSEUDONYM)),
        // Its headers go on as they came. It cannot loop, since only a CONNECT is intercepted.
        Addressing::Intercepted => false,
    };
}

pub fn sidecars_passed(headers: &HeaderMap) -> usize {
    let hops = headers.get_all(header::VIA).into_iter().chain(headers.get_all(CDN_LOOP)).flat_map(list);
    hops.filter(|hop| hop.ends_with(PSEUDONYM.as_bytes())).count()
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

/// Replaces each value of a header, in order. One for which `map` gives `None` is removed.
pub fn rewrite(headers: &mut HeaderMap, name: HeaderName, map: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    let mapped = headers.get_all(&name).iter().filter_map(|value| HeaderValue::try_from(map(value.as_bytes())?).ok());
    let mapped: Vec<_> = mapped.collect();
    headers.remove(&name);
    headers.extend(mapped.into_iter().map(|value| (name.clone(), value)));
}

/// Readies an upstream's response for the caller. `url` is that of the upstream, if it has one.
pub fn prepare_response<B>(
    mut response: Response<B>,
    request: &ProxyRequest,
    url: Option<&Url>,
) -> Result<Response<B>, ProxyError> {
    let version = std::mem::replace(response.version_mut(), Version::HTTP_11);
    let hop = leave_hop(response.headers_mut(), version);
    if hop.has_unknown_coding {
        return Err(ErrorKind::Protocol.because("its answer has a transfer coding other than chunked"));
    }
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        if !(request.is_websocket() && hop.is_websocket) {
            return Err(ErrorKind::Protocol.because("it switched to a protocol that was not offered"));
        }
        add_websocket_upgrade(response.headers_mut());
    }
    if request.addressing == Addressing::Forward {
        response.headers_mut().append(header::VIA, via(version));
    }
    if let Some(mount) = url.filter(|_| Mount::is_needed_for(response.headers())).and_then(|url| request.mount(url)) {
        mount.map_response(response.headers_mut());
    }
    Ok(response)
}

pub fn add_websocket_upgrade(headers: &mut HeaderMap) {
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
