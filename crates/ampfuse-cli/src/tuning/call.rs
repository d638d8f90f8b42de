//! What every log comes to: calls, small enough to hold millions while they are put in order.

use std::time::Duration;

/// Microseconds since the Unix epoch, or between two moments.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const MINUTE: Micros = 60 * SECOND;

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub start: Micros,
    /// In microseconds, so it stops at 71 minutes.
    pub duration: u32,
    /// Its place in the [`Roster`](super::roster::Roster).
    pub upstream: u16,
    pub ending: Ending,
}

impl Call {
    pub fn took(&self) -> Micros {
        self.duration.into()
    }

    pub fn end(&self) -> Micros {
        self.start + self.took()
    }

    /// Whether the log shows it failing, or taking longer than `patience`.
    pub fn is_bad(&self, patience: Micros) -> bool {
        matches!(self.ending, Ending::Failure(_) | Ending::Timeout) || self.took() > patience
    }
}

/// How a call ended, before any timeout of ours is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Success,
    Failure(Fault),
    /// It was given up with no answer, so no longer timeout is known to have saved it.
    Timeout,
    Ignored,
    /// The caller left.
    HangUp,
}

/// What a trip names as its cause. It keeps the usual statuses, in a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    NoAnswer,
    Status500,
    Status502,
    Status503,
    Status504,
    Other,
}

impl Fault {
    pub fn of(status: u16) -> Self {
        match status {
            0 => Self::NoAnswer,
            500 => Self::Status500,
            502 => Self::Status502,
            503 => Self::Status503,
            504 => Self::Status504,
            _ => Self::Other,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoAnswer => "no answer",
            Self::Status500 => "status 500",
            Self::Status502 => "status 502",
            Self::Status503 => "status 503",
            Self::Status504 => "status 504",
            Self::Other => "a failed answer",
        }
    }
}
