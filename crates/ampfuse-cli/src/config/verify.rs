//! Errors that only show when settings are seen together.

use std::collections::HashMap;
use std::net::SocketAddr;

use super::address::is_loopback;
use super::document::{Document, likely};
use super::native::POLICY_KEYS;
use super::{Config, FallbackAnswer, Settings};

pub fn verify(config: &Config, document: &Document<'_>) {
    if let Some(admin) = config.admin.filter(|&admin| !is_loopback(admin) && config.admin_token.is_none()) {
        let message = format_args!("{admin} is not on loopback, so it needs admin_token or AMPFUSE_TOKEN");
        document.error("admin", message);
    }
    listeners_apart(config, document);
    hosts_once(config, document);
    shared_policies(config, document);
    targets(config, document);
}

/// Every address that we bind, with its key.
pub fn listeners(config: &Config) -> Vec<(String, SocketAddr)> {
    let main = [("listen", Some(config.listen)), ("admin", config.admin), ("metrics.listen", config.metrics.listen)];
    let own = config.upstreams.iter().map(|(name, upstream)| (format!("upstreams.{name}.listen"), upstream.listen));
    let all = main.into_iter().map(|(key, address)| (key.to_owned(), address)).chain(own);
    all.filter_map(|(key, address)| Some((key, address?))).collect()
}

fn listeners_apart(config: &Config, document: &Document<'_>) {
    let covers =
        |a: SocketAddr, b: SocketAddr| a.ip() == b.ip() || a.ip().is_unspecified() && (a.is_ipv6() || b.is_ipv4());
    let mut by_port = HashMap::<_, Vec<(String, SocketAddr)>>::new();
    for (key, address) in listeners(config).into_iter().filter(|(_, address)| address.port() != 0) {
        let taken = by_port.entry(address.port()).or_default();
        match taken.iter().find(|(_, other)| covers(address, *other) || covers(*other, address)) {
            // The default of one may be all that the other clashes with.
            Some((other, _)) if !document.has(&key) => {
                document.error(other, format_args!("clashes with {key}, {address}"))
            }
            Some((other, at)) => document.error(&key, format_args!("{address} clashes with {other}, {at}")),
            None => taken.push((key, address)),
        }
    }
}

fn hosts_once(config: &Config, document: &Document<'_>) {
    let mut owners = HashMap::new();
    for (name, upstream) in &config.upstreams {
        for (index, host) in upstream.hosts.iter().enumerate() {
            if let Some(owner) = owners.insert(host, name) {
                let message = format_args!("{host} is already in the hosts of {owner:?}");
                document.error(&format!("upstreams.{name}.hosts[{index}]"), message);
            }
        }
    }
}

fn shared_policies(config: &Config, document: &Document<'_>) {
    let mut first_users = HashMap::new();
    for (name, upstream) in &config.upstreams {
        let (breaker, policy) = (&upstream.breaker, &upstream.settings.policy);
        let (first, theirs) = *first_users.entry(breaker).or_insert((name, policy));
        if policy != theirs {
            let [ours, theirs] = [policy, theirs].map(|policy| serde_json::json!(policy));
            let keys: Vec<_> = POLICY_KEYS.into_iter().filter(|key| ours[key] != theirs[key]).collect();
            let keys = keys.join(", ");
            let message =
                format_args!("shares the breaker {breaker:?} with {first:?}, but their policies differ in {keys}");
            document.error(&format!("upstreams.{name}.breaker"), message);
        }
    }
}

fn targets(config: &Config, document: &Document<'_>) {
    let check = |key: &str, other: &str| match config.upstreams.get(other) {
        Some(upstream) if upstream.url.is_some() => {}
        Some(_) => document.error(key, format_args!("{other:?} has no url to send requests to")),
        None if document.is_hopeless() => {}
        None => {
            let meant = likely(other, config.upstreams.keys().take(1000).map(String::as_str));
            let hint = meant.map(|meant| format!("; did you mean {meant:?}?")).unwrap_or_default();
            document.error(key, format_args!("there is no upstream named {other:?}{hint}"));
        }
    };
    fallback_upstream(&config.defaults).into_iter().for_each(|other| check("defaults.fallback.upstream", other));
    for (name, upstream) in &config.upstreams {
        let key = |key: &str| format!("upstreams.{name}.{key}");
        if upstream.listen.is_some() && upstream.url.is_none() {
            document.error(&key("listen"), "needs a url to send its requests to");
        }
        for (flag, other) in &upstream.flags {
            check(&key(&format!("flags.{flag}")), other);
        }
        let (key, is_own) = (key("fallback.upstream"), document.has(&key("fallback.upstream")));
        match fallback_upstream(&upstream.settings) {
            Some(other) if other == name => {
                let hint = if is_own { "" } else { ", which it gets from defaults; give it fallback: off" };
                document.error(&key, format_args!("{name:?} cannot be its own fallback{hint}"));
            }
            Some(other) if is_own => check(&key, other),
            _ => {}
        }
    }
}

fn fallback_upstream(settings: &Settings) -> Option<&str> {
    match &settings.fallback.as_ref()?.answer {
        FallbackAnswer::Upstream(other) => Some(other),
        FallbackAnswer::Static { .. } => None,
    }
}
