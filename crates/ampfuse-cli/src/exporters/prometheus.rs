//! The metrics in Prometheus's text format.

use std::borrow::Cow;
use std::fmt::{self, Write};

use prometheus_client::collector::Collector;
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabelValue, EncodeMetric, LabelValueEncoder, MetricEncoder, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use super::metrics::{self, Family, Label, Point, Points};
use crate::state::Sidecar;

/// Every metric, in Prometheus's text format.
pub fn encode(sidecar: &Sidecar) -> String {
    let families = metrics::collect(sidecar, sidecar.config.load().metrics.router_names.prometheus);
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Collected(families)));
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

#[derive(Debug)]
struct Collected(Vec<Family>);

impl Collector for Collected {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let out = &mut encoder;
        self.0.iter().try_for_each(|family| match &family.points {
            Points::Gauge(points) => series(out, family, MetricType::Gauge, points, |mut to, it| to.encode_gauge(it)),
            Points::Counter(points) => {
                series(out, family, MetricType::Counter, points, |to, &count| ConstCounter::new(count).encode(to))
            }
            Points::Histogram(points) => series(out, family, MetricType::Histogram, points, |mut to, it| {
                let buckets: Vec<_> = metrics::bounds_in_seconds().chain([f64::INFINITY]).zip(it.buckets).collect();
                let (sum, count) = (metrics::seconds(it.sum_micros), it.buckets.iter().sum());
                to.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
            }),
        })
    }
}

fn series<T>(
    encoder: &mut DescriptorEncoder<'_>,
    family: &Family,
    kind: MetricType,
    points: &[Point<T>],
    encode_value: impl Fn(MetricEncoder<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    // The encoder appends `_total` to each counter's name itself.
    let name = without_dots(family.name.trim_end_matches("_total"));
    let mut encoder = encoder.encode_descriptor(&name, family.help, None, kind)?;
    points.iter().try_for_each(|point| {
        let labels: Vec<_> = point.labels.iter().map(|(key, value)| (without_dots(key), value)).collect();
        encode_value(encoder.encode_family(&labels)?, &point.value)
    })
}

fn without_dots(name: &str) -> Cow<'_, str> {
    if name.contains('.') { name.replace('.', "_").into() } else { name.into() }
}

impl EncodeLabelValue for &Label {
    fn encode(&self, encoder: &mut LabelValueEncoder<'_>) -> fmt::Result {
        match self {
            Label::Word(word) => encoder.write_str(word),
            Label::Text(text) => encoder.write_str(text),
            Label::List(names) => write!(encoder, "{}", serde_json::Value::from(&names[..])),
        }
    }
}
