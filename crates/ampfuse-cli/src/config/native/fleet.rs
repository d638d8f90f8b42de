//! The `fleet` key.

use std::time::Duration;

use ampfuse_redis::{Error, FleetBuilder};

use crate::config::document::{At, join};
use crate::config::{Decide, Fleet, Redis, Secret};

pub fn read(at: &At<'_>) -> Option<Fleet> {
    let mut fields = at.fields();
    let name = fields.require("name", At::text);
    let redis = fields.require("redis", redis);
    let decide = fields.read("decide", |at| at.choice(&Decide::WORDS)).unwrap_or(Decide::Majority);
    let sync = fields.read("sync", At::positive_duration).unwrap_or(Duration::from_millis(250));
    let plain_keys = fields.read("plain_keys", At::switch).unwrap_or(false);
    fields.deny_unknown();
    let fleet = Fleet { name: name?, redis: redis?, decide, sync, plain_keys };
    if let Err(Error::Setting { key, message, .. }) = fleet.builder().and_then(|builder| builder.check()) {
        at.document.error(&join(&at.key, key), message);
    }
    Some(fleet)
}

impl Fleet {
    /// These settings in the terms of the fleet's crate, which is also the judge of them.
    pub fn builder(&self) -> Result<FleetBuilder, Error> {
        let plain = |urls: &[Secret]| urls.iter().map(|url| url.0.clone()).collect::<Vec<_>>();
        let redis = match &self.redis {
            Redis::Single(url) => ampfuse_redis::Redis::single(&url.0),
            Redis::Sentinel { urls, master } => ampfuse_redis::Redis::sentinel(plain(urls), master),
            Redis::Cluster(urls) => ampfuse_redis::Redis::cluster(plain(urls)),
        };
        let decide = match self.decide {
            Decide::Majority => ampfuse_redis::Decide::Majority,
            Decide::Any => ampfuse_redis::Decide::Any,
        };
        Ok(ampfuse_redis::Fleet::builder(&self.name, redis?).decide(decide).sync(self.sync).plain_keys(self.plain_keys))
    }
}

fn redis(at: &At<'_>) -> Option<Redis> {
    if !at.is_map() {
        return url(at).map(Redis::Single);
    }
    let mut fields = at.fields();
    let (sentinel, cluster, master) = (fields.get("sentinel"), fields.get("cluster"), fields.get("master"));
    fields.deny_unknown();
    match (sentinel, master, cluster) {
        (Some(sentinels), Some(master), None) => {
            Some(Redis::Sentinel { urls: sentinels.list(url), master: master.text()? })
        }
        (None, None, Some(nodes)) => Some(Redis::Cluster(nodes.list(url))),
        _ => {
            at.error("expected a URL, {sentinel: [URLS], master: NAME} or {cluster: [URLS]}");
            None
        }
    }
}

fn url(at: &At<'_>) -> Option<Secret> {
    at.parse(|text| Ok(Secret(text.to_owned())))
}
