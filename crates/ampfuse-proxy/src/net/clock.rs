//! Time as it is charged to upstreams, which leaves out the time for which this thread could not run.
//!
//! A paused VM or a throttled container must not look like a slow upstream. While any [`Stopwatch`] runs, a heartbeat
//! task wakes at a short interval. While a beat is overdue, every stopwatch of the thread is paused.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::thread::{self, ThreadId};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep, sleep_until};

const HEARTBEAT: Duration = Duration::from_millis(20);
/// How late a beat may be for no other reason than the resolution of timers.
const HEARTBEAT_SLACK: Duration = Duration::from_millis(5);
/// An [`Alarm`] fires this long after its time is up, so that whatever has already arrived is read first.
const GRACE: Duration = Duration::from_millis(1);
/// An alarm is set no further ahead than this, so that adding to the time cannot overflow.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
struct Clock {
    /// When the next beat becomes overdue. It is `None` while the task is not running.
    overdue_at: Cell<Option<Instant>>,
    stalled: Cell<Duration>,
    stopwatches: Cell<usize>,
}

thread_local! {
    static CLOCK: Clock =
        const { Clock { overdue_at: Cell::new(None), stalled: Cell::new(Duration::ZERO), stopwatches: Cell::new(0) } };
    /// Timers pass from call to call. Moving one later is a single atomic write, where a new one takes a lock twice.
    static SPARE_TIMERS: RefCell<Vec<Pin<Box<Sleep>>>> = const { RefCell::new(Vec::new()) };
}

/// A copy of each thread's clock as of its latest beat, for other threads to read.
static PUBLISHED: LazyLock<Mutex<HashMap<ThreadId, Clock>>> = LazyLock::new(Mutex::default);

/// The sum of every thread's stalls so far. A probe's deadline is put off by as much as this grows.
pub fn total_stalls() -> Duration {
    let now = Instant::now();
    PUBLISHED.lock().unwrap_or_else(PoisonError::into_inner).values().map(|clock| clock.stalled_by(now)).sum()
}

impl Clock {
    /// The sum of all stalls up to `now`, the present one included.
    #[inline]
    fn stalled_by(&self, now: Instant) -> Duration {
        match self.overdue_at.get() {
            Some(overdue_at) if now > overdue_at => self.stalled.get() + (now - overdue_at),
            _ => self.stalled.get(),
        }
    }

    /// Says whether another beat is needed.
    fn beat(&self, now: Instant) -> bool {
        self.stalled.set(self.stalled_by(now));
        self.overdue_at.set((self.stopwatches.get() > 0).then(|| now + HEARTBEAT + HEARTBEAT_SLACK));
        PUBLISHED.lock().unwrap_or_else(PoisonError::into_inner).insert(thread::current().id(), self.clone());
        self.overdue_at.get().is_some()
    }
}

async fn run_heartbeat() {
    sleep(HEARTBEAT).await;
    while CLOCK.with(|clock| clock.beat(Instant::now())) {
        sleep(HEARTBEAT).await;
    }
}

#[derive(Debug)]
pub struct Stopwatch {
    started: Instant,
    stalled_before: Duration,
    /// It belongs to the clock of the thread that started it.
    not_send: PhantomData<*const ()>,
}

impl Stopwatch {
    #[inline]
    pub fn start() -> Self {
        let started = Instant::now();
        CLOCK.with(|clock| {
            clock.stopwatches.update(|count| count + 1);
            if clock.overdue_at.get().is_none() {
                clock.beat(started);
                tokio::spawn(run_heartbeat());
            }
            Self { started, stalled_before: clock.stalled_by(started), not_send: PhantomData }
        })
    }

    /// When it started, by the real clock.
    pub fn started(&self) -> Instant {
        self.started
    }

    #[inline]
    pub fn elapsed(&self) -> Duration {
        let now = Instant::now();
        let stalled = CLOCK.with(|clock| clock.stalled_by(now)).saturating_sub(self.stalled_before);
        (now - self.started).saturating_sub(stalled)
    }
}

impl Drop for Stopwatch {
    #[inline]
    fn drop(&mut self) {
        CLOCK.with(|clock| clock.stopwatches.update(|count| count - 1));
    }
}

/// A timer for a deadline that may move later, as one that is measured with a [`Stopwatch`] does.
#[derive(Default)]
pub struct Alarm {
    timer: Option<Pin<Box<Sleep>>>,
    is_set: bool,
    is_due: bool,
}

impl Alarm {
    /// For a caller that knows that time cannot be up before `limit` has passed `since`. It saves reading the clock.
    #[inline]
    pub fn after(since: Instant, limit: Duration) -> Self {
        let mut alarm = Self::default();
        alarm.set(since + limit.min(LONGEST_SLEEP));
        alarm
    }

    /// Ready once `time_left` returns zero. It is called again only when the time that it last returned has passed, or
    /// if it returned `None`.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>, mut time_left: impl FnMut() -> Option<Duration>) -> Poll<()> {
        loop {
            if let Some(timer) = self.timer.as_mut().filter(|_| self.is_set) {
                ready!(timer.as_mut().poll(cx));
            }
            self.is_set = false;
            let left = time_left();
            let was_due = std::mem::replace(&mut self.is_due, left == Some(Duration::ZERO));
            match left {
                None => return Poll::Pending,
                Some(Duration::ZERO) if was_due => return Poll::Ready(()),
                Some(left) => self.set(Instant::now() + left.clamp(GRACE, LONGEST_SLEEP)),
            }
        }
    }

    /// Has the next poll ask for the time left, because the deadline may have moved earlier.
    pub fn reconsider(&mut self) {
        self.is_set &= self.is_due;
    }

    fn set(&mut self, deadline: Instant) {
        let spare = || SPARE_TIMERS.with_borrow_mut(Vec::pop).unwrap_or_else(|| Box::pin(sleep_until(deadline)));
        self.timer.get_or_insert_with(spare).as_mut().reset(deadline);
        self.is_set = true;
    }
}

impl Drop for Alarm {
    #[inline]
    fn drop(&mut self) {
        if let Some(timer) = self.timer.take() {
            // This fails only while the thread is ending.
            let _ = SPARE_TIMERS.try_with(|spare| spare.borrow_mut().push(timer));
        }
    }
}

/// A spare timer is still set, and so holds on to the memory of the task that last used it.
pub fn drop_spare_timers() {
    SPARE_TIMERS.take();
}

/// The result of `work`, or `None` if that takes longer than `limit`.
pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let (mut work, stopwatch, mut alarm) = (pin!(work), Stopwatch::start(), Alarm::default());
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => alarm.poll(cx, || Some(limit.saturating_sub(stopwatch.elapsed()))).map(|()| None),
    })
    .await
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_stopwatch_counts_waits_and_leaves_out_stalls() {
        let stopwatch = Stopwatch::start();
        sleep(SECOND).await;
        assert_eq!(stopwatch.elapsed(), SECOND);
        advance(60 * SECOND).await;
        assert!(stopwatch.elapsed() <= SECOND + HEARTBEAT + HEARTBEAT_SLACK);
    }

    #[tokio::test(start_paused = true)]
    async fn work_keeps_the_rest_of_its_time_after_a_stall() {
        let work = async |rest| {
            advance(60 * SECOND).await;
            sleep(rest).await;
        };
        assert_eq!(timeout(SECOND, work(SECOND / 2)).await, Some(()));
        assert_eq!(timeout(SECOND, work(2 * SECOND)).await, None);
    }
}
