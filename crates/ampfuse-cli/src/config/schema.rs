//! The JSON Schema of the native file, with which editors complete and check it.
//!
//! It knows each key's shape. Only `ampfuse check` knows what keys mean together.

use serde_json::{Map, Value, json};

use super::{Config, Decide, TlsTunnel, Trouble, Unlisted, to_json};

/// A key, its shape, and what it means.
type Key = (&'static str, Value, &'static str);

pub fn schema() -> Value {
    let defaults = to_json(&Config::default());
    let settings = || policy().into_iter().chain(handling());
    let mut schema = with_defaults(map(top_level()), &defaults);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "ampfuse configuration".into();
    schema["definitions"] = json!({
        "settings": with_defaults(map(settings()), &defaults["defaults"]),
        "upstream": with_defaults(map(addressing().into_iter().chain(settings())), &defaults["defaults"]),
        "duration": {
            "type": ["string", "integer"],
            "pattern": "^\\+?(0|(([0-9]+\\.?[0-9]*|\\.[0-9]+)(ns|us|\u{b5}s|\u{3bc}s|ms|s|m|h))+)$",
            "minimum": 0,
            "maximum": 0,
        },
        "off": {"enum": ["off", false]},
        "unset": {"description": "Absent, or from a variable.", "type": ["null", "string"], "pattern": "^$|\\$\\{"},
    });
    schema
}

fn top_level() -> Vec<Key> {
    let upstreams = json!({"type": ["object", "null"], "additionalProperties": named("upstream")});
    vec![
        ("listen", text(), "The proxy's address, as IP:PORT or localhost:PORT."),
        ("admin", or_off(text()), "The address of the admin API and the dashboard."),
        ("admin_token", text(), "The admin API's bearer token. Required when admin is not on loopback."),
        ("unlisted", word(&Unlisted::WORDS), "What hosts that no upstream lists get. On a public listener, deny."),
        ("shutdown_delay", duration(), "How long to keep accepting after SIGTERM."),
        ("drain", duration(), "How long to wait after that for calls and tunnels."),
        ("defaults", named("settings"), "Keys for unlisted hosts, and for upstreams that do not set them."),
        ("upstreams", upstreams, "The services that are called, by name."),
        ("metrics", metrics(), "Exporters."),
        ("fleet", or_off(fleet()), "Shares breakers between processes through Redis."),
        ("$schema", text(), "Where an editor finds this schema."),
    ]
}

fn addressing() -> Vec<Key> {
    vec![
        ("url", text(), "Where /NAME on the main listener leads."),
        ("listen", or_off(text()), "An address of its own for url, with no /NAME prefix."),
        ("hosts", list(text()), "Hosts of the forward proxy, each with an optional port or leading *."),
        ("breaker", text(), "The breaker's name, by default the upstream's. Upstreams may share one."),
        ("flags", map_of(text()), "From a feature flag to the upstream that takes its requests."),
    ]
}

fn policy() -> Vec<Key> {
    let open_for = map([
        ("min", duration(), "The first wait."),
        ("max", duration(), "The longest wait."),
        ("factor", json!({"type": "number", "minimum": 1}), "What each reopening multiplies the wait by."),
        ("jitter", number(0.0, 1.0), "The share by which a wait may be shorter or longer."),
    ]);
    let half_open = map([
        ("probes", count(), "Probes in flight at once."),
        ("per_wait", count(), "Probes that each wait grants, in place of probes and failures."),
        ("successes", count(), "Successful probes that close the breaker."),
        ("failures", count(), "Failed probes that reopen it."),
        ("deadline", duration(), "A probe still out after this long has failed."),
    ]);
    let hang_after = either([json!({"const": "auto"}), duration()]);
    vec![
        ("trip", or_off(trip()), "The rules that open the breaker. Any one is enough."),
        ("open_for", either([duration(), open_for]), "The wait before probing."),
        ("half_open", half_open, "How the breaker probes."),
        ("ramp", or_off(duration()), "After closing, admitted calls grow from 10% to all over this time."),
        ("timeout", limit(duration()), "The limit on each attempt's time."),
        ("concurrency", limit(count()), "The limit on calls in flight."),
        ("hang_after", or_off(hang_after), "How long a cancelled call must have waited to count as a timeout."),
        ("mode", json!({"enum": ["enforce", "observe"]}), "With observe, nothing is refused or cut."),
    ]
}

fn trip() -> Value {
    let share = [
        ("percent", number(0.01, 100.0), "The share of calls that trips it."),
        ("min_calls", count(), "Calls needed before it can trip."),
        ("window", duration(), "How far back it looks."),
        ("buckets", count(), "The steps in which the window ages out."),
        ("last_calls", count(), "Looks at this many calls, however old, in place of a window."),
    ];
    let longer_than = ("longer_than", duration(), "A call that takes this long is slow.");
    let slow = requiring(&["longer_than"], map([longer_than].into_iter().chain(share.clone())));
    let failures = map([("count", count(), "Failures that trip it."), ("window", duration(), "Within this time.")]);
    map([
        ("consecutive", or_off(count()), "Failures with no success between them."),
        ("failures", or_off(failures), "A number of failures, whatever the successes."),
        ("rate", or_off(map(share)), "A share of failed calls."),
        ("slow", or_off(slow), "A share of slow calls."),
    ])
}

fn limit(value: Value) -> Value {
    let adaptive = map([
        ("min", value.clone(), "Where it starts, and its lowest value."),
        ("max", value.clone(), "Its highest value."),
        ("step", value.clone(), "The most that it moves at a time."),
        ("every", duration(), "The least time between two moves."),
    ]);
    or_off(either([value, requiring(&["min", "max"], adaptive)]))
}

fn handling() -> Vec<Key> {
    let graphql = map([("failure_codes", list(text()), "Error codes that make an answer with no data a failure.")]);
    let tls = map([
        ("ca", text(), "A PEM file of authorities to trust in place of the system's."),
        ("cert", text(), "A PEM file with the client certificate."),
        ("key", text(), "A PEM file with its private key."),
    ]);
    vec![
        ("connect_timeout", duration(), "The limit on DNS, TCP and TLS together."),
        ("idle_timeout", or_off(duration()), "The limit on silence in a body, a WebSocket or a tunnel."),
        ("failure_status", statuses(), "Statuses that are failures."),
        ("ignore_status", statuses(), "Statuses that are neither failure nor success."),
        ("failure_grpc", codes(0, 16), "Values of grpc-status that are failures."),
        ("graphql", either([switch(), graphql]), "Judges answers by their GraphQL errors, and retries only queries."),
        ("retry", or_off(retry()), "When to try again."),
        ("fallback", or_off(fallback()), "What answers when the upstream does not."),
        ("proxy", or_off(text()), "The URL of an HTTP proxy to go out through."),
        ("tls_tunnel", word(&TlsTunnel::WORDS), "What a TLS tunnel must finish within timeout."),
        ("http2", switch(), "Speaks HTTP/2 without TLS."),
        ("tls", tls, "A private CA and a client certificate."),
    ]
}

fn retry() -> Value {
    let backoff = map([("min", duration(), "The shortest wait."), ("max", duration(), "The longest wait.")]);
    map([
        ("intervals", json!({"type": "array", "items": or_unset(duration())}), "One wait for each retry."),
        ("retries", whole(0, 100), "The number of retries, in place of intervals."),
        ("backoff", backoff, "Waits that double, with jitter."),
        ("budget", whole(0, 100), "Retries allowed, as a percent of first attempts."),
        ("methods", list(text()), "Methods that may be retried, in place of the idempotent ones."),
        ("statuses", statuses(), "Statuses that are retried, in place of the failures."),
    ])
}

fn fallback() -> Value {
    map([
        ("status", whole(200, 599), "The status of a fixed answer."),
        ("headers", map_of(list(json!({"type": ["string", "number", "boolean"]}))), "Its headers."),
        ("json", json!({}), "Its body, as JSON."),
        ("body", text(), "Its body, as text."),
        ("upstream", text(), "Another upstream to ask, in place of a fixed answer."),
        ("when", list(word(&Trouble::WORDS)), "The cases that it answers. By default, refused."),
    ])
}

fn metrics() -> Value {
    let otlp =
        map([("endpoint", text(), "The collector's URL."), ("interval", duration(), "The time between exports.")]);
    let names = map([("prometheus", switch(), "In Prometheus."), ("otlp", switch(), "In OTLP.")]);
    map([
        ("listen", or_off(text()), "An address that serves only /metrics and /healthz, with no token."),
        ("otlp", otlp, "Export as protobuf over HTTP."),
        ("router_names", either([switch(), names]), "Adds the Cosmo router's two circuit breaker series."),
    ])
}

fn fleet() -> Value {
    let sentinel = map([("sentinel", list(text()), "The sentinels' URLs."), ("master", text(), "The master's name.")]);
    let cluster = map([("cluster", list(text()), "URLs of some of the cluster's nodes.")]);
    let redis = either([text(), requiring(&["sentinel", "master"], sentinel), requiring(&["cluster"], cluster)]);
    let keys = map([
        ("name", text(), "Processes with the same Redis and name share breakers."),
        ("redis", redis, "A redis:// or rediss:// URL, sentinels or a cluster."),
        ("decide", word(&Decide::WORDS), "How many nodes must trip to open the fleet."),
        ("sync", duration(), "The time between two exchanges with Redis."),
        ("plain_keys", switch(), "Mirrors each state to a key named as the breaker."),
    ]);
    requiring(&["name", "redis"], keys)
}

fn map(keys: impl IntoIterator<Item = Key>) -> Value {
    let property = |(key, shape, meaning): Key| {
        let mut shape = or_unset(shape);
        shape["description"] = meaning.into();
        (key.to_owned(), shape)
    };
    let properties: Map<_, _> = keys.into_iter().map(property).collect();
    json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false})
}

fn with_defaults(mut map: Value, defaults: &Value) -> Value {
    for (key, default) in defaults.as_object().into_iter().flatten().filter(|(key, _)| *key != "defaults") {
        map["properties"][key]["default"] = default.clone();
    }
    map
}

fn requiring(keys: &[&str], mut map: Value) -> Value {
    map["required"] = keys.into();
    map
}

/// Choices within choices are flattened, which editors explain better.
fn either(shapes: impl IntoIterator<Item = Value>) -> Value {
    let choices =
        shapes.into_iter().flat_map(|shape| shape["anyOf"].as_array().cloned().unwrap_or_else(|| vec![shape]));
    json!({"anyOf": choices.collect::<Value>()})
}

fn or_unset(shape: Value) -> Value {
    if shape["type"] == json!(["object", "null"]) { shape } else { either([shape, named("unset")]) }
}

fn or_off(shape: Value) -> Value {
    either([shape, named("off")])
}

fn named(definition: &str) -> Value {
    json!({"$ref": format!("#/definitions/{definition}")})
}

/// One item may stand for a list of itself.
fn list(item: Value) -> Value {
    either([json!({"type": "array", "items": or_unset(item.clone())}), item])
}

fn map_of(value: Value) -> Value {
    json!({"type": "object", "additionalProperties": or_unset(value)})
}

fn word<T>(words: &[(&str, T)]) -> Value {
    json!({"enum": words.iter().map(|(word, _)| *word).collect::<Value>()})
}

fn statuses() -> Value {
    codes(100, 599)
}

fn codes(least: u32, most: u32) -> Value {
    or_off(list(either([whole(least, most), json!({"type": "string", "pattern": "^[0-9]+( *- *[0-9]+)?$"})])))
}

fn whole(least: u32, most: u32) -> Value {
    json!({"type": "integer", "minimum": least, "maximum": most})
}

fn number(least: f64, most: f64) -> Value {
    json!({"type": "number", "minimum": least, "maximum": most})
}

fn count() -> Value {
    whole(1, u32::MAX)
}

fn duration() -> Value {
    named("duration")
}

fn switch() -> Value {
    json!({"enum": [true, false, "on", "off"]})
}

fn text() -> Value {
    json!({"type": "string"})
}
