//! The arguments of `ampfuse drill`.

use http::Method;
use serde_json::json;

use super::{Target, duration_text};

/// Make an upstream's calls fail for a time, to rehearse an outage
#[derive(Debug, clap::Args)]
#[group(id = "drill")]
#[command(after_help = "Examples:\n  ampfuse drill payments --status 503 --for 2m\n  \
    ampfuse drill search --delay 800ms --percent 20 --for 5m\n  ampfuse drill payments --stop")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Answer with this status [default: 503, unless there is only a --delay]
    #[arg(long, group = "fault", value_parser = clap::value_parser!(u16).range(400..600))]
    status: Option<u16>,
    /// Fail as if the connection had broken
    #[arg(long, group = "fault")]
    reset: bool,
    /// Never answer
    #[arg(long, group = "fault")]
    hang: bool,
    /// Make calls wait this long first
    #[arg(long, value_name = "DURATION", value_parser = duration_text)]
    delay: Option<String>,
    /// The share of calls to affect [default: 100]
    #[arg(long, value_name = "P", value_parser = percent)]
    percent: Option<f64>,
    /// When the drill ends, such as 90s or 10m
    #[arg(long = "for", value_name = "DURATION", value_parser = duration_text, required_unless_present = "stop")]
    lasting: Option<String>,
    /// Why, for whoever finds the calls failing
    #[arg(long)]
    reason: Option<String>,
    /// End the drill now
    #[arg(long, conflicts_with_all = ["fault", "delay", "percent", "lasting"])]
    stop: bool,
}

pub fn run(Args { target, status, reset, hang, delay, percent, lasting, reason, stop }: Args) -> anyhow::Result<()> {
    if stop {
        return target.change(Method::DELETE, "drill", json!({"reason": reason}));
    }
    let body = json!({
        "status": status, "reset": reset, "hang": hang, "delay": delay, "percent": percent, "for": lasting,
        "reason": reason,
    });
    target.change(Method::PUT, "drill", body)
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent.filter(|&percent| percent > 0.0 && percent <= 100.0).ok_or("expected a number above 0, and at most 100")
}
