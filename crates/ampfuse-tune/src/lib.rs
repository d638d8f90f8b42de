//! Replays access logs through the engine, and recommends policies.
//!
//! `input` turns logs into calls in time order, `replay` drives a breaker with them on a manual clock, `tune` does so
//! for many policies, and `report` shows the results.
//!
//! This crate is internal to the `ampfuse` binary, and its interface may change in any release.

#![allow(missing_docs, reason = "an internal crate documents only what a name does not say")]

mod call;
pub mod chance;
mod classifier;
mod command;
#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod fuzz;
mod inheritance;
mod input;
mod intern;
mod replay;
mod report;
mod tune;
mod upstreams;
mod words;

pub use self::command::Command;
