//! The upstreams' own ports, which a reload opens and closes.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use ampfuse_config::Config;
use anyhow::Context;

use super::listener::{Listener, ListenerHandle};
use super::worker::{Command, WorkerPool};
use crate::service::ListenerId;

/// The open ports, by their address in the file. A port stays open when it passes from one upstream to another.
#[derive(Debug, Default)]
pub struct OwnPorts(BTreeMap<SocketAddr, ListenerHandle>);

/// Ports that are bound, and on which nobody accepts yet. Dropping them closes them.
pub struct NewPorts(BTreeMap<SocketAddr, (Listener, ListenerHandle)>);

impl NewPorts {
    pub fn handles(&self) -> impl Iterator<Item = &ListenerHandle> {
        self.0.values().map(|(_, handle)| handle)
    }
}

impl OwnPorts {
    /// Binds the ports of `config` that are not open.
    pub fn bind_new(&self, config: &Config, reuse_port: bool) -> anyhow::Result<NewPorts> {
        let wanted = config.upstreams.iter().filter_map(|(name, upstream)| Some((name, upstream.listen?)));
        let bound = wanted.filter(|(_, address)| !self.0.contains_key(address)).map(|(name, address)| {
            let context = || match self.0.keys().find(|open| open.port() == address.port()) {
                Some(open) => format!("upstream {name:?} (close {open} in one reload, and open this in the next)"),
                None => format!("upstream {name:?}"),
            };
            Ok((address, Listener::bind(address, ListenerId::Own(address), reuse_port).with_context(context)?))
        });
        bound.collect::<anyhow::Result<_>>().map(NewPorts)
    }

    /// Starts to accept on the `new` ports, and closes those that `config` no longer has.
    pub fn apply(&mut self, config: &Config, new: NewPorts, workers: &WorkerPool) {
        let mut before = std::mem::take(&mut self.0);
        self.0.extend(config.upstreams.values().filter_map(|upstream| before.remove_entry(&upstream.listen?)));
        for address in before.into_keys() {
            workers.broadcast(|| Command::DrainPort(address));
        }
        for (address, (listener, handle)) in new.0 {
            workers.accept_on(listener);
            self.0.insert(address, handle);
        }
    }

    pub fn handles(&self) -> impl Iterator<Item = &ListenerHandle> {
        self.0.values()
    }
}
