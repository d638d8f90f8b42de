//! The client's settings, and the policy that they become.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::{
    Breaker, BreakerBuilder, Event, EventKind, HalfOpen, ManualClock, Policy, PolicyBuilder, PolicyError, Retry, State,
    Trip,
};
use serde::Serialize;
use tokio::sync::Notify;

use super::connections::Connections;
use super::{Client, Fallback, Request, Shared, Transport, is_enforcing};
use crate::Repeatable;

const FAILURE_WINDOW: Duration = Duration::from_secs(60);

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
    timeout_interval: Duration,
    max_failures: u32,
    open_to_half_open_wait: Duration,
    half_open_max_success: u32,
    half_open_max_failures: u32,
    adjust: Box<dyn FnOnce(PolicyBuilder) -> PolicyBuilder + Send>,
    retry: Retry,
    repeatable: Repeatable,
    fallback: Option<Fallback>,
    fallback_on_error: bool,
    http: [reqwest::ClientBuilder; 2],
    #[cfg(feature = "redis")]
    pub(super) sharing: super::sharing::Sharing,
}

impl ClientBuilder {
    pub(super) fn new(name: Arc<str>) -> Self {
        Self {
            breaker: Breaker::builder(name),
            timeout_interval: Duration::from_secs(10),
            max_failures: 5,
            open_to_half_open_wait: Duration::from_secs(30),
            half_open_max_success: 5,
            half_open_max_failures: 3,
            adjust: Box::new(|policy| policy),
            retry: Retry::intervals([1, 2, 3, 5, 8].map(Duration::from_secs)),
            repeatable: Repeatable::default(),
            fallback: None,
            fallback_on_error: false,
            http: Connections::builders(),
            #[cfg(feature = "redis")]
            sharing: Default::default(),
        }
    }

    /// The time that each attempt has, to the end of the body. Defaults to 10 s.
    pub fn timeout_interval(self, timeout: Duration) -> Self {
        Self { timeout_interval: timeout, ..self }
    }

    /// The failed attempts within 60 s that open the breaker. Defaults to 5.
    pub fn max_failures(self, failures: u32) -> Self {
        Self { max_failures: failures, ..self }
    }

    /// How long the breaker stays open. Defaults to 30 s.
    pub fn open_to_half_open_wait(self, wait: Duration) -> Self {
        Self { open_to_half_open_wait: wait, ..self }
    }

    /// The successes that close a half-open breaker, and so the calls that it admits at a time. Defaults to 5.
    pub fn half_open_max_success(self, successes: u32) -> Self {
        Self { half_open_max_success: successes, ..self }
    }

    /// The failures that reopen a half-open breaker. Defaults to 3.
    pub fn half_open_max_failures(self, failures: u32) -> Self {
        Self { half_open_max_failures: failures, ..self }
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
    pub fn fallback<T: Serialize>(self, fallback: impl Fn(&Request) -> T + Send + Sync + 'static) -> Self {
        Self { fallback: Some(Box::new(move |request| serde_json::to_vec(&fallback(request)))), ..self }
    }

    /// Also runs the fallback when the last attempt ends in a connection error or a timeout. Off by default.
    pub fn fallback_on_error(self, enabled: bool) -> Self {
        Self { fallback_on_error: enabled, ..self }
    }

    /// Changes the policy that the other settings make, for whatever they cannot say.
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
        crate::blocking::Client::start(self.build()?).map_err(|error| BuildError(Problem::Thread(error)))
    }

    fn assemble(self) -> Result<Shared, Problem> {
        let probes = self.half_open_max_success;
        let policy = Policy::builder()
            .timeout(self.timeout_interval)
            .trip(Trip::failures(self.max_failures, FAILURE_WINDOW))
            .open_for(self.open_to_half_open_wait)
            .half_open(HalfOpen::probes(probes).successes(probes).failures(self.half_open_max_failures));
        let policy = (self.adjust)(policy).build().map_err(Problem::Settings)?;
        let opened = Arc::new(Notify::new());
        let breaker = self.breaker.policy(policy).on_event(announce_opening(opened.clone())).build();
        Ok(Shared {
            retrier: self.retry.build().map_err(Problem::Settings)?,
            transport: Transport::new(Connections::new(self.http).map_err(Problem::Transport)?),
            #[cfg(feature = "redis")]
            _fleet: self.sharing.join()?.inspect(|fleet| fleet.share(&breaker)),
            breaker,
            opened,
            repeatable: self.repeatable,
            fallback: self.fallback,
            fallback_on_error: self.fallback_on_error,
        })
    }
}

fn announce_opening(opened: Arc<Notify>) -> impl Fn(&Breaker, &Event) {
    move |breaker, event| {
        let (EventKind::Transition { to, .. } | EventKind::Force { to, .. }) = event.kind else { return };
        if to == State::Open && is_enforcing(breaker) {
            opened.notify_waiters();
        }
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
pub struct BuildError(Problem);

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("{}", by_setting(.0))]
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

/// The problems, under the names of the settings that caused them.
fn by_setting(error: &PolicyError) -> String {
    let describe = |problem: &ampfuse::Problem| {
        let setting = match &*problem.key {
            "timeout" => "timeout_interval",
            "trip.failures.count" => "max_failures",
            "open_for" => "open_to_half_open_wait",
            "half_open.probes" | "half_open.successes" => "half_open_max_success",
            "half_open.failures" => "half_open_max_failures",
            "retry.intervals" => "retry_intervals",
            other => other,
        };
        format!("{setting}: {}", problem.message)
    };
    let mut problems: Vec<_> = error.problems().iter().map(describe).collect();
    problems.dedup();
    problems.join("; ")
}
