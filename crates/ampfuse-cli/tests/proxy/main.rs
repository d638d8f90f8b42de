//! The proxy from outside: the real binary between raw sockets, scripted upstreams and real clients.
//!
//! Needs Linux (for `/proc` and the whole of 127.0.0.0/8), curl, openssl, Node, Python with `requests`, PostgreSQL,
//! Redis and prlimit.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "helpers of tests may panic as tests do")]

mod addressing;
mod answers;
mod blame;
mod bodies;
mod breaker;
mod buffering;
mod clients;
mod dials;
mod egress;
mod fallbacks;
mod framing;
mod graphql;
mod grpc;
mod headers;
mod hosts;
mod http2;
mod idle;
mod intercept;
mod leaks;
mod multiplexing;
mod pool;
mod ports;
mod resources;
mod retries;
mod sharing;
mod shutdown;
mod stalls;
mod streams;
mod support;
mod tcp;
mod tls;
mod tunnels;
mod websocket;
