//! Translates the URLs in an answer, so that following one never reaches another upstream of the gateway.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use url::{Position, Url};

use super::{Mount, climbs_out};

/// Browsers read a backslash as a slash and skip tabs, and other clients do not. Escaped, all read them alike.
const AMBIGUOUS: &AsciiSet = &CONTROLS.add(b'\\');

/// A URL under the upstream's `url` is mapped under the prefix, and any other relative one is made absolute.
///
/// The query and the fragment keep their bytes, since a signature may cover them.
pub(super) fn map_reference(mount: &Mount<'_>, reference: &[u8]) -> Vec<u8> {
    let (place, tail) = split_before(reference, b"?#");
    let place = percent_encode(place.trim_ascii(), AMBIGUOUS).to_string();
    if place.is_empty() {
        return reference.to_vec();
    }
    let scheme = place.split_once(':').filter(|(_, rest)| rest.starts_with("//")).map(|(scheme, _)| scheme);
    let target = match resolve(mount, &place) {
        Ok(target) if matches!(target.scheme(), "http" | "https") => target,
        // It is no URL to a client of the upstream, but a client of ours, which uses `http`, might take it for a path.
        Err(_) if scheme.is_none() => return b"about:invalid".to_vec(),
        _ => return reference.to_vec(),
    };
    let is_absolute = scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case(target.scheme()));
    let Some(path) = callers_path(mount, &target) else {
        return if is_absolute { reference.to_vec() } else { [target.as_str().as_bytes(), tail].concat() };
    };
    let origin = match mount.authority {
        // A client that is given an absolute URL may not be able to resolve a relative one.
        Some(authority) if is_absolute => format!("http://{authority}"),
        // Two slashes at the start would name a host.
        _ if path.starts_with("//") => "/.".to_owned(),
        _ => String::new(),
    };
    [origin.as_bytes(), path.as_bytes(), &without_own_parameters(mount.url, tail)].concat()
}

/// Maps the URL of a `Refresh` header, which is a delay and then perhaps `; url=URL`.
pub(super) fn map_refresh(mount: &Mount<'_>, refresh: &[u8]) -> Vec<u8> {
    let (delay, [_, rest @ ..]) = split_before(refresh, b";,") else { return refresh.to_vec() };
    let reference = match split_before(rest, b"=") {
        (name, [_, reference @ ..]) if name.trim_ascii().eq_ignore_ascii_case(b"url") => reference,
        _ => rest,
    };
    let reference = match reference.trim_ascii() {
        [b'\'', quoted @ .., b'\''] | [b'"', quoted @ .., b'"'] => quoted,
        bare => bare,
    };
    [delay, b"; url=", &map_reference(mount, reference)].concat()
}

/// Maps each `<URL>` of a `Link` header.
pub(super) fn map_links(mount: &Mount<'_>, mut links: &[u8]) -> Vec<u8> {
    let (mut mapped, mut is_quoted) = (Vec::new(), false);
    while let [byte, rest @ ..] = links {
        mapped.push(*byte);
        links = rest;
        match (byte, rest) {
            (b'"', _) => is_quoted = !is_quoted,
            (b'\\', [escaped, rest @ ..]) if is_quoted => {
                mapped.push(*escaped);
                links = rest;
            }
            (b'<', _) if !is_quoted => {
                let (reference, rest) = split_before(rest, b">");
                mapped.extend(map_reference(mount, reference));
                links = rest;
            }
            _ => {}
        }
    }
    mapped
}

/// Where a client that had called the upstream directly would go.
fn resolve(mount: &Mount<'_>, place: &str) -> Result<Url, url::ParseError> {
    // Built from the origin, so that the credentials in `url` are not inherited.
    Url::parse(&(mount.url.origin().ascii_serialization() + &mount.upstream_path()))?.join(place)
}

/// The path at which the caller reaches `target` through the sidecar, if there is one.
fn callers_path(mount: &Mount<'_>, target: &Url) -> Option<String> {
    let has_credentials = !target[Position::BeforeUsername..Position::BeforeHost].is_empty();
    let prefix = (target.origin() == mount.url.origin() && !has_credentials).then_some(mount.prefix)?;
    let is_url_itself = target.path() == mount.url.path();
    match (prefix, target.path().strip_prefix(mount.base_path())?) {
        // On an own port, `/` stands for `url` as it is written, with or without its final slash.
        ("", "" | "/") => is_url_itself.then(|| "/".to_owned()),
        (_, "") => is_url_itself.then(|| prefix.to_owned()),
        (_, rest) => (rest.starts_with('/') && !climbs_out(rest)).then(|| [prefix, rest].concat()),
    }
}

/// The sidecar adds the parameters of `url` to every request, so an upstream that echoes them would get them twice.
fn without_own_parameters(url: &Url, tail: &[u8]) -> Vec<u8> {
    let (Some(own), ([b'?', query @ ..], fragment)) = (url.query(), split_before(tail, b"#")) else {
        return tail.to_vec();
    };
    let is_own = |pair: &[u8]| own.split('&').any(|own| own.as_bytes() == pair);
    let query = query.split(|&byte| byte == b'&').filter(|pair| !is_own(pair)).collect::<Vec<_>>().join(&b'&');
    if query.is_empty() { fragment.to_vec() } else { [b"?", &query[..], fragment].concat() }
}

fn split_before<'a>(bytes: &'a [u8], delimiters: &[u8]) -> (&'a [u8], &'a [u8]) {
    bytes.split_at(bytes.iter().position(|byte| delimiters.contains(byte)).unwrap_or(bytes.len()))
}

#[cfg(test)]
mod tests {
    use http::header::{LINK, LOCATION};

    use super::super::tests::mapped;
    use super::*;

    const SHOP: &str = "https://me:hush@shop.example/v1";

    #[track_caller]
    fn assert_locations(url: &str, prefix: Option<&str>, cases: &[(&str, &str)]) {
        for (location, expected) in cases {
            assert_eq!(mapped(url, prefix, "/a/b", LOCATION, location).unwrap(), *expected, "{location}");
        }
    }

    #[test]
    fn a_url_under_the_upstreams_stays_behind_the_breaker() {
        let cases = [
            ("/v1/items/", "/shop/items/"),
            ("/v1", "/shop"),
            ("/v1/?q='a b'&sig=%2f#top", "/shop/?q='a b'&sig=%2f#top"),
            ("c", "/shop/a/c"),
            ("../c", "/shop/c"),
            ("?page=2", "?page=2"),
            ("/v1/größe", "/shop/gr%C3%B6%C3%9Fe"),
            ("//shop.example/v1/c", "/shop/c"),
            ("HTTPS://Shop.Example:443/v1/c?d", "http://localhost:3129/shop/c?d"),
        ];
        assert_locations(SHOP, Some("/shop"), &cases);
        assert_locations("http://h", Some("/u"), &[("/", "/u/"), ("http://h", "http://localhost:3129/u/")]);
    }

    #[test]
    fn any_other_path_on_its_origin_becomes_absolute_without_the_urls_password() {
        let cases = [
            ("/search/hats?q", "https://shop.example/search/hats?q"),
            ("/v10", "https://shop.example/v10"),
            ("../../../search", "https://shop.example/search"),
            ("/v1/%2e%2E/search", "https://shop.example/search"),
            ("/v1/..%2fsearch", "https://shop.example/v1/..%2fsearch"),
            ("/\\[/../search", "https://shop.example/search"),
            ("https:/search", "https://shop.example/search"),
        ];
        assert_locations(SHOP, Some("/shop"), &cases);
        assert_locations("http://h/v1/", Some("/u"), &[("/v1", "http://h/v1"), ("/v1/", "/u/")]);
    }

    #[test]
    fn other_origins_are_left_alone_and_keep_the_upstreams_scheme() {
        let others =
            ["https://CDN.example/a/../b", "http://shop.example/v1", "https://you@shop.example/v1", "app:/v1", ""];
        assert_locations(SHOP, Some("/shop"), &others.map(|url| (url, url)));
        let relative = [("//cdn.example/a", "https://cdn.example/a"), ("http:/search/x", "http://search/x")];
        assert_locations(SHOP, Some("/shop"), &relative);
    }

    #[test]
    fn an_own_port_has_no_prefix_and_cannot_add_a_slash_to_its_url() {
        let cases = [
            ("/v1/c", "/c"),
            ("/v1", "/"),
            ("/v1/", "https://shop.example/v1/"),
            ("/v1//other.example", "/.//other.example"),
            ("https://shop.example/v1/c", "http://localhost:3129/c"),
        ];
        assert_locations(SHOP, Some(""), &cases);
    }

    #[test]
    fn the_urls_own_parameters_are_not_sent_twice() {
        let cases = [("/c?key=7&page=2#x", "/u/c?page=2#x"), ("/c?key=7", "/u/c"), ("/c?key=8", "/u/c?key=8")];
        assert_locations("http://h/?key=7", Some("/u"), &cases);
    }

    #[test]
    fn each_link_is_mapped_and_its_parameters_are_not() {
        let links = r#"<https://shop.example/v1/a?p=2,3>; rel="next"; title="\"</v1>", </about>;rel=help, <c"#;
        let expected = r#"<http://localhost:3129/shop/a?p=2,3>; rel="next"; title="\"</v1>", <https://shop.example/about>;rel=help, </shop/c"#;
        assert_eq!(mapped(SHOP, Some("/shop"), "/a", LINK, links).unwrap(), expected);
    }

    #[test]
    fn no_location_leads_to_another_upstream_of_the_gateway() {
        let pieces = ["", "/", "//", "\\", "\t", "..", "%2e%2e/", "v1/", "search", "http:", "https:", "?"];
        let called = Url::parse("http://localhost:3129/shop/a/b").unwrap();
        for number in 0..pieces.len().pow(4) {
            let location: String =
                (0..4).map(|place| pieces[number / pieces.len().pow(place) % pieces.len()]).collect();
            let mapped = mapped(SHOP, Some("/shop"), "/a/b", LOCATION, &location).unwrap();
            let next = called.join(&mapped).ok().filter(|next| next.origin() == called.origin());
            assert!(next.is_none_or(|next| next.path().starts_with("/shop")), "{location:?} became {mapped:?}");
        }
    }
}
