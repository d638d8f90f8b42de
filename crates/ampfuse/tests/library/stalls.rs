//! Time in which this process stands still is not the upstream's fault.

use std::future::pending;
use std::time::Duration;

use ampfuse::tower::BreakerLayer;
use ampfuse::{Breaker, Error};
use tokio::sync::oneshot;
use tower::{Layer, ServiceExt, service_fn};

use crate::{calls, fragile_policy};

const TIMEOUT: Duration = Duration::from_millis(150);

fn breaker() -> Breaker {
    Breaker::new("u", fragile_policy().timeout(TIMEOUT).build().expect("a valid policy"))
}

/// Freezes the runtime for twice the timeout. As with a socket, the answer is read only after the timers have fired.
async fn answer_after_a_freeze() -> Result<u8, oneshot::error::RecvError> {
    let (sender, answer) = oneshot::channel();
    tokio::spawn(async move {
        std::thread::sleep(TIMEOUT * 2);
        tokio::time::sleep(Duration::from_millis(2)).await;
        sender.send(7)
    });
    answer.await
}

#[tokio::test]
async fn an_answer_that_came_during_a_freeze_is_a_success() {
    let breaker = breaker();
    assert_eq!(breaker.call_async(answer_after_a_freeze()).await, Ok(7));
    let service = BreakerLayer::new(breaker.clone()).layer(service_fn(|()| answer_after_a_freeze()));
    assert_eq!(service.oneshot(()).await, Ok(7));
    assert_eq!(calls(&breaker), [2, 0, 0, 0]);
}

#[tokio::test]
async fn a_hung_call_still_times_out_after_a_freeze() {
    let hung = async {
        answer_after_a_freeze().await?;
        pending::<Result<(), oneshot::error::RecvError>>().await
    };
    assert_eq!(breaker().call_async(hung).await, Err(Error::TimedOut(TIMEOUT)));
}
