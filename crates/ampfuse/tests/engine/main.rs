//! The engine on a manual clock: every rule of the policy, and every way in which breakers are known to go wrong.

#![expect(clippy::unwrap_used, reason = "the helpers are test code too")]

mod adaptive;
mod auto;
mod bounds;
mod control;
mod cosmo;
mod deadlines;
mod events;
mod hangs;
mod limits;
mod model;
mod observe;
mod permits;
mod probes;
mod reference;
mod retries;
mod rig;
mod streams;
mod throttle;
mod trips;
mod validation;
mod waits;
