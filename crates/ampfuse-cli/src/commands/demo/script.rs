//! What happens in the demo, and what it says. Every figure is read from the breakers.

use std::io::{self, Write};
use std::time::Duration;

use ampfuse::{Breaker, Snapshot};
use anstyle::{AnsiColor, Style};
use anyhow::Context;
use tokio::time::sleep;

use super::shop::{Fault, Service, Shop};
use crate::serve::Serving;

const BOLD: Style = Style::new().bold();
const SCENE: Style = AnsiColor::Cyan.on_default().bold();

pub async fn play(shop: &Shop, serving: &Serving) -> anyhow::Result<()> {
    let breaker = |name| {
        let entry = serving.sidecar.breakers.get(name).with_context(|| format!("the demo has no breaker {name:?}"))?;
        anyhow::Ok(entry.breaker.clone())
    };
    welcome(serving)?;
    loop {
        scene("All is well.", "Each breaker is closed, so every call passes.")?;
        pause(5).await;
        outage(&shop.payments, &breaker("payments")?).await?;
        overload(&shop.shipping, &breaker("shipping")?).await?;
        failover(&shop.east, &breaker("assistant@west")?).await?;
        slowdown(&shop.search, &breaker("search")?).await?;
        scene("That was the whole story.", "It now starts over. Try a force or a drill from the dashboard.")?;
    }
}

fn welcome(Serving { proxy, admin, .. }: &Serving) -> anyhow::Result<()> {
    let admin = admin.context("the demo has no admin listener")?;
    Ok(writeln!(
        anstream::stdout(),
        "A made-up shop calls four upstreams through ampfuse: payments, shipping, assistant and search.\n\
         In the next minute and a half, each of them has a different kind of trouble.\n\n  \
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
    let (before, after) = inject(service, Fault::Down, 12, breaker).await;
    let (_, failed, refused) = calls_between(&before, &after);
    let result = format!(
        "{failed} calls failed on it, and {refused} were refused without waiting or adding to its load.\n  \
         The next probes will find it well, and close the breaker."
    );
    scene("payments is back.", &result)?;
    pause(6).await;
    Ok(())
}

async fn overload(service: &Service, breaker: &Breaker) -> io::Result<()> {
    scene(
        "Overload: shipping can serve only 30 of its 100 calls a second.",
        "Opening would lose those 30 as well. Its breaker will stay closed, and throttle.",
    )?;
    let (before, after) = inject(service, Fault::Capacity(30), 15, breaker).await;
    let (served, failed, refused) = calls_between(&before, &after);
    let throttle =
        after.throttle.map(|throttle| format!("\n  At the end, its breaker said: {throttle}")).unwrap_or_default();
    let result =
        format!("{served} calls were served, {failed} failed on it, and {refused} were kept off it.{throttle}");
    scene("shipping has its capacity back.", &result)?;
    pause(6).await;
    Ok(())
}

async fn failover(east: &Service, west: &Breaker) -> io::Result<()> {
    scene(
        "Failover: the assistant's large model breaks at its east endpoint.",
        "Only that model's breaker will open there. Its calls go west, and the small model's stay east.",
    )?;
    let (before, after) = inject(east, Fault::DownFor("model=large"), 12, west).await;
    let (served, ..) = calls_between(&before, &after);
    scene("The large model is back in the east.", &format!("West served {served} calls meanwhile."))?;
    pause(6).await;
    Ok(())
}

async fn slowdown(service: &Service, breaker: &Breaker) -> io::Result<()> {
    const SLOW: Duration = Duration::from_millis(160);
    let timeout = |snapshot: &Snapshot| snapshot.timeout.unwrap_or_default();
    let usual = timeout(&breaker.snapshot());
    scene(
        &format!("Slowdown: search goes from {:?} to {SLOW:?} a call.", service.usual_latency),
        &format!("Its timeout is {usual:.0?}. A fixed one would now cut every call, but this one adapts."),
    )?;
    let (before, after) = inject(service, Fault::Latency(SLOW), 18, breaker).await;
    let (served, failed, refused) = calls_between(&before, &after);
    let (peak, calls) = (timeout(&after), served + failed + refused);
    scene(
        "search is quick again.",
        &format!("Its timeout went to {peak:.0?}, and {served} of {calls} calls were served."),
    )?;
    pause(7).await;
    writeln!(anstream::stdout(), "  The timeout is now {:.0?}.", timeout(&breaker.snapshot()))
}

/// Gives `service` a fault for a time, and returns `breaker` as it was at the start and at the end.
async fn inject(service: &Service, fault: Fault, seconds: u64, breaker: &Breaker) -> (Snapshot, Snapshot) {
    let before = breaker.snapshot();
    service.set_fault(Some(fault));
    pause(seconds).await;
    service.set_fault(None);
    (before, breaker.snapshot())
}

/// The calls that succeeded, failed and were refused.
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
