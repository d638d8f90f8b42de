//! Timers that pass from call to call. Moving one later is a single atomic write, where a new one takes a lock twice.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use tokio::time::{Instant, Sleep, sleep_until};

/// A worker's spare timers. They are still set, and one that rings wakes its last task for nothing.
#[derive(Default)]
pub struct Timers(RefCell<Vec<Pin<Box<Sleep>>>>);

impl Timers {
    /// The result of `work`, unless `deadline` comes first.
    pub async fn until<W: Future>(&self, deadline: Instant, mut work: Pin<&mut W>) -> Option<W::Output> {
        let mut timer = self.0.borrow_mut().pop().unwrap_or_else(|| Box::pin(sleep_until(deadline)));
        timer.as_mut().reset(deadline);
        let result = poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(result) => Poll::Ready(Some(result)),
            Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
        });
        let result = result.await;
        self.0.borrow_mut().push(timer);
        result
    }

    /// Each holds on to the memory of its last task.
    pub fn drop_spare(&self) {
        self.0.borrow_mut().clear();
    }
}
