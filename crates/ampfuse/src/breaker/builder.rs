//! Sets up a breaker's clock and listeners.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Breaker, Callback, Core, Listener, Locked, Shared};
use crate::clock::{Clock, Tick};
use crate::fast::{Published, Stripes};
use crate::machine::{Machine, StallMeter};
use crate::sync::Mutex;
use crate::waiters::Waiters;
use crate::{Event, ManualClock, Policy};

/// Builds a [`Breaker`].
#[must_use]
pub struct BreakerBuilder {
    name: Arc<str>,
    policy: Policy,
    clock: Option<ManualClock>,
    seed: Option<u64>,
    listeners: Vec<Listener>,
    on_deadline: Option<Callback>,
    on_fleet_reset: Option<Callback>,
    stalls: StallMeter,
}

impl BreakerBuilder {
    pub(super) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            policy: Policy::default(),
            clock: None,
            seed: None,
            listeners: Vec::new(),
            on_deadline: None,
            on_fleet_reset: None,
            stalls: StallMeter::default(),
        }
    }

    /// Defaults to [`Policy::default`].
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Takes the time from `clock`, in place of the system's.
    pub fn clock(self, clock: &ManualClock) -> Self {
        Self { clock: Some(clock.clone()), ..self }
    }

    /// Seeds the jitter. The default is random, or 0 with a manual clock, so that tests repeat.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Adds a listener for every [`Event`].
    ///
    /// It runs outside any lock, on the thread whose call caused the event, so it should be quick. It may call the
    /// breaker, and if it panics the call goes on.
    ///
    /// ```
    /// use ampfuse::Breaker;
    ///
    /// let (sender, events) = std::sync::mpsc::channel();
    /// let breaker = Breaker::builder("search").on_event(move |_, event| _ = sender.send(event.to_string())).build();
    ///
    /// breaker.force_open("maintenance", None);
    /// assert_eq!(events.recv().unwrap(), r#"Breaker "search" is forced open: "maintenance"."#);
    /// ```
    pub fn on_event(mut self, listener: impl Fn(&Breaker, &Event) + Send + Sync + 'static) -> Self {
        self.listeners.push(Box::new(listener));
        self
    }

    /// Sets what is called when the breaker has a deadline earlier than any that it has made known.
    ///
    /// It runs like a listener, and should have [`Breaker::next_deadline`] called soon.
    pub fn on_deadline(self, listener: impl Fn(&Breaker) + Send + Sync + 'static) -> Self {
        Self { on_deadline: Some(Box::new(listener)), ..self }
    }

    /// Sets what is called when another node has reset the breaker. If it was closed, no event says so.
    #[doc(hidden)]
    pub fn on_fleet_reset(self, listener: impl Fn(&Breaker) + Send + Sync + 'static) -> Self {
        Self { on_fleet_reset: Some(Box::new(listener)), ..self }
    }

    /// Keeps stalls of this process, such as a paused VM, from counting towards a probe's deadline.
    ///
    /// `total` says how long the process has been stalled in all. It runs under the breaker's lock.
    #[doc(hidden)]
    pub fn stall_meter(self, total: Arc<dyn Fn() -> Duration + Send + Sync>) -> Self {
        Self { stalls: StallMeter(Some(total)), ..self }
    }

    /// Makes the breaker, closed.
    pub fn build(self) -> Breaker {
        let Self { name, policy, clock, seed, listeners, on_deadline, on_fleet_reset, stalls } = self;
        let seed = seed.unwrap_or_else(|| if clock.is_some() { 0 } else { fastrand::u64(..) });
        let clock = Clock::start(clock);
        let machine = Machine::new(name.clone(), policy, clock.clone(), seed, stalls);
        let (fast, published) = (Published::default(), machine.fast_path());
        fast.publish(published);
        let locked = Locked(Mutex::new(Core { machine, absorbed: 0, published, known_deadline: Tick::NEVER }));
        Breaker(Arc::new(Shared {
            fast,
            stripes: Stripes::default(),
            clock,
            name,
            listeners,
            on_deadline,
            on_fleet_reset,
            waiters: Waiters::default(),
            locked,
        }))
    }
}

impl fmt::Debug for BreakerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerBuilder").field("name", &self.name).field("policy", &self.policy).finish_non_exhaustive()
    }
}
