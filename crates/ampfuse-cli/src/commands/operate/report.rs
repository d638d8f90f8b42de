//! Breakers as text for a terminal. The stream that prints it takes the colours out where they are not wanted.

use std::time::Duration;

use ampfuse_config::printable;
use anstyle::{AnsiColor, Style};
use jiff::Timestamp;

use crate::api::{BreakerView, Calls, Condition, DrillView, Fleet, LimitChangeView, Millis, ThrottleView, Traffic};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
/// An upstream may have 1,000 parts, so the table of all upstreams has only the worst of its endpoints and parts.
const MAX_MEMBERS: usize = 8;
const HEADINGS: [&str; 8] = ["BREAKER", "STATE", "CALLS/S", "FAILED", "REFUSED/S", "MEAN", "IN FLIGHT", "TIMEOUT"];
const DISCONNECTED: &str = "\n\nThis node cannot reach Redis, so it decides alone. \
    A force, release or reset reaches the other nodes only when Redis is back.";

/// A table of every upstream with its endpoints and parts, worst first. Each that needs attention is explained below
/// it.
pub fn overview(breakers: &[BreakerView]) -> String {
    if breakers.is_empty() {
        return "There are no breakers yet. An unlisted host gets one at its first call.".into();
    }
    // The API lists each upstream just before its endpoints and parts, and those worst first.
    let mut groups: Vec<_> = breakers.chunk_by(|_, next| next.parent.is_some()).collect();
    groups.sort_by_key(|group| (group.iter().map(BreakerView::rank).min(), group[0].rank()));
    let shown: Vec<_> = groups.iter().flat_map(|group| group.iter().take(1 + MAX_MEMBERS)).collect();
    let more = groups.iter().filter(|group| group.len() > 1 + MAX_MEMBERS).map(|group| {
        let (name, count) = (printable(&group[0].name), group.len() - 1 - MAX_MEMBERS);
        format!("{name} has {count} more endpoints and parts, none of them worse. `ampfuse status {name}` lists them.")
    });
    let has_inherited_force = |it: &BreakerView| it.forced.as_ref().is_some_and(|force| force.inherited.is_some());
    // A part that is merely failing gets no explanation: in an outage all of them are, and the table has the figures.
    let only_fails = |it: &BreakerView| it.part.is_some() && it.rank().0 == Condition::Failing && it.drill.is_none();
    let troubled =
        shown.iter().copied().filter(|it| it.needs_attention() && !has_inherited_force(it) && !only_fails(it));
    let paragraphs: Vec<_> = [table(&shown)].into_iter().chain(troubled.map(explanation)).chain(more).collect();
    paragraphs.join("\n\n") + fleet_warning(breakers)
}

fn table(breakers: &[&BreakerView]) -> String {
    let rows: Vec<_> = breakers.iter().copied().map(cells).collect();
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
    lines.extend(rows.iter().zip(breakers).map(|(row, of)| line(row.each_ref().map(String::as_str), colour(of))));
    lines.join("\n")
}

fn cells(breaker: &BreakerView) -> [String; HEADINGS.len()] {
    let Traffic { seconds, success, failed, refused, mean_ms, .. } = breaker.recent;
    let per_second = |count: u64| format!("{:.1}", count as f64 / f64::from(seconds.max(1)));
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    [
        format!("{}{}", if breaker.parent.is_some() { "  " } else { "" }, printable(&breaker.name)),
        state(breaker) + if breaker.drill.is_some() { " (drill)" } else { "" },
        per_second(success + failed),
        or_dash((success + failed > 0).then(|| format!("{:.0}%", failed as f64 * 100.0 / (success + failed) as f64))),
        per_second(refused),
        or_dash(mean_ms.map(|Millis(mean)| format!("{mean:.1?}"))),
        in_flight(breaker),
        timeout(breaker),
    ]
}

/// All that is known of one breaker, and a table of those among `all` that are its endpoints and parts.
pub fn details(breaker: &BreakerView, all: &[BreakerView]) -> String {
    let Calls { success, failure, timeout: timeouts, ignored, refused } = breaker.calls;
    let Traffic { seconds, success: served, failed, refused: turned_away, mean_ms, .. } = breaker.recent;
    let mean = mean_ms.map(|Millis(mean)| format!(", {mean:.1?} on average")).unwrap_or_default();
    let change = |change: &Option<LimitChangeView>| change.as_ref().map(|it| it.message.clone());
    let trip =
        breaker.last_trip.as_ref().map(|trip| format!("{} ago ({}). {}", since(trip.at), trip.rule, trip.message));
    let facts = [
        ("Drill", breaker.drill.as_ref().map(drill)),
        ("Avoided", avoided(breaker)),
        ("Throttle", breaker.throttle.as_ref().map(throttle)),
        ("Last trip", trip),
        ("Upstreams", (!breaker.upstreams.is_empty()).then(|| breaker.upstreams.join(", "))),
        ("Lately", Some(format!("{served} succeeded, {failed} failed, {turned_away} refused in {seconds}s{mean}"))),
        (
            "In all",
            Some(format!(
                "{success} succeeded, {failure} failed, {timeouts} timed out, {ignored} ignored, {refused} refused"
            )),
        ),
        ("In flight", Some(in_flight(breaker))),
        ("", change(&breaker.last_concurrency_change)),
        ("Timeout", Some(timeout(breaker))),
        ("", change(&breaker.last_timeout_change)),
        ("Fleet", breaker.fleet.as_ref().map(fleet)),
    ];
    let lines = facts
        .into_iter()
        .filter_map(|(label, fact)| Some(format!("\n  {DIM}{label:<10}{DIM:#} {}", printable(&fact?))));
    let members: Vec<_> = all.iter().filter(|member| member.parent.as_ref() == Some(&breaker.name)).collect();
    let members = if members.is_empty() { String::new() } else { format!("\n\n{}", table(&members)) };
    headline(breaker) + &lines.collect::<String>() + &members + fleet_warning([breaker])
}

/// What a force, a release or a reset has left.
pub fn after_change(breaker: &BreakerView) -> String {
    explanation(breaker) + fleet_warning([breaker])
}

fn fleet_warning<'a>(breakers: impl IntoIterator<Item = &'a BreakerView>) -> &'static str {
    let mut fleets = breakers.into_iter().filter_map(|breaker| breaker.fleet.as_ref());
    if fleets.any(|fleet| fleet.connected == Some(false)) { DISCONNECTED } else { "" }
}

/// Its state, and why it is in it.
fn explanation(breaker: &BreakerView) -> String {
    let is_tripped = breaker.forced.is_none() && breaker.state != "closed";
    let shared = breaker.fleet.as_ref().filter(|fleet| fleet.opening.is_some() || fleet.forced_by.is_some());
    let trip = breaker
        .last_trip
        .as_ref()
        .filter(|_| is_tripped)
        .map(|trip| format!("It tripped {} ago. {}", since(trip.at), trip.message));
    let Traffic { seconds, success, failed, refused, .. } = breaker.recent;
    let lately = match breaker.condition {
        Condition::AtLimit => Some(format!("{refused} calls in {seconds}s were refused at its concurrency limit.")),
        Condition::CoolingDown => Some(format!("{refused} calls in {seconds}s were held back after a run of 429s.")),
        Condition::Ramping => Some(format!("{refused} calls in {seconds}s were refused by its ramp.")),
        Condition::Failing => Some(format!("{failed} of {} calls in {seconds}s failed.", success + failed)),
        _ => None,
    };
    [breaker.drill.as_ref().map(drill), trip, avoided(breaker), breaker.throttle.as_ref().map(throttle), lately]
        .into_iter()
        .flatten()
        .chain(shared.map(fleet))
        .fold(headline(breaker), |text, line| format!("{text}\n  {}", printable(&line)))
}

fn headline(breaker: &BreakerView) -> String {
    let rest = match (&breaker.forced, breaker.next_probe_in_ms) {
        (Some(forced), _) => {
            let lasting = forced.until.map_or("until it is released".into(), |end| format!("for {} more", until(end)));
            let above = if forced.inherited.is_some() { ", by a force above it," } else { "" };
            format!("{above} {lasting}: \"{}\"", printable(&forced.reason))
        }
        (None, Some(wait)) => format!(", and the next probe is in {}", rounded(Duration::from_millis(wait))),
        (None, None) => String::new(),
    };
    let colour = colour(breaker);
    format!("{BOLD}{}{BOLD:#} is {colour}{}{colour:#}{rest}.", printable(&breaker.name), state(breaker))
}

fn avoided(breaker: &BreakerView) -> Option<String> {
    let why = breaker.avoided.as_ref().filter(|_| breaker.state == "closed")?;
    Some(format!("It is {why}, so other endpoints get most calls."))
}

fn throttle(throttle: &ThrottleView) -> String {
    format!("It has throttled for {}. {}", since(throttle.since), throttle.message)
}

fn drill(drill: &DrillView) -> String {
    let reason = drill.reason.as_ref().map(|reason| format!(": \"{reason}\"")).unwrap_or_default();
    format!("It is in a drill for {} more{reason}. {}", until(drill.until), drill.message)
}

fn fleet(fleet: &Fleet) -> String {
    let by = fleet.opened_by.as_ref().map(|node| format!(", caused by {node}")).unwrap_or_default();
    let opening = fleet.opening.as_deref().map(|scope| match scope {
        "fleet" => format!("It is open on every node{by}. "),
        _ => "It is open only on this node. ".into(),
    });
    let forced = fleet.forced_by.as_ref().map(|node| format!("It was forced on {node}. "));
    let nodes = format!("This node is {}. Active nodes: {}.", fleet.node, fleet.active_nodes);
    [opening, forced, Some(nodes)].into_iter().flatten().collect()
}

fn state(breaker: &BreakerView) -> String {
    let forced = if breaker.forced.is_some() { "forced " } else { "" };
    let observing = if breaker.mode == "observe" { " (observing)" } else { "" };
    let state = match breaker.condition {
        _ if breaker.forced.is_some() => &breaker.state,
        Condition::Throttled => "throttled",
        Condition::AtLimit => "at its limit",
        Condition::CoolingDown => "waiting for a quota",
        _ if avoided(breaker).is_some() => "closed but avoided",
        _ => &breaker.state,
    };
    format!("{forced}{}{observing}", printable(state).replace('_', "-"))
}

fn colour(breaker: &BreakerView) -> Style {
    match breaker.state.as_str() {
        "open" if breaker.mode != "observe" => AnsiColor::Red,
        "closed" if !breaker.needs_attention() => AnsiColor::Green,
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

fn until(moment: Timestamp) -> String {
    rounded(moment.duration_since(Timestamp::now()).try_into().unwrap_or_default())
}

fn rounded(duration: Duration) -> String {
    ampfuse_config::duration::format(Duration::from_secs(duration.as_secs_f64().round() as u64))
}
