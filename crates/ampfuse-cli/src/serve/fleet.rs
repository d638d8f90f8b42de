//! Joining the fleet that the file names.

use ampfuse_redis::{Decide, Fleet, Redis};
use anyhow::Context;

use crate::config::{self, Secret};

/// Does not wait, and Redis need not be up.
pub fn join(settings: &config::Fleet) -> anyhow::Result<Fleet> {
    let plain = |urls: &[Secret]| urls.iter().map(|url| url.0.clone()).collect::<Vec<_>>();
    let redis = match &settings.redis {
        config::Redis::Single(url) => Redis::single(&url.0),
        config::Redis::Sentinel { urls, master } => Redis::sentinel(plain(urls), master),
        config::Redis::Cluster(urls) => Redis::cluster(plain(urls)),
    };
    let decide = match settings.decide {
        config::Decide::Majority => Decide::Majority,
        config::Decide::Any => Decide::Any,
    };
    let builder = |redis| Fleet::builder(&settings.name, redis).decide(decide).sync(settings.sync);
    let fleet = redis.and_then(|redis| builder(redis).plain_keys(settings.plain_keys).start());
    fleet.with_context(|| format!("cannot join the fleet {:?}", settings.name))
}
