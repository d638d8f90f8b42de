//! The handle that joins the machine, its lock, the fast path and the listeners.

use std::borrow::Cow;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError, Weak};
use std::time::Duration;

use crate::clock::{Clock, Span};
use crate::fast::{Gate, Lane, Slot, Stripes};
use crate::machine::{Ending, Machine, Ticket};
use crate::sync::Mutex;
use crate::{Event, ManualClock, Outcome, Permit, Policy, Refusal, Snapshot, State, Verdict};

type Listener = Box<dyn Fn(&Breaker, &Event) + Send + Sync>;

/// A circuit breaker for one upstream. Clones are cheap, and are the same breaker.
///
/// Guard a closure with [`call`](Self::call) or a future with [`call_async`](Self::call_async), or take a
/// [`Permit`] by hand. Guard each call once: where one breaker is nested inside itself, the outer guard takes the
/// probe and the inner one is refused, so it never closes.
///
/// ```
/// use ampfuse::{Breaker, Policy, State};
///
/// let breaker = Breaker::new("search", Policy::default());
/// assert_eq!(breaker.call(|| "7".parse::<u8>()), Ok(7));
///
/// for _ in 0..10 {
///     assert!(breaker.clone().call(|| "seven".parse::<u8>()).is_err());
/// }
/// assert_eq!(breaker.state(), State::Open);
/// ```
#[derive(Clone)]
pub struct Breaker(Arc<Shared>);

/// A handle that does not keep the breaker alive.
#[derive(Debug)]
pub(crate) struct WeakBreaker(Weak<Shared>);

impl WeakBreaker {
    pub fn upgrade(&self) -> Option<Breaker> {
        self.0.upgrade().map(Breaker)
    }
}

struct Shared {
    gate: Gate,
    stripes: Stripes,
    clock: Clock,
    name: Arc<str>,
    listeners: Vec<Listener>,
    locked: Locked,
}

/// Aligned, so that taking the lock does not evict what the fast path reads.
#[repr(align(64))]
struct Locked(Mutex<Core>);

struct Core {
    machine: Machine,
    /// How many of the stripes' successes the machine has taken in.
    absorbed: u64,
    published: Option<Lane>,
}

impl Breaker {
    /// A closed breaker on the system's clock.
    pub fn new(name: impl Into<Arc<str>>, policy: Policy) -> Self {
        Self::builder(name).policy(policy).build()
    }

    /// For a breaker with listeners or a manual clock.
    pub fn builder(name: impl Into<Arc<str>>) -> BreakerBuilder {
        BreakerBuilder { name: name.into(), policy: Policy::default(), clock: None, seed: None, listeners: Vec::new() }
    }

    /// The name in its refusals, events and snapshots.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Asks to make a call.
    ///
    /// # Errors
    ///
    /// The breaker is open, at its concurrency limit, or ramping up.
    #[inline]
    pub fn acquire(&self) -> Result<Permit<'_>, Refusal> {
        let (ticket, slot) = self.admit()?;
        Ok(Permit::new(Cow::Borrowed(self), ticket, slot))
    }

    /// Like [`acquire`](Self::acquire), for a permit that can move to another task. It costs a reference count.
    ///
    /// # Errors
    ///
    /// The breaker is open, at its concurrency limit, or ramping up.
    pub fn acquire_owned(&self) -> Result<Permit<'static>, Refusal> {
        let (ticket, slot) = self.admit()?;
        Ok(Permit::new(Cow::Owned(self.clone()), ticket, slot))
    }

    /// Its state, or the forced one while a force lasts.
    pub fn state(&self) -> State {
        if self.0.gate.is_in_use() { State::Closed } else { self.with_machine(|machine| machine.state()) }
    }

    /// Its state, counts and limits, and why it last tripped.
    pub fn snapshot(&self) -> Snapshot {
        self.with_machine(|machine| machine.snapshot(self.in_flight()))
    }

    /// The policy in effect.
    pub fn policy(&self) -> Policy {
        self.with_machine(|machine| machine.policy().clone())
    }

    /// Replaces the policy, keeping the state and the calls in flight.
    ///
    /// A rule whose window changes shape counts from nothing. A wait under way is cut to the new maximum, and a
    /// policy with no trip rule closes the breaker.
    pub fn set_policy(&self, policy: Policy) {
        self.with_machine(|machine| machine.set_policy(policy));
    }

    /// Refuses every call until `lasting` has passed, or until [`release`](Self::release).
    pub fn force_open(&self, reason: impl Into<Arc<str>>, lasting: Option<Duration>) {
        self.force(State::Open, reason.into(), lasting);
    }

    /// Admits calls until `lasting` has passed, or until [`release`](Self::release).
    ///
    /// They cast no vote. The timeout and the concurrency limit still apply.
    pub fn force_closed(&self, reason: impl Into<Arc<str>>, lasting: Option<Duration>) {
        self.force(State::Closed, reason.into(), lasting);
    }

    fn force(&self, state: State, reason: Arc<str>, lasting: Option<Duration>) {
        self.with_machine(|machine| machine.force(state, reason, lasting.map(Span::from)));
    }

    /// Ends a force, and shows the state beneath it.
    pub fn release(&self) {
        self.with_machine(Machine::release);
    }

    /// Closes the breaker, and clears its force, its rules' counts and its grown wait. Lifetime counts stay.
    pub fn reset(&self) {
        self.with_machine(Machine::reset);
    }

    pub(crate) fn downgrade(&self) -> WeakBreaker {
        WeakBreaker(Arc::downgrade(&self.0))
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.0.stripes.in_flight()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.with_machine(|machine| machine.is_at_rest()) && self.in_flight() == 0
    }

    #[inline]
    fn admit(&self) -> Result<(Ticket, Slot), Refusal> {
        match self.0.gate.admit(&self.0.clock, &self.0.stripes) {
            Some(admitted) => Ok(admitted),
            None => self.admit_by_machine(),
        }
    }

    fn admit_by_machine(&self) -> Result<(Ticket, Slot), Refusal> {
        let (stripes, mut slot) = (&self.0.stripes, None);
        let occupy = |limit| {
            slot = stripes.enter(limit);
            slot.map(|_| stripes.admitted())
        };
        match self.with_machine(|machine| machine.admit(occupy)) {
            Ok(ticket) => Ok((ticket, slot.unwrap_or_else(|| stripes.enter_as_shadow()))),
            Err(denial) => Err(Refusal { breaker: self.0.name.clone(), denial }),
        }
    }

    #[inline]
    pub(crate) fn record(&self, ticket: &Ticket, verdict: Verdict) -> Outcome {
        let Shared { gate, clock, stripes, .. } = &*self.0;
        if verdict.outcome == Outcome::Success && gate.succeed(clock, stripes, ticket, verdict.latency.map(Span::from))
        {
            return Outcome::Success;
        }
        self.settle(*ticket, Ending::Judged(verdict))
    }

    pub(crate) fn settle(&self, ticket: Ticket, ending: Ending) -> Outcome {
        self.with_machine(|machine| machine.settle(ticket, ending))
    }

    #[inline]
    pub(crate) fn vacate(&self, slot: Slot) {
        self.0.stripes.leave(slot);
    }

    /// The one way to the machine: it is up to date before `act`, and the fast path and listeners are after.
    pub(crate) fn with_machine<T>(&self, act: impl FnOnce(&mut Machine) -> T) -> T {
        let shared = &*self.0;
        // No code of the user's runs under the lock, so it cannot be poisoned half-way through a change.
        let mut core = shared.locked.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Core { machine, absorbed, published } = &mut *core;

        let (successes, latest) = shared.stripes.successes();
        machine.absorb(successes - *absorbed, latest);
        *absorbed = successes;
        machine.advance(shared.clock.now(), || shared.stripes.admitted());

        let result = act(machine);

        let (lane, events, seat) = (machine.lane(), machine.take_events(), machine.take_bell());
        if lane != *published {
            shared.gate.publish(lane);
            *published = lane;
        }
        drop(core);
        if let Some(seat) = seat {
            (seat.bell)();
        }
        events.iter().for_each(|event| self.deliver(event));
        result
    }

    fn deliver(&self, event: &Event) {
        #[cfg(feature = "tracing")]
        event.trace();
        for listener in &self.0.listeners {
            // The panic hook has reported it, and the call that happened to cause the event is not to blame.
            let _ = catch_unwind(AssertUnwindSafe(|| listener(self, event)));
        }
    }
}

impl AsRef<Breaker> for Breaker {
    fn as_ref(&self) -> &Self {
        self
    }
}

// A panic cannot leave a breaker half changed: listeners are its only foreign code, and they run outside the lock.
impl std::panic::UnwindSafe for Breaker {}
impl std::panic::RefUnwindSafe for Breaker {}

impl fmt::Debug for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breaker").field("name", &self.0.name).finish_non_exhaustive()
    }
}

/// Builds a [`Breaker`].
#[must_use]
pub struct BreakerBuilder {
    name: Arc<str>,
    policy: Policy,
    clock: Option<ManualClock>,
    seed: Option<u64>,
    listeners: Vec<Listener>,
}

impl BreakerBuilder {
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

    /// Makes the breaker, closed.
    pub fn build(self) -> Breaker {
        let Self { name, policy, clock, seed, listeners } = self;
        let seed = seed.unwrap_or_else(|| if clock.is_some() { 0 } else { fastrand::u64(..) });
        let clock = Clock::start(clock);
        let machine = Machine::new(name.clone(), policy, clock.clone(), seed);
        let (gate, published) = (Gate::default(), machine.lane());
        gate.publish(published);
        let locked = Locked(Mutex::new(Core { machine, absorbed: 0, published }));
        Breaker(Arc::new(Shared { gate, stripes: Stripes::default(), clock, name, listeners, locked }))
    }
}

impl fmt::Debug for BreakerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerBuilder").field("name", &self.name).field("policy", &self.policy).finish_non_exhaustive()
    }
}
