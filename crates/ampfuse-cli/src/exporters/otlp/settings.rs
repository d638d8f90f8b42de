//! Where and how to export: the file's `metrics.otlp`, which OpenTelemetry's variables override.
//!
//! As that standard asks, a variable that cannot be read gets a warning and counts as unset.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use ampfuse_config::Otlp;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const METRICS_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT";
const METRICS_PATH: &str = "/v1/metrics";

/// The `service.instance.id`, without which a backend would mix the counters of all replicas into one series.
static INSTANCE: LazyLock<String> = LazyLock::new(|| format!("{:032x}", fastrand::u128(..)));

#[derive(Debug)]
pub struct Settings {
    /// It may hold credentials.
    pub url: Url,
    pub interval: Duration,
    pub timeout: Duration,
    pub headers: HeaderMap,
    pub is_gzipped: bool,
    pub ca: Option<String>,
    /// The files of a client certificate and its key.
    pub identity: Option<(String, String)>,
    pub resource: BTreeMap<String, String>,
}

impl Settings {
    /// `None` if there is nowhere to export to.
    pub fn resolve(file: &Otlp, variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let variables = Variables(variable);
        let files = file.endpoint.clone().map(with_metrics_path);
        if let Some(why) = variables.why_off() {
            if files.is_some() {
                tracing::warn!("metrics.otlp.endpoint is passed over, because {why}.");
            }
            return None;
        }
        // The variables may be meant for the application beside us, so the log says when they override the file.
        let (url, headers) = match (variables.url(), files) {
            (Some(url), files) => {
                if files.is_some_and(|files| files != url) {
                    tracing::warn!("metrics.otlp.endpoint is passed over for the OTEL_EXPORTER_OTLP_* endpoint.");
                }
                (url, variables.headers())
            }
            (None, files) => {
                let url = files?;
                if !variables.headers().is_empty() {
                    tracing::warn!(
                        "The OTEL_EXPORTER_OTLP_* headers are not sent to metrics.otlp.endpoint, since they may be \
                         another collector's key. To send them, name the collector in OTEL_EXPORTER_OTLP_ENDPOINT."
                    );
                }
                (url, HeaderMap::new())
            }
        };
        let interval = variables.read("OTEL_METRIC_EXPORT_INTERVAL", MILLISECONDS).or(file.interval);
        // This one is read only for its warning.
        variables.exporter("TEMPORALITY_PREFERENCE", CUMULATIVE);
        Some(Self {
            url,
            interval: interval.unwrap_or(DEFAULT_INTERVAL),
            timeout: variables.exporter("TIMEOUT", MILLISECONDS).unwrap_or(DEFAULT_TIMEOUT),
            headers,
            is_gzipped: variables.exporter("COMPRESSION", IS_GZIP).unwrap_or(false),
            ca: variables.exporter("CERTIFICATE", TEXT),
            identity: variables.identity(),
            resource: variables.resource(),
        })
    }

    /// The URL's origin, since some collectors take their key in the path.
    pub fn shown_url(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

/// What a variable must be, and how to read it.
struct Form<T>(&'static str, fn(&str) -> Option<T>);

const TEXT: Form<String> = Form("text", |text| Some(text.to_owned()));
const URL: Form<Url> =
    Form("an http or https URL", |text| Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")));
const MILLISECONDS: Form<Duration> = Form("a number of milliseconds above 0", |text| {
    text.parse::<u32>().ok().filter(|&count| count > 0).map(|count| Duration::from_millis(count.into()))
});
const IS_GZIP: Form<bool> = Form("gzip or none", |text| match &*text.to_ascii_lowercase() {
    "gzip" => Some(true),
    "none" => Some(false),
    _ => None,
});
const CUMULATIVE: Form<()> =
    Form("cumulative, the only kind that ampfuse sends", |text| text.eq_ignore_ascii_case("cumulative").then_some(()));
const PAIRS: Form<Vec<(String, String)>> = Form("a list such as key=value,other=value", pairs);
const HEADERS: Form<HeaderMap> = Form("a list of headers such as key=value,other=value", |text| {
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    pairs(text)?.into_iter().map(header).collect()
});

fn pairs(text: &str) -> Option<Vec<(String, String)>> {
    let decoded = |part: &str| Some(percent_decode_str(part.trim()).decode_utf8().ok()?.into_owned());
    let pair = |entry: &str| entry.split_once('=').and_then(|(key, value)| decoded(key).zip(decoded(value)));
    text.split(',').filter(|entry| !entry.trim().is_empty()).map(pair).collect()
}

fn with_metrics_path(mut url: Url) -> Url {
    let base = url.path().trim_end_matches('/');
    url.set_path(&format!("{}{METRICS_PATH}", base.strip_suffix(METRICS_PATH).unwrap_or(base)));
    url
}

struct Variables<F>(F);

impl<F: Fn(&str) -> Option<String>> Variables<F> {
    fn get(&self, name: &str) -> Option<String> {
        self.0(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The warning leaves the value out, since it may be a secret.
    fn read<T>(&self, name: &str, Form(wanted, parse): Form<T>) -> Option<T> {
        let value = parse(&self.get(name)?);
        if value.is_none() {
            tracing::warn!("{name} is passed over, because it is not {wanted}.");
        }
        value
    }

    /// The variable for metrics beats the one for all signals.
    fn exporter<T>(&self, key: &str, Form(wanted, parse): Form<T>) -> Option<T> {
        let read = |scope| self.read(&format!("OTEL_EXPORTER_OTLP_{scope}{key}"), Form(wanted, parse));
        read("METRICS_").or_else(|| read(""))
    }

    fn why_off(&self) -> Option<&'static str> {
        if self.get("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Some("OTEL_SDK_DISABLED is true");
        }
        let exporters = self.get("OTEL_METRICS_EXPORTER")?;
        let has_otlp = exporters.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"));
        (!has_otlp).then_some("OTEL_METRICS_EXPORTER does not list otlp")
    }

    fn headers(&self) -> HeaderMap {
        // If the metrics endpoint is invalid, the general one is used. It must not get the metrics endpoint's headers,
        // which may hold a key.
        let is_lost = self.get(METRICS_ENDPOINT).is_some_and(|text| URL.1(&text).is_none());
        let headers =
            if is_lost { self.read("OTEL_EXPORTER_OTLP_HEADERS", HEADERS) } else { self.exporter("HEADERS", HEADERS) };
        headers.unwrap_or_default()
    }

    fn url(&self) -> Option<Url> {
        let exact = self.read(METRICS_ENDPOINT, URL);
        let url = exact.or_else(|| self.read("OTEL_EXPORTER_OTLP_ENDPOINT", URL).map(with_metrics_path))?;
        if self.exporter("PROTOCOL", TEXT).is_some_and(|protocol| protocol.eq_ignore_ascii_case("grpc")) {
            tracing::warn!(
                "The OTEL_EXPORTER_OTLP_* endpoint is passed over, because it is for gRPC and ampfuse speaks \
                 http/protobuf. Put the collector's HTTP address, usually port 4318, in metrics.otlp.endpoint."
            );
            return None;
        }
        Some(url)
    }

    fn identity(&self) -> Option<(String, String)> {
        let (cert, key) = (self.exporter("CLIENT_CERTIFICATE", TEXT), self.exporter("CLIENT_KEY", TEXT));
        if cert.is_some() != key.is_some() {
            tracing::warn!(
                "No client certificate is sent, because that needs both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and \
                 OTEL_EXPORTER_OTLP_CLIENT_KEY."
            );
        }
        cert.zip(key)
    }

    fn resource(&self) -> BTreeMap<String, String> {
        let ours = [("name", "ampfuse"), ("version", env!("CARGO_PKG_VERSION")), ("instance.id", INSTANCE.as_str())]
            .into_iter();
        ours.map(|(key, value)| (format!("service.{key}"), value.to_owned()))
            .chain(self.read("OTEL_RESOURCE_ATTRIBUTES", PAIRS).unwrap_or_default())
            .chain(self.get("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn resolve(endpoint: Option<&str>, variables: &[(&str, &str)]) -> Option<Settings> {
        let file = Otlp { endpoint: endpoint.map(|url| url.parse().unwrap()), interval: None };
        let find = |name: &str| variables.iter().find(|(suffix, _)| name == format!("OTEL_{suffix}"));
        Settings::resolve(&file, |name| find(name).map(|(_, value)| value.to_string()))
    }

    fn url(endpoint: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        resolve(endpoint, variables).map(|settings| settings.shown_url() + settings.url.path())
    }

    #[test]
    fn a_base_url_gets_the_metrics_path_once_and_shows_no_secret() {
        for base in ["http://c.test/otlp", "http://c.test/otlp/", "http://me:pw@c.test/otlp/v1/metrics?key=1"] {
            assert_eq!(url(Some(base), &[]).unwrap(), "http://c.test/otlp/v1/metrics");
            assert_eq!(resolve(Some(base), &[]).unwrap().shown_url(), "http://c.test");
        }
    }

    #[test]
    fn the_variable_for_metrics_beats_the_general_one_which_beats_the_file() {
        let (file, general) = (Some("http://file.test"), ("EXPORTER_OTLP_ENDPOINT", "http://general.test"));
        let exact = ("EXPORTER_OTLP_METRICS_ENDPOINT", "http://exact.test/as/is");
        assert_eq!(url(file, &[general, exact]).unwrap(), "http://exact.test/as/is");
        assert_eq!(url(file, &[general]).unwrap(), "http://general.test/v1/metrics");
        assert_eq!(url(file, &[general, ("EXPORTER_OTLP_PROTOCOL", "grpc")]).unwrap(), "http://file.test/v1/metrics");
    }

    #[test]
    fn there_is_no_export_without_an_endpoint_or_when_it_is_switched_off() {
        assert_eq!(url(None, &[("EXPORTER_OTLP_ENDPOINT", " ")]), None);
        assert_eq!(url(Some("http://file.test"), &[("SDK_DISABLED", "TRUE")]), None);
        for (exporters, is_on) in [("none", false), ("prometheus", false), ("otlp", true), ("console, OTLP", true)] {
            assert_eq!(
                url(Some("http://file.test"), &[("METRICS_EXPORTER", exporters)]).is_some(),
                is_on,
                "{exporters}"
            );
        }
    }

    #[test]
    fn headers_go_only_to_the_endpoint_that_the_variables_name() {
        let (key, named) =
            (("EXPORTER_OTLP_METRICS_HEADERS", "key=1"), ("EXPORTER_OTLP_ENDPOINT", "http://named.test"));
        let is_sent = |variables: &[_]| !resolve(Some("http://file.test"), variables).unwrap().headers.is_empty();
        assert!(is_sent(&[key, named]));
        assert!(!is_sent(&[key]));
        assert!(!is_sent(&[key, named, ("EXPORTER_OTLP_PROTOCOL", "grpc")]));
        assert!(!is_sent(&[key, named, ("EXPORTER_OTLP_METRICS_ENDPOINT", "vendor.test:4318")]));
    }

    #[test]
    fn a_variable_that_cannot_be_read_counts_as_unset() {
        let bad = [("METRIC_EXPORT_INTERVAL", "0"), ("EXPORTER_OTLP_TIMEOUT", "3s"), ("EXPORTER_OTLP_HEADERS", "a b")];
        let settings = resolve(Some("http://file.test"), &bad).unwrap();
        assert_eq!((settings.interval, settings.timeout), (DEFAULT_INTERVAL, DEFAULT_TIMEOUT));
        assert!(settings.headers.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_value_of_the_variables_loses_the_files_endpoint(value in ".*|[a-c=,%20 \n]*|[0-9]+|http://.*") {
            let file = Otlp { endpoint: Some("http://file.test".parse().unwrap()), interval: None };
            let settings = Settings::resolve(&file, |name| (name != "OTEL_METRICS_EXPORTER").then(|| value.clone()));
            prop_assert!(settings.is_some_and(|settings| !settings.interval.is_zero()));
        }
    }
}
