//! Faults, simulated under the default policy and scored against a breaker that knows everything.
//!
//! Calls arrive at random, 100 a second. The fault lasts 40 s, and is scored until 20 s after its end.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::time::Duration;

use ampfuse::cluster::{Call, Endpoint};
use ampfuse::{Outcome, Policy};
use fastrand::Rng;

use crate::{cluster, endpoint};

const FAULT: std::ops::Range<f64> = 5.0..45.0;
const END: f64 = 65.0;

#[derive(Clone, Copy)]
enum Answer {
    /// Takes this many times as long as usual.
    Served(f64),
    Failed,
    RateLimited(Duration),
}

/// Given the time into the fault, the endpoint and the shard, it says how a call is answered.
type Fault = Box<dyn FnMut(f64, &str, u32, &mut Rng) -> Answer>;

struct Scenario {
    endpoints: Vec<Endpoint<&'static str>>,
    /// How many keys the calls are divided among. The first has 55% of them.
    keys: u32,
    seeds: u64,
    /// The share of the fault's calls that can be served.
    servable: f64,
    fault: fn() -> Fault,
}

impl Scenario {
    /// The percentage of the best that was served within 250 ms, and of the fault's calls that was sent in vain.
    fn play(&self, seed: u64) -> (f64, f64) {
        let (cluster, clock) = cluster(Policy::builder().timeout(Duration::from_secs(1)), self.endpoints.clone());
        let advance_to = |time: Duration| clock.advance(time.saturating_sub(clock.elapsed()));
        let (mut dice, mut fault, mut in_flight) = (Rng::with_seed(seed), (self.fault)(), BTreeMap::new());
        let [mut now, mut best, mut served, mut during, mut wasted] = [0.0_f64; 5];
        while now < END {
            now -= (1.0 - dice.f64()).ln() / 100.0;
            while let Some(first) = in_flight.first_entry().filter(|it| *it.key() <= Duration::from_secs_f64(now)) {
                advance_to(*first.key());
                finish(first.remove());
            }
            advance_to(Duration::from_secs_f64(now));

            let shard = if dice.f64() < 0.55 { 0 } else { dice.u32(1..self.keys.max(2)) };
            let call = if self.keys > 0 { Call::new().key(shard.to_string()) } else { Call::new() };
            let (is_faulty, is_scored) = (FAULT.contains(&now), f64::from(now >= FAULT.start));
            best += if is_faulty { self.servable } else { is_scored };
            during += f64::from(is_faulty);
            let Ok(attempt) = cluster.acquire(&call) else { continue };
            let answer = if is_faulty {
                fault(now - FAULT.start, attempt.target(), shard, &mut dice)
            } else {
                Answer::Served(1.0)
            };
            let normal = (-2.0 * (1.0 - dice.f64()).ln()).sqrt() * (TAU * dice.f64()).cos();
            let latency = if let Answer::Served(times) = answer { times * 0.02 * (0.3 * normal).exp() } else { 0.002 };
            *(if matches!(answer, Answer::Served(_)) && latency <= 0.25 { &mut served } else { &mut wasted }) +=
                is_scored;
            in_flight.insert(Duration::from_secs_f64(now + latency), (attempt, call, answer));
        }
        (100.0 * served / best, 100.0 * wasted / during)
    }

    #[track_caller]
    fn assert_every_seed_meets(&self, least_served: f64, most_wasted: f64) {
        let worst = |(served, wasted): (f64, f64), seed| {
            let score = self.play(seed);
            (served.min(score.0), wasted.max(score.1))
        };
        let (served, wasted) = (0..self.seeds).fold((100.0, 0.0), worst);
        println!("at worst {served:.1} served and {wasted:.1} wasted");
        assert!(served >= least_served && wasted <= most_wasted, "{served:.1} served and {wasted:.1} wasted");
    }
}

fn finish((mut attempt, call, answer): (ampfuse::cluster::Attempt<&'static str>, Call<'_>, Answer)) {
    let outcome = match answer {
        Answer::Served(_) => Outcome::Success,
        Answer::Failed => Outcome::Failure,
        Answer::RateLimited(wait) => {
            attempt.rate_limited(&call, Some(wait));
            Outcome::Ignored
        }
    };
    attempt.record(outcome);
}

fn one_endpoint(servable: f64, fault: fn() -> Fault) -> Scenario {
    Scenario { endpoints: vec![Endpoint::unnamed("only")], keys: 0, seeds: 20, servable, fault }
}

fn three_replicas(fault: fn() -> Fault) -> Scenario {
    Scenario { endpoints: ["odd", "b", "c"].map(endpoint).into(), keys: 0, seeds: 20, servable: 1.0, fault }
}

#[test]
fn each_five_seconds_allow_three_calls_in_ten() {
    let quota = || -> Fault {
        let mut used = [0; 8];
        Box::new(move |time, _, _, _| {
            let used = &mut used[(time / 5.0) as usize];
            *used += 1;
            let left = Duration::from_secs_f64((5.0 - time % 5.0).ceil());
            if *used <= 150 { Answer::Served(1.0) } else { Answer::RateLimited(left) }
        })
    };
    one_endpoint(0.3, quota).assert_every_seed_meets(90.0, 5.0);
}

#[test]
fn the_shard_with_most_calls_is_dead() {
    let dead_shard =
        || -> Fault { Box::new(|_, _, shard, _| if shard == 0 { Answer::Failed } else { Answer::Served(1.0) }) };
    Scenario { keys: 4, ..one_endpoint(0.45, dead_shard) }.assert_every_seed_meets(95.0, 5.0);
}

#[test]
fn one_of_three_replicas_fails_half_its_calls() {
    let scenario = three_replicas(|| {
        Box::new(
            |_, endpoint, _, dice| if endpoint == "odd" && dice.bool() { Answer::Failed } else { Answer::Served(1.0) },
        )
    });
    scenario.assert_every_seed_meets(97.0, 3.0);
}

#[test]
fn one_of_three_replicas_takes_thirty_times_as_long() {
    let scenario =
        three_replicas(|| Box::new(|_, endpoint, _, _| Answer::Served(if endpoint == "odd" { 30.0 } else { 1.0 })));
    scenario.assert_every_seed_meets(97.0, 4.0);
}

/// Plays a fault that is the same everywhere, over replicas, a few keys and many.
#[track_caller]
fn assert_however_divided(servable: f64, fault: fn() -> Fault, least_served: f64, most_wasted: f64) {
    let with_keys = |keys| Scenario { keys, ..one_endpoint(servable, fault) };
    for scenario in [with_keys(0), three_replicas(fault), with_keys(4), with_keys(30), with_keys(500)] {
        Scenario { servable, seeds: 3, ..scenario }.assert_every_seed_meets(least_served, most_wasted);
    }
}

#[test]
fn everything_is_down() {
    assert_however_divided(0.0, || Box::new(|_, _, _, _| Answer::Failed), 90.0, 8.0);
}

#[test]
fn six_calls_in_ten_fail_everywhere() {
    let noise =
        || -> Fault { Box::new(|_, _, _, dice| if dice.f64() < 0.6 { Answer::Failed } else { Answer::Served(1.0) }) };
    assert_however_divided(0.4, noise, 90.0, 61.0);
}

#[test]
fn a_shared_backend_serves_three_calls_in_ten() {
    let overload = || -> Fault {
        let (mut tokens, mut refilled) = (0.0_f64, 0.0);
        Box::new(move |time, _, _, _| {
            (tokens, refilled) = ((tokens + (time - refilled) * 30.0).min(7.0), time);
            if tokens < 1.0 {
                return Answer::Failed;
            }
            tokens -= 1.0;
            Answer::Served(1.0)
        })
    };
    // Each part or replica throttles by itself, so more is wasted than by one breaker. With none it would be 70.
    assert_however_divided(0.3, overload, 93.0, 45.0);
}
