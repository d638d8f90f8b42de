//! Confines an upstream's cookies to its prefix, so that they return to it and to no other upstream.

use http::HeaderMap;
use http::header::COOKIE;

use super::{Mount, rewrite};

/// Clients take a cookie with such a name only over HTTPS, and `__Host-` only for the path `/`.
const RESERVED_PREFIXES: [&[u8]; 3] = [b"__Host-", b"__Secure-", b"__Http-"];
/// Put before such a name on its way to the caller, and taken off on its way back.
const ESCAPE: &[u8] = b"ampfuse";

/// The `Set-Cookie` for the caller. `None` if the caller has no path that leads only to this upstream.
pub(super) fn confine(mount: &Mount<'_>, set_cookie: &[u8]) -> Option<Vec<u8>> {
    let mut parts = set_cookie.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
    let pair = parts.next()?;
    let mut confined = if is_reserved(pair) { [ESCAPE, pair].concat() } else { pair.to_vec() };
    let mut path = None;
    for attribute in parts {
        let mut halves = attribute.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
        let (name, value) = (halves.next()?.to_ascii_lowercase(), halves.next().unwrap_or_default());
        match &name[..] {
            b"path" => path = value.starts_with(b"/").then_some(value),
            // The caller reaches us under another name and without TLS, so `Domain` and `Secure` go. Clients refuse
            // `Partitioned` and `SameSite=None` without `Secure`.
            b"" | b"domain" | b"secure" | b"partitioned" => {}
            b"samesite" if value.eq_ignore_ascii_case(b"none") => {}
            _ => confined.extend([b"; ", attribute].concat()),
        }
    }
    let requested = mount.upstream_path();
    let path = callers_path(mount, path.unwrap_or_else(|| default_path(&requested).as_bytes()))?;
    Some([&confined[..], b"; Path=", &path].concat())
}

/// Gives the cookies that were renamed for the caller their own names again.
#[inline]
pub fn restore_cookie_names(headers: &mut HeaderMap) {
    fn original(pair: &[u8]) -> Option<&[u8]> {
        pair.trim_ascii().strip_prefix(ESCAPE).filter(|original| is_reserved(original))
    }
    fn pairs(cookie: &[u8]) -> impl Iterator<Item = &[u8]> {
        cookie.split(|&byte| byte == b';')
    }
    if headers.get_all(COOKIE).iter().flat_map(|cookie| pairs(cookie.as_bytes())).any(|pair| original(pair).is_some()) {
        rewrite(headers, COOKIE, |cookie| {
            let restored: Vec<_> = pairs(cookie).map(|pair| original(pair).unwrap_or(pair.trim_ascii())).collect();
            Some(restored.join(&b"; "[..]))
        });
    }
}

fn is_reserved(pair: &[u8]) -> bool {
    RESERVED_PREFIXES.iter().any(|prefix| pair.get(..prefix.len()).is_some_and(|it| it.eq_ignore_ascii_case(prefix)))
}

/// The path of a cookie that names none (RFC 6265, 5.1.4). It stops short of any `;`, which would start an attribute.
fn default_path(requested: &str) -> &str {
    let requested = requested.split(';').next().unwrap_or(requested);
    requested.rsplit_once('/').map(|(directory, _)| directory).filter(|it| !it.is_empty()).unwrap_or("/")
}

fn callers_path(mount: &Mount<'_>, path: &[u8]) -> Option<Vec<u8>> {
    let prefix = mount.cookie_prefix?.as_bytes();
    if covers(path, mount.url.path().as_bytes()) {
        return Some(if prefix.is_empty() { b"/" } else { prefix }.to_vec());
    }
    Some(match path.strip_prefix(mount.base_path().as_bytes()) {
        Some(rest @ [b'/', ..]) => [prefix, rest].concat(),
        // It is for a path outside `url`. The caller can still read it, but no request has a path that matches this.
        _ => [prefix, b"/..", path].concat(),
    })
}

/// Whether a cookie for `cookie_path` is sent with a request for `path` (RFC 6265, 5.1.4).
fn covers(cookie_path: &[u8], path: &[u8]) -> bool {
    path.strip_prefix(cookie_path).is_some_and(|rest| cookie_path.ends_with(b"/") || matches!(rest, [] | [b'/', ..]))
}

#[cfg(test)]
mod tests {
    use http::header::SET_COOKIE;

    use super::super::tests::mapped;
    use super::*;

    fn confined(prefix: &str, rest: &str, set_cookie: &str) -> String {
        mapped("https://shop.example/api/v1", Some(prefix), rest, SET_COOKIE, set_cookie).unwrap()
    }

    #[test]
    fn a_path_is_mapped_under_the_prefix() {
        let cases = [
            ("/", "/shop", "/"),
            ("/api", "/shop", "/"),
            ("/api/", "/shop", "/"),
            ("/api/v1", "/shop", "/"),
            ("/api/v1/cart", "/shop/cart", "/cart"),
            ("/api/v10", "/shop/../api/v10", "/../api/v10"),
            ("/search", "/shop/../search", "/../search"),
            ("/search; PATH = /api", "/shop", "/"),
        ];
        for (path, by_name, on_own_port) in cases {
            let set_cookie = format!("a=1; path={path}");
            assert_eq!(confined("/shop", "/in", &set_cookie), format!("a=1; Path={by_name}"));
            assert_eq!(confined("", "/in", &set_cookie), format!("a=1; Path={on_own_port}"));
        }
    }

    #[test]
    fn a_missing_or_invalid_path_is_the_requests_directory_and_never_the_whole_gateway() {
        for (rest, path) in [("", "/shop"), ("/in", "/shop"), ("/a/b", "/shop/a"), ("/a/b;Path=/;/c", "/shop/a")] {
            for set_cookie in ["a=1", "a=1;", "a=1; Path=", "a=1; Path=/; Path=x"] {
                assert_eq!(confined("/shop", rest, set_cookie), format!("a=1; Path={path}"), "{rest} {set_cookie}");
            }
        }
    }

    #[test]
    fn attributes_that_need_the_upstreams_origin_are_dropped_and_the_rest_kept() {
        let kept = "Secure=\"a=b\"; Expires=Wed, 21 Oct 2037 07:28:00 GMT; HttpOnly; SameSite=Lax";
        let set_cookie = format!("{kept};DOMAIN=.shop.example; secure; SameSite=none; Partitioned");
        assert_eq!(confined("/shop", "/in", &set_cookie), format!("{kept}; Path=/shop"));
    }

    #[test]
    fn a_name_that_demands_https_is_changed_for_the_caller_and_restored_for_the_upstream() {
        assert_eq!(confined("/shop", "", "__Host-id=1; Secure; Path=/"), "ampfuse__Host-id=1; Path=/shop");
        assert_eq!(confined("/shop", "", "__secure-id=2; Secure"), "ampfuse__secure-id=2; Path=/shop");
        let cookie = "ampfuse__Host-id=1; ampfuse=3;ampfuse__secure-id=2";
        let mut headers = HeaderMap::from_iter([(COOKIE, cookie.parse().unwrap())]);
        restore_cookie_names(&mut headers);
        assert_eq!(headers[COOKIE], "__Host-id=1; ampfuse=3; __secure-id=2");
    }

    #[test]
    fn a_cookie_that_could_only_return_to_another_upstream_is_dropped() {
        assert_eq!(mapped("http://h", None, "/in", SET_COOKIE, "a=1"), None);
    }
}
