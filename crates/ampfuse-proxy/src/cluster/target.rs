//! The upstream that one request is for, its part of that upstream, and the admission of each attempt.

use std::borrow::Cow;
use std::mem;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::Refusal;
use ampfuse::cluster::{Attempt, Call};
use http::Method;
use http::uri::Authority;
use tokio::time::Instant;

use super::entry::SharedEntry;
use super::group::{Chosen, Cluster};
use super::quota::Credentials;
use super::{Breakers, CallSettings, Endpoint, Group, Metrics, Permits, Upstream, keys};
use crate::client::{Destination, Origin};
use crate::error::ProxyError;
use crate::http::ProxyRequest;

pub struct Target<'u> {
    pub upstream: &'u Upstream,
    /// Those of the request's route, or else the upstream's.
    pub settings: &'u CallSettings,
    /// Where a forward-proxy request goes, in place of the upstream's `url`.
    host: Option<Box<Endpoint>>,
    /// `None` for a host that is only forwarded.
    group: Option<Cow<'u, Arc<Group>>>,
    route: Option<&'u str>,
    key: Option<String>,
}

/// Where one attempt goes, and its right to go there.
pub struct Admission<'t> {
    pub endpoint: ChosenEndpoint<'t>,
    pub permits: Permits,
    /// When the endpoint's breaker last opened. A connection from before that says nothing of it as it is now.
    pub last_opened: Option<Instant>,
}

/// One of several endpoints is held by an `Arc`, since a DNS look-up may remove it during the attempt.
pub enum ChosenEndpoint<'t> {
    Only(&'t Endpoint),
    OneOf(Arc<Endpoint>),
}

impl Deref for ChosenEndpoint<'_> {
    type Target = Endpoint;

    #[inline]
    fn deref(&self) -> &Endpoint {
        match self {
            Self::Only(endpoint) => endpoint,
            Self::OneOf(endpoint) => endpoint,
        }
    }
}

impl<'u> Target<'u> {
    /// `None` if the upstream has neither `url` nor `endpoints`.
    pub fn of_url(upstream: &'u Upstream) -> Option<Self> {
        (!upstream.endpoints.is_empty()).then(|| Self::new(upstream))
    }

    /// For a request to a forward proxy. `authority` has no credentials.
    pub fn of_host(
        upstream: &'u Upstream,
        authority: Authority,
        port: u16,
        is_secure: bool,
        breakers: &Breakers,
    ) -> http::Result<Self> {
        let (origin, mut target) =
            (Origin::new(authority.host(), port, is_secure, &upstream.transport), Self::new(upstream));
        if upstream.has_breaker_for_each_host {
            target.group =
                breakers.for_unlisted(origin.name(), &upstream.settings.policy, &upstream.split).map(Cow::Owned);
        }
        let headers = upstream.headers_for(&origin);
        target.host = Some(Endpoint::of_host(Destination::new(origin, authority)?, headers).into());
        Ok(target)
    }

    fn new(upstream: &'u Upstream) -> Self {
        let group = upstream.group.as_ref().map(Cow::Borrowed);
        Self { upstream, settings: &upstream.settings, host: None, group, route: None, key: None }
    }

    /// Finds the request's route and key. It waits only if the key is in the body.
    #[inline]
    pub async fn find_part(&mut self, request: &ProxyRequest) -> Result<(), ProxyError> {
        let Upstream { routes, split, credential_hasher, .. } = self.upstream;
        if (routes.is_empty() && split.is_empty()) || request.method == Method::CONNECT || self.group.is_none() {
            return Ok(());
        }
        if let Some(route) = routes.iter().find(|route| route.pattern.matches(&request.method, request.upstream_path()))
        {
            (self.route, self.settings) = (Some(&*route.name), &route.settings);
        }
        if keys::needs_body(split, request) {
            Box::pin(request.read_body_ahead(self.settings.idle_timeout)).await?;
        }
        self.key = keys::key_of(split, request, credential_hasher);
        Ok(())
    }

    /// The upstream's name, or the `host:port` of an unlisted host.
    pub fn name(&self) -> &str {
        if self.upstream.group.is_some() { &self.upstream.name } else { self.origin().name() }
    }

    /// The request's route and key, as a breaker's name shows them.
    pub fn part(&self) -> Option<String> {
        self.call().part()
    }

    /// Its only origin, or its first.
    pub fn origin(&self) -> &Origin {
        &self.first_endpoint().destination.origin
    }

    /// Whether the credentials that a caller meant for `other` may be shown to every origin of this target.
    pub fn is_within_origins_of(&self, other: &Target<'_>) -> bool {
        self.origins().all(|origin| other.origins().any(|known| known.is_same(origin)))
    }

    /// Whether there may be another endpoint to move on to.
    #[inline]
    pub fn has_endpoints(&self) -> bool {
        self.upstream.has_endpoints
    }

    /// `None` for a host that is only forwarded.
    pub fn metrics(&self) -> Option<&Metrics> {
        self.group.as_ref().map(|group| &group.root.metrics)
    }

    /// The request as the engine sees it, which then remembers the endpoints that it has been to.
    #[inline]
    pub fn call(&self) -> Call<'_> {
        let call = self.route.into_iter().fold(Call::new(), Call::route);
        self.key.as_deref().into_iter().fold(call, Call::key)
    }

    /// Chooses where the next attempt goes, and asks the breakers on the way there.
    #[inline]
    pub fn admit(&self, call: &mut Call<'_>, request: &ProxyRequest) -> Result<Admission<'_>, Refusal> {
        let Some(group) = &self.group else {
            let endpoint = ChosenEndpoint::Only(self.first_endpoint());
            return Ok(Admission { endpoint, permits: Permits::default(), last_opened: None });
        };
        let cluster = group.cluster();
        self.note_credentials(call, &cluster, request);
        cluster.acquire(call).map(|attempt| self.admission(call, attempt))
    }

    /// Like [`admit`](Self::admit), but only to an endpoint that `call` has not been to.
    pub fn admit_elsewhere(&self, call: &mut Call<'_>, request: &ProxyRequest) -> Option<Admission<'_>> {
        let cluster = self.group.as_ref().filter(|_| self.has_endpoints())?.cluster();
        self.note_credentials(call, &cluster, request);
        cluster.acquire_untried(call).map(|attempt| self.admission(call, attempt))
    }

    /// The attempt that holds `permits` was answered with 429.
    pub fn rate_limited(&self, permits: &mut Permits, request: &ProxyRequest, retry_after: Option<Duration>) {
        let mut call = self.call();
        self.add_credentials(&mut call, request);
        permits.rate_limited(&call, retry_after);
    }

    /// Whether `refusal` came from a breaker that is under a drill.
    pub fn is_drilled(&self, refusal: &Refusal) -> bool {
        self.group.as_ref().is_some_and(|group| group.is_drilled(refusal.breaker()))
    }

    /// Whether every endpoint has an open breaker in the way of `call`.
    pub fn is_open(&self, call: &Call<'_>) -> bool {
        self.group.as_ref().is_some_and(|group| group.cluster().is_open(call))
    }

    /// Waits before a retry. Returns `false` as soon as it [is open](Self::is_open).
    pub async fn pause(&self, call: &Call<'_>, wait: Duration) -> bool {
        let sleep = tokio::time::sleep(wait);
        let Some(group) = &self.group else {
            sleep.await;
            return true;
        };
        let cluster = Arc::clone(&group.cluster());
        cluster.pause(call, sleep).await
    }

    /// Finding a request's credentials is costly, and they matter only while some quota is being tracked.
    #[inline]
    fn note_credentials(&self, call: &mut Call<'_>, cluster: &Cluster, request: &ProxyRequest) {
        if cluster.tracks_quotas() {
            self.add_credentials(call, request);
        }
    }

    fn add_credentials(&self, call: &mut Call<'_>, request: &ProxyRequest) {
        // The engine knows which of `endpoints` has a credential of its own, but not whether a plain `url` has.
        *call = match self.first_endpoint().own_credentials().filter(|_| !self.has_endpoints()) {
            Some(own) => mem::take(call).credential(own),
            None => mem::take(call).credential(Credentials(request)),
        };
    }

    #[inline]
    fn admission(&self, call: &mut Call<'_>, attempt: Attempt<Chosen, SharedEntry>) -> Admission<'_> {
        let endpoint = match attempt.target() {
            Some(chosen) if self.host.is_none() => {
                call.tried(&attempt);
                ChosenEndpoint::OneOf(chosen.clone())
            }
            _ => ChosenEndpoint::Only(self.first_endpoint()),
        };
        let permits = Permits::new(attempt);
        let last_opened = permits.entries().find(|it| it.part().is_none()).and_then(|it| it.openings.latest());
        Admission { endpoint, permits, last_opened }
    }

    fn origins(&self) -> impl Iterator<Item = &Origin> {
        let declared = self.upstream.endpoints.iter().filter(|_| self.host.is_none()).map(|endpoint| &**endpoint);
        self.host.as_deref().into_iter().chain(declared).map(|endpoint| &endpoint.destination.origin)
    }

    #[inline]
    fn first_endpoint(&self) -> &Endpoint {
        self.host.as_deref().unwrap_or_else(|| &self.upstream.endpoints[0])
    }
}
