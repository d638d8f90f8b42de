//! The upstreams of a configuration, their breakers, and the choice of where an attempt goes.
//!
//! [`Upstreams`] is rebuilt at each reload, and [`Breakers`] outlives them all. It holds a [`Group`] for each breaker
//! name of the file: the engine's cluster of that upstream's endpoints and parts. A [`Target`] joins the two for one
//! request.

mod address_watch;
mod breakers;
mod drill;
mod endpoint;
mod entry;
mod factory;
mod group;
mod keys;
mod local;
mod metrics;
mod permits;
mod quota;
mod settings;
mod table;
mod target;
mod upstream;

pub use self::breakers::Breakers;
pub use self::drill::{Drill, DrillFault};
use self::endpoint::Endpoint;
pub use self::entry::BreakerEntry;
use self::group::Group;
pub use self::local::LocalUpstreams;
pub use self::metrics::{BOUNDS_MICROS, Durations, Metrics};
pub use self::permits::Permits;
pub use self::settings::{CallSettings, RetrySettings};
pub use self::table::Upstreams;
pub use self::target::{Admission, Target};
pub use self::upstream::Upstream;
