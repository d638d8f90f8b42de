//! `endpoints`, `headers`, `routes` and `split`.

use serde_json::json;

use crate::{Expect, ampfuse, assert_has, assert_keys, check, upstream};

const PROVIDERS: &str = r#"
upstreams:
  llm:
    endpoints:
      - {name: east, url: https://east.example/v1, headers: {Authorization: "Bearer ${EAST}"}}
      - {name: west, url: https://west.example/v1, headers: {Authorization: "Bearer ${WEST}"}, priority: 1}
    split: [json:model]
    retry: {retries: 1, methods: [POST]}
  orders:
    endpoints: [{url: "http://orders.svc:8080", each_address: true}, "https://spare.example/${EAST}"]
    headers: {X-Team: "${WEST}"}
    routes:
      /reports/*: {timeout: 30s}
      post /reports/*: {fallback: {body: "${WEST}"}}
"#;

fn providers(arguments: &[&str], file: &str) -> ampfuse_testkit::Launch {
    ampfuse(arguments).config(file).env("EAST", "hunter2").env("WEST", "hunter2")
}

fn endpoints(list: &str, keys: &str) -> ampfuse_testkit::Launch {
    check(format!("upstreams:\n  u:\n    endpoints:\n      - {}\n    {keys}\n", list.replace(" | ", "\n      - ")))
}

#[test]
fn check_prints_the_tree_of_breakers_with_no_header_value() {
    let file = PROVIDERS.replace("{body: \"${WEST}\"}", "{status: 204}");
    let finished = providers(&["check"], &file).exits(0);
    assert_has(
        &finished.stdout,
        &[
            "├─ llm@east  {url: \"https://east.example/v1\", headers: {authorization: \"***\"}}\n",
            "│  └─ llm@east[KEY]  one for each json:model\n",
            "└─ llm@west  {url: \"https://west.example/v1\", priority: 1,",
            "├─ orders@orders.svc:8080  ",
            "   └─ orders@spare.example:443[/reports/*]  {timeout: 30s}\n",
        ],
    );
    assert_eq!(finished.stderr, "");
    for output in [finished.stdout, providers(&["check", "--json"], &file).exits(0).stdout] {
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[test]
fn convert_gives_each_endpoint_its_own_variable_back() {
    let converted = providers(&["convert"], PROVIDERS).exits(0).stdout;
    assert!(!converted.contains("hunter2"), "{converted}");
    let apart = |file| ampfuse(&["convert"]).config(file).env("EAST", "first").env("WEST", "second").exits(0).stdout;
    assert_eq!(apart(&converted), apart(PROVIDERS));
    assert_has(&converted, &["east.example/v1\", headers: {authorization: \"Bearer ${EAST}\"}", "{timeout: 30s}"]);
}

#[test]
fn a_route_inherits_from_its_upstream_and_takes_only_keys_of_a_call() {
    let keys = "timeout: 2s, concurrency: 3, routes: {/a: {timeout: 9s, judge: head}, /b: }";
    let routes = &check("defaults: {ramp: 1s}\n".to_owned() + &upstream(keys)).json()["upstreams"]["u"]["routes"];
    assert_keys(&routes["/a"], json!({"timeout": "9s", "concurrency": 3, "ramp": "1s", "judge": "head"}));
    assert_keys(&routes["/b"], json!({"timeout": "2s", "judge": "body"}));
    check(upstream("routes: {/a: {http2: true}}")).refuses(&["routes./a.http2: unknown key"]);
    check(upstream("routes: {/a: {timout: 1s}}")).refuses(&[":2: upstreams.u.routes./a.timout", "mean timeout?"]);
    check(upstream("routes: {/a: {fallback: {upstream: v}}}")).refuses(&["no upstream named \"v\""]);
}

#[test]
fn a_bad_route_gets_the_nearest_form() {
    for (routes, message) in [
        ("reports: {}", "such as /health"),
        ("'/a?b=1': {}", "split: [query:NAME]"),
        ("'/a/**': {}", "write * for one whole segment"),
        ("'/users/{id}': {}", "write * for one whole segment"),
        ("'/caf\u{e9}': {}", "percent-encoded"),
        ("get /a: {}, GET /a: {}", "GET /a is already a route"),
    ] {
        check(upstream(&format!("routes: {{{routes}}}"))).refuses(&[":2: upstreams.u.routes.", message]);
    }
}

#[test]
fn bad_endpoints_are_refused_with_their_lines() {
    endpoints("http://a", "url: http://b").refuses(&[":3: upstreams.u.endpoints: stands in place of url"]);
    endpoints("http://a/1 | http://A:80/2", "").refuses(&[":5: upstreams.u.endpoints[1]", "line 4", "\"a:80\""]);
    endpoints("{name: x, url: 'http://a'} | {name: x, url: 'http://b'}", "").refuses(&[":5:", "named \"x\" too"]);
    endpoints("{name: x} | {url: 'http://a', prority: 1}", "").refuses(&["[0].url: is required", "mean priority?"]);
    endpoints("{name: 'a[b]', url: 'http://a'}", "").refuses(&[":4: upstreams.u.endpoints[0].name"]);
    endpoints("http://a | tcp://b:1", "").refuses(&[":5:", "cannot be in one upstream"]);
}

#[test]
fn a_bad_kind_of_key_gets_the_nearest_form() {
    for (key, message) in [
        ("'heder:X'", "did you mean header:X?"),
        ("json", "did you mean json:NAME?"),
        ("paths", "did you mean path?"),
        ("'cookie:a'", "a key is path, method, header:NAME"),
        ("header: X", "no space after its colon"),
    ] {
        check(upstream(&format!("split: [{key}]"))).refuses(&[":2: upstreams.u.split[0]", message]);
    }
    let found = check(upstream("split: [Path, 'Header: X-Tenant', 'query:a']")).json();
    assert_eq!(found["upstreams"]["u"]["split"], json!(["path", "header:x-tenant", "query:a"]));
}

#[test]
fn a_header_that_cannot_be_sent_is_refused_without_its_value() {
    for (headers, message) in [
        ("'Authorization: Bearer hunter2'", "expected a map of headers"),
        ("['Authorization: Bearer hunter2']", "expected a map of headers"),
        ("{Authorization:Bearer hunter2}", "starts with \"Authorization\""),
        ("{X-Key: \"hunter2\\nb\"}", "control characters"),
        ("{X-Key: {hunter2: a}}", "expected a single value"),
        ("{Host: hunter2}", "sets this header itself"),
        ("{Content-Length: 1}", "sets this header itself"),
    ] {
        let error = check(upstream(&format!("headers: {headers}"))).refuses(&[":2: upstreams.u.headers", message]);
        assert!(!error.contains("hunter2"), "{error}");
    }
    check("defaults: {headers: {X-Key: a}}").refuses(&["defaults.headers: unknown key"]);
    check(upstream("headers: {X-Key: '***'}")).warns(&["headers: has ***"]);
}

#[test]
fn check_warns_where_a_post_cannot_fail_over() {
    let (replicas, standby) = ("http://a | http://b", "http://a | {url: 'http://b', priority: 1}");
    for (list, keys) in [(standby, ""), (replicas, "retry: {retries: 1}"), (replicas, "split: ['json:model']")] {
        endpoints(list, keys).warns(&[":3: upstreams.u.endpoints: a POST", "retry.methods"]);
    }
    for (list, keys) in [(replicas, ""), (standby, "retry: {methods: [POST]}"), (standby, "retry: {methods: [GET]}")] {
        assert_eq!(endpoints(list, keys).exits(0).stderr, "");
    }
}
