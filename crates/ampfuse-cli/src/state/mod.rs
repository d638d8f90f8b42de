//! What the proxy's workers, the admin API and the exporters share.

mod breakers;
mod events;
pub mod meters;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use arc_swap::ArcSwap;

pub use self::breakers::{Breakers, Watched};
pub use self::events::Events;
use crate::config::Config;
use crate::telemetry::AccessLog;

#[derive(Debug)]
pub struct Sidecar {
    /// The configuration in effect.
    pub config: ArcSwap<Config>,
    pub breakers: Breakers,
    pub events: Events,
    pub access_log: AccessLog,
    /// Set at SIGTERM, so that `/healthz` says 503.
    pub draining: AtomicBool,
    /// Whether the latest reload was turned down.
    pub reload_rejected: AtomicBool,
    pub started: SystemTime,
}

impl Sidecar {
    pub fn new(config: Config, workers: usize, access_log: AccessLog) -> Arc<Self> {
        let events = Events::default();
        let breakers = Breakers::new(&config, workers, events.clone());
        access_log.set_verbose(config.verbose);
        Arc::new(Self {
            config: ArcSwap::from_pointee(config),
            breakers,
            events,
            access_log,
            draining: false.into(),
            reload_rejected: false.into(),
            started: SystemTime::now(),
        })
    }
}
