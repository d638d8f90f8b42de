//! The handle that joins the machine, its lock, the fast path and the listeners.

mod builder;

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError, Weak};
use std::time::Duration;
use std::{fmt, mem};

pub use self::builder::BreakerBuilder;
use crate::clock::{Clock, Span, Tick};
use crate::error::Denial;
use crate::fast::{FastPath, Published, Slot, Stripes};
use crate::machine::{Admission, Completion, Machine};
use crate::sync::Mutex;
use crate::waiters::Waiters;
use crate::{Event, Outcome, Permit, Policy, Refusal, Snapshot, State};

type Listener = Box<dyn Fn(&Breaker, &Event) + Send + Sync>;
type Callback = Box<dyn Fn(&Breaker) + Send + Sync>;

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
    fast: Published,
    stripes: Stripes,
    clock: Clock,
    name: Arc<str>,
    listeners: Vec<Listener>,
    on_deadline: Option<Callback>,
    on_fleet_reset: Option<Callback>,
    waiters: Waiters,
    locked: Locked,
}

/// Aligned, so that taking the lock does not evict what the fast path reads.
#[repr(align(64))]
struct Locked(Mutex<Core>);

struct Core {
    machine: Machine,
    /// How many of the stripes' successes the machine has taken in.
    absorbed: u64,
    published: Option<FastPath>,
    /// The earliest deadline that `on_deadline` or `next_deadline` has made known.
    known_deadline: Tick,
}

impl Breaker {
    /// A closed breaker on the system's clock.
    pub fn new(name: impl Into<Arc<str>>, policy: Policy) -> Self {
        Self::builder(name).policy(policy).build()
    }

    /// For a breaker with listeners or a manual clock.
    pub fn builder(name: impl Into<Arc<str>>) -> BreakerBuilder {
        BreakerBuilder::new(name.into())
    }

    /// The name in its refusals, events and snapshots.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Asks to make a call.
    ///
    /// # Errors
    ///
    /// The breaker is open, at its concurrency limit, throttling, or ramping up.
    #[inline]
    pub fn acquire(&self) -> Result<Permit<'_>, Refusal> {
        let (admission, slot) = self.admit()?;
        Ok(Permit::new(Cow::Borrowed(self), admission, slot))
    }

    /// Like [`acquire`](Self::acquire), for a permit that can move to another task. It costs a reference count.
    ///
    /// # Errors
    ///
    /// The breaker is open, at its concurrency limit, throttling, or ramping up.
    pub fn acquire_owned(&self) -> Result<Permit<'static>, Refusal> {
        let (admission, slot) = self.admit()?;
        Ok(Permit::new(Cow::Owned(self.clone()), admission, slot))
    }

    /// Its state, or the forced one while a force lasts.
    pub fn state(&self) -> State {
        if self.0.fast.is_in_use() { State::Closed } else { self.with_machine(|machine| machine.state()) }
    }

    /// Its state, counts and limits, and why it last tripped.
    pub fn snapshot(&self) -> Snapshot {
        self.with_machine(|machine| machine.snapshot(self.in_flight()))
    }

    /// Whether dropping the breaker would lose nothing of use, so that a table of breakers may evict it.
    ///
    /// That is so if it has no call in flight, no force and no throttle, and is either closed or has had no call since
    /// its wait ended.
    pub fn is_idle(&self) -> bool {
        self.with_machine(|machine| machine.is_idle()) && self.in_flight() == 0
    }

    /// Makes the changes that are due, and says how long it is until time alone causes the next one.
    ///
    /// A breaker needs no timer, but the end of a wait or a force is announced only when the breaker is next used. To
    /// have events on time, call this again after the time that it returns, and whenever
    /// [`on_deadline`](BreakerBuilder::on_deadline) says so.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.with_core(|core| {
            core.known_deadline = core.machine.next_deadline();
            core.machine.time_until(core.known_deadline)
        })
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

    /// Like [`reset`](Self::reset), but it neither ends a force nor counts as a release.
    #[doc(hidden)]
    pub fn reset_beneath_force(&self) {
        self.with_machine(Machine::reset_beneath_force);
    }

    pub(crate) fn downgrade(&self) -> WeakBreaker {
        WeakBreaker(Arc::downgrade(&self.0))
    }

    pub(crate) fn now(&self) -> Tick {
        self.0.clock.now()
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.0.stripes.in_flight()
    }

    /// Admits a call as if the breaker were forced closed, unless it has a force of its own.
    pub(crate) fn acquire_forced(&self) -> Result<Permit<'static>, Refusal> {
        let (admission, slot) = self.admit_by_machine(true)?;
        Ok(Permit::new(Cow::Owned(self.clone()), admission, slot))
    }

    pub(crate) fn waiters(&self) -> &Waiters {
        &self.0.waiters
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// The state that a force imposes.
    pub(crate) fn forced(&self) -> Option<State> {
        if self.0.fast.is_in_use() { None } else { self.with_machine(|machine| machine.forced()) }
    }

    /// Whether a call would be admitted now. It takes nothing, and counts no refusal.
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
    pub(crate) fn would_admit(&self) -> Result<(), Refusal> {
        if self.0.fast.has_room(&self.0.stripes) {
            return Ok(());
        }
        self.with_machine(Machine::would_admit).map_err(|denial| self.refusal(denial))
    }

    /// Counts a refusal that was decided elsewhere.
    pub(crate) fn refuse(&self, denial: Denial) -> Refusal {
        self.with_machine(|machine| machine.count_refusal(denial));
        self.refusal(denial)
    }

    fn refusal(&self, denial: Denial) -> Refusal {
        Refusal { breaker: self.0.name.clone(), denial }
    }

    #[inline]
    fn admit(&self) -> Result<(Admission, Slot), Refusal> {
        match self.0.fast.admit(&self.0.clock, &self.0.stripes) {
            Some(admitted) => Ok(admitted),
            None => self.admit_by_machine(false),
        }
    }

    fn admit_by_machine(&self, is_forced: bool) -> Result<(Admission, Slot), Refusal> {
        let (stripes, mut slot) = (&self.0.stripes, None);
        let occupy = |limit| {
            slot = stripes.enter(limit);
            slot.map(|_| stripes.admitted())
        };
        match self.with_machine(|machine| machine.admit(is_forced, occupy)) {
            Ok(admission) => Ok((admission, slot.unwrap_or_else(|| stripes.enter_as_shadow()))),
            Err(denial) => Err(self.refusal(denial)),
        }
    }

    /// Counts a success on the fast path, or returns false if the machine must see it.
    #[inline]
    pub(crate) fn succeed_quickly(&self, admission: &Admission, latency: Option<Span>) -> bool {
        let Shared { fast, clock, stripes, .. } = &*self.0;
        fast.covers(clock, admission, latency).inspect(|now| stripes.succeed(*now)).is_some()
    }

    /// Notes the head of a good answer, or returns false if it came too late.
    pub(crate) fn note_answer(&self, admission: &Admission, latency: Span) -> bool {
        let Shared { fast, clock, stripes, .. } = &*self.0;
        let at = fast.covers(clock, admission, Some(latency));
        let is_in_time = at.is_some() || self.with_machine(|machine| machine.note_answer(admission, latency));
        if is_in_time {
            stripes.begin_stream(at);
        }
        is_in_time
    }

    /// Ends a call. `head` is the latency of an answer that was noted earlier.
    pub(crate) fn settle(&self, admission: Admission, head: Option<Span>, completion: Completion) -> Outcome {
        if head.is_some() {
            self.0.stripes.end_stream();
            if completion.leaves_answer_good() && self.succeed_quickly(&admission, head) {
                return Outcome::Success;
            }
        }
        self.with_machine(|machine| {
            let outcome = machine.settle(admission, head, completion);
            if outcome.is_failure() {
                self.0.stripes.note_failure();
            }
            outcome
        })
    }

    #[inline]
    pub(crate) fn release_slot(&self, slot: Slot) {
        self.0.stripes.leave(slot);
    }

    /// The permit of a call that failed is being dropped.
    pub(crate) fn forget_failure(&self) {
        self.0.stripes.forget_failure();
    }

    pub(crate) fn with_machine<T>(&self, act: impl FnOnce(&mut Machine) -> T) -> T {
        self.with_core(|core| act(&mut core.machine))
    }

    /// The one way to the machine: it is up to date before `act`, and the fast path and listeners are after.
    fn with_core<T>(&self, act: impl FnOnce(&mut Core) -> T) -> T {
        let shared = &*self.0;
        // No listener runs under the lock, so it cannot be poisoned half-way through a change.
        let mut core = shared.locked.0.lock().unwrap_or_else(PoisonError::into_inner);

        let (successes, latest) = shared.stripes.successes();
        let unseen = successes - mem::replace(&mut core.absorbed, successes);
        core.machine.set_load(shared.stripes.load());
        core.machine.absorb(unseen, latest);
        core.machine.advance(shared.clock.now());

        let result = act(&mut core);

        let Core { machine, published, known_deadline, .. } = &mut *core;
        let (fast_path, events, membership) = (machine.fast_path(), machine.take_events(), machine.take_waker());
        if fast_path != *published {
            shared.fast.publish(fast_path);
            *published = fast_path;
        }
        let on_deadline = shared.on_deadline.as_ref().filter(|_| {
            let deadline = machine.next_deadline().min(*known_deadline);
            deadline < mem::replace(known_deadline, deadline)
        });
        let on_fleet_reset = shared.on_fleet_reset.as_ref().filter(|_| machine.take_fleet_reset());
        drop(core);
        if let Some(membership) = membership {
            (membership.waker)(self);
        }
        events.iter().for_each(|event| self.deliver(event));
        if !events.is_empty() {
            shared.waiters.wake_all();
        }
        for listener in on_deadline.into_iter().chain(on_fleet_reset) {
            let _ = catch_unwind(AssertUnwindSafe(|| listener(self)));
        }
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
