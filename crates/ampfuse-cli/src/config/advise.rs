//! Warnings about settings that are valid, but cannot act.

use std::net::SocketAddr;

use super::address::{MASK, is_loopback, leads_to};
use super::document::Document;
use super::verify::listeners;
use super::{Config, Settings, Tls, TlsTunnel, Trouble, Unlisted, Upstream, duration};

const MASKED: &str = "has ***, which `check --json` prints in place of a secret; `convert` prints a file to run";

pub fn advise(config: &Config, document: &Document<'_>) {
    if config.unlisted != Unlisted::Deny && !is_loopback(config.listen) {
        let message = format_args!("anyone who can reach {} can use it as a proxy to any host", config.listen);
        document.warn("unlisted", message);
    }
    if config.admin_token.as_ref().is_some_and(|token| token.0 == MASK) {
        document.warn("admin_token", MASKED);
    }
    policy_advice(&config.defaults, "defaults", document);
    let listeners = listeners(config);
    for (name, upstream) in &config.upstreams {
        let key = format!("upstreams.{name}");
        address_advice(name, upstream, &listeners, document);
        tunnel_advice(upstream, &key, document);
        policy_advice(&upstream.settings, &key, document);
    }
}

fn address_advice(name: &str, upstream: &Upstream, listeners: &[(String, SocketAddr)], document: &Document<'_>) {
    let key = |key: &str| format!("upstreams.{name}{key}");
    let Some(url) = &upstream.url else {
        if upstream.hosts.is_empty() {
            document.warn(&key(""), "has no address (url or hosts), so no request can reach it");
        }
        return;
    };
    if let Some((listener, _)) = listeners.iter().find(|(_, address)| leads_to(url, *address)) {
        document.warn(&key(".url"), format_args!("points at our own listener ({listener}), so calls will be denied"));
    }
    if url.username() == MASK || url.query_pairs().any(|(_, value)| value == MASK) {
        document.warn(&key(".url"), MASKED);
    }
    if url.scheme() == "http" && upstream.settings.tls != Tls::default() && document.has(&key(".tls")) {
        document.warn(&key(".tls"), "has no effect, since the url is not https");
    }
}

fn tunnel_advice(upstream: &Upstream, key: &str, document: &Document<'_>) {
    let settings = &upstream.settings;
    let is_written = |setting: &str| document.has(&format!("{key}.{setting}"));
    if settings.tls_tunnel == TlsTunnel::Lifetime {
        if upstream.hosts.is_empty() && is_written("tls_tunnel") {
            document.warn(&format!("{key}.tls_tunnel"), "has no effect without hosts, since only they get tunnels");
        } else if !upstream.hosts.is_empty() && settings.policy.timeout().ceiling().is_none() {
            document.warn(&format!("{key}.tls_tunnel"), "lifetime has no effect while timeout is off");
        }
    }
    if upstream.url.is_some() || upstream.hosts.iter().all(|host| host.to_string().ends_with(":80")) {
        return;
    }
    let blind = [
        ("failure_status", !settings.failure_status.is_empty()),
        ("ignore_status", !settings.ignore_status.is_empty()),
        ("failure_grpc", !settings.failure_grpc.is_empty()),
        ("graphql", settings.graphql.is_some()),
        ("fallback", settings.fallback.is_some()),
        ("retry.statuses", settings.retry.is_some()),
        ("flags", !upstream.flags.is_empty()),
        ("tls", settings.tls != Tls::default()),
    ];
    let is_set = |setting: &str| is_written(setting) || document.has(&format!("defaults.{setting}"));
    for (setting, _) in blind.into_iter().filter(|&(setting, acts)| acts && is_set(setting)) {
        let message = "cannot act inside a CONNECT tunnel, where we see no requests or statuses; for HTTPS, use url";
        document.warn(&format!("{key}.{setting}"), message);
    }
}

/// Speaks only of keys written at `key`, so that a slip in `defaults` is one warning.
fn policy_advice(settings: &Settings, key: &str, document: &Document<'_>) {
    let warn = |setting: &str, message: &str| {
        let key = format!("{key}.{setting}");
        if document.has(&key) {
            document.warn(&key, message);
        }
    };
    if let Some(timeout) = settings.policy.timeout().ceiling() {
        let policy = serde_json::json!(settings.policy);
        let slow = policy["trip"]["slow"]["longer_than"].as_str().and_then(|text| duration::parse(text).ok());
        let beyond = format!("is longer than timeout ({}), which ends the call first", duration::format(timeout));
        if slow.is_some_and(|slow| slow > timeout) {
            warn("trip.slow.longer_than", &beyond);
        }
        if settings.connect_timeout > timeout.max(Settings::default().connect_timeout) {
            warn("connect_timeout", &beyond);
        }
    }
    if let Some(fallback) = &settings.fallback {
        if fallback.when.is_empty() {
            warn("fallback.when", "is empty, so the fallback is never used");
        } else if fallback.when.contains(&Trouble::Status)
            && settings.failure_status.is_empty()
            && settings.graphql.is_none()
        {
            warn("fallback.when", "has status, but failure_status is empty");
        }
    }
}
