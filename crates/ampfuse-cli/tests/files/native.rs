//! What a native file means, alone and with flags and variables.

use ampfuse_testkit::Pki;
use serde_json::json;

use crate::{EVERY_KEY, Expect, ampfuse, assert_keys, check, upstream};

#[test]
fn every_default_is_filled_in() {
    let file = check(upstream("")).json();
    let top = json!({"listen": "127.0.0.1:3129", "admin": "127.0.0.1:9129", "unlisted": "guard", "drain": "25s"});
    assert_keys(&file, top);
    let expected = json!({
        "url": "http://u.example", "listen": null, "hosts": [], "breaker": "u", "flags": {},
        "trip": {"auto": {"throttle": "on", "cooldown": "on"}}, "open_for": "auto", "half_open": "auto",
        "ramp": "off", "timeout": "1m", "concurrency": "off", "hang_after": "auto", "mode": "enforce",
        "connect_timeout": "5s", "idle_timeout": "5m", "failure_status": ["500-599"], "ignore_status": [429],
        "failure_grpc": [2, 4, 13, 14, 15], "graphql": false, "retry": "off", "fallback": "off", "proxy": "off",
        "tls_tunnel": "handshake", "http2": false, "tls": {}, "endpoints": [], "headers": {}, "routes": {},
        "split": [], "judge": "body", "header_case": "lower", "intercept": false, "late_after": "off",
    });
    assert_eq!(file["upstreams"]["u"], expected);
    let expected = json!({
        "trip": {"rate": {"percent": 50, "min_calls": 20, "window": "10s", "buckets": 10}},
        "open_for": {"min": "1s", "max": "30s", "factor": 2, "jitter": 0.2},
        "half_open": {"probes": 1, "successes": 3, "failures": 1, "deadline": "2m"},
    });
    assert_keys(&check(upstream("trip: {rate: {}}, open_for: {}, half_open: {}")).json()["upstreams"]["u"], expected);
}

#[test]
fn every_key_is_read() {
    let file = check(EVERY_KEY).json();
    assert_keys(&file, json!({"listen": "127.0.0.1:4129", "admin": "[::1]:4130", "shutdown_delay": "2s"}));
    assert_keys(&file, json!({"reuse_port": true, "max_buffered": "8MiB", "verbose": true}));
    assert_keys(&file["fleet"], json!({"name": "shop", "decide": "any", "sync": "100ms", "plain_keys": true}));
    assert_keys(
        &file["metrics"],
        json!({"listen": "0.0.0.0:4132", "router_names": {"prometheus": true, "otlp": false}}),
    );
    let expected = json!({
        "breaker": "shop", "flags": {"beta": "spare"}, "hosts": ["orders.example:8443", "*.orders.example"],
        "timeout": {"min": "100ms", "max": "2s", "step": "20ms", "every": "200ms"},
        "failure_status": [408, "500-504"], "failure_grpc": [13, 14], "graphql": {"failure_codes": ["DOWN"]},
        "retry": {"intervals": ["0s", "10ms"], "budget": 50, "methods": ["GET", "POST"], "statuses": [503]},
        "fallback": {
            "status": 203, "headers": {"cache-control": "no-store", "x-hint": ["a", "b"]},
            "json": {"items": [], "note": "$${literal}", "total": 0, "next": null}, "when": ["refused", "error"],
        },
        "tls_tunnel": "lifetime", "http2": true, "idle_timeout": "30s", "mode": "observe",
        "judge": "body", "header_case": "keep", "split": ["path", "header:x-tenant"], "headers": {"x-key": "***"},
    });
    assert_keys(&file["upstreams"]["orders"], expected);
}

#[test]
fn a_key_on_an_upstream_replaces_that_of_defaults_whole() {
    let defaults = "defaults: {timeout: 3s, trip: {consecutive: 2, rate: {min_calls: 7}}, retry: {retries: 1}}\n";
    let file = check(defaults.to_owned() + &upstream("trip: {rate: {last_calls: 9}}, retry: false")).json();
    let trip = json!({"rate": {"percent": 50, "min_calls": 9, "last_calls": 9}});
    assert_keys(&file["upstreams"]["u"], json!({"timeout": "3s", "trip": trip, "retry": "off"}));
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let file = || check("listen: 127.0.0.1:1001\nadmin: 127.0.0.1:1002\nmetrics: {listen: '127.0.0.1:1003'}");
    let with_variables = || {
        let launch = file().env("AMPFUSE_LISTEN", "localhost:2001").env("AMPFUSE_ADMIN", "off");
        launch.env("AMPFUSE_METRICS_LISTEN", "127.0.0.1:2003")
    };
    let found = with_variables().json();
    assert_keys(&found, json!({"listen": "127.0.0.1:2001", "admin": "off"}));
    assert_eq!(found["metrics"]["listen"], "127.0.0.1:2003");
    let found = with_variables().args(&["--listen", "127.0.0.1:3001", "--admin", "localhost:3002"]).json();
    assert_keys(&found, json!({"listen": "127.0.0.1:3001", "admin": "127.0.0.1:3002"}));
    file().env("AMPFUSE_LISTEN", "everywhere").refuses(&["AMPFUSE_LISTEN", "everywhere"]);
}

#[test]
fn an_empty_variable_is_absent() {
    let names = ["CONFIG", "GRAPH", "SUBGRAPH", "LISTEN", "ADMIN", "METRICS_LISTEN", "TOKEN"];
    let launch = names.iter().fold(check(EVERY_KEY), |launch, name| launch.env(&format!("AMPFUSE_{name}"), ""));
    assert_eq!(launch.json(), check(EVERY_KEY).json());
}

#[test]
fn the_default_of_unlisted_follows_the_listener_in_effect() {
    assert_eq!(check("{}").args(&["--listen", "0.0.0.0:3129"]).json()["unlisted"], "deny");
    assert_eq!(check("listen: 0.0.0.0:3129").args(&["--listen", "[::1]:3129"]).json()["unlisted"], "guard");
    check("listen: 0.0.0.0:3129\nunlisted: guard").warns(&["unlisted", "anyone who can reach 0.0.0.0:3129"]);
}

#[test]
fn a_public_admin_needs_a_token_from_somewhere() {
    let public = || check("{}").args(&["--admin", "0.0.0.0:9129"]);
    public().refuses(&["admin_token"]);
    assert_eq!(public().env("AMPFUSE_TOKEN", "hunter2\n").json()["admin_token"], "***");
}

#[test]
fn the_yaml_file_is_looked_for_before_the_json_one() {
    let listen = |launch: ampfuse_testkit::Launch| launch.json()["listen"].clone();
    let json_only = || ampfuse(&["check", "--json"]).file("config.json", r#"{"port": 1001}"#);
    assert_eq!(listen(ampfuse(&["check", "--json"])), "127.0.0.1:3129");
    assert_eq!(listen(json_only()), "127.0.0.1:1001");
    assert_eq!(listen(json_only().config("listen: 127.0.0.1:1002")), "127.0.0.1:1002");
    assert_eq!(listen(json_only().config("{}").env("AMPFUSE_CONFIG", "config.json")), "127.0.0.1:1001");
    json_only().args(&["--config", "missing.yaml"]).refuses(&["cannot read missing.yaml"]);
}

#[test]
fn a_graph_adds_upstreams_to_a_native_file() {
    let file = "defaults: {graphql: true}\nupstreams: {books: {timeout: 2s}, loans: {url: 'http://mine.example'}}";
    let launch = check(file).file("graph.json", include_str!("fixtures/execution.json"));
    let found =
        launch.env("AMPFUSE_GRAPH", "graph.json").env("AMPFUSE_SUBGRAPH", "a=http://a.example,b=http://b").json();
    let books = json!({"url": "http://books.example/graphql", "timeout": "2s", "flags": {"ebooks": "books_next"}});
    assert_keys(&found["upstreams"]["books"], books);
    assert_eq!(found["upstreams"]["loans"]["url"], "http://mine.example");
    assert_keys(&found["upstreams"]["b"], json!({"url": "http://b", "graphql": found["defaults"]["graphql"]}));
}

#[test]
fn tls_files_are_found_from_the_files_folder_and_checked() {
    let pki = Pki::generate();
    let with = |tls: String| {
        let file = pki.ca.with_file_name("beside.yaml");
        std::fs::write(&file, format!("upstreams: {{u: {{url: 'https://u.example', tls: {{{tls}}}}}}}")).unwrap();
        ampfuse(&["check", "--json", "--config", file.to_str().unwrap()])
    };
    let (ca, cert, key) = (pki.ca.file_name().unwrap(), &pki.client.cert, &pki.client.key);
    let found = with(format!("ca: {ca:?}, cert: {cert:?}, key: {key:?}")).json();
    assert_eq!(found["upstreams"]["u"]["tls"], json!({"ca": pki.ca, "cert": cert, "key": key}));

    with("ca: missing.pem".into()).refuses(&["tls.ca", "cannot read", "missing.pem"]);
    with(format!("ca: {key:?}")).refuses(&["tls.ca", "holds no PEM certificate"]);
    with(format!("cert: {cert:?}")).refuses(&["cert and key go together"]);
    with(format!("cert: {cert:?}, key: {cert:?}")).refuses(&["tls.key", "holds no unencrypted PEM private key"]);
    with(format!("cert: {cert:?}, key: {:?}", pki.server.key)).refuses(&["tls.key", "cannot be used with"]);
}

#[test]
fn settings_that_cannot_act_get_a_warning() {
    check("upstreams:\n  u:\n").warns(&["ampfuse.yaml:2: upstreams.u: has no address"]);
    check("upstreams: {u: {hosts: ['u.example:443'], failure_status: [503]}}").warns(&["failure_status", "tunnel"]);
    check("upstreams: {u: {url: 'http://localhost:9129'}}").warns(&["our own listener (admin)"]);
    check(upstream("judge: head, graphql: true")).warns(&["graphql: finds no failures under judge: head"]);
    check(upstream("trip: {}")).warns(&["never opens"]);
    check(upstream("tls_tunnel: lifetime")).warns(&["without hosts"]);
    check(upstream("timeout: 1s, trip: {slow: {longer_than: 2s}}")).warns(&["longer_than", "timeout (1s)"]);
    check(upstream("failure_status: [], fallback: {when: [status]}")).warns(&["failure_status is empty"]);
}

#[test]
fn the_sample_file_has_nothing_to_warn_of() {
    assert_eq!(check(include_str!("../../../../examples/ampfuse.yaml")).exits(0).stderr, "");
}

#[test]
fn verbose_alone_does_not_make_a_file_sidebreakers() {
    assert_keys(&check("verbose: true").json(), json!({"verbose": true, "unlisted": "guard"}));
}

#[test]
fn auto_is_read_and_printed_as_a_file_that_means_the_same() {
    let defaults = "defaults: {trip: off, open_for: 9s, half_open: {probes: 2}}\n";
    let file = defaults.to_owned() + &upstream("trip: Auto, open_for: AUTO, half_open: auto");
    let (found, trip) = (check(&file).json(), json!({"auto": {"throttle": "on", "cooldown": "on"}}));
    assert_keys(&found["upstreams"]["u"], json!({"trip": trip, "open_for": "auto", "half_open": "auto"}));
    assert_eq!(check(found.to_string()).json(), found);
    assert_eq!(check(ampfuse(&["convert"]).config(&file).exits(0).stdout).json(), found);

    let found = check(upstream("trip: {auto: {throttle: off, cooldown: true}, consecutive: 3}")).json();
    let trip = json!({"auto": {"throttle": "off", "cooldown": "on"}, "consecutive": 3});
    assert_eq!(found["upstreams"]["u"]["trip"], trip);
    check(upstream("trip: {auto: {throtle: off}}")).refuses(&[":2: upstreams.u.trip.auto.throtle", "mean throttle?"]);
    check(upstream("trip: {auto: , consecutive: 3}")).warns(&["trip.auto: is empty", "auto: {}"]);
    for key in ["trip", "open_for", "half_open"] {
        check(upstream(&format!("{key}: automatic"))).refuses(&[&format!("upstreams.u.{key}: expected"), "automatic"]);
    }
}
