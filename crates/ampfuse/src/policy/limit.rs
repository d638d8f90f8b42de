//! Limits on time and on calls in flight, fixed or adaptive.

use std::time::Duration;

/// A timeout (`Limit<Duration>`) or a concurrency limit (`Limit<u32>`). A plain value converts into a fixed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit<T> {
    /// No limit.
    Off,
    /// Always this.
    Fixed(T),
    /// Follows the upstream, within bounds.
    Adaptive(Adaptive<T>),
}

impl<T: Copy> Limit<T> {
    /// The highest value that the limit can take, unless it is off.
    pub fn ceiling(&self) -> Option<T> {
        match self {
            Self::Off => None,
            Self::Fixed(value) => Some(*value),
            Self::Adaptive(range) => Some(range.max),
        }
    }
}

impl Limit<Duration> {
    pub(crate) fn fill_defaults(&mut self) {
        if let Self::Adaptive(range) = self {
            range.step = Some(range.step_or_default());
        }
    }
}

impl Limit<u32> {
    pub(crate) fn fill_defaults(&mut self) {
        if let Self::Adaptive(range) = self {
            range.step = Some(range.step_or_default());
        }
    }
}

impl From<Duration> for Limit<Duration> {
    fn from(timeout: Duration) -> Self {
        Self::Fixed(timeout)
    }
}

impl From<u32> for Limit<u32> {
    fn from(calls: u32) -> Self {
        Self::Fixed(calls)
    }
}

impl<T> From<Adaptive<T>> for Limit<T> {
    fn from(range: Adaptive<T>) -> Self {
        Self::Adaptive(range)
    }
}

/// The bounds and pace of a limit that adapts. It starts at the minimum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Adaptive<T> {
    pub(crate) min: T,
    pub(crate) max: T,
    pub(crate) step: Option<T>,
    pub(crate) every: Duration,
}

impl<T> Adaptive<T> {
    /// A limit that never leaves `min..=max`.
    pub fn between(min: T, max: T) -> Self {
        Self { min, max, step: None, every: Duration::from_millis(100) }
    }

    /// The most that it moves at a time. Defaults to a twentieth of the range.
    pub fn step(self, step: T) -> Self {
        Self { step: Some(step), ..self }
    }

    /// The least time between two moves. Defaults to 100 ms.
    pub fn every(self, every: Duration) -> Self {
        Self { every, ..self }
    }
}

impl<T: Copy> Adaptive<T> {
    /// Where the limit starts, and its floor.
    pub fn get_min(&self) -> T {
        self.min
    }

    /// Its ceiling.
    pub fn get_max(&self) -> T {
        self.max
    }

    /// The [`step`](Self::step). A built policy always has one.
    pub fn get_step(&self) -> Option<T> {
        self.step
    }

    /// The least time between two moves.
    pub fn get_every(&self) -> Duration {
        self.every
    }
}

impl Adaptive<Duration> {
    pub(crate) fn step_or_default(&self) -> Duration {
        self.step.unwrap_or((self.max.saturating_sub(self.min) / 20).max(Duration::from_micros(1)))
    }
}

impl Adaptive<u32> {
    pub(crate) fn step_or_default(&self) -> u32 {
        self.step.unwrap_or((self.max.saturating_sub(self.min) / 20).max(1))
    }
}
