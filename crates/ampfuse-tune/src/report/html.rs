//! The results as one page, with no script and nothing to fetch.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};

use ampfuse_config::flow;

use super::chart::Chart;
use super::phrases::{self, Table};
use crate::input::InputSummary;
use crate::replay::{LIMIT_OF_METHOD, Replayed};
use crate::tune::{Plan, policy_key};
use crate::words::{count, span};

/// The breakers with the most trouble get a section. The overview has them all.
const MAX_SECTIONS: usize = 50;
const MAX_ROWS: usize = 200;
const KEYS_SHOWN: [&str; 5] = ["trip", "open_for", "half_open", "timeout", "concurrency"];

/// One breaker.
#[derive(Debug)]
pub struct Section<'a> {
    replayed: &'a Replayed,
    plan: Option<&'a Plan>,
}

impl<'a> Section<'a> {
    pub fn of_replay(replayed: &'a Replayed) -> Self {
        Self { replayed, plan: None }
    }

    pub fn of_plan(plan: &'a Plan) -> Self {
        Self { replayed: &plan.after, plan: Some(plan) }
    }
}

#[derive(Debug)]
pub struct Page<'a> {
    pub title: &'a str,
    pub input: &'a InputSummary,
    pub sections: Vec<Section<'a>>,
}

/// Whether a file that begins with `start` is a page that any release wrote.
pub fn is_report(start: &str) -> bool {
    start.starts_with("<!doctype html>") && start.contains(" · ampfuse</title>")
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { title, input, .. } = self;
        let (style, files) = (include_str!("style.css"), input.files.join(", "));
        write!(
            f,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title} · ampfuse</title>
<style>{style}</style>
<main>
<header><p class="brand">ampfuse</p><h1>{title} report</h1><p class="quiet">{} · {}</p></header>
"#,
            Text(&files),
            input.summary()
        )?;
        input.warning.iter().try_for_each(|text| writeln!(f, r#"<p class="note warning">{}</p>"#, Prose(text)))?;
        input.notes.iter().try_for_each(|note| writeln!(f, r#"<p class="note">{}</p>"#, Text(note)))?;
        input
            .examples
            .iter()
            .try_for_each(|example| writeln!(f, r#"<p class="note">Skipped {}</p>"#, Text(example)))?;

        let mut sections: Vec<_> = self.sections.iter().collect();
        sections
            .sort_by_cached_key(|section| Reverse(section.replayed.total().bad + section.replayed.total().good_lost()));
        if sections.len() > 1 {
            writeln!(f, "<section><h2>Overview</h2>{}</section>", overview(&sections))?;
        }
        sections.iter().take(MAX_SECTIONS).try_for_each(|section| section.fmt(f))?;
        if sections.len() > MAX_SECTIONS {
            let note = format!("Only the {MAX_SECTIONS} breakers with the most trouble have a timeline.");
            writeln!(f, r#"<p class="note">{note}</p>"#)?;
        }
        writeln!(
            f,
            "<footer><h2>Method</h2><p>The calls went through the real breaker on a simulated clock, overlapping as \
             they did in the log. A call is bad if it failed or took too long, and spared if it was bad and refused. \
             An incident is a stretch with far more bad calls than usual. Times are in UTC.</p>\
             <p>{LIMIT_OF_METHOD}</p></footer>\n</main>\n</html>"
        )
    }
}

fn overview(sections: &[&Section<'_>]) -> Table {
    let row = |Section { replayed, .. }: &&Section<'_>| {
        let (total, trip_log) = (replayed.total(), &replayed.trip_log);
        let counts =
            [total.calls, trip_log.incidents.len() as u64, trip_log.trips, total.bad_spared, total.good_refused];
        let open = if trip_log.trips == 0 { "-".into() } else { span(trip_log.time_open) };
        [phrases::title(replayed)].into_iter().chain(counts.map(count)).chain([open]).collect()
    };
    let heads = &["Breaker", "Calls", "Incidents", "Trips", "Bad spared", "Good refused", "Open for"];
    Table { heads, rows: sections.iter().map(row).collect(), omitted: 0 }
}

impl Display for Section<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { replayed, plan } = *self;
        let (title, trip_log) = (phrases::title(replayed), &replayed.trip_log);
        writeln!(f, r#"<section><h2>{}</h2><p class="quiet">{}</p>"#, Text(&title), phrases::extent(replayed))?;
        f.write_str(r#"<p class="policy">"#)?;
        KEYS_SHOWN.iter().try_for_each(|key| {
            write!(f, "<code>{key}: {}</code> ", Text(&flow(&policy_key(&replayed.policy, key))))
        })?;
        f.write_str("</p>")?;

        let former = plan.map(|plan| phrases::figures(&plan.before)).unwrap_or_default();
        f.write_str(r#"<dl class="figures">"#)?;
        for (label, figure, remark) in phrases::figures(replayed) {
            let was = former
                .iter()
                .find(|former| former.0 == label && former.1 != figure)
                .map(|former| format!("<small>{} →</small> ", former.1));
            write!(
                f,
                r#"<div><dt>{label}</dt><dd class="figure">{}<b>{figure}</b></dd><dd>{remark}</dd></div>"#,
                was.unwrap_or_default()
            )?;
        }
        f.write_str("</dl>\n")?;

        let states = match plan {
            Some(plan) => vec![("State before", &plan.before.trip_log), ("State after", trip_log)],
            None => vec![("State", trip_log)],
        };
        writeln!(f, "{}", Chart::new(trip_log, states))?;
        if let Some(plan) = plan {
            let findings = plan.findings.join(" ");
            writeln!(f, r#"<p>{}</p><div class="choices">{}</div>"#, Prose(&findings), choices(plan))?;
            phrases::costs(plan).fmt(f)?;
        }
        let tables = [
            phrases::members(replayed, MAX_ROWS),
            phrases::incidents(replayed, MAX_ROWS),
            phrases::false_alarms(replayed, MAX_ROWS),
        ];
        tables.iter().try_for_each(|table| table.fmt(f))?;
        if trip_log.is_abridged {
            writeln!(f, r#"<p class="note">{}</p>"#, phrases::ABRIDGED)?;
        }
        f.write_str("</section>\n")
    }
}

fn choices(plan: &Plan) -> Table {
    let rows = plan.reasons.iter().map(|reason| {
        let [former, new] = [&plan.before, &plan.after].map(|it| flow(&policy_key(&it.policy, reason.key)));
        vec![reason.key.into(), former, new, reason.text.clone()]
    });
    Table { heads: &["Key", "Before", "After", "Why"], rows: rows.collect(), omitted: 0 }
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        f.write_str(r#"<div class="scroll"><table><thead><tr>"#)?;
        self.heads.iter().try_for_each(|head| write!(f, "<th>{head}</th>"))?;
        f.write_str("</tr></thead><tbody>\n")?;
        for row in &self.rows {
            f.write_str("<tr>")?;
            // On a narrow screen the cells are stacked, each beside its column's name.
            let mut cells = self.heads.iter().zip(row);
            cells.try_for_each(|(head, cell)| write!(f, r#"<td data-head="{head}">{}</td>"#, Text(cell)))?;
            f.write_str("</tr>\n")?;
        }
        if self.omitted > 0 {
            write!(
                f,
                r#"<tr><td class="quiet" colspan="{}">and {} more</td></tr>"#,
                self.heads.len(),
                count(self.omitted)
            )?;
        }
        f.write_str("</tbody></table></div>\n")
    }
}

/// Text that stays text in an element. It is never put in an attribute.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
    }
}

/// Text in which backticks mark code.
struct Prose<'a>(&'a str);

impl Display for Prose<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.split('`').enumerate().try_for_each(|(place, piece)| match place % 2 {
            0 => Text(piece).fmt(f),
            _ => write!(f, "<code>{}</code>", Text(piece)),
        })
    }
}
