//! The sidecar, its neighbours, and the cycle of things that happen to them.

use std::future::pending;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use ampfuse_testkit::{Launch, Pki, Redis, Sidecar, Signal, together};
use anyhow::{Result, bail, ensure};
use tokio::runtime::{Builder, Handle};

use crate::callers::{Callers, Kind};
use crate::ledger::{Ending, Ledger};
use crate::upstreams::{Health, Upstreams};

pub const CYCLE: Duration = Duration::from_secs(10);
const CALLERS_OF_A_KIND: usize = 4;
const TIMEOUT: Duration = Duration::from_millis(400);
const PAUSE: Duration = Duration::from_millis(80);
/// Longer than the timeout of [`Kind::Punctual`].
const FREEZE: Duration = Duration::from_millis(1200);
/// Ten times the usual connections.
const SURGE: usize = 10 * CALLERS_OF_A_KIND * Kind::CONSTANT.len();

pub struct World {
    pub sidecar: Sidecar,
    pub upstreams: Upstreams,
    pki: Arc<Pki>,
    redis: Redis,
    runtime: Handle,
}

impl World {
    pub fn start(binary: &Path) -> Result<Self> {
        let driver = Builder::new_current_thread().enable_all().build()?;
        let runtime = driver.handle().clone();
        thread::spawn(move || driver.block_on(pending::<()>()));
        let pki = Arc::new(Pki::generate());
        let (upstreams, redis) = (Upstreams::start(runtime.clone(), &pki), Redis::start());
        let sidecar =
            Launch::new(binary).config(&config(&upstreams, &pki, &redis, 0)).args(&["--workers", "2"]).start();
        Ok(Self { sidecar, upstreams, pki, redis, runtime })
    }

    /// Runs these cycles under traffic, and returns once every caller has left.
    pub fn run(&mut self, cycles: Range<u64>, ledger: &Ledger) -> Result<()> {
        let callers = &Callers::open(self.sidecar.port, &self.upstreams, self.pki.clone(), self.runtime.clone())?;
        let (over, first) = (&AtomicBool::new(false), cycles.start);
        thread::scope(|scope| {
            let _end = SetOnDrop(over);
            for (caller, kind) in Kind::CONSTANT.repeat(CALLERS_OF_A_KIND).into_iter().enumerate() {
                let turns = (0..).take_while(|_| !over.load(Relaxed));
                scope.spawn(move || call(callers, ledger, kind, &format!("{first}.{caller}"), turns, PAUSE));
            }
            for cycle in cycles {
                scope.spawn(move || surge(callers, ledger, cycle));
                for (kind, count) in Kind::BURSTS {
                    let caller =
                        move |index| call(callers, ledger, kind, &format!("{cycle}.{index}"), 0..1, Duration::ZERO);
                    scope.spawn(move || together(count, caller));
                }
                self.disturb(cycle);
                if let Some(exit) = self.sidecar.exit_status() {
                    bail!("the sidecar ended with {exit}:\n{}", self.sidecar.log());
                }
                let faults = ledger.faults();
                ensure!(faults.is_empty(), "the soak failed in cycle {cycle}:\n{}", faults.join("\n"));
            }
            Ok(())
        })
    }

    /// One cycle: four outages with a recovery after each and something else going on in each, then a freeze.
    fn disturb(&mut self, cycle: u64) {
        let mut outages = [Health::Hanging, Health::Resetting, Health::Failing, Health::Down];
        fastrand::Rng::with_seed(cycle).shuffle(&mut outages);
        for (step, health) in outages.into_iter().enumerate() {
            self.upstreams.set(health);
            match step {
                0 => self.redis.kill(),
                1 => self.redis.restart(),
                2 => self.sidecar.rewrite("upstreams: {half: {url"),
                _ => self.sidecar.rewrite(&config(&self.upstreams, &self.pki, &self.redis, cycle + 1)),
            }
            self.sidecar.signal(Signal::HUP);
            sleep(CYCLE / 10);
            self.upstreams.set(Health::Healthy);
            sleep((CYCLE * 6 / 10 - FREEZE) / 4);
        }
        self.sidecar.signal(Signal::STOP);
        sleep(FREEZE);
        self.sidecar.signal(Signal::CONT);
    }
}

/// Stops the callers on a panic too, which would otherwise wait for them for ever.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn surge(callers: &Callers, ledger: &Ledger, cycle: u64) {
    sleep(CYCLE / 2);
    together(SURGE, |caller| call(callers, ledger, Kind::Steady, &format!("surge{cycle}.{caller}"), 0..3, CYCLE / 10));
}

fn call(
    callers: &Callers,
    ledger: &Ledger,
    kind: Kind,
    caller: &str,
    turns: impl Iterator<Item = u64>,
    pause: Duration,
) {
    let mut kept = None;
    for turn in turns {
        let id = format!("{}-{caller}-{turn}", kind.name());
        let began = Instant::now();
        let ending = callers.call(kind, &id, &mut kept).map(|ending| match ending {
            Ending::Echoed if !kind.is_never_affected() && began.elapsed() >= TIMEOUT => Ending::Late,
            other => other,
        });
        ledger.record(kind, &id, ending);
        sleep(pause);
    }
}

/// Each edition changes a policy, and replaces an upstream that nobody calls.
fn config(upstreams: &Upstreams, pki: &Pki, redis: &Redis, edition: u64) -> String {
    let Upstreams { steady, bulk, http1, https, http2, tcp, websocket, .. } = upstreams;
    let [steady, bulk, http1, http2, websocket] = [steady, bulk, http1, http2, websocket].map(|server| server.url());
    let (tcp, redis, open_for) = (tcp.authority(), redis.url(), 200 + edition % 2 * 100);
    let (https, Pki { ca, ca_key, .. }) = (https.port(), pki);
    format!(
        "
intercept_ca: {{cert: {ca:?}, key: {ca_key:?}}}
fleet: {{name: soak, redis: '{redis}'}}
defaults: {{timeout: {TIMEOUT:?}, trip: {{consecutive: 5}}, open_for: {open_for}ms}}
upstreams:
  steady: {{url: '{steady}', timeout: 20s}}
  vanishing: {{url: '{steady}', timeout: 20s}}
  flaky: {{url: '{http1}'}}
  retried: {{url: '{http1}', retry: {{intervals: [10ms, 50ms]}}}}
  http2: {{url: '{http2}', http2: true}}
  tunnel: {{hosts: ['{tcp}']}}
  websocket: {{url: '{websocket}'}}
  endpoints: {{endpoints: ['{http1}', {{url: '{steady}', priority: 1}}], split: [path]}}
  intercepted: {{hosts: ['localhost:{https}'], intercept: true, tls: {{ca: {ca:?}}}}}
  punctual: {{url: '{steady}', timeout: 1s}}
  upload: {{url: '{bulk}', timeout: 20s, retry: {{retries: 1}}}}
  stalled: {{url: '{bulk}', timeout: 20s, graphql: true}}
  edition{edition}: {{url: '{steady}'}}
"
    )
}
