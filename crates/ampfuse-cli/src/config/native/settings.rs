//! The keys that an upstream and `defaults` share.

use std::ops::RangeInclusive;

use ampfuse::{Policy, PolicyBuilder, Retry};
use http::Method;
use url::Url;

use super::{fallback, tls};
use crate::config::address::parse_url;
use crate::config::document::{At, Fields, join, typed};
use crate::config::{Graphql, Retrying, Settings, Statuses, TlsTunnel};

pub const POLICY_KEYS: [&str; 8] =
    ["trip", "open_for", "half_open", "ramp", "timeout", "concurrency", "hang_after", "mode"];

/// Settings, with the policy's keys as they were written, since each can be replaced by itself.
#[derive(Default)]
pub struct Inherited<'a> {
    pub settings: Settings,
    policy: Vec<(&'static str, At<'a>)>,
}

impl<'a> Inherited<'a> {
    /// Each key in `fields` replaces ours whole.
    pub fn overlay(&self, fields: &mut Fields<'a>) -> Self {
        let mut settings = self.settings.clone();
        let inherited = |wanted| self.policy.iter().find(|(key, _)| *key == wanted).map(|(_, at)| at.clone());
        let written = |key| Some((key, fields.get(key).or_else(|| inherited(key))?));
        let policy: Vec<_> = POLICY_KEYS.into_iter().filter_map(written).collect();
        settings.policy = read_policy(&fields.map, &policy).unwrap_or_default();
        let own_rules = policy.iter().find(|(_, at)| at.is_map() && at.key == join(&fields.map.key, "trip"));
        own_rules.into_iter().for_each(|(_, at)| warn_of_missing_rules(at, &settings));

        fields.set(&mut settings.connect_timeout, "connect_timeout", At::positive_duration);
        fields.set_or_off(&mut settings.idle_timeout, "idle_timeout", At::positive_duration);
        fields.set(&mut settings.failure_status, "failure_status", statuses);
        fields.set(&mut settings.ignore_status, "ignore_status", statuses);
        fields.set(&mut settings.failure_grpc, "failure_grpc", grpc_codes);
        fields.set_or_off(&mut settings.graphql, "graphql", graphql);
        fields.set_or_off(&mut settings.retry, "retry", retry);
        fields.set_or_off(&mut settings.fallback, "fallback", fallback::read);
        fields.set_or_off(&mut settings.proxy, "proxy", |at| at.parse(parse_proxy));
        fields.set(&mut settings.tls_tunnel, "tls_tunnel", |at| at.choice(&TlsTunnel::WORDS));
        fields.set(&mut settings.http2, "http2", At::switch);
        fields.set(&mut settings.tls, "tls", tls::read);
        Self { settings, policy }
    }
}

/// A bare `rate:` looks like a rule with its defaults, but is absent.
fn warn_of_missing_rules(trip: &At<'_>, settings: &Settings) {
    if settings.never_opens() {
        return trip
            .warn("lists no rule, so the breaker never opens; a rule with all its defaults is written rate: {}");
    }
    for (rule, at) in trip.entries() {
        if matches!(rule, "rate" | "failures") && at.node.value.is_null() {
            at.warn(format_args!("is empty, so it does not apply; for all its defaults, write {rule}: {{}}"));
        }
    }
}

fn read_policy(map: &At<'_>, entries: &[(&str, At<'_>)]) -> Option<Policy> {
    let blame = |problem: &ampfuse::Problem| {
        // The key may have come from `defaults`.
        let written = entries.iter().find_map(|(key, at)| Some(at.key.clone() + problem.key.strip_prefix(key)?));
        map.document.error(&written.unwrap_or_else(|| join(&map.key, &problem.key)), &problem.message);
    };
    typed::<PolicyBuilder>(map, entries)?.build().map_err(|error| error.problems().iter().for_each(blame)).ok()
}

fn statuses(at: &At<'_>) -> Option<Statuses> {
    Some(at.on().map_or_else(Vec::new, |at| at.list(|item| range(item, 100..=599, "a status", "500-599"))))
}

fn grpc_codes(at: &At<'_>) -> Option<Vec<u16>> {
    let ranges = at.on().map_or_else(Vec::new, |at| at.list(|item| range(item, 0..=16, "a gRPC code", "13-15")));
    Some(ranges.into_iter().flatten().collect())
}

fn range(at: &At<'_>, valid: RangeInclusive<u16>, what: &str, example: &str) -> Option<RangeInclusive<u16>> {
    let number = |text: &str| text.trim().parse().ok().filter(|number| valid.contains(number));
    let range = at.scalar().and_then(|text| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(number(first)?..=number(last)?)
    });
    range.filter(|range| !range.is_empty()).or_else(|| {
        at.expected(format_args!("{what} from {} to {}, or a range such as {example}", valid.start(), valid.end()))
    })
}

fn graphql(at: &At<'_>) -> Option<Graphql> {
    let mut graphql = Graphql::default();
    if !at.is_map() {
        return at.switch().map(|_| graphql);
    }
    let mut fields = at.fields();
    fields.set(&mut graphql.failure_codes, "failure_codes", |at| Some(at.list(At::text)));
    fields.deny_unknown();
    Some(graphql)
}

fn retry(at: &At<'_>) -> Option<Retrying> {
    if !at.is_map() {
        return at.expected("off, {intervals: [...]} or {retries: N}");
    }
    let mut fields = at.fields();
    let keys = ["intervals", "retries", "backoff", "budget"];
    let schedule: Vec<_> = keys.into_iter().filter_map(|key| Some((key, fields.get(key)?))).collect();
    let methods = fields.read("methods", |at| Some(at.list(method)));
    let statuses = fields.read("statuses", statuses);
    fields.deny_unknown();
    let schedule: Retry = typed(at, &schedule)?;
    for problem in schedule.clone().build().err().iter().flat_map(|error| error.problems()) {
        at.document.error(&problem.key.replacen("retry", &at.key, 1), &problem.message);
    }
    Some(Retrying { schedule, methods, statuses })
}

fn method(at: &At<'_>) -> Option<Method> {
    let method = at.scalar().and_then(|text| text.trim().to_ascii_uppercase().parse().ok());
    method.or_else(|| at.expected("an HTTP method such as POST"))
}

fn parse_proxy(text: &str) -> Result<Url, String> {
    let is_bare = |url: &Url| url.path() == "/" && url.query().is_none();
    Some(parse_url(text, &["http"])?).filter(is_bare).ok_or_else(|| "a proxy's URL has no path or query".into())
}
