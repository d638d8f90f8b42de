//! Settings that cannot work.

/// A fleet could not be set up. The message never holds a password.
///
/// Trouble with Redis itself is never an error: the fleet logs it, and its breakers go on alone.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting cannot work.
    #[error("{key}: {message}")]
    #[non_exhaustive]
    Setting {
        /// The setting's name, such as `sync` or `redis.master`. The sidecar's file has the same keys under `fleet`.
        key: &'static str,
        /// What is wrong with it.
        message: String,
    },
    /// The system would not start the fleet's thread.
    #[error("cannot start the fleet's thread: {0}")]
    Thread(std::io::Error),
}

impl Error {
    pub(crate) fn setting(key: &'static str, message: impl Into<String>) -> Self {
        Self::Setting { key, message: message.into() }
    }

    pub(crate) fn unless(holds: bool, key: &'static str, message: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::setting(key, message)) }
    }
}
