//! Envoy's default access log, and Istio's, which has more fields between the same ones.

use super::fields::{Field, Fields, begins_like, without_container};
use super::{Entry, Flaw, Reading, Verdict, is_nameless, values};
use crate::config::canonical_host;
use crate::tuning::call::{Ending, Fault, MILLISECOND};

/// Its breaker, no route or cluster, a rate limit, authorization, overload, a bad request, and a failed health check.
const OWN_REFUSALS: [&str; 11] = ["UO", "NR", "NC", "RL", "RLSE", "UAEX", "OM", "DO", "DPE", "IH", "LH"];
/// No healthy host, and a connection that failed, ended or stayed silent.
const NO_ANSWER: [&str; 4] = ["UH", "UF", "UC", "UT"];

pub fn read(line: &str) -> Result<Reading<'_>, Flaw> {
    let chatter = || is_chatter(without_container(line)).then_some(Reading::Chatter);
    request(line).or_else(chatter).ok_or(Flaw::Shape("a line of Envoy's or Istio's default log"))
}

fn request(line: &str) -> Option<Reading<'_>> {
    let (date, mut fields) = Fields::after_date(line)?;
    let stamp = values::time(date).ok()?;
    fields.quoted()?;
    let (status, flags) = (values::status(fields.bare()?).ok()?, fields.bare()?);
    let duration = values::length(third_number_in_a_row(&mut fields)?, MILLISECOND);
    // The upstream's own time, X-Forwarded-For, the user agent and the request's id come first.
    fields.nth(3)?;
    let upstream = canonical_host(fields.quoted()?);

    let has = |wanted: &[&str]| flags != "-" && flags.split(',').any(|flag| wanted.contains(&flag));
    if has(&OWN_REFUSALS) || is_nameless(&upstream) {
        return Some(Reading::NoCall);
    }
    let verdict = if status == 0 && has(&["DC"]) {
        Verdict::Known(Ending::HangUp)
    } else if status >= 500 && has(&NO_ANSWER) {
        Verdict::Known(Ending::Failure(Fault::NoAnswer))
    } else {
        Verdict::Status(status)
    };
    Some(Reading::Call(Entry { stamp, duration, upstream, verdict }))
}

/// The duration follows the bytes received and sent, wherever a version puts those.
fn third_number_in_a_row(fields: &mut Fields<'_>) -> Option<f64> {
    let mut run = 0;
    fields.find_map(|field| {
        let number = if let Field::Bare(word) = field { word.parse::<u64>().ok() } else { None };
        run = if number.is_some() { run + 1 } else { 0 };
        number.filter(|_| run == 3).map(|number| number as f64)
    })
}

/// Envoy's own log, or that of Istio's agent.
fn is_chatter(line: &str) -> bool {
    (begins_like(line, "[9999-99-99 99:99:99") && line.contains("]["))
        || (begins_like(line, "9999-99-99T99:99:99") && line.contains("Z\t"))
}
