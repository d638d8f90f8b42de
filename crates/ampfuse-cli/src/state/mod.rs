//! The state of a running sidecar, which the admin API and the exporters read.

mod deadlines;
mod events;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use ampfuse_config::Config;
use ampfuse_proxy::Breakers;
use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;

use self::deadlines::Deadlines;
pub use self::events::{DrillChange, Events};
use crate::logging::AccessLog;

#[derive(Debug)]
pub struct Sidecar {
    /// The configuration in effect.
    pub config: ArcSwap<Config>,
    pub breakers: Arc<Breakers>,
    pub events: Events,
    pub access_log: Arc<AccessLog>,
    /// Cancelled when the sidecar begins to stop.
    pub draining: CancellationToken,
    /// Whether the latest reload was turned down.
    pub reload_rejected: AtomicBool,
    pub started: SystemTime,
    deadlines: Arc<Deadlines>,
}

impl Sidecar {
    pub fn new(config: Config, workers: usize, access_log: AccessLog) -> Arc<Self> {
        let (events, deadlines) = (Events::default(), Arc::<Deadlines>::default());
        let (publisher, timer) = (events.clone(), deadlines.clone());
        let breakers = Breakers::new(workers, move |_, event| publisher.publish(event), move |it| timer.changed(it));
        access_log.set_verbose(config.verbose);
        Arc::new(Self {
            config: ArcSwap::from_pointee(config),
            breakers: breakers.into(),
            events,
            access_log: access_log.into(),
            draining: CancellationToken::new(),
            reload_rejected: false.into(),
            started: SystemTime::now(),
            deadlines,
        })
    }

    pub async fn run_deadlines(self: Arc<Self>) -> Infallible {
        self.deadlines.run(|name| self.breakers.get(name).is_some()).await
    }
}
