//! The event loop: arrivals, the ends of calls, and a look at the limits at each beat.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::mpsc;
use std::time::Duration;

use ampfuse::{Breaker, EventKind, ManualClock, Outcome, Permit, State};
use fastrand::Rng;

use crate::aimd::Aimd;
use crate::scenario::EVERY;
use crate::upstream::{Upstream, exponential};
use crate::{Call, Fate, Limiter, Limits, Phase, Record, Reply, Scenario, Setup};

impl Scenario {
    /// Plays the scenario against a real breaker. Calls still in flight at the end are left out of the record.
    ///
    /// # Panics
    ///
    /// If there is no phase, or the setup makes no valid policy.
    pub fn run(&self, setup: Setup) -> Record {
        let (clock, (sender, events)) = (ManualClock::new(), mpsc::channel());
        let breaker = Breaker::builder(self.name)
            .policy(setup.policy(self))
            .clock(&clock)
            .seed(setup.seed)
            .on_event(move |_, event| _ = sender.send(event.clone()))
            .build();
        let healthy = if let Reply::After(latency) = self.phases[0].usual { latency } else { f64::INFINITY };
        let mut world = World {
            scenario: self,
            setup: &setup,
            breaker: &breaker,
            clock,
            now: Duration::ZERO,
            next_beat: Duration::ZERO,
            dice: Rng::with_seed(setup.seed),
            upstream: Upstream::default(),
            aimd: (setup.limiter == Limiter::Aimd).then(|| Aimd::new(2.0 * healthy)),
            endings: BinaryHeap::new(),
            flights: Vec::new(),
            vacant: Vec::new(),
            record: Record::default(),
        };
        self.phases.iter().for_each(|phase| world.play(phase));

        for event in events.try_iter() {
            let at = world.time(event.at.duration_since(std::time::UNIX_EPOCH).unwrap_or_default());
            match event.kind {
                EventKind::Transition { to: State::Open, .. } => world.record.openings.push(at),
                EventKind::Limit(change) => world.record.changes.push((at, change)),
                _ => {}
            }
        }
        Record { end: world.time(world.now), capacity: self.phases.last().map_or(0.0, Phase::capacity), ..world.record }
    }
}

struct World<'a> {
    scenario: &'a Scenario,
    setup: &'a Setup,
    breaker: &'a Breaker,
    clock: ManualClock,
    now: Duration,
    next_beat: Duration,
    dice: Rng,
    upstream: Upstream,
    aimd: Option<Aimd>,
    /// When each call in flight will end, and its place in `flights`.
    endings: BinaryHeap<Reverse<(Duration, usize)>>,
    flights: Vec<Option<(Permit<'a>, Call)>>,
    vacant: Vec<usize>,
    record: Record,
}

impl World<'_> {
    fn play(&mut self, phase: &Phase) {
        let ends = self.now + self.setup.duration(phase.lasts);
        loop {
            let arrival = self.now + self.setup.duration(exponential(&mut self.dice) / phase.rate);
            self.pass_until(arrival.min(ends));
            if arrival >= ends {
                return;
            }
            self.arrive(phase);
        }
    }

    fn pass_until(&mut self, moment: Duration) {
        loop {
            match self.endings.peek() {
                Some(&Reverse((ends, place))) if ends <= moment && ends < self.next_beat => {
                    self.endings.pop();
                    self.set_clock(ends);
                    self.land(place);
                }
                _ if self.next_beat <= moment => {
                    self.set_clock(self.next_beat);
                    self.beat();
                }
                _ => return self.set_clock(moment),
            }
        }
    }

    fn arrive(&mut self, phase: &Phase) {
        let at = self.time(self.now);
        let Ok(permit) = self.breaker.acquire() else {
            return self.note(Call { at, latency: 0.0, fate: Fate::Refused, is_exception: false });
        };
        let (reply, answered) = self.upstream.accept(self.now, phase, self.setup, &mut self.dice);
        let (ends, fate) = match permit.timeout() {
            Some(timeout) if self.now + timeout < answered => (self.now + timeout, Fate::Cut),
            _ => (answered, if reply == Reply::Fail { Fate::Failed } else { Fate::Served }),
        };
        let call = Call { at, latency: self.setup.seconds(ends - self.now), fate, is_exception: reply != phase.usual };
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.flights.push(None);
            self.flights.len() - 1
        });
        self.flights[place] = Some((permit, call));
        self.endings.push(Reverse((ends, place)));
    }

    fn land(&mut self, place: usize) {
        let Some((mut permit, call)) = self.flights[place].take() else { return };
        self.vacant.push(place);
        permit.record(match call.fate {
            Fate::Served => Outcome::Success,
            Fate::Cut => Outcome::Timeout,
            Fate::Failed | Fate::Refused => Outcome::Failure,
        });
        self.note(call);
    }

    fn beat(&mut self) {
        self.next_beat += self.setup.duration(EVERY);
        if let Some(aimd) = &mut self.aimd {
            aimd.beat();
            let (timeout, concurrency) = (self.setup.duration(aimd.timeout).into(), aimd.concurrency.into());
            self.breaker.set_policy(self.setup.policy_with(self.scenario, timeout, concurrency));
        }
        let seen = self.breaker.snapshot();
        self.record.limits.push(Limits {
            at: self.time(self.now),
            timeout: seen.timeout.map_or(f64::INFINITY, |timeout| self.setup.seconds(timeout)),
            concurrency: seen.concurrency_limit.map_or(f64::INFINITY, f64::from),
        });
    }

    fn note(&mut self, call: Call) {
        if let Some(aimd) = &mut self.aimd {
            aimd.observe(&call);
        }
        self.record.calls.push(call);
    }

    fn set_clock(&mut self, now: Duration) {
        self.clock.advance(now - self.now);
        self.now = now;
    }

    fn time(&self, moment: Duration) -> f64 {
        self.setup.seconds(moment) - self.scenario.phases[0].lasts
    }
}
