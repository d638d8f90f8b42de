//! Breakers as text for a terminal. The stream that prints it takes the colours out where they are not wanted.

use std::cmp::Reverse;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;

use crate::admin::units::Millis;
use crate::admin::view::{BreakerView, Calls, Fleet, LimitChangeView, Traffic};
use crate::text::printable;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const HEADINGS: [&str; 8] = ["BREAKER", "STATE", "CALLS/S", "FAILED", "REFUSED/S", "MEAN", "IN FLIGHT", "TIMEOUT"];

/// Every breaker, worst first, and then what there is to say of those that are not simply closed.
pub fn table(mut breakers: Vec<BreakerView>) -> String {
    if breakers.is_empty() {
        return "There are no breakers yet. An unlisted host gets one at its first call.".into();
    }
    breakers.sort_by_key(|breaker| {
        let Traffic { failed, refused, .. } = breaker.recent;
        Reverse((breaker.state != "closed", breaker.state == "open", breaker.forced.is_some(), failed + refused))
    });
    let rows: Vec<_> = breakers.iter().map(cells).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(HEADINGS[column].len(), usize::max);
    let widths: [_; HEADINGS.len()] = std::array::from_fn(width);
    let line = |cells: [&str; HEADINGS.len()], colour: Style| {
        let padded = cells.into_iter().zip(widths).enumerate().map(|(column, (cell, width))| match column {
            0 => format!("{cell:<width$}"),
            1 => format!("{colour}{cell:<width$}{colour:#}"),
            _ => format!("{cell:>width$}"),
        });
        padded.collect::<Vec<_>>().join("  ")
    };
    let mut lines = vec![format!("{DIM}{}{DIM:#}", line(HEADINGS, Style::new()))];
    lines.extend(rows.iter().zip(&breakers).map(|(row, of)| line(row.each_ref().map(String::as_str), colour(of))));
    let troubled = breakers.iter().filter(|breaker| breaker.state != "closed" || breaker.forced.is_some());
    lines.extend(troubled.map(|breaker| format!("\n{}", explanation(breaker))));
    lines.join("\n")
}

fn cells(breaker: &BreakerView) -> [String; HEADINGS.len()] {
    let Traffic { seconds, success, failed, refused, mean_ms, .. } = breaker.recent;
    let per_second = |count: u64| format!("{:.1}", count as f64 / f64::from(seconds.max(1)));
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    [
        printable(&breaker.name),
        state(breaker),
        per_second(success + failed),
        or_dash((success + failed > 0).then(|| format!("{:.0}%", failed as f64 * 100.0 / (success + failed) as f64))),
        per_second(refused),
        or_dash(mean_ms.map(|Millis(mean)| format!("{mean:.1?}"))),
        in_flight(breaker),
        timeout(breaker),
    ]
}

/// All that is known of one breaker.
pub fn details(breaker: BreakerView) -> String {
    let Calls { success, failure, timeout: timeouts, ignored, refused } = breaker.calls;
    let Traffic { seconds, success: served, failed, refused: turned_away, mean_ms, .. } = breaker.recent;
    let mean = mean_ms.map(|Millis(mean)| format!(", {mean:.1?} on average")).unwrap_or_default();
    let change = |change: &Option<LimitChangeView>| change.as_ref().map(|it| it.message.clone());
    let trip =
        breaker.last_trip.as_ref().map(|trip| format!("{} ago ({}). {}", since(trip.at), trip.rule, trip.message));
    let facts = [
        ("Last trip", trip),
        ("Upstreams", (!breaker.upstreams.is_empty()).then(|| breaker.upstreams.join(", "))),
        ("Lately", Some(format!("{served} succeeded, {failed} failed, {turned_away} refused in {seconds}s{mean}"))),
        (
            "In all",
            Some(format!(
                "{success} succeeded, {failure} failed, {timeouts} timed out, {ignored} ignored, {refused} refused"
            )),
        ),
        ("In flight", Some(in_flight(&breaker))),
        ("", change(&breaker.last_concurrency_change)),
        ("Timeout", Some(timeout(&breaker))),
        ("", change(&breaker.last_timeout_change)),
        ("Fleet", breaker.fleet.as_ref().map(fleet)),
    ];
    let lines = facts
        .into_iter()
        .filter_map(|(label, fact)| Some(format!("\n  {DIM}{label:<10}{DIM:#} {}", printable(&fact?))));
    headline(&breaker) + &lines.collect::<String>()
}

/// Its state, and why it is in it.
pub fn explanation(breaker: &BreakerView) -> String {
    let is_tripped = breaker.forced.is_none() && breaker.state != "closed";
    let shared = breaker.fleet.as_ref().filter(|fleet| fleet.opening.is_some() || fleet.forced_by.is_some());
    let trip = breaker
        .last_trip
        .as_ref()
        .filter(|_| is_tripped)
        .map(|trip| format!("It tripped {} ago. {}", since(trip.at), trip.message));
    trip.into_iter()
        .chain(shared.map(fleet))
        .fold(headline(breaker), |text, line| format!("{text}\n  {}", printable(&line)))
}

fn headline(breaker: &BreakerView) -> String {
    let rest = match (&breaker.forced, breaker.next_probe_in_ms) {
        (Some(forced), _) => {
            let lasting = forced.until.map_or("until it is released".into(), |until| {
                format!("for {} more", rounded(until.duration_since(Timestamp::now()).try_into().unwrap_or_default()))
            });
            format!(" {lasting}: \"{}\"", printable(&forced.reason))
        }
        (None, Some(wait)) => format!(", and the next probe is in {}", rounded(Duration::from_millis(wait))),
        (None, None) => String::new(),
    };
    let colour = colour(breaker);
    format!("{BOLD}{}{BOLD:#} is {colour}{}{colour:#}{rest}.", printable(&breaker.name), state(breaker))
}

fn fleet(fleet: &Fleet) -> String {
    let by = fleet.opened_by.as_ref().map(|node| format!(", caused by {node}")).unwrap_or_default();
    let opening = fleet.opening.as_deref().map(|scope| match scope {
        "fleet" => format!("The opening is the whole fleet's{by}. "),
        _ => "The opening is this node's alone. ".into(),
    });
    let forced = fleet.forced_by.as_ref().map(|node| format!("It was forced on {node}. "));
    let nodes = format!("This node is {}. Active nodes: {}.", fleet.node, fleet.active_nodes);
    [opening, forced, Some(nodes)].into_iter().flatten().collect()
}

fn state(breaker: &BreakerView) -> String {
    let forced = if breaker.forced.is_some() { "forced " } else { "" };
    let observing = if breaker.mode == "observe" { " (observing)" } else { "" };
    format!("{forced}{}{observing}", printable(&breaker.state).replace('_', "-"))
}

fn colour(breaker: &BreakerView) -> Style {
    match breaker.state.as_str() {
        "open" => AnsiColor::Red,
        "closed" if breaker.forced.is_none() => AnsiColor::Green,
        _ => AnsiColor::Yellow,
    }
    .on_default()
}

fn in_flight(BreakerView { in_flight, concurrency_limit, .. }: &BreakerView) -> String {
    concurrency_limit.map_or(in_flight.to_string(), |limit| format!("{in_flight}/{limit}"))
}

fn timeout(breaker: &BreakerView) -> String {
    breaker.timeout_ms.map_or("off".into(), |Millis(timeout)| format!("{timeout:?}"))
}

fn since(moment: Timestamp) -> String {
    rounded(Timestamp::now().duration_since(moment).try_into().unwrap_or_default())
}

fn rounded(duration: Duration) -> String {
    crate::config::duration::format(Duration::from_secs(duration.as_secs_f64().round() as u64))
}
