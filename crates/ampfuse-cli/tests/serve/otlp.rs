//! The OTLP export, decoded with OpenTelemetry's own protobuf types.

use std::io::Read;

use ampfuse_testkit::{Launch, Message, Origin, Pki, Reply, Signal, eventually, free_port};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, ResourceMetrics};
use prost::Message as _;

use crate::metrics::federation;
use crate::{BINARY, launch, saying, touchy};

struct Export(ResourceMetrics);

impl Export {
    fn of(request: &Message) -> Self {
        assert_eq!((&*request.method, request.header("content-type")), ("POST", Some("application/x-protobuf")));
        let mut body = request.body.clone();
        if request.header("content-encoding") == Some("gzip") {
            body.clear();
            flate2::read::GzDecoder::new(&*request.body).read_to_end(&mut body).unwrap();
        }
        Self(ExportMetricsServiceRequest::decode(&*body).unwrap().resource_metrics.remove(0))
    }

    fn data(&self, name: &str) -> Option<&Data> {
        self.0.scope_metrics[0].metrics.iter().find(|metric| metric.name == name)?.data.as_ref()
    }
}

fn shown(attributes: &[KeyValue]) -> Vec<String> {
    fn text(value: &Any) -> String {
        match value {
            Any::StringValue(text) => text.clone(),
            Any::ArrayValue(list) => {
                format!("{:?}", list.values.iter().flat_map(|item| &item.value).map(text).collect::<Vec<_>>())
            }
            other => panic!("{other:?} is not text"),
        }
    }
    let value = |pair: &KeyValue| text(pair.value.as_ref().unwrap().value.as_ref().unwrap());
    attributes.iter().map(|pair| format!("{}={}", pair.key, value(pair))).collect()
}

fn exporting_to(collector: &Origin, interval: &str) -> String {
    format!("metrics: {{otlp: {{endpoint: '{}', interval: {interval}}}}}\n", collector.url())
}

#[test]
fn the_export_at_exit_has_the_final_totals_of_every_prometheus_metric() {
    let (origin, collector) = (saying("hi"), saying(""));
    let sidecar = launch(&(touchy(&origin) + &exporting_to(&collector, "1h"))).start();
    collector.await_hits(1);
    assert_eq!([(); 3].map(|()| sidecar.get("/api").status), [200; 3]);
    let scraped = sidecar.metrics();
    sidecar.signal(Signal::TERM);
    collector.await_hits(2);

    assert_eq!(collector.last().target, "/v1/metrics");
    let export = Export::of(&collector.last());
    for name in scraped.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(export.data(name).is_some(), "{name}");
    }
    let Some(Data::Sum(calls)) = export.data("ampfuse_calls_total") else { panic!("calls are not a sum") };
    assert!(calls.is_monotonic && calls.aggregation_temporality() == AggregationTemporality::Cumulative);
    let successes = &calls.data_points[0];
    assert_eq!(shown(&successes.attributes), ["breaker=api", "outcome=success"]);
    assert_eq!(successes.value, Some(Value::AsInt(3)));
    assert!((1..successes.time_unix_nano).contains(&successes.start_time_unix_nano));

    let Some(Data::Histogram(durations)) = export.data("ampfuse_call_duration_seconds") else { panic!("no histogram") };
    let point = &durations.data_points[0];
    assert_eq!((point.count, point.bucket_counts.iter().sum()), (3, 3));
    assert_eq!(point.bucket_counts.len(), point.explicit_bounds.len() + 1);
}

#[test]
fn each_router_switch_governs_its_own_exporter() {
    for (switch, is_exported) in [("otlp", true), ("prometheus", false)] {
        let collector = saying("");
        let sidecar = federation(&saying("hi"), switch).env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url()).start();
        collector.await_hits(1);
        assert_eq!(sidecar.metrics().contains("router_circuit_breaker_state"), !is_exported);
        let export = Export::of(&collector.last());
        assert_eq!(export.data("router.circuit_breaker.short_circuits").is_some(), is_exported);
        if is_exported {
            let Some(Data::Gauge(state)) = export.data("router.circuit_breaker.state") else { panic!("no gauge") };
            assert_eq!(shown(&state.data_points[0].attributes), [r#"wg.subgraph.name=["a", "b"]"#, "wg.feature_flag="]);
        }
    }
}

#[test]
fn the_standard_variables_are_followed() {
    let pki = Pki::generate();
    let collector = Origin::tls(pki.serving_as(&pki.server, true), Reply::status(200));
    let sidecar = Launch::new(BINARY)
        .env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", &format!("{}/exact", collector.https_url()))
        .env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic%20c2VjcmV0=, x-team=shop")
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", pki.ca.to_str().unwrap())
        .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", pki.client.cert.to_str().unwrap())
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", pki.client.key.to_str().unwrap())
        .env("OTEL_METRIC_EXPORT_INTERVAL", "20")
        .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=beaten,region=north")
        .env("OTEL_SERVICE_NAME", "checkout")
        .start();
    collector.await_hits(5);
    let request = collector.last();
    let headers = ["authorization", "x-team", "content-encoding"].map(|name| request.header(name).unwrap());
    assert_eq!((&*request.target, headers), ("/exact", ["Basic c2VjcmV0=", "shop", "gzip"]));
    let resource = shown(&Export::of(&request).0.resource.unwrap().attributes);
    assert!(resource.contains(&"service.name=checkout".into()) && resource.contains(&"region=north".into()));
    assert!(!sidecar.log().contains("c2VjcmV0"));
}

#[test]
fn tls_variables_that_cannot_work_are_named_and_calls_are_served() {
    let origin = saying("hi");
    for (variables, complaint) in [
        (&["CERTIFICATE"][..], "junk.pem holds no PEM certificate"),
        (&["CLIENT_CERTIFICATE", "CLIENT_KEY"], "junk.pem and junk.pem are not a PEM certificate and key"),
        (&["CLIENT_KEY"], "needs both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE"),
    ] {
        let launch = launch(&touchy(&origin)).file("junk.pem", "junk");
        let launch = launch.env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("https://127.0.0.1:{}", free_port()));
        let set = |launch: Launch, name| launch.env(&format!("OTEL_EXPORTER_OTLP_{name}"), "junk.pem");
        let sidecar = variables.iter().fold(launch, set).start();
        sidecar.await_log(complaint);
        assert_eq!(sidecar.get("/api").text(), "hi");
    }
}

#[test]
fn the_log_says_when_a_variable_overrules_the_file() {
    let (files, variables) = (saying(""), saying(""));
    for (name, value) in [("OTEL_EXPORTER_OTLP_ENDPOINT", &*variables.url()), ("OTEL_SDK_DISABLED", "true")] {
        let sidecar = launch(&exporting_to(&files, "100ms")).env(name, value).start();
        sidecar.await_log("metrics.otlp.endpoint is passed over");
        variables.await_hits(1);
    }
    assert_eq!(files.hits(), 0);
}

#[test]
fn the_key_of_the_applications_collector_is_not_sent_to_the_files() {
    let collector = saying("");
    let sidecar = launch(&exporting_to(&collector, "1h"))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://127.0.0.1:{}", free_port()))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=secret")
        .start();
    collector.await_hits(1);
    assert_eq!(collector.last().header("x-team"), None);
    sidecar.await_log("headers are not sent to metrics.otlp.endpoint");
}

#[test]
fn points_that_the_collector_rejects_are_logged_with_its_reason_and_the_last_export_still_goes() {
    let partial = ExportMetricsPartialSuccess { rejected_data_points: 3, error_message: "too many series".into() };
    let answer = ExportMetricsServiceResponse { partial_success: Some(partial) }.encode_to_vec();
    let collector = Origin::start(Reply::ok().body(answer));
    let sidecar = launch(&exporting_to(&collector, "1h")).start();
    sidecar.await_log("rejected 3 of the points, saying \"too many series\"");
    sidecar.signal(Signal::TERM);
    collector.await_hits(2);
}

#[test]
fn a_hung_collector_gets_one_request_and_holds_nothing_up() {
    let (origin, collector) = (saying("hi"), Origin::start(Reply::hang()));
    let file = touchy(&origin) + &exporting_to(&collector, "100ms");
    let sidecar = launch(&file).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000").start();
    collector.await_hits(1);
    // Each answer takes longer than the interval, so exports fall due meanwhile.
    origin.set(Reply::ok().after(std::time::Duration::from_millis(150)));
    assert_eq!([(); 3].map(|()| sidecar.get("/api").status), [200; 3]);
    assert_eq!((sidecar.calls("api", "success"), collector.hits()), (3, 1));
    sidecar.signal(Signal::TERM);
    assert_eq!(sidecar.wait().code, Some(0));
}

#[test]
fn an_outage_of_the_collector_is_logged_once_and_without_its_password() {
    let collector = Origin::start(Reply::reset());
    let sidecar = launch(&exporting_to(&collector, "100ms").replace("//", "//user:hunter2@")).start();
    collector.await_hits(3);
    collector.set(Reply::status(200));
    sidecar.await_log("works again");
    assert_eq!(sidecar.log().matches("will be tried again").count(), 1);
    assert_eq!(collector.last().header("authorization"), Some("Basic dXNlcjpodW50ZXIy"));
    assert!(!sidecar.log().contains("hunter2"));
}

#[test]
fn the_endpoint_follows_a_reload() {
    let (old, new) = (saying(""), saying(""));
    let sidecar = launch(&exporting_to(&old, "100ms")).start();
    old.await_hits(1);
    sidecar.rewrite(&exporting_to(&new, "100ms"));
    new.await_hits(1);
    eventually("the old collector is let go", || old.open_connections() == 0);
}
