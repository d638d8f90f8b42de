//! Errors that only show when settings are seen together.

use std::collections::HashMap;
use std::net::SocketAddr;

use ampfuse::policy_keys::POLICY;

use super::address::is_loopback;
use super::document::{Document, closest};
use super::{Config, FallbackAnswer, Settings};

pub fn verify(config: &Config, document: &Document<'_>) {
    if let Some(admin) = config.admin.filter(|&admin| !is_loopback(admin) && config.admin_token.is_none()) {
        let message = format_args!("{admin} is not on loopback, so it needs admin_token or AMPFUSE_TOKEN");
        document.error("admin", message);
    }
    listeners_apart(config, document);
    hosts_once(config, document);
    shared_breakers(config, document);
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

fn shared_breakers(config: &Config, document: &Document<'_>) {
    let mut first_users = HashMap::new();
    for (name, ours) in &config.upstreams {
        let (first, theirs) = *first_users.entry(&ours.breaker).or_insert((name, ours));
        let conflict = if first == name {
            continue;
        } else if [ours, theirs].iter().any(|it| !it.endpoints.is_empty() || !it.routes.is_empty()) {
            "an upstream with endpoints or routes needs its own".to_owned()
        } else if ours.settings.split != theirs.settings.split {
            "they differ in split".to_owned()
        } else if ours.settings.policy != theirs.settings.policy {
            let [ours, theirs] = [ours, theirs].map(|upstream| serde_json::json!(upstream.settings.policy));
            let keys: Vec<_> = POLICY.iter().map(|key| key.name).filter(|key| ours[key] != theirs[key]).collect();
            format!("their policies differ in {}", keys.join(", "))
        } else {
            continue;
        };
        let message = format_args!("shares the breaker {:?} with {first:?}, but {conflict}", ours.breaker);
        document.error(&format!("upstreams.{name}.breaker"), message);
    }
}

fn targets(config: &Config, document: &Document<'_>) {
    let check = |key: &str, other: &str| match config.upstreams.get(other) {
        Some(upstream) if upstream.is_tcp() => {
            document.error(key, format_args!("{other:?} is tcp://, and takes no requests"))
        }
        Some(upstream) if upstream.has_url() => {}
        Some(_) => document.error(key, format_args!("{other:?} has no url to send requests to")),
        None if document.has_too_many_errors() => {}
        // A URL is not repeated, since it may hold a password.
        None if other.contains("://") => document.error(key, "must be the name of an upstream, and not a URL"),
        None => {
            let meant = closest(other, config.upstreams.keys().take(1000).map(String::as_str));
            let hint = meant.map(|meant| format!("; did you mean {meant:?}?")).unwrap_or_default();
            document.error(key, format_args!("there is no upstream named {other:?}{hint}"));
        }
    };
    fallback_upstream(&config.defaults).into_iter().for_each(|other| check("defaults.fallback.upstream", other));
    for (name, upstream) in &config.upstreams {
        let key = |key: &str| format!("upstreams.{name}.{key}");
        if upstream.listen.is_some() && !upstream.has_url() {
            document.error(&key("listen"), "needs a url to send its requests to");
        } else if upstream.is_tcp() && upstream.listen.is_none() {
            document.error(&key("listen"), "is required for tcp://, as in listen: 127.0.0.1:5433");
        }
        if !upstream.hosts.is_empty() && !upstream.endpoints.is_empty() {
            let message = "cannot be combined with endpoints, since such calls name their own host; put hosts on another upstream";
            document.error(&key("hosts"), message);
        }
        for (flag, other) in &upstream.flags {
            check(&key(&format!("flags.{flag}")), other);
        }
        let routes = upstream.routes.iter().map(|route| (format!("routes.{}.", route.pattern), &route.settings));
        for (place, settings) in routes.chain([(String::new(), &upstream.settings)]) {
            let key = key(&format!("{place}fallback.upstream"));
            match (fallback_upstream(settings), document.has(&key)) {
                (Some(other), is_own) if other == name && (is_own || place.is_empty()) => {
                    let hint = if is_own { "" } else { ", which it gets from defaults; give it fallback: off" };
                    document.error(&key, format_args!("{name:?} cannot be its own fallback{hint}"));
                }
                (Some(other), true) => check(&key, other),
                _ => {}
            }
        }
    }
}

fn fallback_upstream(settings: &Settings) -> Option<&str> {
    match &settings.fallback.as_ref()?.answer {
        FallbackAnswer::Upstream(other) => Some(other),
        FallbackAnswer::Static { .. } => None,
    }
}
