//! Shares [`ampfuse`] circuit breakers between processes through Redis.
//!
//! Processes that use the same Redis and fleet name share each breaker by its name. They learn of an outage together,
//! send a dead upstream no more probes than one of them would, and obey one operator's override.
//!
//! ```
//! use ampfuse::{Breaker, Policy};
//! use ampfuse_redis::{Decide, Fleet, Redis};
//!
//! # let url = "redis://127.0.0.1:1";
//! let fleet = Fleet::builder("shop", Redis::single(url)?).decide(Decide::Any).start()?;
//! let breaker = Breaker::new("payments", Policy::default());
//! fleet.share(&breaker);
//!
//! // No call waits for Redis, or needs it to be up.
//! assert_eq!(breaker.call(|| Ok::<_, ()>(7)), Ok(7));
//! # Ok::<(), ampfuse_redis::Error>(())
//! ```
//!
//! A [`Fleet`] works on a thread of its own, so it suits async and blocking programs alike. It needs Redis 6 or later,
//! and logs through `tracing`.

mod address;
mod client;
mod error;
mod fleet;
mod handle;
mod protocol;
mod script;
mod worker;

pub use address::Redis;
pub use error::Error;
pub use fleet::{Decide, Fleet, FleetBuilder};
