//! Native, sidebreaker and Cosmo files, each turned into one validated [`Config`].
//!
//! This crate is internal to the `ampfuse` binary, and its interface may change in any release.

#![allow(missing_docs, reason = "an internal crate documents only what a name does not say")]

mod address;
mod advise;
mod args;
mod budget;
mod cosmo;
mod document;
mod form;
#[cfg(test)]
mod fuzz;
mod graph;
mod host;
mod kind;
mod load;
mod model;
mod native;
mod proxy_variables;
mod render;
mod sidebreaker;
mod template;
mod text;
mod verify;

pub use ampfuse::go_duration as duration;

pub use self::address::{is_loopback, parse_address, parse_ip};
pub use self::args::{AdminAddress, Overrides, Source};
pub use self::document::read_text;
pub use self::host::{HostPattern, HostTable, canonical_host};
pub use self::kind::Kind;
pub use self::load::{Loaded, from_text, inspect, load, reload};
pub use self::model::*;
pub use self::native::schema;
pub use self::proxy_variables::ProxyVariables;
pub use self::render::{Comments, effective, flow, to_yaml, top_level, write_json};
pub use self::text::printable;

/// The arguments or a file are at fault, which is exit status 2. Any other error is 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);
