//! The `fleet` key.

use std::time::Duration;

use crate::config::address::parse_url;
use crate::config::document::{At, join};
use crate::config::{Decide, Fleet, Redis, Secret};

pub fn read(at: &At<'_>) -> Option<Fleet> {
    let mut fields = at.fields();
    let name = fields.require("name", |at| at.parse(parse_name));
    let redis = fields.require("redis", redis);
    let decide = fields.read("decide", |at| at.choice(&Decide::WORDS)).unwrap_or(Decide::Majority);
    let sync = fields.read("sync", At::positive_duration).unwrap_or(Duration::from_millis(250));
    let plain_keys = fields.read("plain_keys", At::switch).unwrap_or(false);
    fields.deny_unknown();
    if plain_keys && matches!(redis, Some(Redis::Cluster(_))) {
        let message = "cannot be used with cluster, where those keys would lie in other slots than the fleet's";
        at.document.error(&join(&at.key, "plain_keys"), message);
    }
    Some(Fleet { name: name?, redis: redis?, decide, sync, plain_keys })
}

fn parse_name(name: &str) -> Result<String, String> {
    // The name is the hash tag of the fleet's keys.
    if name.is_empty() || name.contains(['{', '}']) {
        Err("must be a name without { or }".into())
    } else {
        Ok(name.into())
    }
}

fn redis(at: &At<'_>) -> Option<Redis> {
    if !at.is_map() {
        return at.parse(parse_redis_url).map(Redis::Single);
    }
    let mut fields = at.fields();
    let (sentinel, cluster, master) = (fields.get("sentinel"), fields.get("cluster"), fields.get("master"));
    fields.deny_unknown();
    match (sentinel, master, cluster) {
        (Some(sentinels), Some(master), None) => {
            Some(Redis::Sentinel { urls: urls(&sentinels), master: master.text()? })
        }
        (None, None, Some(nodes)) => Some(Redis::Cluster(urls(&nodes))),
        _ => {
            at.error("expected a URL, {sentinel: [URLS], master: NAME} or {cluster: [URLS]}");
            None
        }
    }
}

fn urls(at: &At<'_>) -> Vec<Secret> {
    if at.items().iter().all(At::is_absent) {
        at.error("needs at least one URL");
    }
    at.list(|url| url.parse(parse_redis_url))
}

fn parse_redis_url(text: &str) -> Result<Secret, String> {
    let url = parse_url(text, &["redis", "rediss"])?;
    match url.path().trim_matches('/') {
        database if database.is_empty() || database.parse::<u32>().is_ok() => Ok(Secret(text.to_owned())),
        _ => Err("the path of a Redis URL is the number of a database".into()),
    }
}
