//! The series of the sidecar as a whole.

use std::sync::atomic::Ordering::Relaxed;

use ampfuse_proxy::BUFFER_BUDGET;

use super::{Family, Point, Points};
use crate::logging::dropped_lines;
use crate::state::Sidecar;

pub fn families(sidecar: &Sidecar) -> Vec<Family> {
    let since = sidecar.started;
    let counter = |value| Points::Counter(vec![Point { labels: Vec::new(), since, value }]);
    let switch = |state: Option<bool>| {
        Points::Gauge(state.into_iter().map(|is_on| Point { labels: Vec::new(), since, value: is_on.into() }).collect())
    };
    vec![
        Family {
            name: "ampfuse_unguarded_total",
            help: "Calls forwarded with no breaker, because the table of unlisted hosts was full.",
            points: counter(sidecar.breakers.unguarded_calls()),
        },
        Family {
            name: "ampfuse_buffered_bytes",
            help: "The bodies that are held in memory, out of max_buffered.",
            points: Points::Gauge(vec![Point { labels: Vec::new(), since, value: BUFFER_BUDGET.used() as f64 }]),
        },
        Family {
            name: "ampfuse_buffer_overflows_total",
            help: "Bodies that lost their retry, inspection or key, because max_buffered was used up.",
            points: counter(BUFFER_BUDGET.overflows()),
        },
        Family {
            name: "ampfuse_log_dropped_total",
            help: "Lines of the log or the access log that could not be written.",
            points: counter(dropped_lines()),
        },
        Family {
            name: "ampfuse_events_dropped_total",
            help: "Events that a stalled reader of /api/events did not get.",
            points: counter(sidecar.events.dropped()),
        },
        Family {
            name: "ampfuse_reload_rejected",
            help: "1 while the files on disk are rejected, and an earlier configuration is in effect.",
            points: switch(Some(sidecar.reload_rejected.load(Relaxed))),
        },
        Family {
            name: "ampfuse_fleet_connected",
            help: "1 while Redis answers, 0 while this node decides alone.",
            points: switch(sidecar.breakers.is_fleet_connected()),
        },
    ]
}
