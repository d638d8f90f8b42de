//! A breaker written as plainly as possible, to hold the engine to: it keeps every vote, and recounts them each time.
//!
//! Times are in milliseconds. It leaves out jitter, the ramp, adaptive limits and `hang_after: auto`.

use ampfuse::{Outcome, Reason, Rule, State};
use proptest::sample::{Select, select};

pub fn outcome() -> Select<Outcome> {
    select(&[Outcome::Success, Outcome::Success, Outcome::Failure, Outcome::Timeout, Outcome::Ignored])
}

/// The rule that held, and how many calls it looked at.
type Trip = (Rule, u64);

#[derive(Clone, Copy, Debug)]
pub enum Recent {
    Buckets { count: u64, each: u64 },
    Calls(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub percent: u64,
    pub min_calls: u64,
    pub recent: Recent,
}

#[derive(Clone, Copy, Debug)]
pub enum Probing {
    Tallied { probes: usize, failures: u64 },
    Paced { per_wait: u64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub consecutive: Option<u64>,
    /// The count and the window.
    pub failures: Option<(u64, u64)>,
    pub rate: Option<Share>,
    pub slow: Option<(u64, Share)>,
    /// The first wait, which doubles, and the longest.
    pub waits: (u64, u64),
    pub probing: Probing,
    pub successes: u64,
    pub timeout: u64,
    pub concurrency: Option<u64>,
    pub hang_after: u64,
    pub is_observing: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    id: u64,
    started: u64,
    /// The stint in which it may vote.
    stint: Option<u64>,
    takes_slot: bool,
}

struct Vote {
    at: u64,
    latency: u64,
    failed: bool,
}

/// What is counted from one transition to the next.
#[derive(Default)]
struct Stint {
    number: u64,
    began: u64,
    votes: Vec<Vote>,
    probes_out: Vec<Call>,
    probes_granted: u64,
    next_probe: u64,
}

pub struct Reference {
    settings: Settings,
    now: u64,
    state: State,
    stint: Stint,
    /// The latest wait, or 0.
    wait: u64,
    force: Option<(State, u64)>,
    last_success: u64,
    admitted: u64,
    slots_taken: u64,
    pub counts: [u64; 4],
    /// When it entered each state, and by which rule.
    pub history: Vec<(u64, State, Option<Trip>)>,
}

impl Reference {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            now: 0,
            state: State::Closed,
            stint: Stint::default(),
            wait: 0,
            force: None,
            last_success: 0,
            admitted: 0,
            slots_taken: 0,
            counts: [0; 4],
            history: Vec::new(),
        }
    }

    pub fn state(&self) -> State {
        self.force.map_or(self.state, |(state, _)| state)
    }

    /// Lives through every millisecond.
    pub fn advance(&mut self, by: u64) {
        for _ in 0..by {
            self.now += 1;
            self.force.take_if(|(_, until)| *until == self.now);
            if self.state == State::Open && self.now == self.stint.next_probe {
                self.enter(State::HalfOpen, None);
            }
            while let Some(&probe) = self.stint.probes_out.first()
                && probe.started + 2 * self.settings.timeout == self.now
            {
                self.end_probe(probe, Outcome::Timeout);
            }
        }
    }

    pub fn force(&mut self, force: Option<(State, u64)>) {
        self.force = force.map(|(state, lasting)| (state, self.now + lasting));
    }

    pub fn reset(&mut self) {
        (self.force, self.wait) = (None, 0);
        self.enter(State::Closed, None);
    }

    pub fn acquire(&mut self) -> Result<Call, Reason> {
        self.admitted += 1;
        let call = Call { id: self.admitted, started: self.now, stint: None, takes_slot: false };
        if let Some(reason) = self.objection() {
            return if self.settings.is_observing { Ok(call) } else { Err(reason) };
        }
        self.slots_taken += 1;
        let call = Call { stint: self.force.is_none().then_some(self.stint.number), takes_slot: true, ..call };
        if self.state() == State::HalfOpen {
            self.stint.probes_out.push(call);
            self.stint.probes_granted += 1;
            if let Probing::Paced { per_wait } = self.settings.probing
                && self.stint.probes_granted.is_multiple_of(per_wait)
            {
                self.stint.next_probe = self.now + self.wait;
            }
        }
        Ok(call)
    }

    fn objection(&self) -> Option<Reason> {
        let is_open = match (self.state(), self.settings.probing) {
            (State::HalfOpen, Probing::Tallied { probes, .. }) => self.stint.probes_out.len() >= probes,
            (State::HalfOpen, Probing::Paced { .. }) => self.now < self.stint.next_probe,
            (state, _) => state == State::Open,
        };
        let is_full = self.settings.concurrency.is_some_and(|limit| self.slots_taken >= limit);
        is_open.then_some(Reason::Open).or(is_full.then_some(Reason::Limit))
    }

    /// `None` is a cancel.
    pub fn record(&mut self, call: Call, outcome: Option<Outcome>) -> Outcome {
        let latency = self.now - call.started;
        let outcome = match outcome {
            _ if latency > self.settings.timeout && (outcome.is_some() || self.settings.is_observing) => {
                Outcome::Timeout
            }
            None if latency >= self.settings.hang_after && self.last_success <= call.started => Outcome::Timeout,
            outcome => outcome.unwrap_or(Outcome::Ignored),
        };
        self.counts[outcome as usize] += 1;
        if outcome == Outcome::Success {
            self.last_success = self.now;
        }
        if self.state == State::HalfOpen {
            self.end_probe(call, outcome);
        } else if call.stint == Some(self.stint.number) && self.vote(outcome, latency) {
            self.broken_rule().inspect(|&rule| self.open(Some(rule)));
        }
        outcome
    }

    pub fn release(&mut self, call: Call) {
        self.slots_taken -= u64::from(call.takes_slot);
    }

    /// Returns whether the vote counts.
    fn vote(&mut self, outcome: Outcome, latency: u64) -> bool {
        let counts = self.force.is_none() && outcome != Outcome::Ignored;
        self.stint.votes.extend(counts.then_some(Vote { at: self.now, latency, failed: outcome.is_failure() }));
        counts
    }

    fn broken_rule(&self) -> Option<Trip> {
        let (Settings { consecutive, failures, rate, slow, .. }, latest) = (self.settings, self.stint.votes.last()?);
        let newest_first = || self.stint.votes.iter().rev();
        let streak = newest_first().take_while(|vote| vote.failed).count() as u64;
        let within = |window| newest_first().filter(|vote| vote.failed && self.now - vote.at < window).count() as u64;
        let reached = |share: Share, is_bad: &dyn Fn(&Vote) -> bool| {
            let recent: Vec<_> = match share.recent {
                Recent::Calls(calls) => newest_first().take(calls as usize).collect(),
                Recent::Buckets { count, each } => {
                    newest_first().filter(|vote| self.now / each - vote.at / each < count).collect()
                }
            };
            let (calls, bad) = (recent.len() as u64, recent.into_iter().filter(|vote| is_bad(vote)).count() as u64);
            (is_bad(latest) && calls >= share.min_calls && bad * 100 >= calls * share.percent).then_some(calls)
        };
        let failures = failures.map(|(count, window)| (count, within(window)));
        let rules = [
            (Rule::Consecutive, consecutive.filter(|count| streak >= *count).map(|_| streak)),
            (Rule::Failures, failures.filter(|(count, seen)| latest.failed && seen >= count).map(|(_, seen)| seen)),
            (Rule::Rate, rate.and_then(|share| reached(share, &|vote| vote.failed))),
            (Rule::Slow, slow.and_then(|(limit, share)| reached(share, &|vote| vote.latency > limit))),
        ];
        rules.into_iter().find_map(|(rule, calls)| Some((rule, calls?)))
    }

    fn end_probe(&mut self, call: Call, outcome: Outcome) {
        let was_out = self.stint.probes_out.extract_if(.., |probe| probe.id == call.id).count() == 1;
        if !was_out || !self.vote(outcome, 0) {
            return;
        }
        let failed = self.stint.votes.iter().filter(|vote| vote.failed).count();
        let successes = match self.settings.probing {
            Probing::Tallied { failures, .. } if failed as u64 >= failures => return self.open(None),
            Probing::Tallied { .. } => self.stint.votes.len() - failed,
            Probing::Paced { .. } => self.stint.votes.iter().rev().take_while(|vote| !vote.failed).count(),
        };
        if successes as u64 >= self.settings.successes {
            self.enter(State::Closed, None);
        }
    }

    fn open(&mut self, rule: Option<Trip>) {
        let (first, longest) = self.settings.waits;
        let has_recovered = self.state == State::Closed && self.now - self.stint.began >= longest;
        self.wait = if has_recovered { first } else { (self.wait * 2).clamp(first, longest) };
        self.enter(State::Open, rule);
        self.stint.next_probe = self.now + self.wait;
    }

    fn enter(&mut self, state: State, rule: Option<Trip>) {
        if state != self.state {
            self.history.push((self.now, state, rule));
        }
        self.state = state;
        self.stint = Stint { number: self.stint.number + 1, began: self.now, ..Stint::default() };
    }
}
