//! A breaker with its clock and its events, and a shorthand for calls.

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ampfuse::{
    Breaker, Cause, Event, EventKind, ManualClock, Outcome, Permit, Policy, PolicyBuilder, Refusal, State, Trip,
};
use proptest::test_runner::{Config, RngSeed};

/// The wait of [`fragile`].
pub const WAIT: Duration = secs(5);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Opens on `trip`, for exactly [`WAIT`].
pub fn tripping(trip: Trip) -> PolicyBuilder {
    Policy::builder().trip(trip).open_for(WAIT)
}

/// Opens on the first failure.
pub fn fragile() -> PolicyBuilder {
    tripping(Trip::consecutive(1))
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub struct Rig {
    breaker: Breaker,
    pub clock: ManualClock,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Deref for Rig {
    type Target = Breaker;

    fn deref(&self) -> &Breaker {
        &self.breaker
    }
}

impl Rig {
    pub fn new(policy: PolicyBuilder) -> Self {
        let (clock, events) = (ManualClock::new(), Arc::<Mutex<Vec<Event>>>::default());
        let log = events.clone();
        let breaker = Breaker::builder("u").policy(policy.build().unwrap()).clock(&clock);
        let breaker = breaker.on_event(move |_, event| log.lock().unwrap().push(event.clone())).build();
        Self { breaker, clock, events }
    }

    /// One that has tripped on a failure and waited.
    pub fn half_open(policy: PolicyBuilder) -> Self {
        let rig = Self::new(policy);
        rig.play("F W").is(State::HalfOpen);
        rig
    }

    /// `S`, `F`, `T` and `I` are admitted calls with that outcome, `X` is a refusal, and `W` lets [`WAIT`] pass.
    /// A number before a letter repeats it.
    #[track_caller]
    pub fn play(&self, script: &str) -> &Self {
        for (place, word) in script.split(' ').enumerate() {
            let (count, letter) = word.split_at(word.len() - 1);
            for turn in 1..=if count.is_empty() { 1 } else { count.parse().unwrap() } {
                let outcome = match letter {
                    "S" => Outcome::Success,
                    "F" => Outcome::Failure,
                    "T" => Outcome::Timeout,
                    "I" | "X" => Outcome::Ignored,
                    "W" => {
                        self.wait(WAIT);
                        continue;
                    }
                    _ => panic!("{word} is not a step"),
                };
                let ended = self.acquire().map(|mut permit| permit.record(outcome));
                assert_eq!(ended.is_err(), letter == "X", "call {turn} of step {place} in {script:?}: {ended:?}");
            }
        }
        self
    }

    pub fn wait(&self, time: Duration) -> &Self {
        self.clock.advance(time);
        self
    }

    #[track_caller]
    pub fn is(&self, state: State) -> &Self {
        assert_eq!(self.state(), state);
        self
    }

    #[track_caller]
    pub fn permit(&self) -> Permit<'static> {
        self.acquire_owned().unwrap()
    }

    #[track_caller]
    pub fn refusal(&self) -> Refusal {
        self.acquire().unwrap_err()
    }

    /// Makes a call that cannot be cut, and returns what it was counted as.
    #[track_caller]
    pub fn take(&self, latency: Duration, outcome: Outcome) -> Outcome {
        let mut permit = self.permit();
        self.wait(latency);
        permit.record(outcome)
    }

    pub fn change(&self, edit: impl FnOnce(PolicyBuilder) -> PolicyBuilder) -> &Self {
        self.set_policy(edit(self.policy().to_builder()).build().unwrap());
        self
    }

    /// All events so far, those that time alone has caused included.
    pub fn events(&self) -> Vec<Event> {
        self.snapshot();
        self.events.lock().unwrap().clone()
    }

    /// The cause of each transition so far.
    pub fn causes(&self) -> Vec<Cause> {
        let cause =
            |event: Event| if let EventKind::Transition { cause, .. } = event.kind { Some(cause) } else { None };
        self.events().into_iter().filter_map(cause).collect()
    }

    /// The lifetime counts of successes, failures, timeouts and ignored calls.
    pub fn counts(&self) -> [u64; 4] {
        let calls = self.snapshot().calls;
        [calls.success, calls.failure, calls.timeout, calls.ignored]
    }

    #[track_caller]
    pub fn why(&self) -> String {
        self.snapshot().last_trip.unwrap().to_string()
    }
}
