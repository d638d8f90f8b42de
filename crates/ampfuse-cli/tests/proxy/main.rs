//! The proxy from outside: the real binary between raw sockets, scripted upstreams and real clients.
//!
//! Needs Linux (for `/proc` and the whole of 127.0.0.0/8), curl, Node, Python with `requests`, and prlimit.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "helpers of tests may panic as tests do")]

mod addressing;
mod answers;
mod blame;
mod breaker;
mod clients;
mod egress;
mod fallbacks;
mod framing;
mod graphql;
mod grpc;
mod headers;
mod hosts;
mod http2;
mod pool;
mod resources;
mod retries;
mod shutdown;
mod streams;
mod support;
mod tls;
mod tunnels;
mod websocket;
