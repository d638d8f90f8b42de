//! Listener addresses and URLs, as files and flags give them. No error repeats a URL, which may hold credentials.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use url::{Host, Url};

use super::canonical_host;

pub const MASK: &str = "***";
/// A query parameter with one of these in its name is taken for a credential.
const SECRET_WORDS: [&str; 10] = ["auth", "code", "cred", "jwt", "key", "pass", "pwd", "secret", "sig", "token"];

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
        && url.host().is_some_and(|host| match host {
            Host::Domain(name) => is_local && canonical_host(name) == "localhost",
            Host::Ipv4(ip) => reaches(ip.into()),
            Host::Ipv6(ip) => reaches(ip.into()),
        })
}

pub fn parse_http_url(text: &str) -> Result<Url, String> {
    parse_url(text, &["http", "https"])
}

pub fn parse_url(text: &str, schemes: &[&str]) -> Result<Url, String> {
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
        _ => Ok(url),
    }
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
    let is_sound = Url::parse(url).is_ok_and(|url| url.has_host() && url.fragment().is_none());
    let authority = if is_sound { rest.split(['/', '?', '#']).next().unwrap_or(rest) } else { rest };
    let (user, rest) = authority.rfind('@').map_or(("", rest), |at| (MASK, &rest[at..]));
    let Some((place, query)) = rest.split_once('?') else { return format!("{scheme}{user}{rest}") };
    let hide = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word)) => {
            format!("{name}={MASK}")
        }
        _ => pair.to_owned(),
    };
    format!("{scheme}{user}{place}?{}", query.split('&').map(hide).collect::<Vec<_>>().join("&"))
}
