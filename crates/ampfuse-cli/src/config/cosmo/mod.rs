//! A Cosmo router's own `config.yaml`, in our terms. Keys that we do not read are neither checked nor expanded.

mod shaping;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use ampfuse::Limit;
use url::Url;

use self::shaping::Rules;
use super::address::{leads_to, url_text};
use super::document::{At, Value, join};
use super::graph::{Graph, keep_spelling, parse_routing_url};
use super::{Config, Graphql, Settings, Upstream, duration, mask, native};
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
    root: At<'a>,
    all: Rules,
    own: BTreeMap<&'a str, (At<'a>, Rules)>,
    /// Each subgraph's URL overrides, the strongest first.
    overrides: BTreeMap<&'a str, Vec<At<'a>>>,
}

/// The value at the end of a path of keys.
fn find<'a>(from: &At<'a>, path: &[&'static str]) -> Option<At<'a>> {
    path.iter().try_fold(from.clone(), |at, key| at.fields().get(key))
}

/// The same where we only pass through, so that an odd shape on the way is the router's business.
fn glance<'a>(from: &At<'a>, path: &[&'static str]) -> Option<At<'a>> {
    path.iter().try_fold(from.clone(), |at, key| at.is_map().then(|| at.fields().get(key))?)
}

impl<'a> Router<'a> {
    pub fn read(root: At<'a>) -> Self {
        let entries = |path| find(&root, path).iter().flat_map(At::entries).collect::<Vec<_>>();
        let all = find(&root, &["traffic_shaping", "all"]).map(|at| Rules::default().overlay(&at)).unwrap_or_default();
        let own = entries(&["traffic_shaping", "subgraphs"]).into_iter();
        let own = own.map(|(name, at)| (name, (at.clone(), all.overlay(&at)))).collect();

        let mut overrides = BTreeMap::<_, Vec<_>>::new();
        let newer = entries(&["overrides", "subgraphs"]).into_iter();
        let newer = newer.filter_map(|(name, at)| Some((name, find(&at, &["routing_url"])?)));
        let older = entries(&["override_routing_url", "subgraphs"]).into_iter().filter(|(_, at)| !at.is_absent());
        newer.chain(older).for_each(|(name, at)| overrides.entry(name).or_default().push(at));
        let router = Self { root, all, own, overrides };
        router.remark();
        router
    }

    /// Says where this file means something else to us than to the router.
    fn remark(&self) {
        for (at, rules) in self.own.values() {
            let block = glance(at, &["circuit_breaker"]);
            let is_whole = |block: &At<'_>| matches!(&block.node.value, Value::Map(keys) if keys.len() >= BREAKER_KEYS);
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
        if let Some(at) = glance(&self.root, &["tls", "client"]) {
            at.warn("is not read; for a private CA or a client certificate, run `ampfuse convert` and set tls");
        }
        let mut fields = self.root.fields();
        for key in native::OWN_KEYS.into_iter().filter(|key| fields.has(key)) {
            self.root.document.warn(key, "is not read from a router's file; use a flag, or run `ampfuse convert`");
        }
        self.warn_of_slips(&[], &["traffic_shaping"]);
        self.warn_of_slips(&["traffic_shaping"], &["all", "subgraphs"]);
    }

    /// A misspelt or missing key on the way to `circuit_breaker` would silently leave every breaker off.
    fn warn_of_slips(&self, path: &[&'static str], keys: &[&'static str]) {
        if let Some(mut fields) = glance(&self.root, path).map(|at| at.fields()) {
            keys.iter().for_each(|key| _ = fields.has(key));
            if fields.has("circuit_breaker") {
                let message = "is not read here; it belongs under traffic_shaping.all, or under one of its subgraphs";
                self.root.document.warn(&join(&fields.map.key, "circuit_breaker"), message);
            }
            fields.warn_of_slips();
        }
    }

    /// The graph that the file itself names.
    pub fn graph(&self) -> Option<Graph> {
        let at = glance(&self.root, &["execution_config", "file", "path"])?;
        at.parse(|path| Graph::read(&at.document.resolve(path), at.document).map_err(|cause| cause.0))
    }

    /// Makes an upstream of each subgraph that has a URL. `config` has its listener already.
    pub fn translate(&self, graph: &Graph, given: &BTreeMap<String, Url>, config: &mut Config) {
        let switch = |exporter| glance(&self.root, &["telemetry", "metrics", exporter, "circuit_breaker"])?.switch();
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
            config.upstreams.extend(self.group(url, &members));
        }
    }

    fn group(&self, url: &Url, members: &[(&String, &Rules)]) -> Vec<(String, Upstream)> {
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
            let policy = rules.policy().timeout(longest.map_or(Limit::Off, Limit::Fixed)).build();
            let default = Settings::default();
            let settings = Settings {
                policy: policy.map_err(|error| self.root.document.error("traffic_shaping", error)).ok()?,
                connect_timeout: rules.dial_timeout.unwrap_or(default.connect_timeout),
                failure_status: vec![],
                ignore_status: vec![],
                graphql: Some(Graphql { failure_codes: vec![] }),
                ..default
            };
            Some((name.clone(), Upstream { url: Some(url.clone()), ..Upstream::new(&breaker, settings) }))
        };
        members.iter().filter_map(upstream).collect()
    }
}

/// The first override that is not the router's wiring to us, or else the graph's URL.
fn overridden(name: &str, overrides: &[At<'_>], in_graph: Option<Url>, listen: SocketAddr) -> Option<Url> {
    // On all interfaces we go by names that we cannot know, but the port and the path give the wiring away.
    let looks_like_us = |url: &Url| url.port() == Some(listen.port()) && url.path().trim_matches('/') == name;
    let is_wiring = |url: &Url| leads_to(url, listen) || listen.ip().is_unspecified() && looks_like_us(url);
    let parsed = overrides.iter().filter_map(|at| Some((at, at.parse(parse_routing_url)?)));
    let (wiring, real): (Vec<_>, Vec<_>) = parsed.partition(|(_, url)| url.as_ref().is_some_and(is_wiring));
    let chosen = real.into_iter().next().map(|(at, url)| {
        keep_spelling(name, at, at.document);
        url
    });
    let url = chosen.unwrap_or(in_graph);
    for (at, _) in wiring {
        match &url {
            Some(url) => at.warn(format_args!("points at ampfuse itself, so {} is used instead", mask(url_text(url)))),
            None => at.warn("points at ampfuse itself, and nothing else gives a URL; use --graph or --subgraph"),
        }
    }
    url
}
