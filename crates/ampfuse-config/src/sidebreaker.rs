//! Sidebreaker's `config.json`, in our terms.

use std::collections::HashMap;
use std::time::Duration;

use ampfuse::{HalfOpen, OpenFor, Policy, PolicyBuilder, Rate, Trip};

use super::budget::Budget;
use super::document::Cursor;
use super::{Config, Judge, Settings, TlsTunnel, Unlisted, Upstream};

/// Top-level keys that mark a file as sidebreaker's.
pub const KEYS: [&str; 2] = ["port", "hosts"];

#[derive(Clone, Copy)]
enum BreakType {
    Consecutive,
    Threshold,
    Rate,
}

const BREAK_TYPES: [(&str, BreakType); 3] =
    [("consecutive", BreakType::Consecutive), ("threshold", BreakType::Threshold), ("rate", BreakType::Rate)];

pub fn read_top_level(root: &Cursor<'_>) -> Config {
    let (mut config, mut fields) = (Config::default(), root.fields().ignoring_case());
    if let Some(port @ 1..) = fields.read("port", |at| at.whole(0..=u16::MAX)) {
        config.listen.set_port(port);
    }
    fields.set(&mut config.verbose, "verbose", Cursor::switch);
    fields.has("hosts");
    fields.warn_of_unknown();
    let policy = recovery().trip(Trip::consecutive(10).or(Trip::rate(Rate::percent(50.0)))).build().unwrap_or_default();
    // To sidebreaker any answer is a success.
    let defaults =
        Settings { policy, failure_status: vec![], ignore_status: vec![], judge: Judge::Head, ..Settings::default() };
    Config { unlisted: Unlisted::Forward, defaults, ..config }
}

pub fn read_hosts(root: &Cursor<'_>, config: &mut Config, budget: &mut Budget, has_command: bool) {
    let hosts = root.fields().ignoring_case().get("hosts");
    let Some(hosts) = hosts.filter(|at| budget.reserve(at.len(), 0, &at.key, at.document)) else { return };
    // Sidebreaker dials its own hosts directly, and follows the proxy variables only for the others.
    let proxy_variables = config.defaults.proxy_variables.clone().filter(|_| has_command);
    let defaults = Settings { proxy_variables, ..config.defaults.clone() };
    let mut names = HashMap::new();
    for at in hosts.list(|host| Some(host.clone())) {
        let Some(upstream) = upstream(&at, &defaults) else { continue };
        let name = upstream.breaker.clone();
        if let Some(earlier) = names.insert(upstream.hosts.clone(), name.clone()) {
            at.warn(format_args!("replaces the earlier entry for {earlier}"));
            config.upstreams.remove(&earlier);
        }
        config.upstreams.insert(name, upstream);
    }

    if config.upstreams.values().any(|upstream| upstream.settings.tls_tunnel == TlsTunnel::Lifetime) {
        root.document.notice(
            "as in sidebreaker, a TLS tunnel to a host with a timeout must end within it (tls_tunnel: lifetime). \
             For clients that keep connections alive, run `ampfuse convert`, then use url or tls_tunnel: handshake",
        );
    }
}

fn recovery() -> PolicyBuilder {
    let wait = OpenFor::between(Duration::from_millis(500), Duration::from_secs(60)).factor(1.5).jitter(0.5);
    Policy::builder().open_for(wait).half_open(HalfOpen::probes(1).successes(1))
}

fn upstream(at: &Cursor<'_>, defaults: &Settings) -> Option<Upstream> {
    let mut fields = at.fields().ignoring_case();
    let host = fields.require("host", |at| at.parse(|name| Ok((name.to_owned(), name.parse()?))));
    let break_type = fields.read("breakType", |at| at.choice(&BREAK_TYPES)).unwrap_or(BreakType::Consecutive);
    let timeout = fields.read("timeout", |at| at.whole(0..=u32::MAX)).filter(|&millis| millis > 0);
    let (threshold, rate) = (fields.get("threshold"), fields.get("rate"));
    fields.warn_of_unknown();

    let limit = match (break_type, rate) {
        (BreakType::Rate, rate) => rate.or(threshold),
        (_, rate) => {
            rate.iter().for_each(|rate| rate.warn("has no effect unless breakType is rate"));
            threshold
        }
    };
    let mut policy = recovery().trip(trip(break_type, limit.as_ref())?);
    let mut settings = defaults.clone();
    if let Some(timeout) = timeout.map(|millis| Duration::from_millis(millis.into())) {
        policy = policy.timeout(timeout);
        (settings.connect_timeout, settings.tls_tunnel) = (timeout, TlsTunnel::Lifetime);
    }
    settings.policy = policy.build().map_err(|error| limit.as_ref().unwrap_or(at).error(error)).ok()?;
    let (name, pattern) = host?;
    Some(Upstream { hosts: vec![pattern], ..Upstream::new(&name, settings) })
}

fn trip(break_type: BreakType, limit: Option<&Cursor<'_>>) -> Option<Trip> {
    if let Some(at) = limit.filter(|at| number(at) == Some(0.0)) {
        at.warn("is 0, so this breaker never opens");
        return Some(Trip::off());
    }
    let count = || limit.map_or(Some(5), |at| at.whole(0..=u32::MAX));
    Some(match break_type {
        BreakType::Consecutive => Trip::consecutive(count()?),
        BreakType::Threshold => Trip::failures(count()?, Duration::from_secs(10)),
        BreakType::Rate => Trip::rate(Rate::percent(limit.map_or(Some(50.0), percent)?).min_calls(100).last_calls(100)),
    })
}

fn number(at: &Cursor<'_>) -> Option<f64> {
    at.scalar()?.trim().parse().ok()
}

fn percent(at: &Cursor<'_>) -> Option<f64> {
    match number(at) {
        Some(percent @ 1.0..=100.0) => Some(percent),
        Some(share @ 0.0..1.0) => {
            at.error(format_args!(
                "{share} looks like a fraction; write a percent, such as {}",
                (share * 1e4).round() / 1e2
            ));
            None
        }
        _ => at.expected("a percent from 1 to 100"),
    }
}
