//! Tells a connection that went stale in reqwest's pool from a new one that the upstream dropped.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::Extensions;
use hyper_util::client::legacy::{self, connect::HttpInfo};

use crate::blame::cause;
use crate::reqwest_error::is_dead_connection;

const SLOTS: usize = 4096;

/// The connections that have carried an answer, as hashes of their two addresses.
///
/// A newer one may take an older one's slot. At worst, one stale connection then counts as a failure.
pub(super) struct UsedConnections {
    hasher: RandomState,
    slots: Box<[AtomicU64]>,
}

impl UsedConnections {
    pub fn new() -> Self {
        Self { hasher: RandomState::new(), slots: (0..SLOTS).map(|_| AtomicU64::new(0)).collect() }
    }

    pub fn add(&self, response: &reqwest::Response) {
        if let Some((slot, hash)) = self.slot(response.extensions()) {
            slot.store(hash, Relaxed);
        }
    }

    /// Whether `error` is the death of a connection that had carried an answer before.
    pub fn is_stale(&self, error: &reqwest::Error) -> bool {
        let mut extensions = Extensions::new();
        if let Some(connection) = cause(error).and_then(legacy::Error::connect_info) {
            connection.get_extras(&mut extensions);
        }
        is_dead_connection(error) && self.slot(&extensions).is_some_and(|(slot, hash)| slot.load(Relaxed) == hash)
    }

    fn slot(&self, extensions: &Extensions) -> Option<(&AtomicU64, u64)> {
        let connection = extensions.get::<HttpInfo>()?;
        let hash = self.hasher.hash_one((connection.local_addr(), connection.remote_addr()));
        Some((&self.slots[hash as usize % SLOTS], hash))
    }
}
