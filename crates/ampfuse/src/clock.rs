//! Time as the engine sees it: nanoseconds since a breaker was made, from the system or from a test.

use std::ops::{Add, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

/// A moment, in nanoseconds since the clock was started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub u64);

/// A length of time in nanoseconds. Unlike `Duration`, it fits an atomic and saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(pub u64);

impl Tick {
    pub const NEVER: Self = Self(u64::MAX);
}

impl Span {
    pub const FOREVER: Self = Self(u64::MAX);

    pub const fn millis(count: u64) -> Self {
        Self(count * 1_000_000)
    }

    pub const fn secs(count: u64) -> Self {
        Self::millis(count * 1000)
    }

    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor).round() as u64)
    }

    pub fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// `None` for [`Span::FOREVER`].
    pub fn finite(self) -> Option<Duration> {
        (self != Self::FOREVER).then(|| self.duration())
    }
}

impl From<Duration> for Span {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl Add<Span> for Tick {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub for Tick {
    type Output = Span;

    #[inline]
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

/// A clock that moves only when told to, for tests and simulations. Clones share one time.
///
/// ```
/// use std::time::Duration;
/// use ampfuse::{Breaker, ManualClock, Policy, State, Trip};
///
/// let clock = ManualClock::new();
/// let policy = Policy::builder().trip(Trip::consecutive(1)).open_for(Duration::from_secs(30)).build()?;
/// let breaker = Breaker::builder("search").policy(policy).clock(&clock).build();
///
/// let _ = breaker.call(|| Err::<(), _>("down"));
/// clock.advance(Duration::from_secs(30));
/// assert_eq!(breaker.state(), State::HalfOpen);
/// # Ok::<(), ampfuse::PolicyError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock {
    start: SystemTime,
    elapsed: Arc<AtomicU64>,
    /// The runtime whose time it follows, and that time when the clock was made.
    #[cfg(feature = "tokio")]
    tokio: Option<Arc<(std::panic::AssertUnwindSafe<tokio::runtime::Handle>, tokio::time::Instant)>>,
}

impl ManualClock {
    /// A clock that starts at the Unix epoch.
    pub fn new() -> Self {
        Self::starting_at(SystemTime::UNIX_EPOCH)
    }

    /// A clock that starts at `start`, from which events and snapshots get their dates.
    pub fn starting_at(start: SystemTime) -> Self {
        Self {
            start,
            elapsed: Arc::default(),
            #[cfg(feature = "tokio")]
            tokio: None,
        }
    }

    /// A clock that also moves with the current tokio runtime's, for tests under `tokio::time::pause`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ampfuse::{Breaker, ManualClock, State};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let breaker = Breaker::builder("search").clock(&ManualClock::following_tokio()).build();
    /// breaker.force_open("maintenance", Some(Duration::from_secs(3600)));
    ///
    /// tokio::time::sleep(Duration::from_secs(3600)).await;
    /// assert_eq!(breaker.state(), State::Closed);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[cfg(feature = "tokio")]
    pub fn following_tokio() -> Self {
        let runtime = std::panic::AssertUnwindSafe(tokio::runtime::Handle::current());
        Self { tokio: Some(Arc::new((runtime, tokio::time::Instant::now()))), ..Self::new() }
    }

    /// Moves the clock forward. It stops after 584 years.
    pub fn advance(&self, by: Duration) {
        let by = Span::from(by).0;
        self.elapsed.update(Relaxed, Relaxed, |elapsed| elapsed.saturating_add(by));
    }

    /// How far the clock has moved since it was made.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.nanos())
    }

    fn nanos(&self) -> u64 {
        #[cfg(feature = "tokio")]
        if let Some((runtime, start)) = self.tokio.as_deref() {
            // Any thread may read a breaker's clock, and only inside the runtime is its time the paused one.
            let _inside = runtime.enter();
            return self.elapsed.load(Relaxed).saturating_add(Span::from(start.elapsed()).0);
        }
        self.elapsed.load(Relaxed)
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Clock {
    manual: Option<ManualClock>,
    origin: u64,
}

impl Clock {
    pub fn start(manual: Option<ManualClock>) -> Self {
        let mut clock = Self { manual, origin: 0 };
        clock.origin = clock.now().0;
        clock
    }

    pub fn now(&self) -> Tick {
        self.read(true)
    }

    /// Without `precise` it reads the coarse clock, which is several times cheaper and up to one kernel tick behind.
    #[inline]
    pub fn read(&self, precise: bool) -> Tick {
        let nanos = match &self.manual {
            None => monotonic_nanos(precise),
            Some(manual) => manual.nanos(),
        };
        Tick(nanos.saturating_sub(self.origin))
    }

    /// The calendar time of a moment. It is only ever shown: no decision depends on it.
    pub fn date(&self, moment: Tick) -> SystemTime {
        match &self.manual {
            Some(manual) => manual.start + Duration::from_nanos(self.origin.saturating_add(moment.0)),
            None => {
                let now = self.now();
                SystemTime::now() + (moment - now).duration() - (now - moment).duration()
            }
        }
    }
}

#[cfg(target_os = "linux")]
#[inline]
fn monotonic_nanos(precise: bool) -> u64 {
    use rustix::time::{ClockId, clock_gettime};

    let time = clock_gettime(if precise { ClockId::Monotonic } else { ClockId::MonotonicCoarse });
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(not(target_os = "linux"))]
use self::portable_nanos as monotonic_nanos;

/// Other systems have no coarse clock.
#[cfg(any(test, not(target_os = "linux")))]
fn portable_nanos(_precise: bool) -> u64 {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    Span::from(START.elapsed()).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_clock_counts_nanoseconds_and_never_goes_back() {
        for nanos in [monotonic_nanos, portable_nanos] {
            let (outer, before) = (std::time::Instant::now(), nanos(true));
            std::thread::sleep(Duration::from_millis(5));
            let passed = Duration::from_nanos(nanos(true) - before);
            assert!((Duration::from_millis(5)..=outer.elapsed()).contains(&passed), "{passed:?}");
            for precise in [false, true] {
                assert!((0..1000).map(|_| nanos(precise)).collect::<Vec<_>>().is_sorted());
            }
        }
    }
}
