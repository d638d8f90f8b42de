//! Getting a connection when a pool has none free.
//!
//! A dial belongs to the pool, and runs on to `connect_timeout` whatever becomes of the call that began it. Otherwise
//! an upstream whose handshake takes longer than `timeout` could never be reached.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::task::{AbortHandle, JoinHandle, spawn_local};
use tokio::time::{Instant, timeout};

use super::Client;
use super::addresses::{AddressHistory, AddressOrder};
use super::connection::{ConnectionInfo, DialSettings, Requirements};
use super::dial::within_connect_timeout;
use super::pool::{Pool, Pooled};
use crate::error::{ErrorKind, ProxyError};

/// Each holds a descriptor, and an upstream that drops packets would leave one behind for every call.
const MAX_ABANDONED_PER_POOL: usize = 64;
const MAX_ABANDONED_PER_WORKER: usize = 512;
/// A suspect connection is usually cleared within a round trip, which is sooner than a new one could be made.
const WAIT_FOR_SUSPECT: Duration = Duration::from_millis(50);

type Dial = JoinHandle<Result<Pooled, ProxyError>>;

impl Client {
    /// The call takes the first connection that suits it, from its own dial or from anywhere else.
    ///
    /// A failed dial fails only the call that began it, so that one lost packet does not count as many failures.
    pub(super) async fn wait_for_connection(
        self: &Rc<Self>,
        pool: &Rc<Pool>,
        needs: &Requirements,
        settings: DialSettings,
    ) -> Result<Pooled, ProxyError> {
        let (mut waiter, waiters) = (Waiter::new(self, pool), &pool.waiters);
        within_connect_timeout(settings.connect_timeout, async {
            if let Some(suspect) = pool.suspect() {
                let _ = timeout(WAIT_FOR_SUSPECT, suspect.cleared()).await;
            }
            loop {
                if let Some(pooled) = pool.take(Instant::now(), needs) {
                    return Ok(pooled);
                }
                if waiter.dial.is_none() && !(pool.multiplexes.get() && waiters.dials.get() > 0) {
                    waiter.begin_dial(self.spawn_dial(pool, needs.order.clone(), settings.clone()));
                }
                let shares_dial = waiter.dial.is_none();
                tokio::select! {
                    biased;
                    Some(ended) = OptionFuture::from(waiter.dial.as_mut()) => {
                        return ended.unwrap_or_else(|error| Err(ErrorKind::Exhausted.because(error)));
                    }
                    () = waiters.connection_freed.notified() => {}
                    () = waiters.dial_ended.notified(), if shares_dial => {}
                }
            }
        })
        .await
    }

    /// Dials the successor of a connection that is about to retire.
    #[inline]
    pub(super) fn replace_if_due(self: &Rc<Self>, pool: &Rc<Pool>, info: &ConnectionInfo, now: Instant) {
        let Some(is_replaced) = info.begin_replacement(now) else { return };
        let order = info.dial.history.as_deref().map(AddressHistory::usual_order).unwrap_or_default();
        let dial = self.spawn_dial(pool, order, info.dial.clone());
        spawn_local(async move { is_replaced.set(matches!(dial.await, Ok(Ok(_)))) });
    }

    /// If nobody takes the connection from the task, dropping it puts it in the pool.
    fn spawn_dial(self: &Rc<Self>, pool: &Rc<Pool>, order: AddressOrder, settings: DialSettings) -> Dial {
        let (client, pool) = (self.clone(), pool.clone());
        spawn_local(async move { Ok(pool.adopt(client.dial_for_pool(&pool, &order, settings).await?)) })
    }
}

/// Counts a call among a pool's waiters, and hands its dial over when it leaves.
struct Waiter<'a> {
    client: &'a Client,
    pool: &'a Rc<Pool>,
    dial: Option<Dial>,
}

impl<'a> Waiter<'a> {
    fn new(client: &'a Client, pool: &'a Rc<Pool>) -> Self {
        pool.waiters.count.update(|count| count + 1);
        Self { client, pool, dial: None }
    }

    fn begin_dial(&mut self, dial: Dial) {
        self.pool.waiters.dials.update(|dials| dials + 1);
        self.dial = Some(dial);
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let waiters = &self.pool.waiters;
        waiters.count.update(|count| count - 1);
        let Some(dial) = self.dial.take() else { return };
        // A dial that has outlasted its call may be hung, so those who shared it now begin another.
        waiters.dials.update(|dials| dials - 1);
        waiters.dial_ended.notify_waiters();
        if !dial.is_finished() {
            self.client.abandoned_dials.add(self.pool, dial.abort_handle());
        }
    }
}

/// The dials that no call is waiting for.
#[derive(Default)]
pub struct AbandonedDials(RefCell<Vec<(Weak<Pool>, AbortHandle)>>);

impl AbandonedDials {
    /// Past the limits the new one is ended, since the older ones are nearer to their connections.
    fn add(&self, pool: &Rc<Pool>, dial: AbortHandle) {
        let (mut dials, pool) = (self.0.borrow_mut(), Rc::downgrade(pool));
        dials.retain(|(_, dial)| !dial.is_finished());
        let in_pool = dials.iter().filter(|(other, _)| other.ptr_eq(&pool)).count();
        if in_pool < MAX_ABANDONED_PER_POOL && dials.len() < MAX_ABANDONED_PER_WORKER {
            dials.push((pool, dial));
        } else {
            dial.abort();
        }
    }

    pub fn abort_all(&self) {
        self.0.take().iter().for_each(|(_, dial)| dial.abort());
    }
}
