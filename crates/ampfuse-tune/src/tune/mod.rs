//! Chooses a policy for each breaker, by replaying its calls under many.

mod advice;
mod edit;
mod file;
mod original;
mod patch;
mod paths;
mod profile;
mod samples;
mod search;
mod yaml;

use std::time::Duration;

use ampfuse::Policy;
use ampfuse_config::duration;
use rayon::prelude::*;

pub use self::file::{file, policy_key};
pub use self::original::Original;
use self::patch::{PolicyPatch, Rules, has_slow_rule};
use self::profile::Profile;
pub use self::samples::Samples;
use super::call::{Call, LoggedOutcome, Micros};
use super::replay::{ChangeKind, Replayed, Score, Simulation};
use super::upstreams::UpstreamIndex;
use super::words::{count, percent, plural, span};

/// With fewer calls outside incidents, nobody can tell what is normal.
const ENOUGH_CALM_CALLS: u64 = 200;

/// What a policy's cost is.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Goal {
    /// What a good call refused costs, where a bad call let through costs 1
    #[arg(long, value_name = "N", default_value = "1", value_parser = weight, allow_negative_numbers = true)]
    pub weight: f64,
    /// A call that takes longer is a bad one [default: the timeout, or well above the calm latency if that is less]
    #[arg(long, value_name = "DURATION", value_parser = slow_after)]
    slow: Option<Duration>,
}

fn weight(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|weight| (0.001..=1000.0).contains(weight)).ok_or("expected a number from 0.001 to 1000")
}

fn slow_after(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
    Some(duration::parse(text)?).filter(|time| allowed.contains(time)).ok_or_else(|| "expected from 1ms to 1h".into())
}

/// What is recommended for one breaker, and why.
#[derive(Debug)]
pub struct Plan {
    /// What a good call lost costs.
    pub weight: f64,
    /// What the log showed, and what came of it.
    pub findings: Vec<String>,
    /// For each key that was chosen.
    pub reasons: Vec<Reason>,
    pub before: Replayed,
    pub after: Replayed,
    /// The scores before and after, on calls that had no part in the choice.
    pub held_out: Option<[Score; 2]>,
}

#[derive(Debug)]
pub struct Reason {
    pub key: &'static str,
    pub text: String,
}

/// Sorted by name.
pub fn plan_all(index: &UpstreamIndex<'_>, samples: &Samples, goal: Goal) -> Vec<Plan> {
    let breakers = samples.by_breaker().par_iter().enumerate();
    let mut plans: Vec<_> = breakers.map(|(id, calls)| plan(index, id, calls, goal)).collect();
    plans.sort_by(|a, b| a.before.breaker.cmp(&b.before.breaker));
    plans
}

fn plan(index: &UpstreamIndex<'_>, id: usize, calls: &[Call], goal: Goal) -> Plan {
    let current = index.breakers[id].policy;
    let slow_after = goal.slow.map_or_else(|| profile::slow_after(calls, current), super::call::micros);
    let whole = Profile::of(calls, slow_after);
    let (mut policy, mut reasons, mut held_out) = (current.clone(), Vec::new(), None);
    let refused = calls.iter().filter(|call| call.outcome == LoggedOutcome::Refused).count();
    let mut findings = vec![describe(&whole, calls.len() - refused, slow_after)];
    findings.extend(paths::advise(index, calls, &whole.incidents, slow_after));

    if whole.incidents.iter().map(|it| it.refused).sum::<u64>() > whole.incidents.iter().map(|it| it.calls).sum() {
        findings.push(
            "Most calls in its incidents were refused, so no other policy can be judged and this one is kept. \
             Tune on a log written under `mode: observe`."
                .into(),
        );
    } else if whole.calm_calls < ENOUGH_CALM_CALLS {
        findings.push(format!(
            "That is too little to go on, so the policy is kept. It takes {ENOUGH_CALM_CALLS} calls outside incidents."
        ));
    } else {
        let (fitted, unseen) = whole.split(calls);
        let evaluator = Evaluator {
            index,
            id,
            current,
            slow_after,
            weight: goal.weight,
            calls: fitted,
            profile: Profile::of(fitted, slow_after),
        };
        let (patch, why) =
            if whole.incidents.is_empty() { advice::advise(&evaluator) } else { search::search(&evaluator) };
        let proposed = patch.apply(current);
        let scores = [current, &proposed].map(|policy| evaluator.replay(policy, unseen).0);
        let [before, after] = scores.map(|score| score.cost(goal.weight));
        // A difference of a call or a percent is luck.
        let slack = 0.01 * before + 1.0;
        let has_defaults = PolicyPatch::to_defaults(&proposed) == PolicyPatch::default() && !has_slow_rule(&proposed);
        if has_defaults && after <= before + slack {
            findings.push("The defaults for trip, open_for and half_open cannot be beaten on this log.".into());
        }
        if proposed == *current {
            let kept = "No policy that was tried does clearly better, so this one is kept.";
            findings.extend((!has_defaults).then(|| kept.into()));
        } else if after > before + slack {
            findings.push(format!(
                "The best policy found did worse on calls that it was not fitted to (cost {after:.0} against \
                 {before:.0}), so this one is kept. Try a longer log."
            ));
        } else {
            findings.push(confidence(whole.incidents.len(), evaluator.profile.incidents.len(), unseen.len()));
            (policy, reasons, held_out) = (proposed, why, Some(scores));
        }
    }
    let replayed = |policy| Replayed::of(index, id, policy, slow_after, calls);
    let (before, after) = rayon::join(|| replayed(current), || replayed(&policy));
    Plan { weight: goal.weight, findings, reasons, before, after, held_out }
}

fn describe(profile: &Profile, calls: usize, slow_after: Micros) -> String {
    let (calls, incidents) = (plural(calls as u64, "call"), plural(profile.incidents.len() as u64, "incident"));
    let slow = if slow_after == Micros::MAX { String::new() } else { format!(" or took over {}", span(slow_after)) };
    let errors = percent(profile.calm_bad as f64 / profile.calm_calls.max(1) as f64);
    format!("The log has {calls} and {incidents}. Outside incidents, {errors} of calls failed{slow}.")
}

fn confidence(incidents: usize, fitted: usize, unseen: usize) -> String {
    let unseen = plural(unseen as u64, "other call");
    match incidents {
        0 => format!(
            "With no incident to learn from, this is advice from the error rate and latency, checked on {unseen}."
        ),
        1 => format!(
            "One incident is little to go on: {unseen} could only show that the policy leaves calm traffic alone."
        ),
        _ => format!(
            "The policy was fitted to {} of the incidents, and checked on the rest, among {unseen}.",
            count(fitted as u64)
        ),
    }
}

/// The calls that a choice may look at, and how it is judged.
struct Evaluator<'a> {
    index: &'a UpstreamIndex<'a>,
    /// The breaker's.
    id: usize,
    current: &'a Policy,
    slow_after: Micros,
    weight: f64,
    calls: &'a [Call],
    profile: Profile,
}

impl Evaluator<'_> {
    /// The patch that restores the defaults. It removes a `slow` rule only if that clearly raises the cost.
    fn defaults(&self) -> PolicyPatch {
        let kept = PolicyPatch::to_defaults(self.current);
        let dropped = PolicyPatch { trip: Some(Rules { drops_slow: true, ..Rules::default() }), ..kept };
        let does_harm = has_slow_rule(self.current) && self.cost(kept) > search::NEAR * self.cost(dropped) + 1.0;
        if does_harm { dropped } else { kept }
    }

    fn cost(&self, patch: PolicyPatch) -> f64 {
        self.replay(&patch.apply(self.current), self.calls).0.cost(self.weight)
    }

    fn trips(&self, patch: PolicyPatch) -> bool {
        self.replay(&patch.apply(self.current), self.calls).1
    }

    /// Also says whether it ever tripped.
    fn replay(&self, policy: &Policy, calls: &[Call]) -> (Score, bool) {
        let start = calls.first().map_or(0, |call| call.start);
        let (mut simulation, mut score) =
            (Simulation::new(&self.index.breakers[self.id], policy, start), Score::default());
        for call in calls {
            score.add(
                simulation.offer(call, self.index.destinations.get(call.destination)),
                call.is_bad(self.slow_after),
            );
        }
        simulation.finish();
        (score, simulation.take_changes().iter().any(|change| matches!(change.kind, ChangeKind::Tripped(_))))
    }
}
