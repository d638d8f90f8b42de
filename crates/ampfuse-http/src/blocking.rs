//! The client for programs with no `async`.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, ThreadId};

use ampfuse::Breaker;
use http::StatusCode;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use crate::{Envelope, Request};

/// A [`Client`](crate::Client) whose calls block, from [`build_blocking`](crate::ClientBuilder::build_blocking).
///
/// Its requests run on a thread of its own, which ends with the last clone. So it can be made, called and dropped
/// anywhere, even inside a runtime, where it holds up that one thread. A fallback runs on the caller's thread, unless
/// it is async.
///
/// ```
/// let client = ampfuse_http::Client::builder("prices").build_blocking()?;
///
/// client.breaker().force_open("maintenance", None);
/// assert_eq!(client.get("http://localhost/prices/7").error().unwrap().message, "Circuit is open");
/// # Ok::<(), ampfuse_http::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::Client,
    worker: Arc<Worker>,
}

#[derive(Debug)]
struct Worker {
    runtime: Handle,
    thread: ThreadId,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Client {
    pub(crate) fn start(inner: crate::Client) -> io::Result<Self> {
        let ((stop, stopped), (report, started)) = (oneshot::channel(), mpsc::channel());
        // The runtime is made on its own thread, because dropping one inside another panics.
        let run = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                _ = report.send(Ok(runtime.handle().clone()));
                _ = runtime.block_on(stopped);
            }
            Err(error) => _ = report.send(Err(error)),
        };
        let thread = thread::Builder::new().name("ampfuse-client".to_owned()).spawn(run)?.thread().id();
        let runtime = started.recv().map_err(io::Error::other)??;
        Ok(Self { inner, worker: Arc::new(Worker { runtime, thread, _stop_on_drop: stop }) })
    }

    /// Its breaker, to read or to force.
    pub fn breaker(&self) -> &Breaker {
        self.inner.breaker()
    }

    /// Sends a `GET` request.
    pub fn get(&self, url: impl Into<String>) -> Envelope {
        self.send(Request::get(url))
    }

    /// Sends a request, and retries it where that is safe.
    pub fn send(&self, request: impl Into<Request>) -> Envelope {
        let internal_error = |message| Envelope::failed(StatusCode::INTERNAL_SERVER_ERROR, message);
        if thread::current().id() == self.worker.thread {
            return internal_error(
                "A blocking client cannot be called from its own async fallback or its breaker's listener",
            );
        }
        let (client, request, (reply, answer)) = (self.inner.clone(), request.into(), mpsc::channel());
        self.worker.runtime.spawn(async move {
            let attempt = client.begin(&request).await;
            // The caller's clone must be the last, so that dropping it flushes the fleet before the program exits.
            drop(client);
            _ = reply.send((request, attempt));
        });
        match answer.recv() {
            Ok((request, attempt)) => self.inner.finish(&request, attempt),
            Err(_) => internal_error("The request panicked on the blocking client's thread"),
        }
    }
}
