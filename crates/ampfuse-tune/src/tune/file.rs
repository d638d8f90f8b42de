//! The tuned policies as a native file, with each choice explained.

use std::collections::{HashMap, HashSet};

use ampfuse::{Auto, Policy, Trip};
use ampfuse_config::{Comments, Config, HostPattern, Unlisted, Upstream, to_yaml};
use serde_json::{Value, json};

use super::edit::{Changes, edit};
use super::{Goal, Original, Plan};
use crate::inheritance::RouteKeys;
use crate::input::InputSummary;
use crate::replay::LIMIT_OF_METHOD;
use crate::words::plural;

const REWRITTEN: &str = "The file could not be edited in place, so it is printed afresh, without its comments.";
const UNADDRESSED: &str = "\nGive it a url or hosts: the log does not say where it is.";
const LEFT_UNLISTED: &str = "\nThe host stays under `unlisted`. To call it under this policy, give it hosts.";

/// `original` with the changes, or a new file if there is none. The second value is a note for the user.
pub fn file(
    config: &Config,
    original: Option<&Original>,
    plans: &[Plan],
    input: &InputSummary,
    goal: Goal,
) -> (String, Option<String>) {
    let route_keys = original.map(Original::route_keys).unwrap_or_default();
    let (tuned, comments) = with_plans(config, &route_keys, plans, input, goal);
    let Some(original) = original else { return (to_yaml(&tuned, &comments), None) };

    let mut changes = Changes::new();
    for (name, upstream) in &tuned.upstreams {
        if !config.upstreams.contains_key(name) {
            let hosts: Vec<_> = upstream.hosts.iter().map(ToString::to_string).collect();
            changes.insert(name.clone(), if hosts.is_empty() { json!({}) } else { json!({"hosts": hosts}) });
        }
    }
    // Every key that was changed has a comment.
    for (name, key) in comments.keys.keys().filter(|(_, key)| !key.is_empty()) {
        changes.entry(name).or_insert(json!({}))[key] = policy_key(&tuned.upstreams[name].settings.policy, key);
    }
    let effective = |name: &str, key: &str| {
        Some(policy_key(&tuned.upstreams.get(name)?.settings.policy, key)).filter(|value| !value.is_null())
    };
    match edit(&original.text, changes, &comments, effective) {
        Some(edited) => (edited, None),
        None => (to_yaml(&tuned, &comments), Some(REWRITTEN.into())),
    }
}

/// One key of a policy, in the shortest form that a file may have.
pub fn policy_key(policy: &Policy, key: &str) -> Value {
    let mut value = json!(policy)[key].take();
    if key == "trip" && *policy.trip() == Trip::auto(Auto::default()) {
        value = "auto".into();
    } else if key == "trip" && policy.trip().get_auto() == Some(Auto::default()) {
        value["auto"] = json!({});
    }
    value
}

fn with_plans(
    config: &Config,
    route_keys: &RouteKeys,
    plans: &[Plan],
    input: &InputSummary,
    goal: Goal,
) -> (Config, Comments) {
    let mut config = config.clone();
    let header = format!(
        "Written by `ampfuse tune` from {}.\nA cost is the bad calls let through, plus {} for each good call refused or cut.\n{}",
        plural(input.calls, "call"),
        goal.weight,
        LIMIT_OF_METHOD.replace(": ", ":\n"),
    );
    let mut comments = Comments { header, ..Comments::default() };
    let mut hosts: HashSet<_> = config.upstreams.values().flat_map(|upstream| upstream.hosts.clone()).collect();
    let mut advice = HashMap::new();
    for (plan, name) in plans.iter().flat_map(|plan| plan.after.upstreams.iter().map(move |(name, _)| (plan, name))) {
        let host = as_host(name);
        if config.upstreams.contains_key(name) || (host.is_some() && plan.after.policy == plan.before.policy) {
            continue;
        }
        let mut upstream = Upstream::new(name, config.defaults.clone());
        match host {
            // Listing the host would let through what the file denies, or guard what it only forwards.
            Some(_) if config.unlisted != Unlisted::Guard => drop(advice.insert(name, LEFT_UNLISTED)),
            Some(host) if hosts.insert(host.clone()) => upstream.hosts.push(host),
            _ => drop(advice.insert(name, UNADDRESSED)),
        }
        config.upstreams.insert(name.clone(), upstream);
    }

    // Upstreams that share a breaker must agree, whether the log has them or not.
    let plans: HashMap<_, _> = plans.iter().map(|plan| (&plan.after.breaker, plan)).collect();
    for (name, upstream) in &mut config.upstreams {
        let mut comment = |key: &str, text| comments.keys.insert((name.clone(), key.into()), text);
        let Some(plan) = plans.get(&upstream.breaker) else {
            comment("", "The logs have no calls to it, so its policy is kept.".into());
            continue;
        };
        for route in &mut upstream.routes {
            let inherited = route_keys.inherited(name, &plan.before.policy, route);
            route.settings.policy = inherited.apply(&route.settings.policy, &plan.after.policy);
        }
        upstream.settings.policy = plan.after.policy.clone();
        comment("", plan.findings.join("\n") + advice.get(name).copied().unwrap_or_default());
        for reason in &plan.reasons {
            comment(reason.key, reason.text.clone());
        }
    }
    (config, comments)
}

/// A name such as `api.example` or `search:8080` is an address too.
fn as_host(name: &str) -> Option<HostPattern> {
    name.parse().ok().filter(|_| name.contains(['.', ':']) && !name.contains('*'))
}
