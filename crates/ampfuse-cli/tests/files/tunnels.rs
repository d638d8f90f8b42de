//! `intercept`, and `tcp://` upstreams.

use ampfuse_testkit::Pki;
use serde_json::json;

use crate::{Expect, ampfuse, assert_keys, check, upstream};

const RUN: [&str; 3] = ["run", "--listen=127.0.0.1:0", "--admin=off"];

#[test]
fn the_intercept_flag_sets_the_default_and_a_host_can_opt_out() {
    let file =
        "defaults: {intercept: false}\nupstreams: {a: {hosts: a.example}, b: {hosts: b.example, intercept: off}}";
    let found = check(file).args(&["--intercept"]).json();
    let intercepts =
        [&found["defaults"], &found["upstreams"]["a"], &found["upstreams"]["b"]].map(|it| &it["intercept"]);
    assert_eq!(intercepts, [true, true, false]);
    let sidebreaker = check(r#"{"hosts": [{"host": "a"}]}"#).args(&["--intercept"]).json();
    assert_eq!(sidebreaker["upstreams"]["a"]["intercept"], true);
}

#[test]
fn standing_alone_intercept_needs_an_authority() {
    let file = "upstreams: {u: {hosts: u.example, intercept: true, failure_status: [503]}}";
    let warnings = check(file).exits(0).stderr;
    assert!(warnings.contains("ampfuse ca DIR") && !warnings.contains("tunnel"), "{warnings}");
    ampfuse(&RUN).config(file).refuses(&["intercept needs intercept_ca"]);
    check(upstream("intercept: true")).warns(&["intercept: has no effect without hosts"]);
    check("unlisted: forward").args(&["--intercept"]).warns(&["intercept has no effect"]);
}

#[test]
fn the_authority_is_a_certificate_with_its_own_key() {
    let pki = Pki::generate();
    let with = |key| check(format!("intercept_ca: {{cert: {:?}, key: {key:?}}}", pki.server.cert));
    with(&pki.client.key).refuses(&[":1: intercept_ca.key: cannot be used with"]);
    check(format!("intercept_ca: {{cert: {:?}}}", pki.ca)).refuses(&["intercept_ca.key: is required"]);
}

#[test]
fn a_tcp_upstream_has_an_idle_timeout_only_if_it_sets_one() {
    let file = "defaults: {idle_timeout: 9s}
upstreams:
  a: {url: 'tcp://db:5432', listen: 'localhost:1001'}
  b: {endpoints: ['tcp://db:1', 'tcp://[::1]:2'], listen: 'localhost:1002', idle_timeout: 9s}";
    let found = check(file).json();
    assert_keys(&found["upstreams"]["a"], json!({"url": "tcp://db:5432", "idle_timeout": "off"}));
    assert_eq!(found["upstreams"]["b"]["idle_timeout"], "9s");
    assert_eq!(check(ampfuse(&["convert"]).config(file).exits(0).stdout).json(), found);
}

#[test]
fn a_tcp_upstream_needs_a_port_and_a_listener_and_takes_no_requests() {
    let tcp = |keys: &str| check(format!("upstreams: {{u: {{{keys}}}}}"));
    let with = |keys: &str| tcp(&format!("url: 'tcp://db:1', listen: 'localhost:1001', {keys}"));
    tcp("url: 'tcp://db:5432'").refuses(&["upstreams.u.listen: is required for tcp://"]);
    for url in ["tcp://db", "tcp://db:1/name", "tcp://me:hunter2@db:1"] {
        assert!(!tcp(&format!("url: '{url}'")).refuses(&["tcp://HOST:PORT"]).contains("hunter2"));
    }
    tcp("url: 'tcp://127.0.0.1:1001', listen: 'localhost:1001'").warns(&["our own listener"]);
    with("split: [path]").warns(&["split: cannot act on a tcp:// upstream"]);
    with("}, v: {url: 'http://v', fallback: {upstream: u}").refuses(&["\"u\" is tcp://"]);
}
