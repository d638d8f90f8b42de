//! The rules that open a breaker.
//!
//! Each rule is one file, with its settings, validation, serde form, counts and sentence. To add one, implement
//! [`Definition`] and [`Counter`] in a new file, and add a line to `rules!` below.

mod auto;
mod consecutive;
mod failures;
mod rate;
mod slow;

use std::borrow::Cow;
use std::fmt;

pub use self::auto::Auto;
pub use self::consecutive::Consecutive;
pub use self::failures::Failures;
pub use self::rate::Rate;
pub use self::slow::Slow;
use super::Checker;
use super::keys::Key;
use crate::Outcome;
use crate::clock::{Span, Tick};
use crate::window::{Count, Horizon, Window};

/// The settings of one kind of rule.
trait Definition {
    /// Its key under `trip`.
    const KEY: Key;

    /// Reports each setting that cannot work.
    fn check(&self, checker: &mut Checker);

    /// Starts counting from nothing.
    fn counter(&self) -> Box<dyn Counter>;
}

/// What one rule has counted since the breaker closed.
pub(crate) trait Counter: fmt::Debug + Send {
    /// Counts a call that failed or was slow, and says whether the rule then holds.
    fn add(&mut self, now: Tick, vote: &Vote) -> Option<Breach>;

    /// Counts successes that were not slow. These arrive in batches from the fast path, and never trip a rule.
    fn add_successes(&mut self, now: Tick, calls: u64);

    /// Takes the settings of `rule`, if it is of this kind and the counts mean the same under it.
    fn adopt(&mut self, rule: &TripRule) -> bool;

    /// The breaker has closed again. Returns true if the counter has cleared itself, and false to be replaced.
    fn restart(&mut self) -> bool {
        false
    }

    /// A success slower than this must be given to [`add`](Self::add).
    fn slow_after(&self) -> Span {
        Span::FOREVER
    }

    /// When successes begin to belong to another bucket.
    fn next_edge(&self, _now: Tick) -> Tick {
        Tick::NEVER
    }

    /// The counts for a fleet to add up. `is_active` says whether this node has had calls lately.
    fn count(&mut self, _now: Tick, _is_active: bool) -> Count {
        Count::default()
    }

    /// Whether the rule holds on `count`, which is this node's or the sum of a fleet's.
    fn judge(&self, _count: Count) -> Option<Breach> {
        None
    }
}

/// A success, a failure or a timeout, as the rules see it.
#[derive(Clone, Debug)]
pub(crate) struct Vote {
    pub outcome: Outcome,
    pub latency: Span,
    pub cause: Option<Cow<'static, str>>,
    /// How many calls it stands for: one, unless it `was_held`.
    pub calls: u64,
    /// An adaptive timeout held these timeouts back. They have lost their place in the order of calls.
    pub was_held: bool,
    /// How many calls still wait for an answer.
    pub pending: u64,
    /// Whether another call got a good answer while this one was out.
    pub overlaps_success: bool,
    /// The share of calls that are expected to fail, because the throttle has been lifted to measure again.
    pub expected_errors: f64,
}

impl Vote {
    pub fn new(outcome: Outcome, latency: Span, cause: Option<Cow<'static, str>>) -> Self {
        Self {
            outcome,
            latency,
            cause,
            calls: 1,
            was_held: false,
            pending: 0,
            overlaps_success: false,
            expected_errors: 0.0,
        }
    }
}

/// A rule that holds, and the evidence.
pub(crate) struct Breach {
    pub rule: Rule,
    pub count: Count,
    /// What was seen against what threshold, with no full stop.
    pub observed: String,
    /// Whether the bad calls are failures, whose commonest cause is worth naming.
    pub has_causes: bool,
}

/// Declares the kinds of rule, in the order in which they are checked and written.
macro_rules! rules {
    ($($(#[$doc:meta])* $key:ident: $Kind:ident,)*) => {
        /// The kinds of trip rule.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Rule {
            $($(#[$doc])* $Kind,)*
        }

        impl Rule {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$Kind),*];
        }

        /// One trip rule with its settings, from [`Trip::rules`].
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum TripRule {
            $($(#[$doc])* $Kind($Kind),)*
        }

        impl TripRule {
            /// Which kind of rule this is.
            pub fn kind(&self) -> Rule {
                match self { $(Self::$Kind(_) => Rule::$Kind,)* }
            }

            pub(crate) fn check(&self, checker: &mut Checker) {
                match self { $(Self::$Kind(rule) => rule.check(checker),)* }
            }

            pub(crate) fn counter(&self) -> Box<dyn Counter> {
                match self { $(Self::$Kind(rule) => rule.counter(),)* }
            }
        }

        pub(super) const KEYS: &[Key] = &[$($Kind::KEY),*];

        #[cfg(feature = "serde")]
        #[derive(Default, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "auto, off, or rules such as {consecutive: 5}")]
        pub(super) struct TripForm {
            $(#[serde(skip_serializing_if = "Vec::is_empty", with = "super::forms::one_or_many")] $key: Vec<$Kind>,)*
        }

        #[cfg(feature = "serde")]
        impl From<&Trip> for TripForm {
            fn from(trip: &Trip) -> Self {
                let mut form = Self::default();
                trip.0.iter().for_each(|rule| match *rule { $(TripRule::$Kind(rule) => form.$key.push(rule),)* });
                form
            }
        }

        #[cfg(feature = "serde")]
        impl From<TripForm> for Trip {
            fn from(form: TripForm) -> Self {
                Self::off()$(.or(Self(form.$key.into_iter().map(TripRule::$Kind).collect())))*
            }
        }
    };
}

rules! {
    /// Failures in a row.
    consecutive: Consecutive,
    /// Failures within a time.
    failures: Failures,
    /// The share of calls that failed.
    rate: Rate,
    /// The share of calls that were slow.
    slow: Slow,
    /// A streak that the error rate does not explain, or the share of calls that hang.
    auto: Auto,
}

impl Rule {
    /// The rule's key under `trip`.
    pub fn as_str(self) -> &'static str {
        KEYS[self as usize].name
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The rules that open a breaker. Any one is enough, and each threshold means "at least".
///
/// A rule is checked when a call that it counts against the upstream is recorded. Counts clear at every transition.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Trip(Vec<TripRule>);

impl Trip {
    /// Never trips.
    pub fn off() -> Self {
        Self(Vec::new())
    }

    /// Trips on these rules or on those of `other`. Two rules of one kind both apply.
    pub fn or(mut self, other: Self) -> Self {
        for rule in other.0 {
            if !self.0.contains(&rule) {
                self.0.push(rule);
            }
        }
        self.0.sort_by_key(|rule| rule.kind() as usize);
        self
    }

    /// The rules, of which there are none if it is off.
    pub fn rules(&self) -> &[TripRule] {
        &self.0
    }
}

impl Default for Trip {
    fn default() -> Self {
        Self::auto(Auto::default())
    }
}

/// `1 call` or `7 calls`.
fn calls(count: u64) -> String {
    format!("{count} {}", if count == 1 { "call" } else { "calls" })
}
