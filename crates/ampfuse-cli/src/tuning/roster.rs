//! The upstreams that the logs name, each matched to its settings and its breaker.

use ampfuse::Policy;
use anyhow::bail;
use foldhash::HashMap;
use http::uri::Authority;

use super::call::{Call, Ending, Fault};
use super::words::{excerpt, plural};
use crate::BadInput;
use crate::config::{Config, HostTable, Settings, Statuses, canonical_host};

const MAX_UPSTREAMS: usize = 10_000;

#[derive(Debug)]
pub struct Upstream<'c> {
    pub name: String,
    /// Its place in [`Roster::breakers`].
    breaker: usize,
    settings: &'c Settings,
}

impl Upstream<'_> {
    /// What `status` means under this upstream's settings.
    pub fn judge(&self, status: u16) -> Ending {
        let among = |statuses: &Statuses| statuses.iter().any(|range| range.contains(&status));
        if status == 0 || among(&self.settings.failure_status) {
            Ending::Failure(Fault::of(status))
        } else if among(&self.settings.ignore_status) {
            Ending::Ignored
        } else {
            Ending::Success
        }
    }
}

#[derive(Debug)]
pub struct Breaker<'c> {
    pub name: String,
    pub policy: &'c Policy,
    /// The places of its upstreams in [`Roster::upstreams`].
    pub upstreams: Vec<usize>,
}

/// Both lists are in the order of first mention.
#[derive(Debug)]
pub struct Roster<'c> {
    pub upstreams: Vec<Upstream<'c>>,
    pub breakers: Vec<Breaker<'c>>,
    config: &'c Config,
    hosts: HostTable<&'c str>,
    by_logged_name: HashMap<Box<str>, u16>,
    by_name: HashMap<String, u16>,
    by_breaker_name: HashMap<String, usize>,
}

impl<'c> Roster<'c> {
    pub fn new(config: &'c Config) -> Self {
        let hosts = config
            .upstreams
            .iter()
            .flat_map(|(name, upstream)| upstream.hosts.iter().map(move |pattern| (pattern.clone(), name.as_str())));
        Self {
            upstreams: Vec::new(),
            breakers: Vec::new(),
            config,
            hosts: hosts.collect(),
            by_logged_name: HashMap::default(),
            by_name: HashMap::default(),
            by_breaker_name: HashMap::default(),
        }
    }

    /// The place of the upstream that a log calls `logged`.
    pub fn place_of(&mut self, logged: &str) -> anyhow::Result<u16> {
        if let Some(&place) = self.by_logged_name.get(logged) {
            return Ok(place);
        }
        if self.by_logged_name.len() == MAX_UPSTREAMS {
            bail!(BadInput(
                "the logs name over 10,000 upstreams, which is the limit; \
                 if that column holds paths or ids, choose another with --column upstream=NAME"
                    .into()
            ));
        }
        let name = self.listed_name(logged).unwrap_or(logged);
        let place = self.by_name.get(name).copied().unwrap_or_else(|| self.enrol(name));
        self.by_logged_name.insert(logged.into(), place);
        Ok(place)
    }

    pub fn breaker_of(&self, call: &Call) -> usize {
        self.upstreams[usize::from(call.upstream)].breaker
    }

    /// A name that misses the file's by a letter would otherwise go unnoticed.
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
        if let Some((name, _)) = self.config.upstreams.get_key_value(logged) {
            return Some(name);
        }
        let authority: Authority = logged.parse().ok()?;
        let host = canonical_host(authority.host());
        let ports = authority.port_u16().map_or([80, 443], |port| [port; 2]);
        ports.iter().find_map(|&port| self.hosts.find(&host, port).copied()).or_else(|| {
            let mut at_host = self.config.upstreams.iter().filter(|(_, upstream)| {
                upstream.url.as_ref().is_some_and(|url| {
                    url.host_str() == Some(&host) && url.port_or_known_default().is_some_and(|at| ports.contains(&at))
                })
            });
            at_host.next().filter(|_| at_host.next().is_none()).map(|(name, _)| name.as_str())
        })
    }

    fn enrol(&mut self, name: &str) -> u16 {
        let (breaker_name, settings) = match self.config.upstreams.get(name) {
            Some(listed) => (listed.breaker.as_str(), &listed.settings),
            None => (name, &self.config.defaults),
        };
        let breaker = *self.by_breaker_name.entry(breaker_name.into()).or_insert_with(|| {
            // A log's own name may be that of a breaker that listed upstreams share.
            let member = self.config.upstreams.values().find(|upstream| upstream.breaker == breaker_name);
            let policy = &member.map_or(settings, |member| &member.settings).policy;
            self.breakers.push(Breaker { name: breaker_name.into(), policy, upstreams: Vec::new() });
            self.breakers.len() - 1
        });
        let place = self.upstreams.len();
        self.breakers[breaker].upstreams.push(place);
        self.upstreams.push(Upstream { name: name.into(), breaker, settings });
        self.by_name.insert(name.into(), place as u16);
        place as u16
    }
}
