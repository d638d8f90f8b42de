//! The programs are in `src/bin`. This library compiles and runs the Rust in the docs, as its doctests.

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
mod library {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/from-go-client.md")]
mod from_go_client {}

#[cfg(doctest)]
#[doc = include_str!("../../crates/ampfuse/README.md")]
mod ampfuse_readme {}

#[cfg(doctest)]
#[doc = include_str!("../../crates/ampfuse-http/README.md")]
mod ampfuse_http_readme {}

#[cfg(doctest)]
#[doc = include_str!("../../crates/ampfuse-redis/README.md")]
mod ampfuse_redis_readme {}
