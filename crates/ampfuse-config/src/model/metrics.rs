//! The `metrics` key.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::Value;
use url::Url;

use crate::address::parse_http_url;
use crate::form::{Form, address, positive_duration, section, switch, url};

section! {
    /// The exporters.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Metrics {
        /// An address that serves only /metrics and /healthz, with no token.
        listen: Option<SocketAddr> => address().or_off_printed_as(Value::Null),
        /// Export as protobuf over HTTP.
        otlp: Otlp => Otlp::keys().form(),
        /// Adds the Cosmo router's two circuit breaker series.
        router_names: RouterNames => router_names(),
    }
}

section! {
    /// OTLP export as the file has it. The exporter adds what the `OTEL_*` variables say.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Otlp {
        /// The collector's URL.
        endpoint: Option<Url> => url(parse_http_url).or_omitted(),
        /// The time between exports.
        interval: Option<Duration> => positive_duration().or_omitted(),
    }
}

section! {
    /// The exporters that have the Cosmo router's series.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RouterNames {
        /// In Prometheus.
        prometheus: bool => switch(),
        /// In OTLP.
        otlp: bool => switch(),
    }
}

fn router_names() -> Form<RouterNames> {
    let both = switch().convert(|both, _| Some(RouterNames { prometheus: both, otlp: both }), |names| names.otlp);
    both.or_map(RouterNames::keys().form(), |names| names.prometheus == names.otlp)
}
