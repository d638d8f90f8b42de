//! Scripted upstreams, raw clients and child processes for tests and benchmarks.
