//! Figures taken from a record, and the bounds that they must keep.

use std::fmt;
use std::ops::{Bound, RangeBounds};

use crate::record::share;
use crate::scenario::{CONCURRENCY, TIMEOUT};
use crate::{Fate, Limits, Record};

/// A figure taken from a record. A time to something that never happened is infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// The percentage of calls that were served.
    Served,
    /// The percentage of calls that were refused.
    Refused,
    /// The percentage of the exceptional calls that were cut.
    ExceptionsCut,
    /// The calls served, as a percentage of what the upstream could have served.
    Capacity,
    /// The 99th percentile of the admitted calls' latency, in milliseconds.
    P99,
    /// The highest timeout, in milliseconds.
    HighestTimeout,
    /// How often the breaker opened.
    Openings,
    /// Seconds until the breaker opened.
    TimeToOpen,
    /// The calls that failed before the breaker opened.
    FailuresToOpen,
    /// Seconds until a limit was at its minimum.
    TimeToMin,
}

impl Measure {
    /// Takes the figure from the part of `record` that begins at `since`.
    pub fn take(self, record: &Record, since: f64) -> f64 {
        let opened = record.openings.iter().copied().find(|at| *at >= since).unwrap_or(f64::INFINITY);
        let calls = |fate| record.calls_since(since).filter(move |call| call.fate == fate);
        let is_at_min = |limits: &&Limits| limits.timeout == TIMEOUT[0] || limits.concurrency == CONCURRENCY[0].into();
        match self {
            Self::Served => 100.0 * record.share(Fate::Served, since),
            Self::Refused => 100.0 * record.share(Fate::Refused, since),
            Self::ExceptionsCut => 100.0 * share(record.calls_since(since).filter(|call| call.is_exception), Fate::Cut),
            Self::Capacity => 100.0 * calls(Fate::Served).count() as f64 / (record.capacity * (record.end - since)),
            Self::P99 => 1000.0 * Record::p99(record.calls_since(since)).unwrap_or(f64::NAN),
            Self::HighestTimeout => 1000.0 * record.limits_since(since).fold(0.0, |most, now| now.timeout.max(most)),
            Self::Openings => record.openings.len() as f64,
            Self::TimeToOpen => opened - since,
            Self::FailuresToOpen => calls(Fate::Failed).filter(|call| call.at <= opened).count() as f64,
            Self::TimeToMin => record.limits_since(since).find(is_at_min).map_or(f64::INFINITY, |at| at.at - since),
        }
    }

    /// Requires the figure, from time 0 on, to be in `range`.
    pub fn within(self, range: impl RangeBounds<f64>) -> Requirement {
        Requirement { measure: self, since: 0.0, range: (range.start_bound().cloned(), range.end_bound().cloned()) }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Served => "% served",
            Self::Refused => "% refused",
            Self::ExceptionsCut => "% of slow calls cut",
            Self::Capacity => "% of capacity served",
            Self::P99 => "p99, ms",
            Self::HighestTimeout => "highest timeout, ms",
            Self::Openings => "openings",
            Self::TimeToOpen => "seconds to open",
            Self::FailuresToOpen => "failures to open",
            Self::TimeToMin => "seconds to `min`",
        })
    }
}

/// A bound on a figure. It displays as the figure's name.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Requirement {
    measure: Measure,
    since: f64,
    range: (Bound<f64>, Bound<f64>),
}

impl Requirement {
    /// Leaves out what came before `since`.
    pub fn since(self, since: f64) -> Self {
        Self { since, ..self }
    }

    /// The figure in `record`.
    pub fn figure(&self, record: &Record) -> f64 {
        self.measure.take(record, self.since)
    }

    /// Whether `figure` is within the bound.
    pub fn allows(&self, figure: f64) -> bool {
        self.range.contains(&figure)
    }

    /// Whether the bound is a floor.
    pub fn wants_more(&self) -> bool {
        self.range.1 == Bound::Unbounded
    }

    pub(crate) fn wants_opening(&self) -> bool {
        matches!(self.measure, Measure::TimeToOpen | Measure::FailuresToOpen)
    }

    /// The bound, such as `< 160`.
    pub fn bound(&self) -> String {
        match self.range {
            (_, Bound::Excluded(most)) => format!("< {most}"),
            (_, Bound::Included(most)) => format!("≤ {most}"),
            (Bound::Excluded(least), _) => format!("> {least}"),
            (Bound::Included(least), _) => format!("≥ {least}"),
            (Bound::Unbounded, Bound::Unbounded) => "any".into(),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.measure.fmt(f)?;
        if self.since > 0.0 { write!(f, ", from {} s", self.since) } else { Ok(()) }
    }
}
