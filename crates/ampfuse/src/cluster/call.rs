//! What a cluster needs to know of a call.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Attempt;

/// Keys become breakers' names, which are kept and shown, so a longer one is cut to this many bytes.
const MAX_KEY_BYTES: usize = 128;

/// Describes a call to a [`Cluster`](super::Cluster). One that has no route and no key goes by the whole endpoint.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Call<'a> {
    pub(super) route: Option<&'a str>,
    pub(super) key: Option<Cow<'a, str>>,
    pub(super) credential: u64,
    only: Option<&'a str>,
    tried: Vec<Option<Arc<str>>>,
}

impl<'a> Call<'a> {
    /// A call that any endpoint may take.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts it under a [declared route](super::ClusterBuilder::route). Any other name has no effect.
    pub fn route(self, route: &'a str) -> Self {
        Self { route: Some(route), ..self }
    }

    /// Puts it under the breaker of this key, such as a tenant or a model, which is made at its first call.
    ///
    /// A key of over 128 bytes is cut, and ends in a checksum that keeps it apart from others.
    pub fn key(self, key: impl Into<Cow<'a, str>>) -> Self {
        let mut key = key.into();
        if key.len() > MAX_KEY_BYTES {
            // FNV-1a, since every node of a fleet must arrive at the same name.
            let sum = key.bytes().fold(0x811c_9dc5_u32, |sum, byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193));
            let tail = format!("...{sum:08x}");
            key = [&key[..key.floor_char_boundary(MAX_KEY_BYTES - tail.len())], &tail].concat().into();
        }
        Self { key: Some(key), ..self }
    }

    /// Says whose quota it uses, such as by an API key. Only a hash is kept.
    pub fn credential(self, credential: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        credential.hash(&mut hasher);
        Self { credential: hasher.finish(), ..self }
    }

    /// Allows it only to the endpoint of this name.
    pub fn only(self, endpoint: &'a str) -> Self {
        Self { only: Some(endpoint), ..self }
    }

    /// Notes that `attempt` did not serve it, so that its next attempt prefers another endpoint.
    pub fn tried<T, B: AsRef<crate::Breaker>>(&mut self, attempt: &Attempt<T, B>) {
        if !self.has_tried(attempt.endpoint().name()) {
            self.tried.push(attempt.endpoint().name.clone());
        }
    }

    /// Its route and key as they stand in the brackets of a breaker's name.
    pub fn part(&self) -> Option<String> {
        let words: Vec<_> = self.route.into_iter().chain(self.key.as_deref()).collect();
        (!words.is_empty()).then(|| words.join(" "))
    }

    pub(super) fn has_tried(&self, endpoint: Option<&str>) -> bool {
        self.tried.iter().any(|tried| tried.as_deref() == endpoint)
    }

    pub(super) fn is_repeat(&self) -> bool {
        !self.tried.is_empty()
    }

    pub(super) fn allows(&self, endpoint: Option<&str>) -> bool {
        self.only.is_none() || self.only == endpoint
    }
}
