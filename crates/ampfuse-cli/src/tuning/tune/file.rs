//! The tuned policies as a native file, with each choice explained.

use std::collections::{HashMap, HashSet};

use super::{Goal, Plan};
use crate::config::{Comments, Config, HostPattern, Upstream, to_yaml};
use crate::tuning::input::Tally;
use crate::tuning::report::LIMIT_OF_METHOD;
use crate::tuning::words::plural;

pub fn file(config: &Config, plans: &[Plan], tally: &Tally, goal: Goal) -> String {
    let mut config = config.clone();
    let header = format!(
        "Written by `ampfuse tune` from {}.\nA cost is the bad calls let through, plus {} for each good call refused or cut.\n{}",
        plural(tally.calls, "call"),
        goal.weight,
        LIMIT_OF_METHOD.replace(": ", ":\n"),
    );
    let mut comments = Comments { header, ..Comments::default() };
    let mut hosts: HashSet<_> = config.upstreams.values().flat_map(|upstream| upstream.hosts.clone()).collect();
    let mut unaddressed = HashSet::new();
    for (name, _) in plans.iter().flat_map(|plan| &plan.after.upstreams) {
        config.upstreams.entry(name.clone()).or_insert_with(|| {
            let host = as_host(name).filter(|host| hosts.insert(host.clone()));
            unaddressed.extend(host.is_none().then_some(name));
            Upstream { hosts: host.into_iter().collect(), ..Upstream::new(name, config.defaults.clone()) }
        });
    }

    // Upstreams that share a breaker must agree, whether the log has them or not.
    let plans: HashMap<_, _> = plans.iter().map(|plan| (&plan.after.breaker, plan)).collect();
    for (name, upstream) in &mut config.upstreams {
        let mut comment = |key: &str, text| comments.keys.insert((name.clone(), key.into()), text);
        let Some(plan) = plans.get(&upstream.breaker) else {
            comment("", "The logs have no calls to it, so its policy is kept.".into());
            continue;
        };
        upstream.settings.policy = plan.after.policy.clone();
        let advice =
            if unaddressed.contains(name) { "\nGive it a url or hosts: the log does not say where it is." } else { "" };
        comment("", plan.findings.join("\n") + advice);
        for reason in &plan.reasons {
            comment(reason.key, reason.text.clone());
        }
    }
    to_yaml(&config, &comments)
}

/// A name such as `api.example` or `search:8080` is an address too.
fn as_host(name: &str) -> Option<HostPattern> {
    name.parse().ok().filter(|_| name.contains(['.', ':']) && !name.contains('*'))
}
