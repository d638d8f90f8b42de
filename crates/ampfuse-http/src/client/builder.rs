//! Collects a client's settings, and puts it together.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::{Breaker, BreakerBuilder, Event, ManualClock, Policy, PolicyBuilder, PolicyError, Retry};
use http::StatusCode;
use serde::Serialize;

use super::connections::Connections;
use super::fallback::{Fallback, Function};
use super::settings::{self, Settings};
use super::{Client, Envelope, Request, Shared, Transport};
use crate::Repeatable;

/// Builds a [`Client`]. Every setting has a default.
///
/// ```
/// use std::time::Duration;
/// use ampfuse_http::Client;
///
/// let client = Client::builder("prices").timeout_interval(Duration::from_secs(2)).build()?;
/// assert_eq!(client.breaker().snapshot().timeout, Some(Duration::from_secs(2)));
///
/// let error = Client::builder("prices").max_failures(0).build().unwrap_err();
/// assert!(error.to_string().starts_with("max_failures: "));
/// # Ok::<(), ampfuse_http::BuildError>(())
/// ```
#[must_use]
pub struct ClientBuilder {
    breaker: BreakerBuilder,
    settings: Settings,
    adjust: Box<dyn FnOnce(PolicyBuilder) -> PolicyBuilder + Send>,
    retry: Retry,
    repeatable: Repeatable,
    fallback: Fallback,
    http: [reqwest::ClientBuilder; 2],
    #[cfg(feature = "redis")]
    pub(super) sharing: super::sharing::Sharing,
}

impl ClientBuilder {
    pub(super) fn new(name: Arc<str>) -> Self {
        Self {
            breaker: Breaker::builder(name),
            settings: Settings::default(),
            adjust: Box::new(|policy| policy),
            retry: Retry::intervals([1, 2, 3, 5, 8].map(Duration::from_secs)),
            repeatable: Repeatable::default(),
            fallback: Fallback::default(),
            http: Connections::builders(),
            #[cfg(feature = "redis")]
            sharing: Default::default(),
        }
    }

    /// The time that each attempt has, to the end of the body. Defaults to 10 s.
    pub fn timeout_interval(mut self, timeout: Duration) -> Self {
        self.settings.timeout_interval = Some(timeout);
        self
    }

    /// The failed attempts within 60 s that open the breaker. Defaults to 5.
    pub fn max_failures(mut self, failures: u32) -> Self {
        self.settings.max_failures = Some(failures);
        self
    }

    /// How long the breaker stays open. Defaults to 30 s.
    pub fn open_to_half_open_wait(mut self, wait: Duration) -> Self {
        self.settings.open_to_half_open_wait = Some(wait);
        self
    }

    /// The successes that close a half-open breaker, and so the calls that it admits at a time. Defaults to 5.
    pub fn half_open_max_success(mut self, successes: u32) -> Self {
        self.settings.half_open_max_success = Some(successes);
        self
    }

    /// The failures that reopen a half-open breaker. Defaults to 3.
    pub fn half_open_max_failures(mut self, failures: u32) -> Self {
        self.settings.half_open_max_failures = Some(failures);
        self
    }

    /// One retry after each of these waits, so none means a single attempt. Defaults to 1, 2, 3, 5 and 8 s.
    pub fn retry_intervals(self, waits: impl IntoIterator<Item = Duration>) -> Self {
        self.retry(Retry::intervals(waits))
    }

    /// Replaces [`retry_intervals`](Self::retry_intervals), for a backoff with jitter or another budget.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// The requests that may be sent again. Defaults to idempotent methods, and any with an `Idempotency-Key`.
    ///
    /// One with a body over 1 MiB is not. One that found no connection always is, since nothing of it was sent.
    pub fn repeatable(self, repeatable: Repeatable) -> Self {
        Self { repeatable, ..self }
    }

    /// Gives the data for a request that the breaker refuses. It is never counted as the upstream's success.
    pub fn fallback<T: Serialize>(mut self, fallback: impl Fn(&Request) -> T + Send + Sync + 'static) -> Self {
        let function = move |request: &Request| Envelope::fallback(StatusCode::OK, &fallback(request));
        self.fallback.function = Some(Function::Sync(Box::new(function)));
        self
    }

    /// Replaces [`fallback`](Self::fallback) with one that is async and gives the whole envelope.
    ///
    /// It gets the request, and the error that the caller would have got. It may return that error, another client's
    /// envelope, [`Envelope::fallback`], [`Envelope::failed`] or an `http::Response` turned into an envelope. The client's
    /// timeout does not apply to it.
    ///
    /// ```
    /// use ampfuse_http::{Client, Envelope, StatusCode};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), ampfuse_http::BuildError> {
    /// let queue = async |_request, _error| Envelope::fallback(StatusCode::ACCEPTED, "queued");
    /// let client = Client::builder("mail").fallback_with(queue).build()?;
    ///
    /// client.breaker().force_open("maintenance", None);
    /// assert_eq!(client.get("http://localhost/send").await.http_status(), Some(StatusCode::ACCEPTED));
    /// # Ok(()) }
    /// ```
    pub fn fallback_with<F>(mut self, fallback: impl Fn(Request, Envelope) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Envelope> + Send + 'static,
    {
        self.fallback.function =
            Some(Function::Async(Box::new(move |request, error| Box::pin(fallback(request, error)))));
        self
    }

    /// Also runs the fallback when the last attempt ends in a connection error or a timeout. Off by default.
    pub fn fallback_on_error(mut self, enabled: bool) -> Self {
        self.fallback.on_error = enabled;
        self
    }

    /// Also runs the fallback when the last attempt gets a status from 500. Off by default.
    pub fn fallback_on_status(mut self, enabled: bool) -> Self {
        self.fallback.on_status = enabled;
        self
    }

    /// Starts from `policy`, such as one read from a file, in place of the Go client's defaults.
    ///
    /// The settings that you give, before or after this call, apply on top of it.
    /// [`max_failures`](Self::max_failures) is added to its trip rules.
    ///
    /// ```
    /// let loaded = ampfuse::Policy::default();
    /// let client = ampfuse_http::Client::builder("search").base_policy(loaded.clone()).build()?;
    /// assert_eq!(client.breaker().policy(), loaded);
    /// # Ok::<(), ampfuse_http::BuildError>(())
    /// ```
    pub fn base_policy(mut self, policy: Policy) -> Self {
        self.settings.base = Some(policy);
        self
    }

    /// Changes the policy that the other settings make, for whatever they cannot say.
    ///
    /// It cannot undo a setting that you give: it may shorten [`timeout_interval`](Self::timeout_interval) but not
    /// lengthen it, and its trip rules stand beside [`max_failures`](Self::max_failures).
    ///
    /// ```
    /// use std::time::Duration;
    /// use ampfuse::Adaptive;
    ///
    /// let timeout = Adaptive::between(Duration::from_millis(100), Duration::from_millis(300));
    /// let client = ampfuse_http::Client::builder("search").policy(move |policy| policy.timeout(timeout)).build()?;
    /// assert_eq!(client.breaker().snapshot().timeout, Some(Duration::from_millis(100)));
    /// # Ok::<(), ampfuse_http::BuildError>(())
    /// ```
    pub fn policy(self, adjust: impl FnOnce(PolicyBuilder) -> PolicyBuilder + Send + 'static) -> Self {
        let earlier = self.adjust;
        Self { adjust: Box::new(|policy| adjust(earlier(policy))), ..self }
    }

    /// Adds a listener for the breaker's events, as [`BreakerBuilder::on_event`] does.
    pub fn on_event(self, listener: impl Fn(&Breaker, &Event) + Send + Sync + 'static) -> Self {
        Self { breaker: self.breaker.on_event(listener), ..self }
    }

    /// Gives the breaker a manual clock, for tests. Timeouts and the waits between retries keep to tokio's.
    pub fn clock(self, clock: &ManualClock) -> Self {
        Self { breaker: self.breaker.clock(clock), ..self }
    }

    /// Changes how reqwest is set up, for a private CA, a proxy or default headers. A redirect policy has no effect.
    ///
    /// `adjust` runs twice: for the pooled connections, and for those that are dialled afresh.
    ///
    /// ```
    /// let client = ampfuse_http::Client::builder("prices").reqwest(|http| http.user_agent("shop/2")).build();
    /// assert!(client.is_ok());
    /// ```
    #[cfg(feature = "reqwest-0_13")]
    pub fn reqwest(self, adjust: impl FnMut(reqwest::ClientBuilder) -> reqwest::ClientBuilder) -> Self {
        Self { http: self.http.map(adjust), ..self }
    }

    /// Makes the client. It needs no runtime until it sends a request.
    ///
    /// # Errors
    ///
    /// A setting cannot work, or TLS cannot be set up.
    pub fn build(self) -> Result<Client, BuildError> {
        self.assemble().map(|shared| Client(Arc::new(shared))).map_err(BuildError)
    }

    /// Makes a client that needs no `async`.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), or its thread cannot be started.
    #[cfg(feature = "blocking")]
    pub fn build_blocking(self) -> Result<crate::blocking::Client, BuildError> {
        crate::blocking::Client::start(self.build()?).map_err(|error| BuildError(BuildErrorKind::Thread(error)))
    }

    fn assemble(self) -> Result<Shared, BuildErrorKind> {
        let policy = self.settings.policy(self.adjust).map_err(BuildErrorKind::Settings)?;
        let breaker = self.breaker.policy(policy).build();
        Ok(Shared {
            retrier: self.retry.build().map_err(BuildErrorKind::Settings)?,
            transport: Transport::new(Connections::new(self.http).map_err(BuildErrorKind::Transport)?),
            #[cfg(feature = "redis")]
            membership: self.sharing.join(&breaker)?,
            breaker,
            repeatable: self.repeatable,
            fallback: self.fallback,
        })
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("retry", &self.retry).finish_non_exhaustive()
    }
}

/// Why a [`Client`] could not be made.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct BuildError(BuildErrorKind);

#[derive(Debug, thiserror::Error)]
pub(super) enum BuildErrorKind {
    #[error("{}", settings::describe(.0))]
    Settings(PolicyError),
    #[error("cannot set up the HTTP client")]
    Transport(#[source] reqwest::Error),
    #[cfg(feature = "blocking")]
    #[error("cannot start the blocking client's thread")]
    Thread(#[source] std::io::Error),
    #[cfg(feature = "redis")]
    #[error(transparent)]
    Fleet(#[from] ampfuse_redis::Error),
    #[cfg(feature = "redis")]
    #[error("plain_keys: needs the redis setting; a fleet of your own making has its own plain_keys")]
    PlainKeysAlone,
}
