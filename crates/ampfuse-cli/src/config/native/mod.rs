//! Our own kind of file.

mod fallback;
mod fleet;
mod settings;
mod tls;

use std::collections::BTreeMap;

use self::settings::Inherited;
pub use self::settings::POLICY_KEYS;
use super::address::{parse_address, parse_http_url};
use super::document::{At, Fields};
use super::{Config, Draft, Metrics, Otlp, RouterNames, Secret, Settings, Unlisted, Upstream};

/// Top-level keys that no other kind of file has. The router has a `shutdown_delay` too.
pub const OWN_KEYS: [&str; 9] =
    ["listen", "admin", "admin_token", "unlisted", "drain", "defaults", "upstreams", "metrics", "fleet"];

pub fn read(root: &At<'_>) -> Draft {
    let (mut config, mut fields) = (Config::default(), root.fields());
    fields.set(&mut config.listen, "listen", |at| at.parse(parse_address));
    fields.set_or_off(&mut config.admin, "admin", |at| at.parse(parse_address));
    config.admin_token = fields.read("admin_token", |at| at.parse(parse_token));
    let unlisted = fields.read("unlisted", |at| at.choice(&Unlisted::WORDS));
    fields.set(&mut config.shutdown_delay, "shutdown_delay", At::duration);
    fields.set(&mut config.drain, "drain", At::duration);

    let mut defaults = Inherited::default();
    if let Some(at) = fields.get("defaults") {
        let mut fields = at.fields();
        defaults = defaults.overlay(&mut fields);
        fields.deny_unknown();
    }
    for (name, at) in fields.get("upstreams").iter().flat_map(At::entries) {
        config.upstreams.insert(name.to_owned(), upstream(name, &at, &defaults));
    }
    config.defaults = defaults.settings;

    fields.set(&mut config.metrics, "metrics", |at| Some(metrics(at.fields())));
    fields.set_or_off(&mut config.fleet, "fleet", fleet::read);
    // Editors find the schema of a JSON file by this key.
    fields.written("$schema");
    fields.deny_unknown();
    Draft { config, unlisted }
}

pub fn parse_token(text: &str) -> Result<Secret, String> {
    let fits_a_header = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
    fits_a_header.then(|| Secret(text.to_owned())).ok_or_else(|| "must be printable ASCII, to fit in a header".into())
}

fn upstream(name: &str, at: &At<'_>, defaults: &Inherited<'_>) -> Upstream {
    if name.is_empty() {
        at.error("an upstream needs a name");
    }
    let (mut upstream, mut fields) = (Upstream::new(name, Settings::default()), at.fields());
    upstream.url = fields.read("url", |at| at.parse(parse_http_url));
    fields.set_or_off(&mut upstream.listen, "listen", |at| at.parse(parse_address));
    fields.set(&mut upstream.hosts, "hosts", |at| Some(at.list(|host| host.parse(parse_host))));
    fields.set(&mut upstream.breaker, "breaker", At::text);
    fields.set(&mut upstream.flags, "flags", |at| Some(flags(at)));
    upstream.settings = defaults.overlay(&mut fields).settings;
    fields.deny_unknown();
    upstream
}

/// A URL here is a common slip, and must not be repeated with its credentials.
pub fn parse_host(text: &str) -> Result<super::HostPattern, String> {
    if text.contains(['/', '@']) { Err("expected a host such as api.example, not a URL".into()) } else { text.parse() }
}

fn flags(at: &At<'_>) -> BTreeMap<String, String> {
    let present = at.entries().into_iter().filter(|(_, other)| !other.is_absent());
    present.filter_map(|(flag, other)| Some((flag.to_owned(), other.text()?))).collect()
}

fn metrics(mut fields: Fields<'_>) -> Metrics {
    let mut metrics = Metrics::default();
    fields.set_or_off(&mut metrics.listen, "listen", |at| at.parse(parse_address));
    fields.set(&mut metrics.otlp, "otlp", |at| {
        let mut fields = at.fields();
        let endpoint = fields.read("endpoint", |at| at.parse(parse_http_url));
        let interval = fields.read("interval", At::positive_duration);
        fields.deny_unknown();
        Some(Otlp { endpoint, interval })
    });
    fields.set(&mut metrics.router_names, "router_names", router_names);
    fields.deny_unknown();
    metrics
}

fn router_names(at: &At<'_>) -> Option<RouterNames> {
    if !at.is_map() {
        return at.switch().map(|both| RouterNames { prometheus: both, otlp: both });
    }
    let (mut names, mut fields) = (RouterNames::default(), at.fields());
    fields.set(&mut names.prometheus, "prometheus", At::switch);
    fields.set(&mut names.otlp, "otlp", At::switch);
    fields.deny_unknown();
    Some(names)
}
