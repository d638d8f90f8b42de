//! What happens in the demo, and what it says. Every figure is read from the breakers.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ampfuse::{Breaker, Snapshot};
use anstyle::{AnsiColor, Style};
use anyhow::Context;
use tokio::time::sleep;

use super::shop::{Service, Shop};
use crate::serve::Serving;

const BOLD: Style = Style::new().bold();
const SCENE: Style = AnsiColor::Cyan.on_default().bold();

pub async fn tell(shop: &Shop, serving: &Serving) -> anyhow::Result<()> {
    let breaker_of = |service: &Service| serving.sidecar.breakers.get(service.name).context("the demo lacks a breaker");
    let (payments, search) = (breaker_of(&shop.payments)?, breaker_of(&shop.search)?);
    welcome(serving)?;
    loop {
        scene("All is well.", "Each breaker is closed, so every call passes.")?;
        pause(5).await;
        outage(&shop.payments, &payments.breaker).await?;
        slowdown(&shop.search, &search.breaker).await?;
        scene("That was the whole story.", "It now starts over. Try forcing a breaker from the dashboard.")?;
    }
}

fn welcome(Serving { proxy, admin, .. }: &Serving) -> anyhow::Result<()> {
    let admin = admin.context("the demo has no admin listener")?;
    Ok(writeln!(
        anstream::stdout(),
        "A made-up shop calls three upstreams through ampfuse: payments, search and shipping.\n\
         In the next minute, one of them fails and another slows down.\n\n  \
         Watch it     {BOLD}http://{admin}/{BOLD:#}\n  \
         Join in      curl -i http://{proxy}/payments\n  \
         Ask why      ampfuse status --admin {admin}\n  \
         Stop         Ctrl-C"
    )?)
}

async fn outage(service: &Service, breaker: &Breaker) -> io::Result<()> {
    scene(
        "Outage: payments fails every call.",
        "Its breaker will open, and refuse calls at once. Now and then, one passes as a probe.",
    )?;
    let before = breaker.snapshot();
    service.is_down.store(true, Relaxed);
    pause(16).await;
    service.is_down.store(false, Relaxed);
    let (_, failed, refused) = calls_between(&before, &breaker.snapshot());
    let result = format!(
        "{failed} calls failed on it, and {refused} were refused without waiting or adding to its load.\n  \
         The next probes will find it well, and close the breaker."
    );
    scene("payments is back.", &result)?;
    pause(9).await;
    Ok(())
}

async fn slowdown(service: &Service, breaker: &Breaker) -> io::Result<()> {
    const SLOW_MS: u64 = 160;
    let (before, usual_ms) = (breaker.snapshot(), service.latency_ms.swap(SLOW_MS, Relaxed));
    let timeout = |snapshot: &Snapshot| snapshot.timeout.unwrap_or_default();
    scene(
        &format!("Slowdown: search goes from {usual_ms}ms to {SLOW_MS}ms a call."),
        &format!("Its timeout is {:.0?}. A fixed one would now cut every call, but this one adapts.", timeout(&before)),
    )?;
    pause(18).await;
    service.latency_ms.store(usual_ms, Relaxed);
    let after = breaker.snapshot();
    let (served, failed, refused) = calls_between(&before, &after);
    let (peak, calls) = (timeout(&after), served + failed + refused);
    scene(
        "search is quick again.",
        &format!("Its timeout went to {peak:.0?}, and {served} of {calls} calls were served."),
    )?;
    pause(7).await;
    writeln!(anstream::stdout(), "  The timeout is now {:.0?}.", timeout(&breaker.snapshot()))
}

/// Those that succeeded, failed and were refused.
fn calls_between(before: &Snapshot, after: &Snapshot) -> (u64, u64, u64) {
    let growth = |count: fn(&Snapshot) -> u64| count(after) - count(before);
    (growth(|at| at.calls.success), growth(|at| at.calls.failure + at.calls.timeout), growth(|at| at.refused.total()))
}

fn scene(title: &str, text: &str) -> io::Result<()> {
    writeln!(anstream::stdout(), "\n{SCENE}{title}{SCENE:#}\n  {text}")
}

async fn pause(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}
