//! A discrete-event simulator that drives the ampfuse engine on a manual clock.
//!
//! A [`Scenario`] scripts the demand and the upstream. Running it under a [`Setup`] gives a [`Record`] of every call,
//! which depends on nothing but the seed. The tests of the adaptive limits, and the figures in their docs, come from
//! the [`catalogue`].
//!
//! ```
//! use ampfuse_sim::{Fate, Limiter, Setup, catalogue};
//!
//! let slowdown = catalogue::t1();
//! assert!(slowdown.run(Setup::default()).share(Fate::Served, 0.0) > 0.97);
//! assert!(slowdown.run(Setup { limiter: Limiter::Min, ..Setup::default() }).share(Fate::Served, 0.0) < 0.05);
//! ```
//!
//! Times are in seconds, and count from the end of a scenario's first phase.

mod aimd;
pub mod catalogue;
pub mod outage;
mod record;
mod requirement;
mod run;
mod scenario;
mod upstream;

pub use record::{Call, Fate, Limits, Record};
pub use requirement::{Measure, Requirement};
pub use scenario::{Limiter, Phase, Reply, Scenario, Setup, Spread};
