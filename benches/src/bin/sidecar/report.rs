//! The Markdown report.

use ampfuse_benches::{describe_machine, median, quantile};
use ampfuse_testkit::{Process, clean_command};
use anyhow::Result;

use crate::Options;
use crate::rig::Contender;

pub fn introduction(options: &Options) -> Result<()> {
    let version = |program: &str| {
        let output = Process::run(clean_command(program).arg("-v"));
        (output.stdout + &output.stderr).split_whitespace().nth(2).unwrap_or("?").to_owned()
    };
    println!("## Sidecar\n");
    println!("{}; HAProxy {}; {}.", describe_machine()?, version("haproxy"), version("nginx"));
    println!("Medians of {} interleaved rounds of {} s.", options.rounds, options.seconds);
    println!("A ratio is the median of each round's ratio to the first row, with the lowest and the highest.");
    Ok(())
}

/// Prints a row for each contender. The first of the two figures is the one that is compared.
pub fn table(title: &str, columns: [&str; 2], contenders: &[Contender], results: &[Vec<[f64; 2]>]) {
    println!("\n### {title}\n\n| | {} | Ratio | {} |\n|---|--:|--:|--:|", columns[0], columns[1]);
    for (row, (contender, rounds)) in contenders.iter().zip(results).enumerate() {
        let [main, other] = [0, 1].map(|column| figure(median(rounds.iter().map(|round| round[column]))));
        let ratios = || rounds.iter().zip(&results[0]).map(|(ours, first)| ours[0] / first[0]);
        let [lowest, middle, highest] = [0.0, 0.5, 1.0].map(|share| quantile(ratios(), share));
        let ratio = match (row, rounds.len()) {
            (0, _) => "1".into(),
            (_, 1) => format!("{middle:.2}"),
            _ => format!("{middle:.2} ({lowest:.2} to {highest:.2})"),
        };
        println!("| {} | {main} | {ratio} | {other} |", contender.label);
    }
}

/// Three significant digits, or a whole number.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}
