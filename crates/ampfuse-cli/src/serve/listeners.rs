//! The listeners that were bound at start-up, which no reload can move. An upstream's own port is not among them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use ampfuse_config::{Config, is_loopback};
use anyhow::bail;

/// How a client on this machine reaches a listener.
pub fn url_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("http://{address}")
}

/// The addresses as they were configured and not as they were bound, so a port may be 0.
#[derive(Clone, Copy, Debug)]
pub struct Listeners {
    pub proxy: SocketAddr,
    admin: Option<SocketAddr>,
    metrics: Option<SocketAddr>,
    reuse_port: bool,
}

impl Listeners {
    pub fn of(config: &Config) -> Self {
        Self {
            proxy: config.listen,
            admin: config.admin,
            metrics: config.metrics.listen,
            reuse_port: config.reuse_port,
        }
    }

    /// A warning for each key whose value differs in `wanted`.
    pub fn differences(&self, wanted: &Self) -> Vec<String> {
        let changes = self.keys().into_iter().zip(wanted.keys()).filter(|(is, wanted)| is != wanted);
        changes
            .map(|((key, is), (_, wanted))| format!("Changing {key} from {is} to {wanted} needs a restart."))
            .collect()
    }

    /// Gives `config` these listeners, unless that would leave the admin API open to the network.
    pub fn apply_to(&self, config: &mut Config) -> anyhow::Result<()> {
        if let Some(admin) = self.admin.filter(|&admin| !is_loopback(admin))
            && config.admin_token.is_none()
        {
            bail!("admin_token is required for as long as the admin API is on {admin}, which is until a restart");
        }
        (config.listen, config.admin, config.metrics.listen) = (self.proxy, self.admin, self.metrics);
        config.reuse_port = self.reuse_port;
        Ok(())
    }

    fn keys(&self) -> [(&'static str, String); 4] {
        let show = |address: Option<SocketAddr>| address.map_or("off".to_owned(), |address| address.to_string());
        [
            ("listen", self.proxy.to_string()),
            ("admin", show(self.admin)),
            ("metrics.listen", show(self.metrics)),
            ("reuse_port", self.reuse_port.to_string()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ampfuse_config::Secret;

    #[test]
    fn a_public_admin_listener_cannot_lose_its_token() {
        let public = Some("0.0.0.0:9129".parse().unwrap());
        let bound = Listeners::of(&Config { admin: public, ..Config::default() });
        let mut moved_to_loopback = Config::default();
        assert!(bound.apply_to(&mut moved_to_loopback).is_err());
        moved_to_loopback.admin_token = Some(Secret("kept".into()));
        bound.apply_to(&mut moved_to_loopback).unwrap();
        assert_eq!(moved_to_loopback.admin, public);
    }

    #[test]
    fn a_listener_on_every_address_is_reached_on_loopback() {
        let urls = ["0.0.0.0:1", "[::]:1", "10.0.0.1:1"].map(|address| url_of(address.parse().unwrap()));
        assert_eq!(urls, ["http://127.0.0.1:1", "http://[::1]:1", "http://10.0.0.1:1"]);
    }
}
