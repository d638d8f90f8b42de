//! What a guarded call returns when it has no value.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, iter};

/// Why a guarded call gave no value. The caller's own error keeps its type.
///
/// ```
/// use ampfuse::{Breaker, Error, Policy, Reason, Trip};
///
/// let breaker = Breaker::new("search", Policy::builder().trip(Trip::consecutive(1)).build()?);
/// let search = || breaker.call(|| Err::<(), _>("down")).unwrap_err();
///
/// assert_eq!(search(), Error::Failed("down"));
/// assert_eq!(search().refusal().unwrap().reason(), Reason::Open);
/// # Ok::<(), ampfuse::PolicyError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error<E> {
    /// The call was never made.
    Refused(Refusal),
    /// The call was cancelled after this long.
    TimedOut(Duration),
    /// The call was made, and returned this error.
    Failed(E),
}

impl<E> Error<E> {
    /// The refusal, if the call was never made.
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// The caller's own error, if the call returned one.
    pub fn into_inner(self) -> Option<E> {
        match self {
            Self::Failed(error) => Some(error),
            _ => None,
        }
    }

    /// Erases the type, as tower's own layers do. Use it where `E` is already a box, which is not itself an error.
    ///
    /// The box holds the [`Refusal`], an [`io::Error`] of the kind `TimedOut`, or the caller's own error.
    pub fn boxed(self) -> Box<dyn std::error::Error + Send + Sync>
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        match self {
            Self::Refused(refusal) => refusal.into(),
            Self::TimedOut(limit) => {
                io::Error::new(io::ErrorKind::TimedOut, Error::<Infallible>::TimedOut(limit)).into()
            }
            Self::Failed(error) => error.into(),
        }
    }
}

impl<E> From<Refusal> for Error<E> {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::TimedOut(limit) => write!(f, "timed out after {limit:?}"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl<E: std::error::Error + 'static> std::error::Error for Error<E> {
    // The source repeats the message, but once this type is erased in a box, nothing else leads to it.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            Self::TimedOut(_) => None,
            Self::Failed(error) => Some(error),
        }
    }
}

/// Why a breaker would not admit a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// It is open, or half-open with no probe to spare.
    Open,
    /// The concurrency limit is reached.
    Limit,
    /// It has just closed, and does not yet admit every call.
    Ramp,
    /// The upstream is overloaded, and is sent only about what it can serve.
    Throttle,
    /// The caller has used up its quota, and was told to wait.
    Cooldown,
}

impl Reason {
    /// Every reason.
    pub const ALL: &[Self] = &[Self::Open, Self::Limit, Self::Ramp, Self::Throttle, Self::Cooldown];

    /// The name in logs and metrics, such as `open`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Limit => "limit",
            Self::Ramp => "ramp",
            Self::Throttle => "throttle",
            Self::Cooldown => "cooldown",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A refusal as the machine gives it, before it has the breaker's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    Open { retry_after: Option<Duration> },
    Limit(u32),
    Ramp,
    Throttle,
    Cooldown { retry_after: Duration },
}

impl Denial {
    pub fn reason(self) -> Reason {
        match self {
            Self::Open { .. } => Reason::Open,
            Self::Limit(_) => Reason::Limit,
            Self::Ramp => Reason::Ramp,
            Self::Throttle => Reason::Throttle,
            Self::Cooldown { .. } => Reason::Cooldown,
        }
    }
}

/// A call that a breaker would not admit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub(crate) breaker: Arc<str>,
    pub(crate) denial: Denial,
}

impl Refusal {
    /// Looks for a refusal in `error` and its sources, for when a middleware or a box has hidden its type.
    ///
    /// ```
    /// use ampfuse::{Breaker, Policy, Refusal};
    ///
    /// let breaker = Breaker::new("search", Policy::default());
    /// breaker.force_open("maintenance", None);
    ///
    /// let error: Box<dyn std::error::Error> = breaker.call(|| "7".parse::<u8>()).unwrap_err().into();
    /// assert_eq!(Refusal::find(&*error).unwrap().breaker(), "search");
    /// ```
    pub fn find<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Self> {
        iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref())
    }

    /// The breaker's name.
    pub fn breaker(&self) -> &str {
        &self.breaker
    }

    /// Why it refused.
    pub fn reason(&self) -> Reason {
        self.denial.reason()
    }

    /// How long until a call may be admitted, where that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.denial {
            Denial::Open { retry_after } => retry_after,
            Denial::Cooldown { retry_after } => Some(retry_after),
            _ => None,
        }
    }

    /// The concurrency limit, if that was the reason.
    pub fn limit(&self) -> Option<u32> {
        match self.denial {
            Denial::Limit(limit) => Some(limit),
            _ => None,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "breaker {:?} ", self.breaker)?;
        match self.denial {
            Denial::Open { retry_after: Some(wait) } => write!(f, "is open; retry in {wait:.1?}"),
            Denial::Open { retry_after: None } => write!(f, "is open"),
            Denial::Limit(limit) => write!(f, "is at its concurrency limit of {limit}"),
            Denial::Ramp => write!(f, "has just closed, and is ramping up"),
            Denial::Throttle => write!(f, "is throttling calls to an overloaded upstream"),
            Denial::Cooldown { retry_after } => {
                write!(f, "is holding back calls over their quota; retry in {retry_after:.1?}")
            }
        }
    }
}

impl std::error::Error for Refusal {}
