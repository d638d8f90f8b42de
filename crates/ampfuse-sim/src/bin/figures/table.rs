//! Every scenario's figures, for the engine and for the baseline, as Markdown.

use ampfuse_sim::{Limiter, Requirement, Scenario, Setup, Spread, catalogue};

const WIDE: Spread = Spread::LogNormal(0.5);
const COLUMNS: [(&str, Limiter, Spread); 4] = [
    ("±10%: ampfuse", Limiter::Adaptive, Spread::Narrow),
    ("±10%: AIMD", Limiter::Aimd, Spread::Narrow),
    ("Log-normal: ampfuse", Limiter::Adaptive, WIDE),
    ("Log-normal: AIMD", Limiter::Aimd, WIDE),
];

pub fn results(seeds: u64) -> String {
    let titles = COLUMNS.map(|(title, ..)| title).join(" | ");
    let mut table =
        format!("Each cell is the median of {seeds} seeds, and in brackets the worst. Bold misses the goal.\n\n");
    table += &format!("| Scenario | Figure | Goal | {titles} |\n|---|---|---|{}\n", "--:|".repeat(COLUMNS.len()));
    for scenario in catalogue::all() {
        let columns =
            COLUMNS.map(|(_, limiter, spread)| column(&scenario, Setup { limiter, spread, ..Setup::default() }, seeds));
        for (row, requirement) in scenario.requirements.iter().enumerate() {
            let title = if row == 0 { format!("{}: {}", scenario.name, scenario.story) } else { String::new() };
            let cells = columns.each_ref().map(|column| &*column[row]).join(" | ");
            table += &format!("| {title} | {requirement} | {} | {cells} |\n", requirement.bound());
        }
    }
    table
}

/// A cell for each of the scenario's requirements.
fn column(scenario: &Scenario, setup: Setup, seeds: u64) -> Vec<String> {
    let mut figures = vec![Vec::new(); scenario.requirements.len()];
    for seed in 0..seeds {
        let record = scenario.run(Setup { seed, ..setup.clone() });
        for (figures, requirement) in figures.iter_mut().zip(&scenario.requirements) {
            figures.push(requirement.figure(&record));
        }
    }
    scenario.requirements.iter().zip(figures).map(|(requirement, figures)| cell(requirement, figures)).collect()
}

fn cell(requirement: &Requirement, mut figures: Vec<f64>) -> String {
    figures.sort_by(f64::total_cmp);
    let worst = if requirement.wants_more() { 0 } else { figures.len() - 1 };
    let [median, worst] = [figures[figures.len() / 2], figures[worst]].map(|figure| {
        let shown = match figure {
            f64::INFINITY => "never".into(),
            _ if figure >= 100.0 || figure.fract() == 0.0 => format!("{figure:.0}"),
            _ => format!("{figure:.1}"),
        };
        if requirement.allows(figure) { shown } else { format!("**{shown}**") }
    });
    format!("{median} ({worst})")
}
