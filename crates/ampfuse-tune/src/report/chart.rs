//! Error rate, latency and the breakers' state over one axis of time.
//!
//! The plots are SVG that stretches to any width. All text is HTML around them, so it keeps its size on a phone.

use std::fmt::{self, Display, Formatter};

use crate::call::{MILLISECOND, MINUTE, Micros, SECOND};
use crate::replay::{Slot, TripLog};
use crate::words::{count, moment, moment_as, percent, span};

/// A plot's size in its own units.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;
const DAY: Micros = 1440 * MINUTE;

#[derive(Debug)]
pub struct Chart<'a> {
    trip_log: &'a TripLog,
    states: Vec<(&'static str, &'a TripLog)>,
    start: Micros,
    length: Micros,
}

impl<'a> Chart<'a> {
    /// `states` are the bands to draw below `trip_log`'s plots, with their labels.
    pub fn new(trip_log: &'a TripLog, states: Vec<(&'static str, &'a TripLog)>) -> Self {
        let timeline = &trip_log.timeline;
        let slots = timeline.slots.last().map_or(1, |slot| u64::from(slot.number) + 1);
        Self { trip_log, states, start: timeline.start, length: slots * timeline.slot_width }
    }

    fn x(&self, time: Micros) -> f64 {
        WIDTH * (time.saturating_sub(self.start).min(self.length) as f64 / self.length as f64)
    }

    fn edges(&self, slot: &Slot) -> (f64, f64) {
        let start = self.trip_log.timeline.start_of(slot);
        (self.x(start), self.x(start + self.trip_log.timeline.slot_width))
    }

    /// A heading, and the start of a plot with a line at each of `marks`: heights from 0 to 1, with their labels.
    fn begin_plot(f: &mut Formatter<'_>, class: &str, heading: &str, marks: &[(f64, String)]) -> fmt::Result {
        write!(f, r#"<p class="heading">{heading}</p><div class="{class}">"#)?;
        for (height, label) in marks {
            write!(f, r#"<div class="mark" style="bottom:{:.1}%"><span>{label}</span></div>"#, 100.0 * height)?;
        }
        write!(f, r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" preserveAspectRatio="none">"#)
    }

    /// A bar for each slot, all in one path. `extent` gives its bottom and its height, from 0 to 1.
    fn bars(&self, f: &mut Formatter<'_>, class: &str, extent: impl Fn(&Slot) -> (f64, f64)) -> fmt::Result {
        write!(f, r#"<path class="{class}" d=""#)?;
        for slot in self.trip_log.timeline.slots.iter().filter(|slot| extent(slot).1 > 0.0) {
            let ((left, right), (bottom, height)) = (self.edges(slot), extent(slot));
            let (y, height) = (HEIGHT * (1.0 - bottom), (HEIGHT * height).max(1.0));
            write!(f, "M{left:.1} {y:.1}v-{height:.1}H{right:.1}V{y:.1}z")?;
        }
        f.write_str(r#""/>"#)
    }

    /// Spans of time, all in one path. Those that touch on the page are joined, which bounds its size.
    fn spans(&self, f: &mut Formatter<'_>, class: &str, spans: impl Iterator<Item = (Micros, Micros)>) -> fmt::Result {
        let mut spans: Vec<_> = spans.map(|(from, to)| (self.x(from), self.x(to).max(self.x(from) + 2.0))).collect();
        spans.dedup_by(|later, earlier| (later.0 <= earlier.1).then(|| earlier.1 = earlier.1.max(later.1)).is_some());
        write!(f, r#"<path class="{class}" d=""#)?;
        spans.iter().try_for_each(|(left, right)| write!(f, "M{left:.1} 0V{HEIGHT}H{right:.1}V0z"))?;
        f.write_str(r#""/>"#)
    }

    fn errors(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let has_refusals = self.trip_log.timeline.slots.iter().any(|slot| slot.refused > 0);
        let refusals = if has_refusals { key("refused", "refused in the log, outcome unknown") } else { String::new() };
        let heading = format!("Error rate {} {refusals} {}", key("errors", "bad calls"), key("incident", "incident"));
        Self::begin_plot(f, "plot", &heading, &[0.0, 0.5, 1.0].map(|share| (share, format!("{}%", share * 100.0))))?;
        self.spans(f, "incident", self.trip_log.incidents.iter().map(|incident| (incident.start, incident.end)))?;
        self.bars(f, "refused", Slot::shares)?;
        self.bars(f, "errors", |slot| (0.0, slot.shares().0))?;
        self.hints(f)?;
        f.write_str("</svg></div>")
    }

    /// On a logarithmic scale, since a slowdown is a hundred times the usual.
    fn latency(&self, f: &mut Formatter<'_>, slowest: Micros) -> fmt::Result {
        let slots = self.trip_log.timeline.slots.iter().filter(|slot| slot.calls > 0);
        let quickest = slots.map(Slot::mean_time).min().unwrap_or(0);
        let high = slowest.max(MILLISECOND).ilog10() + 1;
        let low = (quickest / 2).max(100).ilog10().max(high.saturating_sub(5));
        let height = |time: Micros| ((time.max(1) as f64).log10() - f64::from(low)) / f64::from(high - low);
        let marks: Vec<_> =
            (low..=high).map(|power| Micros::pow(10, power)).map(|time| (height(time), span(time))).collect();
        Self::begin_plot(f, "plot", &format!("Latency {} {}", key("mean", "mean"), key("slowest", "slowest")), &marks)?;
        self.bars(f, "slowest", |slot| (0.0, height(slot.slowest.into())))?;
        self.bars(f, "mean", |slot| (0.0, height(slot.mean_time())))?;
        self.hints(f)?;
        f.write_str("</svg></div>")
    }

    fn state(&self, f: &mut Formatter<'_>, label: &str, trip_log: &TripLog) -> fmt::Result {
        let throttled = if trip_log.throttles.is_empty() { String::new() } else { key("throttled", "throttled") };
        let heading = format!("{label} {} {throttled} {}", key("closed", "closed"), key("open", "open or half-open"));
        Self::begin_plot(f, "band", &heading, &[])?;
        self.spans(f, "closed", [(0, Micros::MAX)].into_iter())?;
        self.spans(f, "throttled", trip_log.throttles.iter().copied())?;
        let periods = trip_log.periods.iter().map(|period| (period.opened, period.closed.unwrap_or(Micros::MAX)));
        self.spans(f, "open", periods)?;
        f.write_str("</svg></div>")
    }

    fn axis(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let seconds = [1, 2, 5, 15, 30].map(|count| count * SECOND);
        let minutes = [1, 2, 5, 15, 30, 60, 180, 360, 720].map(|count| count * MINUTE);
        let step = seconds.into_iter().chain(minutes).find(|step| self.length / step < 8);
        let step = step.unwrap_or((self.length / (7 * DAY) + 1) * DAY);
        let layout = match step {
            ..MINUTE => "%T",
            DAY.. => "%F",
            _ if self.length > DAY / 2 => "%b %-d %R",
            _ => "%R",
        };
        f.write_str(r#"<div class="axis">"#)?;
        for time in (self.start.div_ceil(step)..=(self.start + self.length) / step).map(|number| number * step) {
            write!(f, r#"<span style="left:{:.2}%">{}</span>"#, 100.0 * self.x(time) / WIDTH, moment_as(layout, time))?;
        }
        f.write_str("</div>")
    }

    /// A column over each slot, whose title the browser shows on hover.
    fn hints(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.trip_log.timeline.slots.iter().try_for_each(|slot| {
            let ((left, right), time) = (self.edges(slot), moment(self.trip_log.timeline.start_of(slot)));
            write!(f, r#"<rect x="{left:.1}" width="{:.1}" height="{HEIGHT}"><title>{time}"#, right - left)?;
            if slot.calls > 0 {
                let (bad, calls, share) = (count(slot.bad), count(slot.calls), slot.bad as f64 / slot.calls as f64);
                write!(f, "\n{bad} of {calls} bad ({})", percent(share))?;
                write!(f, "\nmean {}, slowest {}", span(slot.mean_time()), span(slot.slowest.into()))?;
            }
            if slot.refused > 0 {
                write!(f, "\n{} refused in the log", count(slot.refused))?;
            }
            f.write_str("</title></rect>")
        })
    }
}

/// An entry of a legend, in the colour of `class`.
fn key(class: &str, label: &str) -> String {
    format!(r#"<span><i class="{class}"></i>{label}</span>"#)
}

impl Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(r#"<div class="chart" role="img" aria-label="Error rate, latency and state over time">"#)?;
        self.errors(f)?;
        if let Some(slowest @ 1..) = self.trip_log.timeline.slots.iter().map(|slot| slot.slowest).max() {
            self.latency(f, slowest.into())?;
        }
        self.states.iter().try_for_each(|(label, trip_log)| self.state(f, label, trip_log))?;
        self.axis(f)?;
        f.write_str("</div>")
    }
}
