//! The settings that govern a call, in the form in which it uses them.

use std::sync::Arc;
use std::time::Duration;

use ampfuse::{Policy, Retrier};
use ampfuse_config::{self as config, Fallback, Settings, TlsTunnel};
use ampfuse_http::internal::Rules;
use ampfuse_http::{GrpcClassifier, Repeatable};
use http::StatusCode;

#[derive(Debug)]
pub struct CallSettings {
    pub policy: Box<Policy>,
    pub connect_timeout: Duration,
    pub idle_timeout: Option<Duration>,
    pub rules: Rules,
    pub retry: Option<Arc<RetrySettings>>,
    pub fallback: Option<Box<Fallback>>,
    pub tls_tunnel: TlsTunnel,
}

impl CallSettings {
    /// A retry budget carries over from `earlier` if its settings are the same.
    pub(super) fn new(settings: &Settings, earlier: Option<&Self>) -> anyhow::Result<Self> {
        let retry = settings.retry.as_ref().map(|retry| {
            match earlier.and_then(|earlier| earlier.retry.as_ref()).filter(|kept| kept.source == *retry) {
                Some(kept) => Ok(kept.clone()),
                None => retry
                    .schedule
                    .clone()
                    .build()
                    .map(|retrier| RetrySettings { retrier, source: retry.clone() }.into()),
            }
        });
        let methods = settings.retry.as_ref().and_then(|retry| retry.methods.clone());
        Ok(Self {
            policy: settings.policy.clone().into(),
            connect_timeout: settings.connect_timeout,
            idle_timeout: settings.idle_timeout,
            rules: Rules {
                statuses: settings.classifier(),
                grpc_codes: GrpcClassifier::default().failures(settings.failure_grpc.clone()),
                graphql_codes: settings.graphql.as_ref().map(|graphql| graphql.failure_codes.as_slice().into()),
                repeatable: methods.map(Repeatable::methods).unwrap_or_default(),
            },
            retry: retry.transpose()?,
            fallback: settings.fallback.clone().map(Box::new),
            tls_tunnel: settings.tls_tunnel,
        })
    }
}

#[derive(Debug)]
pub struct RetrySettings {
    pub retrier: Retrier,
    source: config::Retrying,
}

impl RetrySettings {
    /// Whether an answer is one to retry. `is_failure` is how the breaker judged it.
    pub fn covers(&self, status: StatusCode, is_failure: bool) -> bool {
        match &self.source.statuses {
            // A failure under status 200 was found in a GraphQL body or a `grpc-status`, which a list cannot name.
            Some(listed) => {
                listed.iter().any(|range| range.contains(&status.as_u16())) || (is_failure && status == StatusCode::OK)
            }
            None => is_failure,
        }
    }
}
