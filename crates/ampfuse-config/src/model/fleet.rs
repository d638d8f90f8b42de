//! The `fleet` key.

use std::time::Duration;

use ampfuse_redis::{Decide, Error, FleetBuilder};

use super::{Secret, secret};
use crate::document::{Cursor, join};
use crate::form::{Form, positive_duration, schema, section, switch, text, word};

section! {
    /// Breakers shared between processes.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Fleet {
        /// Processes with the same Redis and name share breakers.
        name: String => text().required(),
        /// A redis:// or rediss:// URL, sentinels or a cluster.
        redis: Redis => redis().required(),
        /// How many nodes must trip to open the fleet.
        decide: Decide = Decide::Majority => word(&[("majority", Decide::Majority), ("any", Decide::Any)]),
        /// The time between two exchanges with Redis.
        sync: Duration = Duration::from_millis(250) => positive_duration(),
        /// Mirrors each state to a key named as the breaker.
        plain_keys: bool => switch(),
    }
}

section! {
    /// Where Redis is: `url`, or `sentinel` with `master`, or `cluster`.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Redis {
        /// One server, which is written in place of the map.
        url: Secret,
        /// The sentinels' URLs.
        sentinel: Option<Vec<Secret>> => url().list().or_omitted(),
        /// The master's name.
        master: Option<String> => text().or_omitted(),
        /// The user at the sentinels, if it is not the master's.
        sentinel_user: Option<String> => text().or_omitted(),
        /// The password at the sentinels, if it is not the master's, which their URLs give.
        sentinel_password: Option<Secret> => secret::form(|text| Ok(Secret(text.to_owned()))).or_omitted(),
        /// URLs of some of the cluster's nodes.
        cluster: Option<Vec<Secret>> => url().list().or_omitted(),
    }
}

impl Fleet {
    /// These settings in the terms of the fleet's crate, which also validates them.
    pub fn builder(&self) -> Result<FleetBuilder, Error> {
        let redis = match &self.redis {
            Redis { sentinel: Some(urls), master: Some(master), .. } => {
                let redis = ampfuse_redis::Redis::sentinel(urls.iter().map(|url| &url.0), master);
                match &self.redis.sentinel_password {
                    Some(password) => {
                        redis.map(|it| it.sentinel_login(self.redis.sentinel_user.as_deref(), &password.0))
                    }
                    None => redis,
                }
            }
            Redis { cluster: Some(urls), .. } => ampfuse_redis::Redis::cluster(urls.iter().map(|url| &url.0)),
            Redis { url, .. } => ampfuse_redis::Redis::single(&url.0),
        };
        let builder = ampfuse_redis::Fleet::builder(&self.name, redis?);
        Ok(builder.decide(self.decide).sync(self.sync).plain_keys(self.plain_keys))
    }
}

pub fn form() -> Form<Fleet> {
    let check = |fleet: Fleet, at: &Cursor<'_>| {
        if let Err(Error::Setting { key, message, .. }) = fleet.builder().and_then(|builder| builder.check()) {
            at.document.error(&join(&at.key, key), message);
        }
        Some(fleet)
    };
    Fleet::keys().form().convert(check, Fleet::clone)
}

fn redis() -> Form<Redis> {
    let check = |redis: Redis, at: &Cursor<'_>| match (&redis.sentinel, &redis.master, &redis.cluster) {
        (None, ..) if redis.sentinel_password.is_some() => at.refuse("sentinel_password needs sentinel"),
        _ if redis.sentinel_user.is_some() && redis.sentinel_password.is_none() => {
            at.refuse("sentinel_user needs sentinel_password")
        }
        (Some(_), Some(_), None) | (None, None, Some(_)) => Some(redis),
        _ => at.refuse("expected a URL, {sentinel: [URLS], master: NAME} or {cluster: [URLS]}"),
    };
    let single = url().convert(|url, _| Some(Redis { url, ..Redis::default() }), |redis| redis.url.clone());
    single.or_map(Redis::keys().form().convert(check, Redis::clone), |redis| !redis.url.0.is_empty())
}

fn url() -> Form<Secret> {
    Form::new(schema::text(), |at| at.parse(|text| Ok(Secret(text.to_owned()))), |url, style| style.url(&url.0))
}
