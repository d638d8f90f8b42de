//! The upstreams that the logs name, each matched to its settings and its breaker.

use std::borrow::Cow;

use ampfuse::Policy;
use ampfuse_config::{BadInput, Config, HostTable, RoutePattern, SplitKey, canonical_host};
use ampfuse_http::internal::path_pattern;
use anyhow::bail;
use foldhash::HashMap;
use http::uri::Authority;

use super::call::{Call, LoggedOutcome, Micros, longest_timeout};
use super::classifier::Classifier;
use super::inheritance::{Inherited, RouteKeys};
use super::intern::Interner;
use super::words::{excerpt, plural};

const MAX_UPSTREAMS: usize = 10_000;
const MAX_DESTINATIONS: usize = 100_000;
const MAX_PATHS: usize = 10_000;
const MAX_PATH_BYTES: usize = 512;

/// What a line says of where its call went. Whatever it does not say is empty.
#[derive(Debug)]
pub struct Target<'a> {
    pub upstream: &'a str,
    pub method: &'a str,
    pub path: &'a str,
    pub endpoint: &'a str,
    pub part: &'a str,
}

/// Which of an upstream's breakers a call meets.
#[derive(Debug, Default)]
pub struct Destination {
    pub endpoint: Option<Box<str>>,
    pub route: Option<Box<str>>,
    pub key: Option<Box<str>>,
}

#[derive(Debug)]
pub struct Upstream<'c> {
    pub name: String,
    /// Its index in [`UpstreamIndex::breakers`].
    breaker: usize,
    classifier: Classifier,
    split: &'c [SplitKey],
    /// The best match first.
    routes: Vec<Route<'c>>,
}

#[derive(Debug)]
struct Route<'c> {
    name: String,
    pattern: &'c RoutePattern,
    classifier: Classifier,
    /// `None` if it has the upstream's.
    timeout: Option<Micros>,
}

impl<'c> Upstream<'c> {
    /// A call's route and key: those that the log names, or else those that the file gives its method and path.
    fn part_of<'a>(&self, target: &Target<'a>) -> (Option<&Route<'c>>, Cow<'a, str>) {
        if !target.part.is_empty() {
            let key_after = |route: &Route<'_>| match target.part.strip_prefix(&route.name)? {
                "" => Some(""),
                rest => rest.strip_prefix(' '),
            };
            let found = self.routes.iter().find_map(|route| Some((Some(route), key_after(route)?.into())));
            return found.unwrap_or((None, target.part.into()));
        }
        if self.routes.is_empty() && self.split.is_empty() {
            return (None, "".into());
        }
        let Some(path) = bare_path(target.path) else { return (None, "".into()) };
        let method = target.method.parse().unwrap_or_default();
        let piece = |kind: &SplitKey| match kind {
            SplitKey::Path => Some(path_pattern(path)),
            SplitKey::Method => Some(target.method.to_owned()),
            _ => None,
        };
        let key = self.split.iter().map(piece).collect::<Option<Vec<_>>>().unwrap_or_default().join(" ");
        (self.routes.iter().find(|route| route.pattern.matches(&method, path)), key.into())
    }
}

#[derive(Debug)]
pub struct BreakerConfig<'c> {
    pub name: String,
    pub policy: &'c Policy,
    pub routes: Vec<(String, &'c Policy, Inherited)>,
    /// The indexes of its upstreams in [`UpstreamIndex::upstreams`].
    pub upstreams: Vec<usize>,
}

/// Both lists are in the order of first mention.
#[derive(Debug)]
pub struct UpstreamIndex<'c> {
    pub upstreams: Vec<Upstream<'c>>,
    pub breakers: Vec<BreakerConfig<'c>>,
    pub destinations: Interner<Destination>,
    /// With `*` for identifiers.
    pub paths: Interner<Box<str>>,
    keeps_paths: bool,
    route_keys: RouteKeys,
    config: &'c Config,
    hosts: HostTable<&'c str>,
    by_logged_name: HashMap<Box<str>, u16>,
    by_name: HashMap<String, u16>,
    by_breaker_name: HashMap<String, usize>,
}

impl<'c> UpstreamIndex<'c> {
    pub fn new(config: &'c Config) -> Self {
        let hosts = config
            .upstreams
            .iter()
            .flat_map(|(name, upstream)| upstream.hosts.iter().map(move |pattern| (pattern.clone(), name.as_str())));
        Self {
            upstreams: Vec::new(),
            breakers: Vec::new(),
            destinations: Interner::new(MAX_DESTINATIONS),
            paths: Interner::new(MAX_PATHS),
            keeps_paths: false,
            route_keys: RouteKeys::default(),
            config,
            hosts: hosts.collect(),
            by_logged_name: HashMap::default(),
            by_name: HashMap::default(),
            by_breaker_name: HashMap::default(),
        }
    }

    /// Also gives each call the id of its path, which takes time.
    pub fn keeping_paths(self) -> Self {
        Self { keeps_paths: true, ..self }
    }

    /// Keeps these keys of routes as they are when another policy is tried for their upstream.
    pub fn with_route_keys(self, route_keys: RouteKeys) -> Self {
        Self { route_keys, ..self }
    }

    /// Builds the [`Call`] for a log line. `outcome` is given the classifier of its upstream and route.
    pub fn call(
        &mut self,
        target: &Target<'_>,
        start: Micros,
        latency: Option<Micros>,
        outcome: impl FnOnce(&Classifier) -> LoggedOutcome,
    ) -> anyhow::Result<Call> {
        let id = self.id_of(target.upstream)?;
        let upstream = &self.upstreams[usize::from(id)];
        let (route, key) = upstream.part_of(target);
        let classifier = route.map_or(&upstream.classifier, |route| &route.classifier);
        let names = [target.endpoint, route.map_or("", |route| &route.name), &key];
        let make = || {
            let [endpoint, route, key] = names.map(|name| (!name.is_empty()).then(|| name.into()));
            Destination { endpoint, route, key }
        };
        let is_whole = names.iter().all(|name| name.is_empty());
        let path = Some(target.path).filter(|_| self.keeps_paths).and_then(bare_path).map(path_pattern);
        Ok(Call {
            start,
            duration: latency.unwrap_or(0).try_into().unwrap_or(u32::MAX),
            upstream: id,
            destination: if is_whole { 0 } else { self.destinations.id_of(&names.join("\n"), make) },
            path: path.map_or(0, |path| self.paths.id_of(&path, || path.as_str().into()) as u16),
            is_late: latency.map_or(Some(false), |latency| Some(latency > route?.timeout?)),
            outcome: outcome(classifier),
        })
    }

    pub fn timeout_of(&self, call: &Call) -> Micros {
        longest_timeout(self.breakers[self.breaker_of(call)].policy)
    }

    /// The id of the upstream that a log calls `logged`.
    fn id_of(&mut self, logged: &str) -> anyhow::Result<u16> {
        if let Some(&id) = self.by_logged_name.get(logged) {
            return Ok(id);
        }
        if self.by_logged_name.len() == MAX_UPSTREAMS {
            bail!(BadInput(
                "the logs name over 10,000 upstreams, which is the limit; \
                 if that column holds paths or ids, choose another with --column upstream=NAME"
                    .into()
            ));
        }
        let name = self.listed_name(logged).unwrap_or(logged);
        let id = self.by_name.get(name).copied().unwrap_or_else(|| self.add(name));
        self.by_logged_name.insert(logged.into(), id);
        Ok(id)
    }

    pub fn breaker_of(&self, call: &Call) -> usize {
        self.upstreams[usize::from(call.upstream)].breaker
    }

    /// Names the upstreams in the logs that the file lacks, since a typo would otherwise go unnoticed.
    pub fn note_on_unlisted(&self) -> Option<String> {
        let listed = &self.config.upstreams;
        let mut unlisted = self.upstreams.iter().filter(|upstream| !listed.contains_key(&upstream.name));
        let first = excerpt(&unlisted.next().filter(|_| !listed.is_empty())?.name);
        let others = match unlisted.count() {
            0 => String::new(),
            others => format!(" or {}", plural(others as u64, "other name")),
        };
        Some(format!("The file has no upstream for {first}{others} in the logs, so its defaults apply there."))
    }

    /// By name, then by `hosts`, then by the host of a `url` that only one upstream has.
    fn listed_name(&self, logged: &str) -> Option<&'c str> {
        // Traefik adds the provider, as in `pay@docker`.
        let names = [logged, logged.rsplit_once('@').map_or(logged, |(name, _)| name)];
        if let Some((name, _)) = names.iter().find_map(|name| self.config.upstreams.get_key_value(*name)) {
            return Some(name);
        }
        let authority: Authority = logged.parse().ok()?;
        let host = canonical_host(authority.host());
        let ports = authority.port_u16().map_or([80, 443], |port| [port; 2]);
        ports.iter().find_map(|&port| self.hosts.find(&host, port).copied()).or_else(|| {
            let mut at_host = self.config.upstreams.iter().filter(|(_, upstream)| {
                upstream.url.iter().chain(upstream.endpoints.iter().map(|endpoint| &endpoint.url)).any(|url| {
                    url.host_str() == Some(&host) && url.port_or_known_default().is_some_and(|at| ports.contains(&at))
                })
            });
            at_host.next().filter(|_| at_host.next().is_none()).map(|(name, _)| name.as_str())
        })
    }

    fn add(&mut self, name: &str) -> u16 {
        let listed = self.config.upstreams.get(name);
        let (breaker_name, settings) = listed.map_or((name, &self.config.defaults), |it| (&it.breaker, &it.settings));
        let breaker = *self.by_breaker_name.entry(breaker_name.into()).or_insert_with(|| {
            // A log's own name may be that of a breaker that listed upstreams share.
            let member = self.config.upstreams.values().find(|upstream| upstream.breaker == breaker_name);
            let policy = &member.map_or(settings, |member| &member.settings).policy;
            self.breakers.push(BreakerConfig {
                name: breaker_name.into(),
                policy,
                routes: Vec::new(),
                upstreams: Vec::new(),
            });
            self.breakers.len() - 1
        });
        let id = self.upstreams.len();
        self.breakers[breaker].upstreams.push(id);
        let mut routes = Vec::new();
        for route in listed.iter().flat_map(|upstream| &upstream.routes) {
            let inherited = self.route_keys.inherited(name, &settings.policy, route);
            let (name, policy) = (route.pattern.to_string(), &route.settings.policy);
            let timeout = (!inherited.timeout).then(|| longest_timeout(policy));
            self.breakers[breaker].routes.push((name.clone(), policy, inherited));
            routes.push(Route { name, pattern: &route.pattern, classifier: Classifier::new(&route.settings), timeout });
        }
        let (classifier, split) = (Classifier::new(settings), &settings.split[..]);
        self.upstreams.push(Upstream { name: name.into(), breaker, classifier, split, routes });
        self.by_name.insert(name.into(), id as u16);
        id as u16
    }
}

/// The path of a request's target, without its origin or query.
fn bare_path(target: &str) -> Option<&str> {
    let target = target.split(['?', '#']).next()?;
    let after_scheme = if target.starts_with('/') { target } else { target.split_once("://")?.1 };
    after_scheme.get(after_scheme.find('/')?..).filter(|path| path.len() <= MAX_PATH_BYTES)
}
