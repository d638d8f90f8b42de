//! One upstream of the configuration, or the stand-in for all the hosts that none lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use ampfuse_config::{self as config, Config, RoutePattern, Settings, SplitKey, Unlisted};
use anyhow::Context;

use super::endpoint::OwnHeaders;
use super::keys::CredentialHasher;
use super::{CallSettings, Endpoint, Group};
use crate::client::{Origin, Transport, Transports};

#[derive(Debug)]
pub struct Upstream {
    /// From a feature flag to the upstream that takes its requests.
    pub flags: BTreeMap<String, String>,
    pub(super) name: Box<str>,
    pub(super) breaker_name: Box<str>,
    /// `None` for unlisted hosts, which have one each or none.
    pub(super) group: Option<Arc<Group>>,
    pub(super) has_breaker_for_each_host: bool,
    /// Its `endpoints`, or one for its `url`, or none.
    pub(super) endpoints: Vec<Arc<Endpoint>>,
    /// Whether those came from the key `endpoints`, and so have breakers of their own.
    pub(super) has_endpoints: bool,
    /// For requests to its `hosts`.
    headers: Option<Arc<OwnHeaders>>,
    pub(super) transport: Arc<Transport>,
    pub(super) settings: CallSettings,
    /// The best match first.
    pub(super) routes: Vec<Route>,
    pub(super) split: Vec<SplitKey>,
    pub(super) credential_hasher: CredentialHasher,
    is_tcp: bool,
    intercepts: bool,
}

#[derive(Debug)]
pub(super) struct Route {
    pub name: Box<str>,
    pub pattern: RoutePattern,
    pub settings: CallSettings,
}

/// What the upstreams of one configuration are made from.
pub(super) struct BuildContext<'a> {
    pub transports: Transports,
    pub earlier_transports: Option<&'a Transports>,
    pub credential_hasher: CredentialHasher,
}

impl BuildContext<'_> {
    fn transport(&mut self, settings: &Settings) -> anyhow::Result<Arc<Transport>> {
        self.transports.get_or_make(settings, self.earlier_transports)
    }
}

impl Upstream {
    pub fn is_tcp(&self) -> bool {
        self.is_tcp
    }

    /// Whether the TLS of a CONNECT to one of its hosts ends in the sidecar.
    pub fn intercepts(&self) -> bool {
        self.intercepts
    }

    /// The `headers` for a request to one of its `hosts`.
    ///
    /// The caller chooses that request's scheme, and one `http://` link must not send in clear a key that was meant
    /// for HTTPS. So an upstream that uses HTTPS gives its credentials to no plain origin but that of its own `url`.
    pub(super) fn headers_for(&self, origin: &Origin) -> Option<Arc<OwnHeaders>> {
        let (headers, url) = (self.headers.as_ref()?, self.endpoints.first().map(|it| &it.destination.origin));
        let uses_https = self.intercepts || url.is_some_and(|url| url.is_secure);
        if uses_https && !origin.is_secure && !url.is_some_and(|url| url.is_same(origin)) {
            return headers.without_credentials();
        }
        Some(headers.clone())
    }

    pub(super) fn listed(
        name: &str,
        upstream: &config::Upstream,
        context: &mut BuildContext<'_>,
        earlier: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let has_endpoints = !upstream.endpoints.is_empty();
        let endpoint = |declared: config::Endpoint| {
            let settings = Settings { tls: declared.tls.clone().unwrap_or_default(), ..upstream.settings.clone() };
            let earlier = earlier.map_or(&[][..], |earlier| &earlier.endpoints);
            let mut made = context.transport(&settings).and_then(|via| Endpoint::new(&declared, &via, earlier));
            if has_endpoints {
                made = made
                    .map(Endpoint::replacing_credentials)
                    .with_context(|| format!("endpoint {:?}", declared.name()));
            }
            made.map(Arc::new)
        };
        let route = |config::Route { pattern, settings }: &config::Route| {
            let earlier = earlier.and_then(|earlier| earlier.routes.iter().find(|route| route.pattern == *pattern));
            let settings = CallSettings::new(settings, earlier.map(|route| &route.settings))?;
            Ok(Route { name: pattern.to_string().into(), pattern: pattern.clone(), settings })
        };
        Ok(Self {
            name: name.into(),
            breaker_name: upstream.breaker.as_str().into(),
            endpoints: upstream.targets().into_iter().map(endpoint).collect::<anyhow::Result<_>>()?,
            has_endpoints,
            headers: OwnHeaders::new(&upstream.headers),
            routes: upstream.routes.iter().map(route).collect::<anyhow::Result<_>>()?,
            flags: upstream.flags.clone(),
            is_tcp: upstream.is_tcp(),
            ..Self::new(&upstream.settings, context, earlier)?
        })
    }

    pub(super) fn unlisted(
        config: &Config,
        context: &mut BuildContext<'_>,
        earlier: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let defaults = &config.defaults;
        if config.unlisted == Unlisted::Guard {
            return Ok(Self { has_breaker_for_each_host: true, ..Self::new(defaults, context, earlier)? });
        }
        let forwarded = Settings { graphql: None, retry: None, fallback: None, intercept: false, ..defaults.clone() };
        Self::new(&forwarded, context, earlier)
    }

    fn new(settings: &Settings, context: &mut BuildContext<'_>, earlier: Option<&Self>) -> anyhow::Result<Self> {
        Ok(Self {
            flags: BTreeMap::new(),
            name: "".into(),
            breaker_name: "".into(),
            group: None,
            has_breaker_for_each_host: false,
            endpoints: Vec::new(),
            has_endpoints: false,
            headers: None,
            transport: context.transport(settings)?,
            settings: CallSettings::new(settings, earlier.map(|upstream| &upstream.settings))?,
            routes: Vec::new(),
            split: settings.split.clone(),
            credential_hasher: context.credential_hasher.clone(),
            is_tcp: false,
            intercepts: settings.intercept,
        })
    }
}
