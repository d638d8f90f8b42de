//! With no incident to learn from: a timeout to match the latency, and the default rules if the present ones are unfit.

use ampfuse::Limit;

use super::patch::PolicyPatch;
use super::profile::Latency;
use super::{Evaluator, Reason};
use crate::call::longest_timeout;
use crate::chance::Traffic;
use crate::words::{YEAR, how_often, percent, span};

pub fn advise(evaluator: &Evaluator<'_>) -> (PolicyPatch, Vec<Reason>) {
    let current = evaluator.current;
    let is_adaptive = matches!(current.timeout(), Limit::Adaptive(_));
    let timeout = Some(evaluator.slow_after).filter(|&time| time != longest_timeout(current) && !is_adaptive);

    // The log may have caught a good day.
    let calm = evaluator.profile.traffic();
    let worse = Traffic { errors: (2.0 * calm.errors).min(calm.errors + 0.1).min(1.0), ..calm };
    let wait = worse.odds(current).seconds_between_trips();
    let fault = if current.trip().rules().is_empty() {
        Some("With no rule it would never open.".to_owned())
    } else if evaluator.trips(PolicyPatch { timeout, ..PolicyPatch::default() }) {
        Some("The former rules trip on this log, which has no incident.".to_owned())
    } else {
        let (errors, often) = (percent(worse.errors), how_often(wait));
        (wait < YEAR).then(|| format!("With {errors} of calls failing, chance would trip the former rules {often}."))
    };
    let trip = evaluator.defaults().trip.filter(|_| fault.is_some());

    let for_trip = trip
        .zip(fault)
        .map(|(rules, fault)| Reason { key: "trip", text: format!("{}\n{fault}", rules.describe(current)) });
    let for_timeout = timeout.map(|time| {
        let seen = Latency::when_calm(evaluator.calls)
            .map(|calm| format!(" 99.9% of successes took {} or less.", span(calm.p999)));
        Reason { key: "timeout", text: format!("Cuts a call after {}.{}", span(time), seen.unwrap_or_default()) }
    });
    (PolicyPatch { trip, timeout, ..PolicyPatch::default() }, for_trip.into_iter().chain(for_timeout).collect())
}
