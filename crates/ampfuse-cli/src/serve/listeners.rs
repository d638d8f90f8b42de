//! The addresses that were bound at start-up, which no reload can move.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::bail;

use crate::config::Config;

/// How a client on this machine reaches a listener.
pub fn url_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("http://{address}")
}

/// As the configuration had them, so a port may be 0.
#[derive(Clone, Debug)]
pub struct Listeners {
    pub proxy: SocketAddr,
    admin: Option<SocketAddr>,
    metrics: Option<SocketAddr>,
    own_ports: BTreeMap<String, SocketAddr>,
}

impl Listeners {
    pub fn of(config: &Config) -> Self {
        let own_ports = config.upstreams.iter().filter_map(|(name, upstream)| Some((name.clone(), upstream.listen?)));
        Self {
            proxy: config.listen,
            admin: config.admin,
            metrics: config.metrics.listen,
            own_ports: own_ports.collect(),
        }
    }

    /// These, where an upstream that `config` has only renamed keeps its port.
    pub fn with_names_of(&self, config: &Config) -> Self {
        let heir = |name: &String, address| {
            let mut newcomers = config.upstreams.iter().filter(|(name, _)| !self.own_ports.contains_key(*name));
            let heir = newcomers.find(|(_, upstream)| upstream.listen == Some(address));
            heir.filter(|_| !config.upstreams.contains_key(name)).map_or(name, |(name, _)| name).clone()
        };
        let own_ports = self.own_ports.iter().map(|(name, &address)| (heir(name, address), address)).collect();
        Self { own_ports, ..*self }
    }

    /// A warning for each address that `wanted` has otherwise.
    pub fn differences(&self, wanted: &Self) -> Vec<String> {
        let mut keys = vec![
            ("listen".to_owned(), Some(self.proxy), Some(wanted.proxy)),
            ("admin".to_owned(), self.admin, wanted.admin),
            ("metrics.listen".to_owned(), self.metrics, wanted.metrics),
        ];
        for name in self.own_ports.keys().chain(wanted.own_ports.keys()).collect::<BTreeSet<_>>() {
            let port = |listeners: &Self| listeners.own_ports.get(name).copied();
            keys.push((format!("upstreams.{name}.listen"), port(self), port(wanted)));
        }
        let show = |address: Option<SocketAddr>| address.map_or("off".to_owned(), |address| address.to_string());
        let warn = |(key, is, wanted)| format!("Changing {key} from {} to {} needs a restart.", show(is), show(wanted));
        keys.into_iter().filter(|(_, is, wanted)| is != wanted).map(warn).collect()
    }

    /// Gives `config` these addresses, unless that would leave the admin API open to the network.
    pub fn impose(&self, config: &mut Config) -> anyhow::Result<()> {
        if let Some(admin) = self.admin.filter(|admin| !admin.ip().to_canonical().is_loopback())
            && config.admin_token.is_none()
        {
            bail!("admin_token is required for as long as the admin API is on {admin}, which is until a restart");
        }
        (config.listen, config.admin, config.metrics.listen) = (self.proxy, self.admin, self.metrics);
        for (name, upstream) in &mut config.upstreams {
            upstream.listen = self.own_ports.get(name).copied().filter(|_| upstream.url.is_some());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Secret;

    #[test]
    fn a_public_admin_listener_cannot_lose_its_token() {
        let public = Some("0.0.0.0:9129".parse().unwrap());
        let bound = Listeners::of(&Config { admin: public, ..Config::default() });
        let mut moved_to_loopback = Config::default();
        assert!(bound.impose(&mut moved_to_loopback).is_err());
        moved_to_loopback.admin_token = Some(Secret("kept".into()));
        bound.impose(&mut moved_to_loopback).unwrap();
        assert_eq!(moved_to_loopback.admin, public);
    }

    #[test]
    fn a_listener_on_every_address_is_reached_on_loopback() {
        let urls = ["0.0.0.0:1", "[::]:1", "10.0.0.1:1"].map(|address| url_of(address.parse().unwrap()));
        assert_eq!(urls, ["http://127.0.0.1:1", "http://[::1]:1", "http://10.0.0.1:1"]);
    }
}
