//! Lets a dial outlive its request, and gives the connection to the next request for that origin.
//!
//! hyper drops a dial with the request that began it. If the handshake takes longer than the timeout, no connection
//! would ever reach the pool, and a healthy upstream would be locked out.

use std::any::Any;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

const MAX_ABANDONED: usize = 32;
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// Servers close a connection that sends nothing, some of them after 5 s.
const SPARE_LIFETIME: Duration = Duration::from_secs(4);

type BoxDial<C, E> = Pin<Box<dyn Future<Output = Result<C, E>> + Send>>;

/// The dials whose requests have gone, and the connections that they have made.
#[derive(Debug)]
pub(super) struct AbandonedDials {
    /// The task that made each connection owns it, and closes it if nobody has taken it in time.
    spares: Mutex<Vec<Weak<Spare>>>,
    slots: Semaphore,
}

#[derive(Debug)]
struct Spare {
    origin: String,
    /// reqwest does not export the type.
    connection: Mutex<Option<Box<dyn Any + Send>>>,
}

impl AbandonedDials {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { spares: Mutex::default(), slots: Semaphore::new(MAX_ABANDONED) })
    }

    /// Takes a spare connection to `origin`.
    pub fn adopt<C: 'static>(&self, origin: &str) -> Option<C> {
        let spares = lock(&self.spares);
        let mut spares = spares.iter().rev().filter_map(Weak::upgrade).filter(|spare| spare.origin == origin);
        spares.find_map(|spare| lock(&spare.connection).take())?.downcast().ok().map(|connection| *connection)
    }

    /// Runs `dial`, which goes on in the background if this future is dropped.
    pub async fn dial<C: Send + 'static, E: 'static>(
        self: Arc<Self>,
        origin: String,
        dial: impl Future<Output = Result<C, E>> + Send + 'static,
    ) -> Result<C, E> {
        let mut guard = DialGuard { abandoned: self, origin, dial: None };
        let result = guard.dial.insert(Box::pin(dial)).await;
        guard.dial = None;
        result
    }

    async fn finish<C: Send + 'static, E>(self: Arc<Self>, origin: String, dial: BoxDial<C, E>) {
        let Ok(_slot) = self.slots.try_acquire() else { return };
        let Some(connection) = timeout(DIAL_TIMEOUT, dial).await.ok().and_then(Result::ok) else { return };
        let spare = Arc::new(Spare { origin, connection: Mutex::new(Some(Box::new(connection))) });
        lock(&self.spares).push(Arc::downgrade(&spare));
        sleep(SPARE_LIFETIME).await;
        drop(spare);
        lock(&self.spares).retain(|spare| spare.strong_count() > 0);
    }
}

struct DialGuard<C: Send + 'static, E: 'static> {
    abandoned: Arc<AbandonedDials>,
    origin: String,
    dial: Option<BoxDial<C, E>>,
}

impl<C: Send + 'static, E: 'static> Drop for DialGuard<C, E> {
    fn drop(&mut self) {
        if let (Some(dial), Ok(runtime)) = (self.dial.take(), Handle::try_current()) {
            runtime.spawn(self.abandoned.clone().finish(std::mem::take(&mut self.origin), dial));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
