//! Every upstream of one configuration. The table is built once, and shared by the workers.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::Context;
use foldhash::HashMap;

use ampfuse_config::{Config, HeaderCase, HostTable, Unlisted};

use super::keys::CredentialHasher;
use super::upstream::BuildContext;
use super::{Breakers, Upstream};
use crate::client::Transports;

#[derive(Debug)]
pub struct Upstreams {
    upstreams: Vec<Upstream>,
    by_name: HashMap<Box<str>, usize>,
    by_listener: HashMap<SocketAddr, usize>,
    by_host: HostTable<usize>,
    /// How hosts that no upstream lists are treated, unless they are denied.
    unlisted: Option<Upstream>,
    known_flags: BTreeSet<String>,
    has_gateway: bool,
    keeps_header_case: bool,
    transports: Transports,
}

/// A table that lacks only its breakers. All that can go wrong with a configuration has been tried by now.
pub struct Prepared(Upstreams);

impl Upstreams {
    /// What has not changed since `before` is kept: connection pools, and the budgets of retries.
    pub fn prepare(config: &Config, before: Option<&Upstreams>) -> anyhow::Result<Prepared> {
        let mut context = BuildContext {
            transports: Transports::default(),
            earlier_transports: before.map(|table| &table.transports),
            credential_hasher: CredentialHasher::new(config.fleet.as_ref()),
        };
        let mut upstreams = Vec::with_capacity(config.upstreams.len());
        for (name, upstream) in &config.upstreams {
            let made = Upstream::listed(name, upstream, &mut context, before.and_then(|table| table.named(name)));
            upstreams.push(made.with_context(|| format!("upstream {name:?}"))?);
        }
        let unlisted = (config.unlisted != Unlisted::Deny)
            .then(|| Upstream::unlisted(config, &mut context, before.and_then(|table| table.unlisted.as_ref())));

        let listed = || config.upstreams.values().zip(0..);
        let flags = listed().flat_map(|(upstream, _)| upstream.flags.keys());
        let hosts = listed().flat_map(|(upstream, index)| upstream.hosts.iter().map(move |host| (host.clone(), index)));
        Ok(Prepared(Self {
            upstreams,
            by_name: config.upstreams.keys().map(|name| name.as_str().into()).zip(0..).collect(),
            by_listener: listed().filter_map(|(upstream, index)| Some((upstream.listen?, index))).collect(),
            by_host: hosts.collect(),
            unlisted: unlisted.transpose().context("defaults")?,
            known_flags: flags.chain(&config.known_flags).cloned().collect(),
            has_gateway: config.upstreams.values().any(|upstream| upstream.has_url() && !upstream.is_tcp()),
            keeps_header_case: (config.upstreams.values().map(|upstream| &upstream.settings).chain([&config.defaults]))
                .any(|settings| settings.header_case == HeaderCase::Keep),
            transports: context.transports,
        }))
    }

    /// Whether `/NAME` leads anywhere.
    pub fn has_gateway(&self) -> bool {
        self.has_gateway
    }

    /// Whether any upstream has `header_case: keep`.
    pub fn keeps_header_case(&self) -> bool {
        self.keeps_header_case
    }

    pub fn listening_on(&self, address: &SocketAddr) -> Option<&Upstream> {
        self.by_listener.get(address).map(|&index| &self.upstreams[index])
    }

    /// The upstream whose `hosts` has this one.
    pub fn for_host(&self, host: &str, port: u16) -> Option<&Upstream> {
        self.by_host.find(host, port).map(|&index| &self.upstreams[index])
    }

    pub fn unlisted(&self) -> Option<&Upstream> {
        self.unlisted.as_ref()
    }

    /// Cosmo's feature flags, those that swap no subgraph included.
    pub fn known_flags(&self) -> &BTreeSet<String> {
        &self.known_flags
    }

    pub fn named(&self, name: &str) -> Option<&Upstream> {
        self.by_name.get(name).map(|&index| &self.upstreams[index])
    }
}

impl Prepared {
    /// Makes `breakers` those of this table. One that keeps its name keeps its state.
    pub fn finish(self, breakers: &Breakers) -> Upstreams {
        let Self(mut table) = self;
        breakers.apply(&mut table.upstreams, table.unlisted.as_ref());
        table
    }
}
