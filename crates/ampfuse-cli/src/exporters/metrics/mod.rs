//! Every metric, collected once into a form that both exporters translate.

mod breakers;
mod process;
mod router;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use ampfuse::{Snapshot, State};
use ampfuse_proxy::{BOUNDS_MICROS, BreakerEntry, Durations};

use crate::state::Sidecar;

/// The parts of one upstream that are exported. Callers choose their keys, and each part has about 35 series.
const MAX_PARTS: usize = 100;

#[derive(Debug)]
pub struct Family {
    /// As OTLP has it. Prometheus turns dots into underscores, and ends each counter in `_total`.
    pub name: &'static str,
    pub help: &'static str,
    pub points: Points,
}

impl Family {
    fn new(name: &'static str, help: &'static str, points: Points) -> Self {
        Self { name, help, points }
    }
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
    entry: Arc<BreakerEntry>,
    snapshot: Snapshot,
}

/// Leaves out families with no series.
pub fn collect(sidecar: &Sidecar, with_router_names: bool) -> Vec<Family> {
    let read = |entry: Arc<BreakerEntry>| Reading { snapshot: entry.snapshot(), entry };
    let readings = limit_parts(sidecar.breakers.all().into_iter().map(read).collect());
    let mut families = breakers::families(&readings);
    families.extend(process::families(sidecar));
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

/// Leaves out the parts of each upstream beyond [`MAX_PARTS`], and sorts the rest by name.
fn limit_parts(mut readings: Vec<Reading>) -> Vec<Reading> {
    // Among equals the oldest stay, so that series do not come and go with each scrape.
    readings.sort_by_key(|Reading { entry, snapshot }| {
        let is_well = snapshot.state == State::Closed && snapshot.throttle.is_none() && snapshot.forced.is_none();
        (snapshot.state != State::Open, is_well, entry.created)
    });
    let mut counts = HashMap::<String, usize>::new();
    readings.retain(|Reading { entry, .. }| {
        entry.part().is_none()
            || *counts.entry(entry.group().into()).and_modify(|count| *count += 1).or_insert(1) <= MAX_PARTS
    });
    readings.sort_by(|a, b| a.snapshot.name.cmp(&b.snapshot.name));
    readings
}

/// The upper bounds of the histogram's buckets, but for the last, which has none.
pub fn bounds_in_seconds() -> impl Iterator<Item = f64> {
    BOUNDS_MICROS.into_iter().map(seconds)
}

pub fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}
