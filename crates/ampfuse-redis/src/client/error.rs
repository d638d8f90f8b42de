//! Why a sync failed, in words that are safe to log.

use std::fmt;
use std::time::Duration;

use redis::{ErrorKind, RedisError};

use crate::address::Server;

#[derive(Debug)]
pub(crate) struct SyncError {
    message: String,
    /// The user or password was refused, which waiting will not cure.
    pub is_login: bool,
}

impl SyncError {
    pub(super) fn from_redis(server: &Server, error: &RedisError) -> Self {
        let is_login =
            error.kind() == ErrorKind::AuthenticationFailed || matches!(error.code(), Some("WRONGPASS" | "NOAUTH"));
        let cause = match server.login.password() {
            Some(_) if is_login => "authentication failed: wrong password or user".to_owned(),
            None if is_login => "authentication failed: it needs a password, and the URL has none".to_owned(),
            // A server that does not know a command quotes its arguments.
            Some(password) if !password.is_empty() => error.to_string().replace(password, "***"),
            _ => error.to_string(),
        };
        Self { is_login, ..Self::at(server, cause) }
    }

    pub(super) fn with_sentinel_hint(self) -> Self {
        Self {
            message: format!("{}; if this Sentinel has its own password, set sentinel_password", self.message),
            ..self
        }
    }

    pub(super) fn timed_out(server: &Server, limit: Duration) -> Self {
        Self::at(server, format_args!("no answer within {limit:?}"))
    }

    pub(super) fn at(server: &Server, cause: impl fmt::Display) -> Self {
        Self { message: format!("{server}: {cause}").replace(char::is_control, " "), is_login: false }
    }
}

impl From<serde_json::Error> for SyncError {
    fn from(error: serde_json::Error) -> Self {
        Self { message: format!("a message could not be understood: {error}"), is_login: false }
    }
}

impl fmt::Display for SyncError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
