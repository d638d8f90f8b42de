//! What `check` prints for people.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::tree;
use ampfuse_config::printable;
use ampfuse_config::{self as config, Config, Kind, Loaded, Unlisted, Upstream, flow};

/// Shown for every upstream. Other keys are shown where they differ from the built-in default.
const ALWAYS: [&str; 8] =
    ["trip", "open_for", "half_open", "timeout", "concurrency", "mode", "connect_timeout", "failure_status"];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn write(loaded: &Loaded, out: &mut impl Write) -> io::Result<()> {
    let config = &loaded.config;
    let built_in = config::effective(&Upstream::default(), config);
    write!(out, "{}", overview(loaded))?;
    for (name, upstream) in &config.upstreams {
        write!(out, "\n{}", describe(name, upstream, config, &built_in))?;
    }
    let mut sections = Vec::new();
    if config.unlisted == Unlisted::Guard && loaded.kind != Kind::Cosmo {
        let any_host = Upstream::new("HOST:PORT", config.defaults.clone());
        sections.push(describe("Any other host, through the forward proxy", &any_host, config, &built_in));
    }
    sections.extend(groups(loaded));
    if loaded.kind == Kind::Cosmo && !config.upstreams.is_empty() {
        sections.push(wiring(config));
    }
    sections.iter().try_for_each(|section| write!(out, "\n{section}"))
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
    let (file, unset) = (config::top_level(&loaded.config), config::top_level(&Config::default()));
    let is_shown = |key: &str| match key {
        "listen" | "admin" | "unlisted" => true,
        "defaults" => false,
        _ => file[key] != unset[key],
    };
    section(&title, rows(&file).filter(|(key, _)| is_shown(key)))
}

fn describe(name: &str, upstream: &Upstream, config: &Config, built_in: &Map<String, Value>) -> String {
    let mut keys = config::effective(upstream, config);
    let address = (upstream.has_url() && !upstream.is_tcp()).then(|| ("call it at", gateway_url(name, config.listen)));
    let breakers = std::iter::once("breaker").chain(std::iter::repeat("")).zip(tree::lines(upstream, &keys));
    let proxy =
        upstream.settings.proxy_variables.as_ref().map(|urls| ("proxy", format!("{urls}, from the environment")));
    keys.retain(|key, value| match key.as_str() {
        "breaker" | "endpoints" | "routes" => false,
        "failure_status" if upstream.is_tcp() => false,
        key => ALWAYS.contains(&key) || built_in.get(key) != Some(value),
    });
    let first = address.into_iter().chain(breakers).chain(proxy).map(|(label, text)| (label.to_owned(), text));
    section(&printable(name), first.chain(rows(&keys)))
}

fn gateway_url(name: &str, mut listen: SocketAddr) -> String {
    if listen.ip().is_unspecified() {
        listen.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{listen}/{}", utf8_percent_encode(name, RESERVED))
}

/// Lists the upstreams behind each breaker: for all breakers of a Cosmo file, and otherwise only for shared ones.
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
