//! The first lines of the log: what is served, and what to do next.

use ampfuse_config::{Config, Loaded, Unlisted};

use super::Serving;
use super::listeners::url_of;

pub fn log(loaded: &Loaded, serving: &Serving, workers: usize, with_hint: bool) {
    let (version, config) = (env!("CARGO_PKG_VERSION"), &loaded.config);
    tracing::info!("ampfuse {version} is listening on {}, with {}.", serving.proxy, counted(workers, "worker"));
    match &loaded.file {
        Some(file) => tracing::info!("Read {}: {}.", file.display(), summary(config)),
        None => tracing::info!("There is no ampfuse.yaml, so the defaults apply: {}.", summary(config)),
    }
    for (name, upstream) in &config.upstreams {
        upstream.listen.inspect(|address| tracing::info!("Upstream {name:?} has its own port, {address}."));
    }
    if config.intercepts() {
        tracing::info!("HTTPS is intercepted, so the sidecar reads the requests and answers of those hosts.");
    }
    if let Some(admin) = serving.admin {
        tracing::info!("The dashboard is at {}/", url_of(admin));
    }
    if let Some(metrics) = serving.metrics {
        tracing::info!("Metrics are at {}/metrics", url_of(metrics));
    }
    if let Some(arguments) = first_call(config, &url_of(serving.proxy)).filter(|_| with_hint) {
        tracing::info!("Try it: curl -i {arguments}");
    }
    loaded.notices.iter().for_each(|notice| tracing::info!("{notice}"));
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
}

pub fn summary(config: &Config) -> String {
    let treatment = match config.unlisted {
        Unlisted::Guard => "gets a breaker of its own",
        Unlisted::Forward => "is forwarded with no breaker",
        Unlisted::Deny => "is denied",
    };
    match config.upstreams.len() {
        0 => format!("every host {treatment}"),
        count => format!("{}, and any other host {treatment}", counted(count, "upstream")),
    }
}

/// curl's arguments for a call that this configuration guards.
fn first_call(config: &Config, proxy: &str) -> Option<String> {
    if let Some((name, _)) = config.upstreams.iter().find(|(_, upstream)| upstream.has_url() && !upstream.is_tcp()) {
        return Some(format!("{proxy}/{name}"));
    }
    let mut hosts = config.upstreams.values().flat_map(|upstream| &upstream.hosts).map(ToString::to_string);
    let is_all_tcp = !config.upstreams.is_empty() && config.upstreams.values().all(|upstream| upstream.is_tcp());
    let any_host = || (config.unlisted == Unlisted::Guard && !is_all_tcp).then(|| "example.com".to_owned());
    hosts.find(|host| !host.starts_with('*')).or_else(any_host).map(|host| format!("-x {proxy} http://{host}/"))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
