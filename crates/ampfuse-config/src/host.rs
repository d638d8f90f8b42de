//! Entries of `hosts`, and finding the one that a request's host meets.

use std::borrow::Cow;
use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

/// The one spelling of a host: lower case, no final dot, and an IPv6 address in its shortest form, in brackets.
pub fn canonical_host(host: &str) -> Cow<'_, str> {
    let inside_brackets = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if let Some(address) = inside_brackets.and_then(|text| text.parse::<Ipv6Addr>().ok()) {
        return format!("[{address}]").into();
    }
    let host = host.strip_suffix('.').unwrap_or(host);
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_ascii_lowercase().into() } else { host.into() }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern {
    subdomains: bool,
    name: String,
    port: Option<u16>,
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || format!("{text:?} is not a host such as api.example, api.example:8443 or *.example");
        // A URL here is a common mistake, and must not be repeated with its credentials.
        if text.contains(['/', '@']) {
            return Err("expected a host such as api.example, not a URL".into());
        } else if let Ok(address) = text.parse::<Ipv6Addr>() {
            return Ok(Self { subdomains: false, name: format!("[{address}]"), port: None });
        }
        let (subdomains, rest) = text.strip_prefix("*.").map_or((false, text), |rest| (true, rest));
        let (name, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().ok().filter(|&port| port != 0).ok_or_else(bad)?)),
            None => (rest, None),
        };
        // Callers send international names as punycode, which is what this gives.
        let name = match url::Host::parse(name).map_err(|_| bad())? {
            url::Host::Domain(name) if name.bytes().all(is_in_names) => name,
            url::Host::Domain(_) => return Err(bad()),
            _ if subdomains => return Err(bad()),
            _ => name.to_owned(),
        };
        let name = canonical_host(&name).into_owned();
        if name.split('.').any(str::is_empty) {
            return Err(bad());
        }
        Ok(Self { subdomains, name, port })
    }
}

/// URLs allow more, such as the comma of `a.example,b.example`, but no resolver does.
fn is_in_names(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.subdomains { "*." } else { "" }, self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

type ByName<T> = foldhash::HashMap<String, Vec<(Option<u16>, T)>>;

/// Exact beats wildcard, then the longer name wins, then the entry with a port.
#[derive(Debug)]
pub struct HostTable<T> {
    exact: ByName<T>,
    wildcard: ByName<T>,
}

impl<T> FromIterator<(HostPattern, T)> for HostTable<T> {
    fn from_iter<I: IntoIterator<Item = (HostPattern, T)>>(entries: I) -> Self {
        let mut table = Self { exact: ByName::default(), wildcard: ByName::default() };
        for (HostPattern { subdomains, name, port }, value) in entries {
            let names = if subdomains { &mut table.wildcard } else { &mut table.exact };
            names.entry(name).or_default().push((port, value));
        }
        table
    }
}

impl<T> HostTable<T> {
    /// `host` is [canonical](canonical_host).
    pub fn find(&self, host: &str, port: u16) -> Option<&T> {
        let mut parents = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]);
        on_port(&self.exact, host, port).or_else(|| parents.find_map(|parent| on_port(&self.wildcard, parent, port)))
    }
}

fn on_port<'a, T>(names: &'a ByName<T>, name: &str, port: u16) -> Option<&'a T> {
    let entries = names.get(name)?;
    let with = |wanted| entries.iter().find(|(port, _)| *port == wanted);
    with(Some(port)).or_else(|| with(None)).map(|(_, value)| value)
}
