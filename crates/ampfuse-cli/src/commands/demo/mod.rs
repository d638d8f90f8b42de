//! `ampfuse demo`: the real sidecar, between made-up callers and made-up upstreams.

mod script;
mod shop;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::ExitCode;

use ampfuse_config::{self as config, AdminAddress, Overrides};
use anyhow::Context;

use self::shop::Shop;
use crate::env::unless_empty;
use crate::serve;

const CONFIG: &str = include_str!("demo.yaml");

/// Watch breakers handle an outage, an overload, a failover and a slowdown, with nothing to set up
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  ampfuse demo")]
pub struct Args {
    /// The proxy's address [default: 127.0.0.1:3129, or any free port if that is taken]
    #[arg(long, env = unless_empty("AMPFUSE_LISTEN"), value_name = "ADDR", value_parser = config::parse_address)]
    listen: Option<SocketAddr>,
    /// The dashboard's address [default: 127.0.0.1:9129, or any free port if that is taken]
    #[arg(long, env = unless_empty("AMPFUSE_ADMIN"), value_name = "ADDR", value_parser = config::parse_address)]
    admin: Option<SocketAddr>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let upstreams = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen for the demo's upstreams")?;
    upstreams.set_nonblocking(true)?;
    let (listen, admin) =
        (args.listen.unwrap_or_else(|| free_or_any(3129)), args.admin.unwrap_or_else(|| free_or_any(9129)));
    let text = CONFIG.replace("SHOP", &upstreams.local_addr()?.to_string());
    let loaded = config::from_text(
        &text,
        &Overrides { listen: Some(listen), admin: Some(AdminAddress::At(admin)), ..Overrides::default() },
    )?;

    serve::run_beside(loaded, async |serving| {
        let shop = Shop::open(tokio::net::TcpListener::from_std(upstreams)?, serving.proxy)?;
        script::play(&shop, &serving).await
    })
}

fn free_or_any(port: u16) -> SocketAddr {
    let is_free = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    (Ipv4Addr::LOCALHOST, if is_free { port } else { 0 }).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_used_unless_it_is_taken() {
        let (free, taken) = (ampfuse_testkit::free_port(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        assert_eq!([free, taken.local_addr().unwrap().port()].map(|port| free_or_any(port).port()), [free, 0]);
    }
}
