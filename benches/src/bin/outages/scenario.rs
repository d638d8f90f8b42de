//! The ways in which an upstream fails, and how a breaker is scored on each. Nothing here does I/O.

use std::f64::consts::TAU;
use std::time::Duration;

use fastrand::Rng;

pub const CALLS_PER_SECOND: f64 = 100.0;
/// The one setting that every contender is given.
pub const TIMEOUT: Duration = Duration::from_secs(1);
/// The median latency of a healthy upstream, in seconds.
const LATENCY: f64 = 0.02;
/// The share of the demand that an overloaded upstream, or a quota, can serve.
const CAPACITY: f64 = 0.3;
const NOISE: f64 = 0.6;
/// The share of calls that go to shard 0. Three other shards divide the rest.
const BIG_SHARD: f64 = 0.55;
/// Seconds in each phase of `Flapping`, and in each window of `Quota`.
const PERIOD: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    Outage,
    Hang,
    Flapping,
    Noise,
    Shard,
    Overload,
    Collapse,
    Quota,
    NamedShard,
    BadReplica,
    SlowReplica,
}

/// When the fault begins and ends, and when the calls stop, in seconds from the first call.
#[derive(Clone, Copy)]
pub struct Timeline {
    pub onset: f64,
    recovery: f64,
    end: f64,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub at: f64,
    pub shard: u8,
}

/// What became of a call.
#[derive(Clone, Copy, Default)]
pub struct Fate {
    /// How often it reached the upstream.
    pub attempts: u32,
    pub is_served: bool,
}

/// In percent.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub served: f64,
    pub wasted: f64,
}

impl Timeline {
    pub fn with_fault_of(seconds: f64) -> Self {
        let onset = 5.0;
        Self { onset, recovery: onset + seconds, end: onset + 1.5 * seconds }
    }

    fn is_faulty(self, now: f64) -> bool {
        (self.onset..self.recovery).contains(&now)
    }

    /// Poisson arrivals, which do not wait for earlier answers.
    pub fn calls(self, seed: u64) -> Vec<Call> {
        let (mut rng, mut at) = (Rng::with_seed(!seed), 0.0);
        let next = || {
            at -= (1.0 - rng.f64()).ln() / CALLS_PER_SECOND;
            Call { at, shard: if rng.f64() < BIG_SHARD { 0 } else { rng.u8(1..=3) } }
        };
        std::iter::repeat_with(next).take_while(|call| call.at < self.end).collect()
    }
}

impl Scenario {
    pub fn description(self) -> &'static str {
        match self {
            Self::Outage => "every call fails",
            Self::Hang => "none is answered",
            Self::Flapping => "5 s down, 5 s up",
            Self::Noise => "60% fail at random",
            Self::Shard => "55% go to a dead shard",
            Self::Overload => "it serves 30%, and rejects the rest",
            Self::Collapse => "it serves 30%, and queues the rest",
            Self::Quota => "30% are allowed, and the rest get 429",
            Self::NamedShard => "a dead shard, which a header names",
            Self::BadReplica => "one of three fails half its calls",
            Self::SlowReplica => "one of three is 30 times as slow",
        }
    }

    pub fn replicas(self) -> usize {
        if matches!(self, Self::BadReplica | Self::SlowReplica) { 3 } else { 1 }
    }

    /// A later answer is of no use to the caller.
    pub fn patience(self) -> Duration {
        if self == Self::SlowReplica { TIMEOUT / 4 } else { TIMEOUT }
    }

    /// The shares of the fault's calls that an all-knowing breaker gets served, and sends in vain to do so.
    fn ideal(self) -> (f64, f64) {
        match self {
            Self::Outage | Self::Hang => (0.0, 0.0),
            Self::Flapping => (0.5, 0.0),
            Self::Noise => (1.0 - NOISE, NOISE),
            Self::Shard => (1.0 - BIG_SHARD, BIG_SHARD),
            Self::NamedShard => (1.0 - BIG_SHARD, 0.0),
            Self::Overload | Self::Collapse | Self::Quota => (CAPACITY, 0.0),
            Self::BadReplica | Self::SlowReplica => (1.0, 0.0),
        }
    }

    pub fn score(self, timeline: Timeline, calls: &[Call], fates: &[Fate]) -> Score {
        let (mut during, mut after, mut served, mut attempts) = (0.0, 0.0, 0.0, 0.0);
        for (call, fate) in calls.iter().zip(fates).filter(|(call, _)| call.at >= timeline.onset) {
            *if timeline.is_faulty(call.at) { &mut during } else { &mut after } += 1.0;
            served += f64::from(fate.is_served);
            attempts += f64::from(fate.attempts);
        }
        let (servable, unavoidable) = self.ideal();
        // The ideal shares are expected values, which luck can beat by a little.
        Score {
            served: 100.0 * f64::min(served / (during * servable + after), 1.0),
            wasted: 100.0 * f64::max((attempts - served) / during - unavoidable, 0.0),
        }
    }
}

pub struct Answer {
    /// In seconds.
    pub delay: f64,
    pub status: u16,
    pub retry_after: Option<u64>,
}

impl Answer {
    fn after(delay: f64, status: u16) -> Self {
        Self { delay, status, retry_after: None }
    }

    fn error(status: u16) -> Self {
        Self::after(0.002, status)
    }
}

/// An upstream that goes through a scenario.
pub struct Upstream {
    scenario: Scenario,
    timeline: Timeline,
    rng: Rng,
    /// For `Overload`: when its leaky bucket will be empty.
    drained_at: f64,
    /// For `Collapse`: when each worker will have finished its queue.
    workers: [f64; 4],
    /// For `Quota`: the present window, and the calls in it.
    quota: (f64, f64),
}

impl Upstream {
    pub fn new(scenario: Scenario, timeline: Timeline, seed: u64) -> Self {
        Self { scenario, timeline, rng: Rng::with_seed(seed), drained_at: 0.0, workers: [0.0; 4], quota: (0.0, 0.0) }
    }

    pub fn answer(&mut self, now: f64, replica: usize, shard: u8) -> Answer {
        let (elapsed, luck) = (now - self.timeline.onset, self.rng.f64());
        match self.scenario {
            // Its queue outlasts the fault.
            Scenario::Collapse => self.queue(now),
            _ if !self.timeline.is_faulty(now) => self.success(LATENCY),
            Scenario::Outage => Answer::error(503),
            Scenario::Hang => Answer::after(5.0, 503),
            Scenario::Flapping if elapsed % (2.0 * PERIOD) < PERIOD => Answer::error(503),
            Scenario::Noise if luck < NOISE => Answer::error(500),
            Scenario::Shard | Scenario::NamedShard if shard == 0 => Answer::error(500),
            Scenario::Overload => self.shed(now),
            Scenario::Quota => self.ration(elapsed),
            Scenario::BadReplica if replica == 0 && luck < 0.5 => Answer::error(500),
            Scenario::SlowReplica if replica == 0 => self.success(30.0 * LATENCY),
            _ => self.success(LATENCY),
        }
    }

    /// Latency is log-normal.
    fn success(&mut self, median: f64) -> Answer {
        let normal = (-2.0 * (1.0 - self.rng.f64()).ln()).sqrt() * (TAU * self.rng.f64()).cos();
        Answer::after(median * (0.3 * normal).exp(), 200)
    }

    fn shed(&mut self, now: f64) -> Answer {
        const BURST_SECONDS: f64 = 0.2;
        if self.drained_at - now > BURST_SECONDS {
            return Answer::error(503);
        }
        self.drained_at = self.drained_at.max(now) + 1.0 / (CAPACITY * CALLS_PER_SECOND);
        self.success(LATENCY)
    }

    /// A call stays in the queue after its caller has given up.
    fn queue(&mut self, now: f64) -> Answer {
        const LONGEST_WAIT: f64 = 4.0;
        self.workers.sort_by(f64::total_cmp);
        let start = self.workers[0].max(now);
        if start - now > LONGEST_WAIT {
            return Answer::after(LONGEST_WAIT, 503);
        }
        let per_second = CALLS_PER_SECOND * if self.timeline.is_faulty(start) { CAPACITY } else { 2.0 };
        self.workers[0] = start + self.workers.len() as f64 / per_second * (0.7 + 0.6 * self.rng.f64());
        Answer::after(self.workers[0] - now, 200)
    }

    fn ration(&mut self, elapsed: f64) -> Answer {
        let window = (elapsed / PERIOD).floor();
        self.quota = (window, if window == self.quota.0 { self.quota.1 + 1.0 } else { 1.0 });
        if self.quota.1 <= CAPACITY * CALLS_PER_SECOND * PERIOD {
            return self.success(LATENCY);
        }
        Answer { retry_after: Some((PERIOD - elapsed % PERIOD).ceil() as u64), ..Answer::error(429) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every call is sent, to the replicas in turn.
    fn without_a_breaker(scenario: Scenario) -> Score {
        let timeline = Timeline::with_fault_of(40.0);
        let (calls, mut upstream) = (timeline.calls(1), Upstream::new(scenario, timeline, 1));
        let fate = |(index, call): (usize, &Call)| {
            let answer = upstream.answer(call.at, index % scenario.replicas(), call.shard);
            Fate { attempts: 1, is_served: answer.status == 200 && answer.delay <= scenario.patience().as_secs_f64() }
        };
        scenario.score(timeline, &calls, &calls.iter().enumerate().map(fate).collect::<Vec<_>>())
    }

    #[test]
    fn with_no_breaker_the_scores_follow_from_each_scenarios_shares() {
        use Scenario::*;
        for (scenario, served, wasted) in [
            (Outage, 100, 100),
            (Hang, 100, 100),
            (Flapping, 100, 50),
            (Noise, 100, 0),
            (Shard, 100, 0),
            (Overload, 100, 70),
            (Collapse, 57, 105),
            (Quota, 100, 70),
            (NamedShard, 100, 55),
            (BadReplica, 89, 17),
            (SlowReplica, 78, 33),
        ] {
            let score = without_a_breaker(scenario);
            let is_near = |found: f64, wanted: i32| (found - f64::from(wanted)).abs() < 3.0;
            assert!(is_near(score.served, served) && is_near(score.wasted, wasted), "{scenario:?}: {score:?}");
        }
    }
}
