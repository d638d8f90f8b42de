//! `check --rate --errors`: how often a healthy upstream's scattered errors would trip each policy.

mod odds;

use std::io::{self, Write};

use ampfuse_config::{Config, Unlisted};

pub use self::odds::Traffic;
use super::words;

/// The flags that `check` takes for it.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "chance")]
pub struct Args {
    /// Also say how often each policy would trip by chance, at N calls a second
    #[arg(long, value_name = "N", requires = "errors", value_parser = rate, allow_negative_numbers = true)]
    rate: Option<f64>,
    /// The share of those calls that fail at random, such as 2 or 0.5%
    #[arg(long, value_name = "PERCENT", requires = "rate", value_parser = percent, allow_negative_numbers = true)]
    errors: Option<f64>,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix("/s").unwrap_or(text).parse().ok();
    number.filter(|rate| *rate > 0.0 && *rate <= 1e9).ok_or("expected calls a second, above 0 and at most 1e9")
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("expected a percentage from 0 to 100")
}

/// Writes nothing unless the flags were given.
pub fn print(args: &Args, config: &Config, out: &mut impl Write) -> io::Result<()> {
    let (Some(rate), Some(percent)) = (args.rate, args.errors) else { return Ok(()) };
    let traffic = Traffic { rate, errors: percent / 100.0 };
    let listed = config.upstreams.iter().map(|(name, upstream)| (words::printable(name), &upstream.settings.policy));
    let unlisted = (config.unlisted == Unlisted::Guard).then_some(("(unlisted hosts)".into(), &config.defaults.policy));
    let rows: Vec<_> = listed.chain(unlisted).collect();
    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);

    writeln!(out, "\nTrips by chance, at {rate} calls a second of which {percent}% fail at random:")?;
    for (name, policy) in rows {
        let odds = traffic.odds(policy);
        write!(out, "  {name:width$}  {}", words::how_often(odds.seconds_between_trips()))?;
        if let Some(rule) = odds.likeliest_rule() {
            write!(out, ", most likely by trip.{}", rule.as_str())?;
        }
        writeln!(out, "{}", if odds.leaves_out_slow { " (trip.slow is not counted)" } else { "" })?;
    }
    writeln!(out, "Real errors come in bursts, which trip more often. `ampfuse replay` answers from a log.")
}
