//! Looks a host up again and again, for `each_address`.

use std::future::pending;
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::task::AbortHandle;
use tracing::{error, warn};

use crate::net::look_up;

const INTERVAL: Duration = Duration::from_secs(3);
const MAX_ADDRESSES: usize = 256;

/// Started by the first watch, so that a file without `each_address` has no thread for it.
static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_time().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name("ampfuse-addresses".into()).spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
});

/// The look-ups of one host, which end when this is dropped.
#[derive(Debug)]
pub(super) struct AddressWatch(Option<AbortHandle>);

impl AddressWatch {
    /// Gives `on_answer` the sorted addresses after each look-up that found some.
    pub fn start(host: &str, on_answer: impl Fn(Vec<IpAddr>) + Send + 'static) -> Self {
        let runtime = RUNTIME.as_ref().inspect_err(|error| error!("Cannot look {host} up for each_address: {error}."));
        Self(runtime.ok().map(|runtime| runtime.spawn(watch(host.to_owned(), on_answer)).abort_handle()))
    }
}

impl Drop for AddressWatch {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

async fn watch(host: String, on_answer: impl Fn(Vec<IpAddr>)) {
    let mut is_failing = false;
    loop {
        let answer = look_up(&host).await;
        if let Some(error) = answer.as_ref().err().filter(|_| !is_failing) {
            warn!("Cannot look {host} up, so its endpoints stay as they are: {error}.");
        }
        is_failing = answer.is_err();
        if let Some(mut addresses) = answer.ok().filter(|addresses| !addresses.is_empty()) {
            addresses.sort_unstable();
            addresses.dedup();
            addresses.truncate(MAX_ADDRESSES);
            on_answer(addresses);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
