//! Every metric, collected once into a form that both exporters translate.

mod breakers;
mod router;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use ampfuse::Snapshot;

use super::spool::dropped_lines;
use crate::state::meters::{BOUNDS_MICROS, Durations};
use crate::state::{Sidecar, Watched};

#[derive(Debug)]
pub struct Family {
    /// As OTLP has it. Prometheus turns dots into underscores, and ends each counter in `_total`.
    pub name: &'static str,
    pub help: &'static str,
    pub points: Points,
}

#[derive(Debug)]
pub enum Points {
    Gauge(Vec<Point<f64>>),
    Counter(Vec<Point<u64>>),
    Histogram(Vec<Point<Durations>>),
}

#[derive(Debug)]
pub struct Point<T> {
    pub labels: Vec<(&'static str, Label)>,
    /// When it began to count.
    pub since: SystemTime,
    pub value: T,
}

#[derive(Clone, Debug)]
pub enum Label {
    Word(&'static str),
    Text(Arc<str>),
    List(Arc<[String]>),
}

/// One breaker at the moment of collection.
struct Reading {
    watched: Arc<Watched>,
    snapshot: Snapshot,
}

/// Leaves out families with no series.
pub fn collect(sidecar: &Sidecar, with_router_names: bool) -> Vec<Family> {
    let read = |watched: Arc<Watched>| Reading { snapshot: watched.breaker.snapshot(), watched };
    let readings: Vec<_> = sidecar.breakers.all().into_iter().map(read).collect();
    let mut families = breakers::families(&readings);
    families.extend(of_the_process(sidecar));
    if with_router_names {
        families.extend(router::families(&sidecar.config.load(), &readings));
    }
    families.retain(|family| match &family.points {
        Points::Gauge(points) => !points.is_empty(),
        Points::Counter(points) => !points.is_empty(),
        Points::Histogram(points) => !points.is_empty(),
    });
    families
}

fn of_the_process(sidecar: &Sidecar) -> Vec<Family> {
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

/// The upper bounds of the histogram's buckets, but for the last, which has none.
pub fn bounds_in_seconds() -> impl Iterator<Item = f64> {
    BOUNDS_MICROS.into_iter().map(seconds)
}

pub fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}
