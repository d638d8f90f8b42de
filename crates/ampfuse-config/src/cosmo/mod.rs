//! A Cosmo router's own `config.yaml`, in our terms. Keys that we do not read are neither checked nor expanded.

mod shaping;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use url::Url;

use self::shaping::Rules;
use super::address::{leads_to, url_text};
use super::budget::Budget;
use super::document::{Cursor, Value, join};
use super::graph::{Graph, keep_template, parse_routing_url};
use super::{Config, Graphql, Settings, Upstream, duration, native};
use crate::text::printable;

/// Top-level keys that mark a file as the router's, when it has none of ours.
pub const KEYS: [&str; 32] = [
    "traffic_shaping",
    "overrides",
    "override_routing_url",
    "execution_config",
    "telemetry",
    "version",
    "graph",
    "listen_addr",
    "dev_mode",
    "log_level",
    "json_log",
    "graphql_path",
    "router_config_path",
    "playground_enabled",
    "introspection_enabled",
    "headers",
    "cors",
    "engine",
    "events",
    "authentication",
    "authorization",
    "security",
    "rate_limit",
    "access_logs",
    "websocket",
    "modules",
    "plugins",
    "storage_providers",
    "persisted_operations",
    "subgraph_error_propagation",
    "controlplane_url",
    "watch_config",
];
/// The keys of a `circuit_breaker` block.
const BREAKER_KEYS: usize = 10;

pub struct Router<'a> {
    root: Cursor<'a>,
    all: Rules,
    own: BTreeMap<&'a str, (Cursor<'a>, Rules)>,
    /// Each subgraph's URL overrides, the strongest first.
    overrides: BTreeMap<&'a str, Vec<Cursor<'a>>>,
}

/// The router has no say over our listeners, or over other hosts than its subgraphs.
pub fn top_level() -> Config {
    let policy = shaping::base_policy().build().unwrap_or_default();
    Config { defaults: Settings { policy, ..Settings::default() }, ..Config::default() }
}

/// As [`Cursor::find`], but a value on the way that is no map is no error. It is for keys that are mainly the router's.
fn find_if_maps<'a>(from: &Cursor<'a>, path: &[&'static str]) -> Option<Cursor<'a>> {
    path.iter().try_fold(from.clone(), |at, key| at.is_map().then(|| at.fields().get(key))?)
}

impl<'a> Router<'a> {
    pub fn read(root: Cursor<'a>) -> Self {
        let entries = |path| root.find(path).iter().flat_map(Cursor::entries).collect::<Vec<_>>();
        let all = root.find(&["traffic_shaping", "all"]).map(|at| Rules::default().overlay(&at)).unwrap_or_default();
        let own = entries(&["traffic_shaping", "subgraphs"]).into_iter();
        let own = own.map(|(name, at)| (name, (at.clone(), all.overlay(&at)))).collect();

        let mut overrides = BTreeMap::<_, Vec<_>>::new();
        let newer = entries(&["overrides", "subgraphs"]).into_iter();
        let newer = newer.filter_map(|(name, at)| Some((name, at.find(&["routing_url"])?)));
        let older = entries(&["override_routing_url", "subgraphs"]).into_iter().filter(|(_, at)| !at.is_absent());
        newer.chain(older).for_each(|(name, at)| overrides.entry(name).or_default().push(at));
        let router = Self { root, all, own, overrides };
        router.warn_of_differences();
        router
    }

    /// Says where this file means something else to us than to the router.
    fn warn_of_differences(&self) {
        for (at, rules) in self.own.values() {
            let block = find_if_maps(at, &["circuit_breaker"]);
            let is_whole =
                |block: &Cursor<'_>| matches!(&block.node.value, Value::Map(keys) if keys.len() >= BREAKER_KEYS);
            match block {
                None if rules.is_enabled() => {
                    at.warn("has no circuit_breaker block, so it keeps the breaker of all; Cosmo would turn it off");
                }
                Some(block) if rules.is_enabled() && !is_whole(&block) => block.warn(
                    "inherits the keys that it leaves out from all; Cosmo would use its library's defaults, \
                     among them a 1s timeout and 10 concurrent calls",
                ),
                _ => {}
            }
        }
        if self.all.has_router_keys || self.own.values().any(|(_, rules)| rules.has_router_keys) {
            self.root.document.notice("retries and connection pool settings in traffic_shaping stay the router's job");
        }
        if let Some(at) = find_if_maps(&self.root, &["tls", "client"]) {
            at.warn("is not read; for a private CA or a client certificate, run `ampfuse convert` and set tls");
        }
        let mut fields = self.root.fields();
        for key in native::own_keys().filter(|key| fields.has(key)) {
            self.root.document.warn(key, "is not read from a router's file; use a flag, or run `ampfuse convert`");
        }
        self.warn_of_typos(&[], &["traffic_shaping"]);
        self.warn_of_typos(&["traffic_shaping"], &["all", "subgraphs"]);
    }

    /// A misspelt or missing key on the way to `circuit_breaker` would silently leave every breaker off.
    fn warn_of_typos(&self, path: &[&'static str], keys: &[&'static str]) {
        if let Some(mut fields) = find_if_maps(&self.root, path).map(|at| at.fields()) {
            keys.iter().for_each(|key| _ = fields.has(key));
            if fields.has("circuit_breaker") {
                let message = "is not read here; it belongs under traffic_shaping.all, or under one of its subgraphs";
                self.root.document.warn(&join(&fields.map.key, "circuit_breaker"), message);
            }
            fields.warn_of_typos();
        }
    }

    /// The graph that the file itself names.
    pub fn graph(&self) -> Option<Graph> {
        let document = self.root.document;
        let at = find_if_maps(&self.root, &["execution_config", "file", "path"]).or_else(|| {
            // This older key often outlives its file, once the router gets its graph in another way.
            let at = find_if_maps(&self.root, &["router_config_path"])?;
            let path = document.resolve(at.scalar()?.trim());
            if !path.exists() {
                at.warn(format_args!("{} does not exist, so no subgraphs are read from it", path.display()));
            }
            path.exists().then_some(at)
        })?;
        at.parse(|path| Graph::read(&document.resolve(path), document).map_err(|cause| cause.0))
    }

    /// Makes an upstream of each subgraph that has a URL. `config` has its listener already.
    pub fn translate(&self, graph: &Graph, given: &BTreeMap<String, Url>, config: &mut Config, budget: &mut Budget) {
        let switch =
            |exporter| find_if_maps(&self.root, &["telemetry", "metrics", exporter, "circuit_breaker"])?.switch();
        config.metrics.router_names.prometheus = switch("prometheus").unwrap_or(false);
        config.metrics.router_names.otlp = switch("otlp").unwrap_or(false);

        let mut urls = graph.urls.clone();
        urls.extend(given.iter().map(|(name, url)| (name.clone(), Some(url.clone()))));
        for (&name, overrides) in self.overrides.iter().filter(|(name, _)| !given.contains_key(**name)) {
            let url = urls.entry(name.to_owned()).or_default();
            *url = overridden(name, overrides, url.take(), config.listen);
        }
        for (_, (at, _)) in self.own.iter().filter(|(name, _)| !urls.is_empty() && !urls.contains_key(**name)) {
            at.warn("the graph has no such subgraph");
        }

        if !budget.reserve(urls.len(), 0, "", self.root.document) {
            return;
        }

        // Subgraphs under the breaker of `all` share it by URL. Any other is alone.
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        let mut skipped = Vec::new();
        for (name, url) in &urls {
            let rules = self.own.get(name.as_str()).map(|(_, rules)| rules);
            let is_shared = self.all.is_enabled() && !rules.is_some_and(|rules| rules.has_block);
            match url {
                Some(url) => groups
                    .entry((url, (!is_shared).then_some(name)))
                    .or_default()
                    .push((name, rules.unwrap_or(&self.all))),
                None => skipped.push(printable(name)),
            }
        }
        if !skipped.is_empty() {
            self.root.document.notice(&format!("subgraphs without an HTTP URL are skipped: {}", skipped.join(", ")));
        }
        for ((url, _), members) in groups {
            config.upstreams.extend(self.group(url, &members, &config.defaults));
        }
        if config.upstreams.is_empty() {
            let message = "no subgraph has a URL; give --graph FILE, or --subgraph NAME=URL for each";
            self.root.document.cannot_serve("", message);
        } else if config.upstreams.values().all(|upstream| upstream.settings.never_opens()) {
            let message = "no subgraph has a breaker, so calls are only forwarded; set all.circuit_breaker.enabled";
            self.root.document.warn("traffic_shaping", message);
        }
    }

    fn group(&self, url: &Url, members: &[(&String, &Rules)], defaults: &Settings) -> Vec<(String, Upstream)> {
        let breaker = members.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join("+");
        let timeouts = || members.iter().map(|(_, rules)| rules.timeout());
        let longest = timeouts().max().flatten();
        if let Some(longest) = longest.filter(|_| timeouts().any(|timeout| timeout != longest)) {
            let (group, longest) = (printable(&breaker), duration::format(longest));
            let message =
                format_args!("the subgraphs of {group} share a breaker, so all get the longest timeout, {longest}");
            self.root.document.warn("traffic_shaping.subgraphs", message);
        }
        let upstream = |&(name, rules): &(&String, &Rules)| {
            let policy = rules.policy(longest).build();
            let settings = Settings {
                policy: policy.map_err(|error| self.root.document.error("traffic_shaping", error)).ok()?,
                connect_timeout: rules.dial_timeout.unwrap_or(defaults.connect_timeout),
                failure_status: vec![],
                ignore_status: vec![],
                graphql: Some(Graphql { failure_codes: vec![] }),
                ..defaults.clone()
            };
            Some((name.clone(), Upstream { url: Some(url.clone()), ..Upstream::new(&breaker, settings) }))
        };
        members.iter().filter_map(upstream).collect()
    }
}

/// The first override that does not point at this sidecar, or else the graph's URL.
fn overridden(name: &str, overrides: &[Cursor<'_>], in_graph: Option<Url>, listen: SocketAddr) -> Option<Url> {
    // A listener on all interfaces may be reached under any name, so a URL with our port and the path `/NAME` is taken
    // to be ours.
    let looks_like_us = |url: &Url| url.port() == Some(listen.port()) && url.path().trim_matches('/') == name;
    let is_wiring = |url: &Url| leads_to(url, listen) || listen.ip().is_unspecified() && looks_like_us(url);
    let parsed = overrides.iter().filter_map(|at| Some((at, at.parse(parse_routing_url)?)));
    let (wiring, real): (Vec<_>, Vec<_>) = parsed.partition(|(_, url)| url.as_ref().is_some_and(is_wiring));
    let chosen = real.into_iter().next().map(|(at, url)| {
        keep_template(name, at, at.document);
        url
    });
    let url = chosen.unwrap_or(in_graph);
    for (at, _) in wiring {
        match &url {
            Some(url) => at.warn(format_args!(
                "points at ampfuse itself, so {} is used instead",
                at.document.mask_url(url_text(url))
            )),
            None => at.warn("points at ampfuse itself, and nothing else gives a URL; use --graph or --subgraph"),
        }
    }
    url
}
