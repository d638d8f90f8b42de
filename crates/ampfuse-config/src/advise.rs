//! Warnings about settings that are valid, but cannot act as the file seems to intend.

use std::net::SocketAddr;

use ampfuse::TripRule;
use http::Method;

use crate::address::{MASK, is_loopback, leads_to};
use crate::document::Document;
use crate::duration;
use crate::model::{Config, FallbackOn, Judge, Settings, SplitKey, Tls, TlsTunnel, Unlisted, Upstream};
use crate::verify::listeners;

const MASKED: &str = "has ***, which `check --json` prints in place of a secret; `convert` prints a file to run";

pub fn advise(config: &Config, document: &Document<'_>) {
    if config.unlisted != Unlisted::Deny && !is_loopback(config.listen) {
        let message = format_args!("anyone who can reach {} can use it as a proxy to any host", config.listen);
        document.warn("unlisted", message);
    }
    if config.admin_token.as_ref().is_some_and(|token| token.0 == MASK) {
        document.warn("admin_token", MASKED);
    }
    if config.intercept_ca.is_some() && !config.intercepts() {
        document
            .warn("intercept_ca", "has no effect without intercept: true, in defaults or on an upstream with hosts");
    }
    if config.defaults.intercept && !config.intercepts() {
        document.warn("unlisted", "intercept has no effect, since no upstream has hosts and no other host is guarded");
    }
    if let bytes @ 1..=1024 = config.max_buffered {
        document.warn("max_buffered", format_args!("is only {bytes} bytes; for mebibytes, write {bytes}MiB"));
    }
    settings_advice(&config.defaults, "defaults", document);
    let listeners = listeners(config);
    for (name, upstream) in &config.upstreams {
        let key = format!("upstreams.{name}");
        address_advice(upstream, &key, &listeners, document);
        tunnel_advice(upstream, &key, document);
        failover_advice(upstream, &key, document);
        settings_advice(&upstream.settings, &key, document);
        for route in &upstream.routes {
            settings_advice(&route.settings, &format!("{key}.routes.{}", route.pattern), document);
        }
    }
}

fn address_advice(upstream: &Upstream, key: &str, listeners: &[(String, SocketAddr)], document: &Document<'_>) {
    if !upstream.has_url() && upstream.hosts.is_empty() {
        document.warn(key, "has no address (url, endpoints or hosts), so no request can reach it");
    }
    let targets = upstream.targets();
    for (index, target) in targets.iter().enumerate() {
        let place = if upstream.url.is_some() { key.to_owned() } else { format!("{key}.endpoints[{index}]") };
        let warn = |setting: &str, message: &str| document.warn(&format!("{place}.{setting}"), message);
        if let Some((listener, _)) = listeners.iter().find(|(_, address)| leads_to(&target.url, *address)) {
            warn("url", &format!("points at our own listener ({listener}), so calls will be denied"));
        }
        if target.url.as_str().contains(MASK) {
            warn("url", MASKED);
        }
        if target.headers.values().any(|value| value == MASK) {
            warn("headers", MASKED);
        }
        let has_tls = target.tls != Some(Tls::default()) && document.has(&format!("{place}.tls"));
        if has_tls && target.url.scheme() != "https" && !upstream.intercepts() {
            warn("tls", "has no effect, since the url is not https");
        }
    }
}

/// In a CONNECT tunnel or a TCP connection we see only bytes.
fn tunnel_advice(upstream: &Upstream, key: &str, document: &Document<'_>) {
    let settings = &upstream.settings;
    let is_written = |setting: &str| document.has(&format!("{key}.{setting}"));
    let warn = |setting: &str, message: &str| document.warn(&format!("{key}.{setting}"), message);
    let is_lifetime = settings.tls_tunnel == TlsTunnel::Lifetime;
    if upstream.hosts.is_empty() {
        for (setting, is_on) in [("tls_tunnel", is_lifetime && !upstream.is_tcp()), ("intercept", settings.intercept)] {
            if is_on && is_written(setting) {
                warn(setting, "has no effect without hosts, since only they get tunnels");
            }
        }
    } else if is_lifetime && settings.policy.timeout().ceiling().is_none() {
        warn("tls_tunnel", "lifetime has no effect while timeout is off");
    }
    let has_plain_hosts = upstream.hosts.iter().all(|host| host.to_string().ends_with(":80"));
    let message = if upstream.is_tcp() {
        "cannot act on a tcp:// upstream, where we see no requests or statuses"
    } else if upstream.has_url() || has_plain_hosts || settings.intercept {
        return;
    } else {
        "cannot act inside a CONNECT tunnel, where we see no requests or statuses; for HTTPS, use url or intercept"
    };
    let need_requests = [
        ("failure_status", !settings.failure_status.is_empty()),
        ("ignore_status", !settings.ignore_status.is_empty()),
        ("failure_grpc", !settings.failure_grpc.is_empty()),
        ("graphql", settings.graphql.is_some()),
        ("fallback", settings.fallback.is_some()),
        ("retry.statuses", settings.retry.is_some()),
        ("flags", !upstream.flags.is_empty()),
        ("headers", !upstream.headers.is_empty()),
        ("routes", !upstream.routes.is_empty()),
        ("split", !settings.split.is_empty()),
        ("tls", settings.tls != Tls::default() && !upstream.is_tcp()),
    ];
    // Nobody expects the HTTP keys of `defaults` to act on a database.
    let is_set =
        |setting: &str| is_written(setting) || !upstream.is_tcp() && document.has(&format!("defaults.{setting}"));
    need_requests.into_iter().filter(|&(setting, acts)| acts && is_set(setting)).for_each(|(it, _)| warn(it, message));
}

/// A POST that has been sent goes to no other endpoint unless `retry.methods` allows it.
fn failover_advice(upstream: &Upstream, key: &str, document: &Document<'_>) {
    let Upstream { endpoints, settings, .. } = upstream;
    let has_spare = endpoints.len() > 1 || endpoints.iter().any(|endpoint| endpoint.each_address);
    let has_standby = endpoints.iter().any(|endpoint| endpoint.priority != endpoints[0].priority);
    let expects_posts = settings.split.iter().any(|key| matches!(key, SplitKey::Json(_)));
    let allows_posts = |settings: &Settings| match &settings.retry {
        Some(retry) => retry.methods.as_ref().map_or(settings.graphql.is_some(), |it| it.contains(&Method::POST)),
        None => false,
    };
    let is_unaware = match &settings.retry {
        Some(retry) => retry.methods.is_none() || expects_posts,
        None => has_standby || expects_posts,
    };
    let mut all_settings = upstream.routes.iter().map(|route| &route.settings).chain([settings]);
    if has_spare && is_unaware && !upstream.is_tcp() && !all_settings.any(allows_posts) {
        let message = "a POST that fails once it is sent will not go to another endpoint, unless it has an \
            Idempotency-Key and retry is on. If it is safe to send twice, list it in retry.methods, as in \
            retry: {retries: 1, methods: [GET, POST]}; if not, list only the other methods";
        document.warn(&format!("{key}.endpoints"), message);
    }
}

/// Speaks only of keys written at `key`, so that a mistake in `defaults` is one warning.
fn settings_advice(settings: &Settings, key: &str, document: &Document<'_>) {
    let warn = |setting: &str, message: &str| {
        let key = format!("{key}.{setting}");
        if document.has(&key) {
            document.warn(&key, message);
        }
    };
    if let Some(timeout) = settings.policy.timeout().ceiling() {
        let beyond = format!("is longer than timeout ({}), which ends the call first", duration::format(timeout));
        let is_beyond = |rule: &TripRule| matches!(rule, TripRule::Slow(slow) if slow.longer_than > timeout);
        if settings.policy.trip().rules().iter().any(is_beyond) {
            warn("trip.slow.longer_than", &beyond);
        }
        if settings.policy.late_after().is_some_and(|late| late > timeout) {
            warn("late_after", &beyond);
        }
        if settings.connect_timeout > timeout.max(Settings::default().connect_timeout) {
            warn("connect_timeout", &beyond);
        }
    }
    if settings.judge == Judge::Head && settings.graphql.as_ref().is_some_and(|it| !it.failure_codes.is_empty()) {
        warn("graphql", "finds no failures under judge: head, since its errors are in the body");
    }
    if let Some(fallback) = &settings.fallback {
        if fallback.when.is_empty() {
            warn("fallback.when", "is empty, so the fallback is never used");
        } else if fallback.when.contains(&FallbackOn::Status)
            && settings.failure_status.is_empty()
            && settings.graphql.is_none()
        {
            warn("fallback.when", "has status, but failure_status is empty");
        }
    }
}
