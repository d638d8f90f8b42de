//! Fifty nodes, with lost and late messages, crashes, flushes and clocks that run at different speeds.
//!
//! `AMPFUSE_SEEDS=N` tries N seeds of each scenario in place of one.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use ampfuse::{HalfOpen, OpenFor, Outcome, Permit, PolicyBuilder, Scope, State, Trip};

use super::world::{STEP, World, ms, policy};
use crate::Decide;

const NODES: usize = 50;
const LIMIT: u32 = 2;
const SHORTEST_WAIT: Duration = ms(500);
const SKEW: f64 = 0.05;
const LEASE_TERM: Duration = ms(1000);
const OUTAGE: std::ops::Range<Duration> = ms(1000)..ms(21_000);
const FAULTS_END: Duration = ms(25_000);
const CLOSED_BY: Duration = ms(60_000);

struct Call {
    peer: usize,
    permit: Permit<'static>,
    ends: Duration,
    /// The epoch and generation, while it is a probe under a lease.
    lease: Option<(String, u64)>,
}

struct Chaos {
    world: World,
    policy: PolicyBuilder,
    is_paced: bool,
    calls: Vec<Call>,
    granted: HashMap<(String, u64), Vec<Duration>>,
    probers: BTreeSet<usize>,
}

impl Chaos {
    fn start_node(&mut self) {
        let peer = self.world.join(self.policy.clone());
        self.world.peers[peer].pace = 1.0 + SKEW * (2.0 * self.world.rng.f64() - 1.0);
    }

    fn crash(&mut self, peer: usize) {
        if !std::mem::replace(&mut self.world.peers[peer].is_dead, true) {
            self.calls.retain(|call| call.peer != peer);
            self.start_node();
        }
    }

    fn cause_faults(&mut self) {
        let (luck, anyone) = (self.world.rng.u32(..1000), self.world.rng.usize(..self.world.peers.len()));
        let prober = self.calls.iter().find(|call| call.lease.is_some()).map(|call| call.peer);
        match (luck, prober) {
            (0..10, _) => self.crash(anyone),
            (10..15, Some(prober)) => self.crash(prober),
            (15..20, Some(prober)) => self.world.peers[prober].is_cut_off = true,
            (20..25, _) => self.world.peers[anyone].is_cut_off = true,
            (25..250, _) => self.world.peers[anyone].is_cut_off = false,
            _ => {}
        }
        if [ms(8000), ms(15_000), ms(21_500)].contains(&self.world.now) {
            self.world.redis::<()>(&["FLUSHALL"]);
        }
    }

    fn end_calls(&mut self) {
        let World { now, rng, peers, .. } = &mut self.world;
        for mut call in self.calls.extract_if(.., |call| call.ends <= *now) {
            let is_down = OUTAGE.contains(now) && rng.u32(..10) > 0;
            call.permit.record(if is_down { Outcome::Failure } else { Outcome::Success });
        }
        // Nobody can call back the probe of a holder that has fallen silent, but its lease is over.
        for call in self.calls.iter_mut().filter(|call| *now - peers[call.peer].reached_redis >= LEASE_TERM) {
            call.lease = None;
        }
    }

    fn make_call(&mut self, number: usize) {
        let (peer, now) = (&self.world.peers[number], self.world.now);
        let Ok(permit) = peer.breaker.acquire_owned() else { return };
        let is_leased = permit.is_probe() && self.world.view(number).opening == Some(Scope::Fleet) && !peer.is_alone();
        let lease = is_leased.then(|| peer.heard.clone());
        if let Some(lease) = &lease {
            let earlier = self.granted.entry(lease.clone()).or_default();
            if self.is_paced {
                let since = earlier.iter().nth_back(LIMIT as usize - 1).map(|at| now - *at);
                assert!(since.is_none_or(|since| since >= SHORTEST_WAIT.div_f64(1.0 + SKEW)), "{earlier:?}, {now:?}");
            } else {
                let out = self.calls.iter().filter(|call| call.lease.as_ref() == Some(lease)).count();
                assert!(out < LIMIT as usize, "a probe too many at {now:?}");
            }
            earlier.push(now);
            self.probers.insert(number);
        }
        self.calls.push(Call { peer: number, permit, ends: now + ms(self.world.rng.u64(..300)), lease });
    }

    fn run(&mut self) {
        (0..NODES).for_each(|_| self.start_node());
        self.world.loss = 0.03;
        while self.world.now < FAULTS_END || self.world.states() != [State::Closed; NODES] {
            assert!(self.world.now < CLOSED_BY, "not every node has closed: {:?}", self.world.states());
            if self.world.now < FAULTS_END {
                self.cause_faults();
            } else {
                self.world.peers.iter_mut().for_each(|peer| peer.is_cut_off = false);
            }
            self.end_calls();
            for peer in 0..self.world.peers.len() {
                let calls_per_second = [1, 5, 40][peer % 3];
                if !self.world.peers[peer].is_dead && self.world.rng.u32(..100) < calls_per_second {
                    self.make_call(peer);
                }
            }
            self.world.run(STEP);
        }
        let epochs: BTreeSet<_> = self.granted.keys().map(|(epoch, _)| epoch).collect();
        assert!(self.probers.len() >= 3 && epochs.len() >= 2, "too little was tried: {:?}", self.granted);
    }
}

fn simulate(decide: Decide, half_open: HalfOpen, is_paced: bool) {
    let wait = OpenFor::between(SHORTEST_WAIT, ms(1000)).jitter(0.0);
    let trip = Trip::consecutive(3).or(Trip::failures(60, ms(2000)));
    for seed in 0..std::env::var("AMPFUSE_SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let (mut world, policy) = (World::new(decide), policy().trip(trip.clone()).open_for(wait).half_open(half_open));
        world.rng.seed(seed);
        Chaos { world, policy, is_paced, calls: Vec::new(), granted: HashMap::new(), probers: BTreeSet::new() }.run();
    }
}

#[test]
fn under_majority_leased_probes_keep_to_the_limit_and_every_node_closes() {
    simulate(Decide::Majority, HalfOpen::probes(LIMIT).successes(4).failures(3), false);
}

#[test]
fn under_any_leased_probes_keep_to_the_limit_and_every_node_closes() {
    simulate(Decide::Any, HalfOpen::probes(LIMIT), false);
}

#[test]
fn paced_grants_keep_to_the_limit_and_every_node_closes() {
    simulate(Decide::Any, HalfOpen::per_wait(LIMIT).successes(4), true);
}
