//! Listener addresses and URLs, as files and flags give them. No error repeats a URL, which may hold credentials.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;

use ampfuse_http::internal::is_credential;
use url::{Url, form_urlencoded};

use crate::host::canonical_host;

pub const MASK: &str = "***";

/// An IP address and a port, or `localhost` and a port. No other name is taken, since that would need DNS.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on_localhost = || {
        let (_, port) = text.split_once(':').filter(|(host, _)| canonical_host(host) == "localhost")?;
        Some(SocketAddr::from((Ipv4Addr::LOCALHOST, port.parse().ok()?)))
    };
    text.parse().ok().or_else(on_localhost).ok_or_else(|| {
        format!("expected an address such as 127.0.0.1:3129, localhost:3129 or 0.0.0.0:3129, not {:?}", mask(text))
    })
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// Whether `url` certainly leads to the listener at `address`.
pub fn leads_to(url: &Url, address: SocketAddr) -> bool {
    let is_local = address.ip().is_unspecified() || is_loopback(address);
    let reaches = |ip: IpAddr| {
        ip == address.ip() || address.ip().is_unspecified() && ip.is_loopback() || ip.is_unspecified() && is_local
    };
    url.port_or_known_default() == Some(address.port())
        && url
            .host_str()
            .is_some_and(|host| parse_ip(host).map_or(is_local && canonical_host(host) == "localhost", reaches))
}

/// An IP address, with or without brackets.
pub fn parse_ip(host: &str) -> Option<IpAddr> {
    host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host).parse().ok()
}

pub fn is_loopback_host(host: &str) -> bool {
    parse_ip(host).map_or_else(|| canonical_host(host) == "localhost", |ip| ip.to_canonical().is_loopback())
}

pub fn host_and_port(url: &Url) -> String {
    format!("{}:{}", canonical_host(url.host_str().unwrap_or_default()), url.port_or_known_default().unwrap_or(0))
}

pub fn parse_upstream_url(text: &str) -> Result<Url, String> {
    let url = parse_url(text, &["http", "https", "tcp"])?;
    let is_bare = url.port().is_some() && !text.contains(['@', '?']) && matches!(url.path(), "" | "/");
    if url.scheme() == "tcp" && !is_bare { Err("expected tcp://HOST:PORT, with nothing else".into()) } else { Ok(url) }
}

pub fn parse_http_url(text: &str) -> Result<Url, String> {
    parse_url(text, &["http", "https"])
}

pub fn parse_proxy_url(text: &str) -> Result<Url, String> {
    let is_bare = |url: &Url| url.path() == "/" && url.query().is_none();
    Some(parse_url(text, &["http"])?).filter(is_bare).ok_or_else(|| "a proxy's URL has no path or query".into())
}

fn parse_url(text: &str, schemes: &[&str]) -> Result<Url, String> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !scheme.is_some_and(|scheme| schemes.contains(&scheme.as_str())) {
        return Err(format!("expected a URL that starts with {}://", schemes.join(":// or ")));
    }
    let hint = if text.contains('@') { "; in a password, write / ? # as %2F %3F %23" } else { "" };
    let url = Url::parse(text).map_err(|cause| format!("not a URL: {cause}{hint}"))?;
    match url.host_str() {
        None | Some("") => Err("the URL has no host".into()),
        Some(host) if host.contains(['$', '{', '}', '*', '"', '`']) => Err("the URL's host is not a host name".into()),
        _ if url.port() == Some(0) => Err("the URL's port cannot be 0".into()),
        _ if url.fragment().is_some() => Err(format!("a URL's #fragment is never sent{hint}")),
        _ if has_misplaced_at(&url) => {
            Err(format!("the URL has an @ after its host{hint}, and in a path write @ as %40"))
        }
        _ => Ok(url),
    }
}

/// Whether a `/` or `?` in a password may have ended the authority early, so that the user was taken for the host.
///
/// `https://a.example/@scope` and `?to=me@a.example` are common and cannot hide a password, so they are allowed.
fn has_misplaced_at(url: &Url) -> bool {
    let is_scope = |at: usize| url.path()[..at].ends_with('/') && url.port().is_none() && url.username().is_empty();
    let first_name = url.query().and_then(|query| query.split('=').next()).unwrap_or_default();
    url.path().match_indices('@').any(|(at, _)| !is_scope(at)) || first_name.contains('@')
}

/// A URL as people write it, without the slash that parsing puts after a bare host.
pub fn url_text(url: &Url) -> &str {
    url.as_str().strip_suffix('/').filter(|_| url.path() == "/" && url.query().is_none()).unwrap_or(url.as_str())
}

/// Hides a URL's user, password and secret query values. It works on text that is not quite a URL too.
pub fn mask(url: &str) -> String {
    let start = url.find("://").map_or(0, |scheme| scheme + 3);
    let (scheme, rest) = url.split_at(start);
    // Where the text does not parse, a slash in the password may be the reason.
    let is_sound =
        Url::parse(url).is_ok_and(|url| url.has_host() && url.fragment().is_none() && !has_misplaced_at(&url));
    let authority = if is_sound { rest.split(['/', '?', '#']).next().unwrap_or(rest) } else { rest };
    let (user, rest) = authority.rfind('@').map_or(("", rest), |at| (MASK, &rest[at..]));
    let Some((place, query)) = rest.split_once('?') else { return format!("{scheme}{user}{rest}") };
    let hide = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if form_urlencoded::parse(name.as_bytes()).any(|(name, _)| is_credential(&name)) => {
            format!("{name}={MASK}")
        }
        _ => pair.to_owned(),
    };
    format!("{scheme}{user}{place}?{}", query.split('&').map(hide).collect::<Vec<_>>().join("&"))
}

/// Hides what variables put into the path and query of `url`. `None` if it is no URL, or there is nothing to hide.
pub fn mask_variables(url: &str, variables: &[Range<usize>]) -> Option<String> {
    /// Text this short, such as `v2`, cannot be a secret.
    const MAX_SHOWN: usize = 3;
    let host = url.find("://")? + 3;
    let path = host + url[host..].find(['/', '\\', '?'])? + 1;
    let mut masked = url.to_owned();
    let parts = variables.iter().rev().map(|range| range.start.max(path)..range.end);
    parts.filter(|part| part.len() > MAX_SHOWN).for_each(|part| masked.replace_range(part, MASK));
    // The last @ may be one that ends a password, and masking must not uncover that password.
    (masked != url).then(|| if Url::parse(url).is_ok_and(|url| !has_misplaced_at(&url)) { masked } else { mask(url) })
}
