//! Sidebreaker's `config.json`.

use ampfuse_testkit::Launch;
use serde_json::json;

use crate::{Expect, ampfuse, assert_keys, check};

pub const FILE: &str = include_str!("fixtures/sidebreaker.json");

fn host(keys: &str) -> Launch {
    check(format!(r#"{{"hosts": [{{"host": "h.example", {keys}}}]}}"#))
}

#[test]
fn each_type_becomes_its_rule_in_any_letter_case() {
    let file = check(FILE).json();
    assert_keys(&file, json!({"listen": "127.0.0.1:4100", "unlisted": "forward"}));
    let found = &file["upstreams"];
    assert_eq!(found["mail.example"]["trip"], json!({"failures": {"count": 8, "window": "10s"}}));
    assert_eq!(found["tax.example"]["trip"], json!({"rate": {"percent": 40, "min_calls": 100, "last_calls": 100}}));
    let expected = json!({
        "hosts": ["maps.example"], "trip": {"consecutive": 3}, "failure_status": [], "ignore_status": [],
        "judge": "head",
        "open_for": {"min": "500ms", "max": "1m", "factor": 1.5, "jitter": 0.5},
        "half_open": {"probes": 1, "successes": 1, "failures": 1, "deadline": "3s"},
    });
    assert_keys(&found["maps.example"], expected);
}

#[test]
fn only_a_host_with_a_timeout_limits_its_tunnels() {
    let found = &check(FILE).json()["upstreams"];
    assert_keys(
        &found["maps.example"],
        json!({"timeout": "1.5s", "connect_timeout": "1.5s", "tls_tunnel": "lifetime"}),
    );
    assert_keys(&found["tax.example"], json!({"timeout": "1m", "connect_timeout": "5s", "tls_tunnel": "handshake"}));
    check(FILE).warns(&["notice", "keep connections alive"]);
}

#[test]
fn an_absent_threshold_has_a_default_and_zero_is_off() {
    let trip = |keys| host(keys).json()["upstreams"]["h.example"]["trip"].clone();
    assert_eq!(trip(r#""breakType": """#), json!({"consecutive": 5}));
    assert_eq!(trip(r#""breakType": "threshold""#)["failures"]["count"], 5);
    assert_eq!(trip(r#""breakType": "rate""#)["rate"]["percent"], 50);
    assert_eq!(trip(r#""breakType": "rate", "threshold": 1"#)["rate"]["percent"], 1);
    assert_eq!(trip(r#""threshold": 0"#), "off");
    host(r#""threshold": 0"#).warns(&["hosts[0].threshold", "never opens"]);
}

#[test]
fn the_last_duplicate_wins() {
    let launch = check(r#"{"hosts": [{"host": "H.example"}, {"host": "h.example", "threshold": 1, "threshold": 2}]}"#);
    launch.warns(&["hosts[1]: replaces the earlier entry"]);
    let found = &launch.json()["upstreams"];
    assert_eq!(found.as_object().unwrap().len(), 1);
    assert_eq!(found["h.example"]["trip"], json!({"consecutive": 2}));
}

#[test]
fn an_unknown_key_is_a_warning_and_a_bad_value_an_error() {
    host(r#""treshold": 2"#).warns(&["ampfuse.yaml:1: hosts[0].treshold", "did you mean threshold?"]);
    host(r#""breakType": "rate", "threshold": 0.3"#).refuses(&["write a percent, such as 30"]);
    host(r#""breakType": "rates", "timeout": -1"#).refuses(&["\"rates\"", "hosts[0].timeout"]);
    check(r#"{"port": 70000, "hosts": [{"timeout": 1}]}"#).refuses(&["port", "hosts[0].host: is required"]);
}

#[test]
fn a_proxy_variable_that_cannot_be_followed_is_not_bypassed() {
    let launch = |arguments| ampfuse(arguments).config(FILE).env("HTTPS_PROXY", "socks5://me:hunter2@p.example");
    launch(&["check"]).warns(&["HTTPS_PROXY names a proxy"]);
    let error = launch(&["run", "--listen=127.0.0.1:0", "--admin=off"]).refuses(&["HTTPS_PROXY", "http://"]);
    assert!(!error.contains("hunter2"), "{error}");
}
