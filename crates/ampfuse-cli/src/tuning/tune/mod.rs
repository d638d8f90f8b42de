//! Chooses a policy for each breaker, by replaying its calls under many.

mod advice;
mod file;
mod profile;
mod recipe;
mod samples;
mod search;

use std::time::Duration;

use ampfuse::Policy;
use rayon::prelude::*;

pub use self::file::file;
use self::profile::Profile;
use self::recipe::Recipe;
pub use self::samples::Samples;
use super::call::{Call, Micros};
use super::replay::{Review, Run, Score};
use super::roster::Roster;
use super::words::{count, percent, plural, span};
use crate::config::duration;

/// With fewer calls outside incidents, nobody can tell what is normal.
const ENOUGH_CALM_CALLS: u64 = 200;

/// What a policy's cost is.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Goal {
    /// What a good call refused costs, where a bad call let through costs 1
    #[arg(long, value_name = "N", default_value = "1", value_parser = weight, allow_negative_numbers = true)]
    pub weight: f64,
    /// A call that takes longer is a bad one [default: the timeout, or well above the calm latency if that is less]
    #[arg(long, value_name = "DURATION", value_parser = patience)]
    slow: Option<Duration>,
}

fn weight(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|weight| (0.001..=1000.0).contains(weight)).ok_or("expected a number from 0.001 to 1000")
}

fn patience(text: &str) -> Result<Duration, String> {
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
    pub before: Review,
    pub after: Review,
    /// The scores before and after, on calls that had no part in the choice.
    pub held_out: Option<[Score; 2]>,
}

#[derive(Debug)]
pub struct Reason {
    pub key: &'static str,
    pub text: String,
}

/// Sorted by name.
pub fn plan_all(roster: &Roster<'_>, samples: &Samples, goal: Goal) -> Vec<Plan> {
    let breakers = samples.by_breaker().par_iter().enumerate();
    let mut plans: Vec<_> = breakers.map(|(place, calls)| plan(roster, place, calls, goal)).collect();
    plans.sort_by(|a, b| a.before.breaker.cmp(&b.before.breaker));
    plans
}

fn plan(roster: &Roster<'_>, place: usize, calls: &[Call], goal: Goal) -> Plan {
    let current = roster.breakers[place].policy;
    let patience = goal.slow.map_or_else(|| profile::patience(calls, current), super::call::micros);
    let whole = Profile::of(calls, patience);
    let (mut policy, mut reasons, mut held_out) = (current.clone(), Vec::new(), None);
    let mut findings = vec![describe(&whole, calls.len(), patience)];

    if whole.calm_calls < ENOUGH_CALM_CALLS {
        findings.push(format!(
            "That is too little to go on, so the policy is kept. It takes {ENOUGH_CALM_CALLS} calls outside incidents."
        ));
    } else {
        let (fitted, unseen) = whole.split(calls);
        let bench =
            Bench { current, patience, weight: goal.weight, calls: fitted, profile: Profile::of(fitted, patience) };
        let (recipe, why) = if whole.incidents.is_empty() { advice::advise(&bench) } else { search::search(&bench) };
        let proposed = recipe.apply(current);
        let scores = [current, &proposed].map(|policy| score(policy, patience, unseen).0);
        let [before, after] = scores.map(|score| score.cost(goal.weight));
        // A difference of a call or a percent is luck.
        let slack = 0.01 * before + 1.0;
        if proposed == *current {
            findings.push("No policy that was tried does clearly better, so this one is kept.".into());
        } else if after > before + slack {
            findings.push(format!(
                "The best policy found did worse on calls that it was not fitted to (cost {after:.0} against \
                 {before:.0}), so this one is kept. Try a longer log."
            ));
        } else {
            findings.push(confidence(whole.incidents.len(), bench.profile.incidents.len(), unseen.len()));
            (policy, reasons, held_out) = (proposed, why, Some(scores));
        }
    }
    let review = |policy| Review::of(roster, place, policy, patience, calls);
    let (before, after) = rayon::join(|| review(current), || review(&policy));
    Plan { weight: goal.weight, findings, reasons, before, after, held_out }
}

fn describe(profile: &Profile, calls: usize, patience: Micros) -> String {
    let (calls, incidents) = (plural(calls as u64, "call"), plural(profile.incidents.len() as u64, "incident"));
    let slow = if patience == Micros::MAX { String::new() } else { format!(" or took over {}", span(patience)) };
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
struct Bench<'a> {
    current: &'a Policy,
    patience: Micros,
    weight: f64,
    calls: &'a [Call],
    profile: Profile,
}

impl Bench<'_> {
    fn cost(&self, recipe: Recipe) -> f64 {
        score(&recipe.apply(self.current), self.patience, self.calls).0.cost(self.weight)
    }

    fn stays_closed(&self, recipe: Recipe) -> bool {
        !score(&recipe.apply(self.current), self.patience, self.calls).1
    }
}

/// Also says whether it ever tripped.
fn score(policy: &Policy, patience: Micros, calls: &[Call]) -> (Score, bool) {
    let (mut run, mut score) = (Run::new(policy, calls.first().map_or(0, |call| call.start)), Score::default());
    for call in calls {
        score.add(run.offer(call), call.is_bad(patience));
    }
    run.finish();
    (score, run.has_tripped())
}
