//! Which upstream a request is for. The table is built once for each configuration, and shared by the workers.

mod endpoint;
mod find;
mod local;
mod upstream;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use foldhash::HashMap;

pub use self::endpoint::Endpoint;
pub use self::find::Target;
pub use self::local::LocalRoutes;
pub use self::upstream::{Retrying, Upstream};
use super::upstream::{Transport, Transports};
use crate::config::{Config, HostTable, Unlisted};
use crate::state::Breakers;

#[derive(Debug)]
pub struct Routes {
    upstreams: Vec<Upstream>,
    by_name: HashMap<Box<str>, usize>,
    by_listener: HashMap<SocketAddr, usize>,
    by_host: HostTable<usize>,
    /// How hosts that no upstream lists are treated, unless they are denied.
    unlisted: Option<Upstream>,
    guards_unlisted: bool,
    known_flags: BTreeSet<String>,
    transports: Transports,
}

/// Routes that lack only their breakers. All that can go wrong with a configuration has been tried by now.
pub struct Prepared(Routes);

impl Routes {
    /// What has not changed since `before` is kept: connection pools, and the budgets of retries.
    pub fn prepare(config: &Config, before: Option<&Routes>) -> anyhow::Result<Prepared> {
        let mut transports = Transports::default();
        let mut transport = |settings| -> anyhow::Result<Arc<Transport>> {
            transports.get_or_make(settings, before.map(|routes| &routes.transports))
        };

        let mut upstreams = Vec::with_capacity(config.upstreams.len());
        for (name, upstream) in &config.upstreams {
            let earlier = before.and_then(|routes| routes.named(name));
            let made = transport(&upstream.settings).and_then(|via| Upstream::listed(name, upstream, via, earlier));
            upstreams.push(made.with_context(|| format!("upstream {name:?}"))?);
        }
        let unlisted = (config.unlisted != Unlisted::Deny).then(|| {
            let earlier = before.and_then(|routes| routes.unlisted.as_ref());
            Upstream::unlisted(config, transport(&config.defaults)?, earlier)
        });

        let listed = || config.upstreams.values().zip(0..);
        let flags = listed().flat_map(|(upstream, _)| upstream.flags.keys());
        let hosts = listed().flat_map(|(upstream, index)| upstream.hosts.iter().map(move |host| (host.clone(), index)));
        Ok(Prepared(Self {
            upstreams,
            by_name: config.upstreams.keys().map(|name| name.as_str().into()).zip(0..).collect(),
            by_listener: listed().filter_map(|(upstream, index)| Some((upstream.listen?, index))).collect(),
            by_host: hosts.collect(),
            unlisted: unlisted.transpose().context("defaults")?,
            guards_unlisted: config.unlisted == Unlisted::Guard,
            known_flags: flags.chain(&config.known_flags).cloned().collect(),
            transports,
        }))
    }

    fn named(&self, name: &str) -> Option<&Upstream> {
        self.by_name.get(name).map(|&index| &self.upstreams[index])
    }
}

impl Prepared {
    pub fn finish(self, breakers: &Breakers) -> anyhow::Result<Routes> {
        let Self(mut routes) = self;
        for upstream in &mut routes.upstreams {
            let watched = breakers.get(&upstream.breaker);
            upstream.watched = Some(watched.with_context(|| format!("there is no breaker {:?}", upstream.breaker))?);
        }
        Ok(routes)
    }
}
