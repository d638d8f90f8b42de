//! What a successful call costs in the library, beside its peers and under each kind of policy.
//!
//! `cargo run --release -p ampfuse-benches --bin library [ROUNDS [CALLS]]` prints a Markdown table. The fleet's row
//! needs `redis-server`.

use std::convert::Infallible;
use std::error::Error;
use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, fmt};

use ampfuse::cluster::{Call, Cluster, Endpoint};
use ampfuse::{Adaptive, Breaker, Policy, PolicyBuilder, PolicyError, Retry};
use ampfuse_benches::{describe_machine, interleave, median};
use ampfuse_redis::{Fleet, Redis};
use ampfuse_testkit::{eventually, together};
use circuitbreaker_rs::DefaultPolicy;
use failsafe::CircuitBreaker as _;

const USAGE: &str = "usage: library [ROUNDS [CALLS]], each at least 1 (default: 15 rounds of 2000000 calls a thread)";
const THREADS: [usize; 2] = [1, 2];

/// One breaker, and a loop of calls to it that is compiled for that breaker alone.
struct Contender {
    name: &'static str,
    /// Makes this many calls, and says how many succeeded.
    run: Box<dyn Fn(usize) -> usize + Sync>,
}

impl Contender {
    fn new(name: &'static str, call: impl Fn() -> bool + Sync + 'static) -> Self {
        Self { name, run: Box::new(move |calls| (0..calls).filter(|_| call()).count()) }
    }

    fn ours(name: &'static str, breaker: Breaker) -> Self {
        Self::new(name, move || breaker.call(work).is_ok())
    }

    fn with_policy(name: &'static str, policy: PolicyBuilder) -> Result<Self, PolicyError> {
        Ok(Self::ours(name, Breaker::new(name, policy.build()?)))
    }

    /// The nanoseconds that a call takes on the slowest of `threads`, which start together.
    fn time(&self, threads: usize, calls: usize) -> Result<f64, String> {
        let start = Barrier::new(threads);
        let laps = together(threads, |_| {
            start.wait();
            let started = Instant::now();
            ((self.run)(calls), started.elapsed())
        });
        if laps.iter().any(|&(succeeded, _)| succeeded != calls) {
            return Err(format!("{} refused a call, so its time would mean nothing", self.name));
        }
        Ok(laps.iter().map(|(_, lap)| lap.as_nanos() as f64 / calls as f64).fold(0.0, f64::max))
    }
}

fn work() -> Result<u32, Infallible> {
    black_box(Ok(7))
}

/// The first is the one that the others are compared with.
fn contenders(fleet: &Fleet) -> Result<Vec<Contender>, PolicyError> {
    let (recloser, failsafe) = (recloser::Recloser::default(), failsafe::Config::new().build());
    let circuitbreaker = circuitbreaker_rs::CircuitBreaker::<DefaultPolicy, Infallible>::builder().build();
    let shared = Breaker::new("shared", Policy::default());
    fleet.share(&shared);
    let second = Duration::from_secs(1);
    let retrying = Breaker::new("retrying", Policy::default()).with_retry(Retry::intervals([second]))?;
    let cluster = Cluster::builder("cluster").build(["a", "b", "c"].map(|name| Endpoint::new(name, ())))?;
    Ok(vec![
        Contender::with_policy("ampfuse", Policy::builder())?,
        Contender::new("recloser", move || recloser.call(work).is_ok()),
        Contender::new("failsafe", move || failsafe.call(work).is_ok()),
        Contender::new("circuitbreaker-rs", move || circuitbreaker.call(work).is_ok()),
        Contender::ours("ampfuse, in a fleet", shared),
        Contender::with_policy("ampfuse, 1 s timeout (precise clock)", Policy::builder().timeout(second))?,
        Contender::with_policy("ampfuse, fixed concurrency limit", Policy::builder().concurrency(100))?,
        Contender::with_policy(
            "ampfuse, adaptive timeout",
            Policy::builder().timeout(Adaptive::between(second, 3 * second)),
        )?,
        Contender::with_policy(
            "ampfuse, adaptive concurrency limit",
            Policy::builder().concurrency(Adaptive::between(10, 200)),
        )?,
        Contender::new("ampfuse, with retries", move || retrying.call(work).is_ok()),
        Contender::new("ampfuse, three endpoints and a key", move || {
            cluster.call(&Call::new().key("acme"), |()| work()).is_ok()
        }),
    ])
}

/// A contender's median time, and the median of its ratios to the baseline's time in the same round.
struct Cells<'a> {
    times: &'a [f64],
    baseline: &'a [f64],
}

impl fmt::Display for Cells<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ratios = self.times.iter().zip(self.baseline).map(|(time, baseline)| time / baseline);
        write!(f, "{:.1} | {:.2}", median(self.times.iter().copied()), median(ratios))
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let numbers = env::args().skip(1).map(|word| word.parse().ok().filter(|&number: &usize| number > 0));
    let (rounds, calls) = match numbers.collect::<Option<Vec<_>>>().as_deref() {
        Some(&[]) => (15, 2_000_000),
        Some(&[rounds]) => (rounds, 2_000_000),
        Some(&[rounds, calls]) => (rounds, calls),
        _ => return Err(USAGE.into()),
    };
    let redis = ampfuse_testkit::Redis::start();
    let fleet = Fleet::builder("bench", Redis::single(redis.url())?).start()?;
    let contenders = contenders(&fleet)?;
    eventually("the fleet is connected", || fleet.is_connected());

    let [one, two] = THREADS.map(|threads| interleave(rounds, &contenders, |entry| entry.time(threads, calls)));
    let (one, two) = (one?, two?);

    println!(
        "Nanoseconds a successful call, with every thread on one closed breaker. Settings are the defaults unless"
    );
    println!("named. Medians of {rounds} interleaved rounds of {calls} calls a thread, on {}.\n", describe_machine()?);
    println!("| Breaker | 1 thread | against ampfuse | 2 threads | against ampfuse |\n|---|--:|--:|--:|--:|");
    for (index, Contender { name, .. }) in contenders.iter().enumerate() {
        let [one, two] = [&one, &two].map(|times| Cells { times: &times[index], baseline: &times[0] });
        println!("| {name} | {one} | {two} |");
    }
    Ok(())
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
