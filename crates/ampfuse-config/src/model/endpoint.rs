//! An entry of `endpoints`.

use http::HeaderMap;
use url::Url;

use super::{Tls, headers, tls};
use crate::address::{host_and_port, parse_upstream_url};
use crate::document::{Cursor, join};
use crate::form::{Form, parsed, section, switch, url, whole};

const MAX_ENDPOINTS: usize = 256;

section! {
    /// One place that an upstream's calls can go to.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Endpoint {
        /// Its breaker is UPSTREAM@NAME. By default the URL's host:port.
        name: Option<String> => parsed(parse_name).or_omitted(),
        /// Where calls go. It may hold credentials.
        url: Url = placeholder_url() => url(parse_upstream_url).required(),
        /// Calls go to the lowest priority that has an endpoint to admit them.
        priority: u32 => whole(0, u32::MAX).omitted_if(|&priority| priority == 0),
        /// Request headers to set, over those of the upstream.
        headers: HeaderMap => headers::request().omitted_if(HeaderMap::is_empty),
        /// Replaces the upstream's tls.
        tls: Option<Tls> => tls::form().or_omitted(),
        /// Makes an endpoint of every address of the URL's host.
        each_address: bool => switch().omitted_if(|&is_on| !is_on),
    }
}

impl Endpoint {
    pub fn new(url: Url) -> Self {
        Self { url, ..Self::default() }
    }

    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| host_and_port(&self.url))
    }
}

/// A required key needs a default too, which reading replaces.
fn placeholder_url() -> Url {
    Url::parse("about:blank").expect("this is a URL")
}

fn parse_name(text: &str) -> Result<String, String> {
    if text.contains(['@', '[', ']', '/']) || text.contains(char::is_control) {
        return Err("an endpoint's name, such as east, cannot hold @ [ ] or /, which breakers' names use".into());
    }
    Ok(text.to_owned())
}

pub fn list() -> Form<Vec<Endpoint>> {
    let from_url = |url, at: &Cursor<'_>| {
        // It is printed as a map, so `convert` looks for its variables under `url`.
        at.template().into_iter().for_each(|template| at.document.note_template(&join(&at.key, "url"), template));
        Some(Endpoint::new(url))
    };
    let plain = url(parse_upstream_url).convert(from_url, |endpoint| endpoint.url.clone());
    plain.or_map(Endpoint::keys().form(), |_| false).list().convert(check, Vec::clone)
}

fn check(endpoints: Vec<Endpoint>, at: &Cursor<'_>) -> Option<Vec<Endpoint>> {
    let items: Vec<_> = at.items().into_iter().filter(|item| !item.is_absent()).collect();
    if items.len() > MAX_ENDPOINTS {
        return at.refuse(format_args!("has {} entries, and the limit is {MAX_ENDPOINTS}", items.len()));
    } else if items.len() != endpoints.len() {
        // An entry was bad, so the others can no longer be told by their place.
        return Some(endpoints);
    }
    let names: Vec<_> = endpoints.iter().map(Endpoint::name).collect();
    for (index, (endpoint, item)) in endpoints.iter().zip(&items).enumerate() {
        if let Some(first) = names[..index].iter().position(|name| *name == names[index]) {
            let (name, line) = (&names[index], items[first].node.line);
            item.error(format_args!(
                "the endpoint on line {line} is named {name:?} too; give each its own name, as in {{name: east, url: ...}}"
            ));
        } else if (endpoint.url.scheme() == "tcp") != (endpoints[0].url.scheme() == "tcp") {
            item.error("tcp:// and HTTP endpoints cannot be in one upstream");
        }
    }
    Some(endpoints)
}
