//! The collected metrics as OTLP's messages.

use std::collections::BTreeMap;
use std::time::SystemTime;

use ampfuse_proxy::Durations;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint, ResourceMetrics,
    ScopeMetrics, Sum,
};
use opentelemetry_proto::tonic::resource::v1::Resource;

use crate::exporters::metrics::{self, Family, Label, Point, Points};

pub fn request(
    families: Vec<Family>,
    resource: &BTreeMap<String, String>,
    now: SystemTime,
) -> ExportMetricsServiceRequest {
    let version = env!("CARGO_PKG_VERSION").into();
    let scope = ScopeMetrics {
        scope: Some(InstrumentationScope { name: "ampfuse".into(), version, ..Default::default() }),
        metrics: families.into_iter().map(|family| metric(family, unix_nanos(now))).collect(),
        ..Default::default()
    };
    let attributes = resource.iter().map(|(key, value)| attribute(key, text(value))).collect();
    let resource = Some(Resource { attributes, ..Default::default() });
    let all = ResourceMetrics { resource, scope_metrics: vec![scope], ..Default::default() };
    ExportMetricsServiceRequest { resource_metrics: vec![all] }
}

fn metric(Family { name, help, points }: Family, now: u64) -> Metric {
    let aggregation_temporality = AggregationTemporality::Cumulative.into();
    let data = match points {
        Points::Gauge(points) => Data::Gauge(Gauge {
            data_points: points.iter().map(|point| number(point, Value::AsDouble(point.value), now)).collect(),
        }),
        Points::Counter(points) => Data::Sum(Sum {
            data_points: points.iter().map(|point| number(point, Value::AsInt(point.value as i64), now)).collect(),
            aggregation_temporality,
            is_monotonic: true,
        }),
        Points::Histogram(points) => Data::Histogram(Histogram {
            data_points: points.iter().map(|point| histogram(point, now)).collect(),
            aggregation_temporality,
        }),
    };
    let unit = if name.ends_with("_seconds") { "s" } else { "" };
    Metric { name: name.into(), description: help.into(), unit: unit.into(), data: Some(data), ..Default::default() }
}

fn number<T>(point: &Point<T>, value: Value, now: u64) -> NumberDataPoint {
    NumberDataPoint {
        attributes: attributes(point),
        start_time_unix_nano: unix_nanos(point.since),
        time_unix_nano: now,
        value: Some(value),
        ..Default::default()
    }
}

fn histogram(point: &Point<Durations>, now: u64) -> HistogramDataPoint {
    HistogramDataPoint {
        attributes: attributes(point),
        start_time_unix_nano: unix_nanos(point.since),
        time_unix_nano: now,
        count: point.value.buckets.iter().sum(),
        sum: Some(metrics::seconds(point.value.sum_micros)),
        bucket_counts: point.value.buckets.into(),
        explicit_bounds: metrics::bounds_in_seconds().collect(),
        ..Default::default()
    }
}

fn attributes<T>(point: &Point<T>) -> Vec<KeyValue> {
    let value = |label: &Label| match label {
        Label::Word(word) => text(word),
        Label::Text(name) => text(name),
        Label::List(names) => {
            let values = names.iter().map(|name| text(name)).collect();
            AnyValue { value: Some(any_value::Value::ArrayValue(ArrayValue { values })) }
        }
    };
    point.labels.iter().map(|(key, label)| attribute(key, value(label))).collect()
}

fn attribute(key: &str, value: AnyValue) -> KeyValue {
    KeyValue { key: key.into(), value: Some(value), ..Default::default() }
}

fn text(text: &str) -> AnyValue {
    AnyValue { value: Some(any_value::Value::StringValue(text.into())) }
}

fn unix_nanos(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
