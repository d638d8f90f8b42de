//! Resident memory under the loads that could make it grow. Each figure comes from a process of its own.

use std::thread::sleep;
use std::time::Duration;

use ampfuse_benches::{Bulk, peak_resident_kib};
use ampfuse_testkit::{Conn, Process, Request, clean_command, together};
use anyhow::{Context, Result, ensure};

use crate::report::figure;
use crate::rig::{Contender, Rig};

const MIB: usize = 1 << 20;
const IDLE_CONNECTIONS: usize = 5000;
const CALLERS: usize = 300;
const SCRAPERS: usize = 20;
const UPSTREAMS: usize = 10_000;
/// Time for buffers to fill, or to be given back.
const SETTLE: Duration = Duration::from_secs(8);

type Load = fn(&Contender) -> Result<f64>;

pub fn run(rig: &Rig) -> Result<()> {
    let rows: [(&str, &str, Load); 6] = [
        ("KiB for an idle connection, after tiny bodies", "", |contender| idle_connection(contender, 10)),
        ("The same, after 200 KB each way", "", |contender| idle_connection(contender, 200_000)),
        ("Peak MiB, 300 uploads of 1 MiB waiting on the upstream", "", waiting_uploads),
        ("The same, with retries", "retry: {retries: 1}", waiting_uploads),
        ("Peak MiB, 300 stalled readers", "", stalled_readers),
        ("The same, with `graphql: true`", "graphql: true", stalled_readers),
    ];
    let upstream = Bulk::upstream();
    let sidecar = |keys| rig.ampfuse("ampfuse", &format!("upstreams: {{api: {{url: '{}', {keys}}}}}", upstream.url()));
    let haproxy = || rig.haproxy(&format!("server origin {}", upstream.authority()));

    println!("\n### Resident memory\n\n| | HAProxy | ampfuse |\n|---|--:|--:|");
    let [theirs, ours] = [haproxy()?, sidecar("")].map(|it| figure(it.process.resident_kib() as f64 / 1024.0));
    println!("| MiB at rest | {theirs} | {ours} |");
    for (label, keys, load) in rows {
        let theirs = if keys.is_empty() { figure(load(&haproxy()?)?) } else { String::new() };
        println!("| {label} | {theirs} | {} |", figure(load(&sidecar(keys))?));
    }

    let entries = (0..UPSTREAMS).map(|index| format!("  u{index}: {{url: '{}/{index}'}}\n", upstream.url()));
    let file = format!("upstreams:\n{}", entries.collect::<String>());
    let [before, after] = unread_scrapes(rig, &file)?.map(figure);
    println!("| Peak MiB, 10,000 upstreams | | {before} |");
    println!("| The same, with 20 scrapers that do not read | | {after} |");
    println!("| Peak MiB of `check` on 10,000 upstreams | | {} |", figure(check(rig, &file)?));
    Ok(())
}

fn peak_mib(process: &Process) -> Result<f64> {
    Ok(peak_resident_kib(process.id())? as f64 / 1024.0)
}

/// The growth for each connection that has made one call, with bodies of `bytes`, and is kept alive.
fn idle_connection(contender: &Contender, bytes: usize) -> Result<f64> {
    let call = || {
        let mut conn = Conn::open(contender.port);
        Bulk { upload: bytes, download: bytes, ..Bulk::default() }.call(&mut conn, "/api/").map(|()| conn)
    };
    // The first call brings in the code, which is not the connection's cost.
    call()?;
    sleep(SETTLE);
    let before = contender.process.resident_kib();
    let held = (0..IDLE_CONNECTIONS).map(|_| call()).collect::<Result<Vec<_>>>()?;
    sleep(SETTLE);
    ensure!(contender.process.descriptors() > held.len(), "{} did not keep the connections", contender.label);
    Ok(contender.process.resident_kib().saturating_sub(before) as f64 / held.len() as f64)
}

fn waiting_uploads(contender: &Contender) -> Result<f64> {
    let (port, bulk) = (contender.port, Bulk { upload: MIB, hold: SETTLE, download: 10 });
    together(CALLERS, |_| bulk.call(&mut Conn::open(port), "/api/")).into_iter().collect::<Result<()>>()?;
    peak_mib(&contender.process)
}

fn stalled_readers(contender: &Contender) -> Result<f64> {
    let (port, bulk) = (contender.port, Bulk { download: 64 * MIB, ..Bulk::default() });
    let stall = |_| {
        let mut conn = Conn::open(port);
        bulk.begin(&mut conn, "/api/").map(|()| conn)
    };
    let _held = together(CALLERS, stall).into_iter().collect::<Result<Vec<_>>>()?;
    sleep(SETTLE);
    peak_mib(&contender.process)
}

/// The peak before the scrapers come, and after.
fn unread_scrapes(rig: &Rig, file: &str) -> Result<[f64; 2]> {
    let sidecar = rig.sidecar(file);
    let before = peak_mib(&sidecar)?;
    let mut scrapers = [(); SCRAPERS].map(|()| Conn::open(sidecar.admin_port));
    scrapers.iter_mut().try_for_each(|conn| conn.send_request(&Request::get("/metrics")))?;
    sleep(SETTLE);
    Ok([before, peak_mib(&sidecar)?])
}

fn check(rig: &Rig, file: &str) -> Result<f64> {
    let mut command = clean_command("time");
    command.args(["--format", "%M"]).arg(&rig.options.binary).args(["check", "--config"]);
    let checked = Process::run(command.arg(rig.write("large.yaml", file)?));
    ensure!(checked.code == Some(0), "check failed: {}", checked.stderr);
    let kib: f64 = checked.stderr.lines().last().context("time printed nothing")?.parse()?;
    Ok(kib / 1024.0)
}
