//! An upstream's settings, in the form in which a call uses them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::{Policy, Retrier};
use ampfuse_http::{GrpcClassifier, HttpClassifier, Repeatable};
use http::StatusCode;

use super::Endpoint;
use crate::config::{self, Config, Fallback, Settings, TlsTunnel, Unlisted};
use crate::proxy::upstream::Transport;
use crate::state::Watched;

/// Longer limits are cut to this, so that adding one to the time cannot overflow.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

#[derive(Debug)]
pub struct Upstream {
    pub name: Box<str>,
    pub breaker: Box<str>,
    /// `None` for unlisted hosts, which have one each or none.
    pub watched: Option<Arc<Watched>>,
    /// Its `url`.
    pub endpoint: Option<Endpoint>,
    pub flags: BTreeMap<String, String>,
    pub transport: Arc<Transport>,
    pub policy: Box<Policy>,
    pub connect_timeout: Duration,
    pub idle_timeout: Option<Duration>,
    pub statuses: HttpClassifier,
    pub grpc_codes: GrpcClassifier,
    /// `Some` for a GraphQL upstream, even if no code is a failure.
    pub graphql_codes: Option<Arc<[String]>>,
    pub repeatable: Repeatable,
    pub retrying: Option<Arc<Retrying>>,
    pub fallback: Option<Box<Fallback>>,
    pub tls_tunnel: TlsTunnel,
}

#[derive(Debug)]
pub struct Retrying {
    pub retrier: Retrier,
    settings: config::Retrying,
}

impl Retrying {
    /// Whether an answer is one to retry. `is_failure` is how the breaker judged it.
    pub fn covers(&self, status: StatusCode, is_failure: bool) -> bool {
        match &self.settings.statuses {
            // A failure under status 200 was found in a GraphQL body or a `grpc-status`, which a list cannot name.
            Some(listed) => {
                listed.iter().any(|range| range.contains(&status.as_u16())) || (is_failure && status == StatusCode::OK)
            }
            None => is_failure,
        }
    }
}

impl Upstream {
    pub fn listed(
        name: &str,
        upstream: &config::Upstream,
        transport: Arc<Transport>,
        earlier: Option<&Self>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            name: name.into(),
            breaker: upstream.breaker.as_str().into(),
            endpoint: upstream.url.as_ref().map(|url| Endpoint::of_url(url, &transport)).transpose()?,
            flags: upstream.flags.clone(),
            ..Self::new(&upstream.settings, transport, earlier)?
        })
    }

    pub fn unlisted(config: &Config, transport: Arc<Transport>, earlier: Option<&Self>) -> anyhow::Result<Self> {
        let guarded = Self::new(&config.defaults, transport, earlier)?;
        Ok(match config.unlisted {
            Unlisted::Guard => guarded,
            _ => Self { graphql_codes: None, retrying: None, fallback: None, ..guarded },
        })
    }

    fn new(settings: &Settings, transport: Arc<Transport>, earlier: Option<&Self>) -> anyhow::Result<Self> {
        let retrying = settings.retry.as_ref().map(|retry| {
            match earlier.and_then(|upstream| upstream.retrying.as_ref()).filter(|kept| kept.settings == *retry) {
                Some(kept) => Ok(kept.clone()),
                None => {
                    retry.schedule.clone().build().map(|retrier| Retrying { retrier, settings: retry.clone() }.into())
                }
            }
        });
        let methods = settings.retry.as_ref().and_then(|retry| retry.methods.clone());
        let statuses = HttpClassifier::default().failures(settings.failure_status.clone());
        Ok(Self {
            name: "".into(),
            breaker: "".into(),
            watched: None,
            endpoint: None,
            flags: BTreeMap::new(),
            transport,
            policy: settings.policy.clone().into(),
            connect_timeout: settings.connect_timeout,
            idle_timeout: settings.idle_timeout.map(|limit| limit.min(FOREVER)),
            statuses: statuses.ignored(settings.ignore_status.clone()),
            grpc_codes: GrpcClassifier::default().failures(settings.failure_grpc.clone()),
            graphql_codes: settings.graphql.as_ref().map(|graphql| graphql.failure_codes.as_slice().into()),
            repeatable: methods.map(Repeatable::methods).unwrap_or_default(),
            retrying: retrying.transpose()?,
            fallback: settings.fallback.clone().map(Box::new),
            tls_tunnel: settings.tls_tunnel,
        })
    }

    /// The longest that its `timeout` can be, in observe mode too.
    pub fn timeout(&self) -> Option<Duration> {
        self.policy.timeout().ceiling().map(|limit| limit.min(FOREVER))
    }

    pub fn probe_deadline(&self) -> Duration {
        self.policy.probe_deadline().min(FOREVER)
    }
}
