//! What `check` prints for people.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::config::{self, Config, Kind, Loaded, Settings, Unlisted, Upstream, flow};
use crate::text::printable;

/// Shown for every upstream. Other keys are shown where they differ from the built-in default.
const ALWAYS: [&str; 9] =
    ["breaker", "trip", "open_for", "half_open", "timeout", "concurrency", "mode", "connect_timeout", "failure_status"];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn summary(loaded: &Loaded) -> String {
    let config = &loaded.config;
    let mut sections = vec![overview(loaded)];
    sections.extend(config.upstreams.iter().map(|(name, upstream)| describe(name, upstream, config)));
    if config.unlisted == Unlisted::Guard && loaded.kind != Kind::Cosmo {
        let mut keys = shown(&Upstream::new("", config.defaults.clone()));
        keys["breaker"] = "HOST:PORT".into();
        sections.push(section("Any other host, through the forward proxy", rows(&keys)));
    }
    sections.extend(groups(loaded));
    if loaded.kind == Kind::Cosmo && !config.upstreams.is_empty() {
        sections.push(wiring(config));
    }
    sections.join("\n")
}

fn section(title: &str, rows: impl IntoIterator<Item = (String, String)>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = rows.iter().map(|(key, _)| key.chars().count()).max().unwrap_or(0).clamp(15, 40);
    format!("{title}\n") + &rows.iter().map(|(key, value)| format!("  {key:width$}  {value}\n")).collect::<String>()
}

fn rows(keys: &Map<String, Value>) -> impl Iterator<Item = (String, String)> {
    keys.iter().map(|(key, value)| (key.clone(), flow(value)))
}

fn overview(loaded: &Loaded) -> String {
    let kind = match loaded.kind {
        Kind::Native => "ampfuse",
        Kind::Sidebreaker => "sidebreaker",
        Kind::Cosmo => "Cosmo router",
    };
    let title = match &loaded.file {
        Some(file) => format!("{} is a valid {kind} file", file.display()),
        None => "There is no ampfuse.yaml or config.json, so the defaults apply".into(),
    };
    let (file, unset) = (config::to_json(&loaded.config), config::to_json(&Config::default()));
    let is_shown = |key: &str| match key {
        "listen" | "admin" | "unlisted" => true,
        "defaults" | "upstreams" => false,
        _ => file[key] != unset[key],
    };
    section(&title, file.as_object().into_iter().flat_map(rows).filter(|(key, _)| is_shown(key)))
}

fn describe(name: &str, upstream: &Upstream, config: &Config) -> String {
    let address = upstream.url.as_ref().map(|_| ("call it at".to_owned(), gateway_url(name, config.listen)));
    section(&printable(name), address.into_iter().chain(rows(&shown(upstream))))
}

fn shown(upstream: &Upstream) -> Map<String, Value> {
    let (mut keys, unset) = (config::effective(upstream), config::effective(&Upstream::new("", Settings::default())));
    keys.retain(|key, value| ALWAYS.contains(&key.as_str()) || unset.get(key) != Some(value));
    keys
}

fn gateway_url(name: &str, mut listen: SocketAddr) -> String {
    if listen.ip().is_unspecified() {
        listen.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{listen}/{}", utf8_percent_encode(name, RESERVED))
}

/// Which upstreams stand or fall together. A native file shows that itself, unless it shares a breaker.
fn groups(loaded: &Loaded) -> Option<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (name, upstream) in &loaded.config.upstreams {
        groups.entry(&upstream.breaker).or_default().push((name, upstream));
    }
    groups.retain(|_, members| loaded.kind == Kind::Cosmo || members.len() > 1);
    let rows = groups.iter().map(|(breaker, members)| {
        let names: Vec<_> = members.iter().map(|(name, _)| printable(name)).collect();
        let is_off = members.iter().any(|(_, upstream)| upstream.settings.never_opens());
        (printable(breaker), names.join(", ") + if is_off { " (never opens)" } else { "" })
    });
    (!groups.is_empty()).then(|| section("Breakers, and the upstreams behind each", rows))
}

fn wiring(config: &Config) -> String {
    let entry = |name: &String| {
        format!("    {}:\n      routing_url: {}\n", flow(&json!(name)), gateway_url(name, config.listen))
    };
    let entries: String = config.upstreams.keys().map(entry).collect();
    format!("# To send the router's calls through ampfuse, put this in its file:\noverrides:\n  subgraphs:\n{entries}")
}
