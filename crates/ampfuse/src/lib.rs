//! A circuit breaker that is exact, fast, and says why it opened.
//!
//! A [`Breaker`] watches the calls to one upstream. When its [`Policy`] finds that too many fail, it opens and
//! refuses calls at once. After a wait it lets a few probes through, and closes again if they succeed.
//!
//! ```
//! use ampfuse::{Breaker, Error, Policy, Trip};
//!
//! let policy = Policy::builder().trip(Trip::consecutive(2)).build()?;
//! let breaker = Breaker::new("payments", policy);
//! let charge = || Err::<(), _>("connection refused");
//!
//! assert_eq!(breaker.call(charge), Err(Error::Failed("connection refused")));
//! assert_eq!(breaker.call(charge), Err(Error::Failed("connection refused")));
//! assert!(matches!(breaker.call(charge), Err(Error::Refused(_))));
//!
//! let why = breaker.snapshot().last_trip.unwrap();
//! assert_eq!(why.to_string(), "2 calls failed in a row, and the threshold is 2.");
//! # Ok::<(), ampfuse::PolicyError>(())
//! ```
//!
//! [`Breaker::with_retry`] adds retries, and a [`cluster`] guards an upstream that has several endpoints or parts.
//!
//! A breaker needs no thread, task or runtime: its state follows from stored deadlines and a monotonic clock.
//! Give it a [`ManualClock`] to test or simulate.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `tracing` (default) | A `tracing` record for each [`Event`]. |
//! | `tokio` | [`Breaker::call_async`] cancels a future at its timeout, [`Retrying`] retries futures, and a clock can follow tokio's. |
//! | `tower` | A layer that guards a tower service. Implies `tokio`. |
//! | `serde` | [`Policy`] in the form that the sidecar's file uses. [`Snapshot`] and [`Event`] serialise. |
//! | `metrics` | `Breaker::with_metrics` reports through the `metrics` crate. |

mod breaker;
mod clock;
pub mod cluster;
mod error;
mod event;
mod fast;
mod guard;
#[doc(hidden)]
pub mod hooks;
mod limits;
mod machine;
#[cfg(feature = "metrics")]
mod metrics;
mod outcome;
mod permit;
mod policy;
mod registry;
mod retry;
#[cfg(feature = "serde")]
mod serialize;
mod snapshot;
mod sync;
#[doc(hidden)]
pub mod timer;
#[cfg(feature = "tower")]
pub mod tower;
mod waiters;
mod window;

pub use breaker::{Breaker, BreakerBuilder};
pub use clock::ManualClock;
pub use error::{Error, Reason, Refusal};
pub use event::{Cause, Event, EventKind, Tripped};
pub use guard::OrFallback;
pub use limits::{LimitCause, LimitChange, LimitChanges, LimitStep};
pub use outcome::{Outcome, Verdict};
pub use permit::Permit;
pub use policy::{
    Adaptive, Auto, Consecutive, Failures, HalfOpen, HangAfter, Limit, Mode, OpenFor, Policy, PolicyBuilder,
    PolicyError, Problem, Rate, Rule, Slow, Trip, TripRule,
};
#[doc(hidden)]
pub use policy::{go_duration, keys as policy_keys};
pub use registry::Registry;
pub use retry::{Retrier, Retries, Retry, RetryVerdict, Retrying};
pub use snapshot::{Calls, FleetView, Force, Refusals, Scope, Snapshot, State, Throttle, Transitions};
