//! Error rate, latency and the breaker's state over one axis of time, as SVG.

use std::fmt::{self, Display, Formatter};

use crate::tuning::call::{MILLISECOND, MINUTE, Micros, SECOND};
use crate::tuning::replay::{Slot, Story};
use crate::tuning::words::{count, moment, moment_as, percent, span};

const LEFT: f64 = 56.0;
const WIDTH: f64 = 880.0;
const PLOT: f64 = 84.0;
const BAND: f64 = 14.0;
/// The room for the heading above each plot and band.
const HEADING: f64 = 34.0;
const DAY: Micros = 1440 * MINUTE;

#[derive(Debug)]
pub struct Chart<'a> {
    story: &'a Story,
    states: Vec<(&'static str, &'a Story)>,
    start: Micros,
    length: Micros,
}

impl<'a> Chart<'a> {
    /// `states` are the bands to draw below `story`'s plots, with their labels.
    pub fn new(story: &'a Story, states: Vec<(&'static str, &'a Story)>) -> Self {
        let timeline = &story.timeline;
        let slots = timeline.slots.last().map_or(1, |slot| u64::from(slot.number) + 1);
        Self { story, states, start: timeline.start, length: slots * timeline.slot_width }
    }

    fn x(&self, time: Micros) -> f64 {
        LEFT + WIDTH * (time.saturating_sub(self.start).min(self.length) as f64 / self.length as f64)
    }

    fn edges(&self, slot: &Slot) -> (f64, f64) {
        let start = self.story.timeline.start_of(slot);
        (self.x(start), self.x(start + self.story.timeline.slot_width))
    }

    /// A heading, and a line at each of `marks`, which are heights from 0 to 1 with their labels.
    fn frame(&self, f: &mut Formatter<'_>, top: f64, heading: &str, marks: &[(f64, String)]) -> fmt::Result {
        write!(f, r#"<text class="heading" x="{LEFT}" y="{}">{heading}</text>"#, top - 9.0)?;
        marks.iter().try_for_each(|(height, label)| {
            let y = top + PLOT * (1.0 - height);
            write!(f, r#"<path class="grid" d="M{LEFT} {y:.1}h{WIDTH}"/>"#)?;
            write!(f, r#"<text class="mark" x="{}" y="{:.1}">{label}</text>"#, LEFT - 8.0, y + 4.0)
        })
    }

    /// A bar for each slot, all in one path.
    fn bars(&self, f: &mut Formatter<'_>, top: f64, class: &str, height: impl Fn(&Slot) -> f64) -> fmt::Result {
        write!(f, r#"<path class="{class}" d=""#)?;
        for slot in self.story.timeline.slots.iter().filter(|slot| height(slot) > 0.0) {
            let (left, right) = self.edges(slot);
            write!(f, "M{left:.1} {}v-{:.1}H{right:.1}V{}z", top + PLOT, (PLOT * height(slot)).max(1.0), top + PLOT)?;
        }
        f.write_str(r#""/>"#)
    }

    /// Spans of time, all in one path. Those that touch on the page are joined, which bounds its size.
    fn spans(
        &self,
        f: &mut Formatter<'_>,
        class: &str,
        (top, height): (f64, f64),
        spans: impl Iterator<Item = (Micros, Micros)>,
    ) -> fmt::Result {
        let mut spans: Vec<_> = spans.map(|(from, to)| (self.x(from), self.x(to).max(self.x(from) + 1.0))).collect();
        spans.dedup_by(|later, earlier| (later.0 <= earlier.1).then(|| earlier.1 = later.1).is_some());
        write!(f, r#"<path class="{class}" d=""#)?;
        spans.iter().try_for_each(|(left, right)| write!(f, "M{left:.1} {top}v{height}H{right:.1}V{top}z"))?;
        f.write_str(r#""/>"#)
    }

    fn errors(&self, f: &mut Formatter<'_>, top: f64) -> fmt::Result {
        let incidents = self.story.incidents.iter().map(|incident| (incident.start, incident.end));
        self.spans(f, "incident", (top, PLOT), incidents)?;
        let marks = [0.0, 0.5, 1.0].map(|share| (share, format!("{}%", share * 100.0)));
        self.frame(f, top, "Error rate <tspan>· bad calls in the log, with incidents shaded</tspan>", &marks)?;
        self.bars(f, top, "errors", |slot| slot.bad as f64 / slot.calls as f64)
    }

    /// On a logarithmic scale, since a slowdown is a hundred times the usual.
    fn latency(&self, f: &mut Formatter<'_>, top: f64, slowest: Micros) -> fmt::Result {
        let quickest = self.story.timeline.slots.iter().map(Slot::mean_time).min().unwrap_or(0);
        let high = slowest.max(MILLISECOND).ilog10() + 1;
        let low = (quickest / 2).max(100).ilog10().max(high.saturating_sub(5));
        let height = |time: Micros| ((time.max(1) as f64).log10() - f64::from(low)) / f64::from(high - low);
        let marks: Vec<_> =
            (low..=high).map(|power| Micros::pow(10, power)).map(|time| (height(time), span(time))).collect();
        self.frame(f, top, "Latency <tspan>· mean, and slowest in a lighter shade</tspan>", &marks)?;
        self.bars(f, top, "slowest", |slot| height(slot.slowest.into()))?;
        self.bars(f, top, "mean", |slot| height(slot.mean_time()))
    }

    fn state(&self, f: &mut Formatter<'_>, top: f64, label: &str, story: &Story) -> fmt::Result {
        let legend = r#"<tspan class="closed">■</tspan> closed <tspan class="open">■</tspan> open or half-open"#;
        self.frame(f, top, &format!("{label} <tspan>· {legend}</tspan>"), &[])?;
        write!(f, r#"<rect class="closed" x="{LEFT}" y="{top}" width="{WIDTH}" height="{BAND}" rx="2"/>"#)?;
        let episodes = story.episodes.iter().map(|episode| (episode.opened, episode.closed.unwrap_or(Micros::MAX)));
        self.spans(f, "open", (top, BAND), episodes)
    }

    fn axis(&self, f: &mut Formatter<'_>, top: f64) -> fmt::Result {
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
        for time in (self.start.div_ceil(step)..=(self.start + self.length) / step).map(|number| number * step) {
            let (x, label) = (self.x(time), moment_as(layout, time));
            write!(
                f,
                r#"<path class="tick" d="M{x:.1} {top}v5"/><text class="time" x="{x:.1}" y="{}">{label}</text>"#,
                top + 19.0
            )?;
        }
        Ok(())
    }

    /// A column over each slot, whose title the browser shows on hover.
    fn hints(&self, f: &mut Formatter<'_>, bottom: f64) -> fmt::Result {
        self.story.timeline.slots.iter().try_for_each(|slot| {
            let (left, right) = self.edges(slot);
            write!(
                f,
                r#"<rect class="hint" x="{left:.1}" y="{HEADING}" width="{:.1}" height="{}"><title>{}&#10;{} of {} bad ({})&#10;mean {}, slowest {}</title></rect>"#,
                right - left,
                bottom - HEADING,
                moment(self.story.timeline.start_of(slot)),
                count(slot.bad),
                count(slot.calls),
                percent(slot.bad as f64 / slot.calls as f64),
                span(slot.mean_time()),
                span(slot.slowest.into()),
            )
        })
    }
}

impl Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let slowest =
            self.story.timeline.slots.iter().map(|slot| Micros::from(slot.slowest)).max().filter(|time| *time > 0);
        let plots = if slowest.is_some() { 2.0 } else { 1.0 } * (HEADING + PLOT);
        let bottom = plots + self.states.len() as f64 * (HEADING + BAND);
        let (width, height) = (LEFT + WIDTH + 32.0, bottom + 28.0);
        write!(
            f,
            r#"<div class="scroll"><svg viewBox="0 0 {width} {height}" role="img" aria-label="Error rate, latency and state over time">"#
        )?;
        self.errors(f, HEADING)?;
        if let Some(slowest) = slowest {
            self.latency(f, 2.0 * HEADING + PLOT, slowest)?;
        }
        for (row, (label, story)) in self.states.iter().enumerate() {
            self.state(f, plots + row as f64 * (HEADING + BAND) + HEADING, label, story)?;
        }
        self.axis(f, bottom + 2.0)?;
        self.hints(f, bottom)?;
        f.write_str("</svg></div>")
    }
}
