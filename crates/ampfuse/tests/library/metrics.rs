//! Reporting through the `metrics` crate.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

use crate::{fail, fragile};

/// Keeps each series under its name and its labels' values.
#[derive(Clone, Default)]
struct Series(Arc<Mutex<HashMap<String, Arc<AtomicU64>>>>);

impl Series {
    fn named(&self, name: &str) -> Arc<AtomicU64> {
        self.0.lock().expect("not poisoned").entry(name.to_owned()).or_default().clone()
    }

    fn of(&self, key: &Key) -> Arc<AtomicU64> {
        self.named(&key.labels().fold(key.name().to_owned(), |name, it| format!("{name} {}={}", it.key(), it.value())))
    }
}

impl Recorder for Series {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.of(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.of(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn one_line_reports_a_breaker_under_the_sidecars_names() {
    let (breaker, series) = (fragile().0.with_metrics(), Series::default());
    assert!(metrics::set_global_recorder(series.clone()).is_ok());
    fail(&breaker);
    assert!(breaker.acquire().is_err());

    let expected = [
        ("ampfuse_breaker_state breaker=u", 1.0_f64.to_bits()),
        ("ampfuse_timeout_seconds breaker=u", 2.0_f64.to_bits()),
        ("ampfuse_calls_total breaker=u outcome=failure", 1),
        ("ampfuse_refused_total breaker=u reason=open", 1),
        ("ampfuse_transitions_total breaker=u to=open", 1),
    ];
    let is_reported = |_| {
        std::thread::sleep(Duration::from_millis(50));
        expected.iter().all(|(name, value)| series.named(name).load(Relaxed) == *value)
    };
    assert!((0..600).any(is_reported), "{:?}", series.0);
}
