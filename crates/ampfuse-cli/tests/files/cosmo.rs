//! A Cosmo router's file, and the graphs that go with it.

use std::time::Duration;

use ampfuse_testkit::{Launch, Origin, Reply, eventually};
use serde_json::json;

use crate::{Expect, ampfuse, assert_has, assert_keys, check};

const ROUTER: &str = include_str!("fixtures/router.yaml");
const GRAPH: &str = include_str!("fixtures/graph.yaml");
const EXECUTION: &str = include_str!("fixtures/execution.json");

pub fn library(arguments: &[&str]) -> Launch {
    ampfuse(arguments).config(ROUTER).file("graph.yaml", GRAPH).args(&["--graph", "graph.yaml"])
}

fn breaker(keys: &str) -> Launch {
    check(format!("traffic_shaping:\n  all:\n    circuit_breaker:\n      {keys}"))
        .args(&["--subgraph=u=http://u.example"])
}

#[test]
fn the_ten_keys_become_a_policy() {
    let file = library(&["check", "--json"]).json();
    let expected = json!({
        "trip": {"rate": {"percent": 40, "min_calls": 12, "window": "30s", "buckets": 6}},
        "open_for": "8s", "half_open": {"per_wait": 2, "successes": 3, "deadline": "40s"},
        "timeout": "20s", "connect_timeout": "3s", "concurrency": "off",
        "failure_status": [], "ignore_status": [], "graphql": {"failure_codes": []}, "retry": "off",
    });
    assert_keys(&file["upstreams"]["shelves"], expected);
    assert_eq!(file["metrics"]["router_names"], json!({"prometheus": true, "otlp": false}));
    assert_eq!(file["shutdown_delay"], "0s");
}

#[test]
fn the_breaker_is_off_unless_enabled_and_then_has_the_routers_defaults() {
    assert_keys(&breaker("execution_timeout: 1s").json()["upstreams"]["u"], json!({"trip": "off", "timeout": "1m"}));
    let expected = json!({
        "trip": {"rate": {"percent": 50, "min_calls": 20, "window": "10s", "buckets": 10}},
        "open_for": "5s", "half_open": {"per_wait": 1, "successes": 1, "deadline": "2m"}, "timeout": "1m",
    });
    assert_keys(&breaker("enabled: true").json()["upstreams"]["u"], expected);
}

#[test]
fn subgraphs_share_a_breaker_by_url_unless_they_have_a_block() {
    let found = &library(&["check", "--json"]).json()["upstreams"];
    let breakers: Vec<_> = found.as_object().unwrap().values().map(|upstream| &upstream["breaker"]).collect();
    assert_eq!(
        breakers,
        ["authors+books", "authors+books", "books_next+shelves", "fines", "loans", "books_next+shelves"]
    );
    assert_keys(&found["books"], json!({"timeout": "22s", "flags": {"ebooks": "books_next"}}));
    assert_keys(&found["loans"], json!({"open_for": "8s", "concurrency": 9}));
    assert_keys(&found["fines"], json!({"trip": "off", "timeout": "off"}));
}

#[test]
fn each_difference_from_the_router_is_said() {
    library(&["check"]).warns(&[
        "subgraphs.authors: has no circuit_breaker block",
        "subgraphs.loans.circuit_breaker: inherits",
        "authors+books share a breaker, so all get the longest timeout, 22s",
        "stay the router's job",
        "skipped: notices, scanner",
    ]);
    check("version: 1\ntls: {client: {all: {}}}\ntraffic_shapping: {}").warns(&["tls.client", "mean traffic_shaping?"]);
    check("traffic_shaping:\n  circuit_breaker: {}").warns(&[":2: traffic_shaping.circuit_breaker: is not read here"]);
    breaker("enable: true").warns(&["did you mean enabled?"]);
}

#[test]
fn values_out_of_range_are_reported_together_with_their_lines() {
    breaker("request_threshold: 10001\n      sleep_window: 3m\n      max_concurrent_requests: -2").refuses(&[
        ":4: traffic_shaping.all.circuit_breaker.request_threshold: expected a whole number from 1 to 10000",
        ":5: traffic_shaping.all.circuit_breaker.sleep_window: expected a duration from 250ms to 2m",
        ":6: traffic_shaping.all.circuit_breaker.max_concurrent_requests",
    ]);
    breaker("{enabled: true, num_buckets: 3}")
        .refuses(&["rolling_duration (10s) must divide evenly by num_buckets (3)"]);
    let message = breaker("{enabled: true, num_buckets: 7, rolling_duration: 700s}").refuses(&["from 5s to 2m"]);
    assert!(!message.contains("divide"), "{message}");
}

#[test]
fn a_bare_variable_expands_and_an_unset_one_is_absent() {
    let launch = breaker("enabled: $ON\n      sleep_window: ${UNSET}\n      execution_timeout: ${WAIT}s");
    let found = launch.env("ON", "true").env("WAIT", "4").json();
    assert_keys(&found["upstreams"]["u"], json!({"open_for": "5s", "late_after": "4s", "timeout": "1m"}));
}

#[test]
fn a_dollar_before_a_variable_converts_to_the_same_url() {
    let file = "override_routing_url: {subgraphs: {u: 'http://u.example/$$PART'}}";
    let converted = ampfuse(&["convert"]).config(file).env("PART", "a").exits(0).stdout;
    assert_eq!(check(converted).env("PART", "a").json()["upstreams"]["u"]["url"], "http://u.example/$a");
}

#[test]
fn the_wiring_that_check_prints_can_be_pasted_in() {
    let printed = library(&["check"]).exits(0).stdout;
    assert_has(&printed, &["authors+books       authors, books", "fines (never opens)"]);
    let wiring = &printed[printed.find("overrides:").unwrap()..];
    assert_has(wiring, &["    books:\n      routing_url: http://127.0.0.1:3129/books\n"]);
    let wired = library(&["check", "--json"]).config(&format!("{ROUTER}{wiring}"));
    wired.warns(&["points at ampfuse itself, so http://library.example/shelves is used instead"]);
    assert_eq!(wired.json(), library(&["check", "--json"]).json());
}

#[test]
fn urls_come_from_the_flag_then_the_overrides_then_the_graph() {
    let file = "
execution_config: {file: {path: composed.json}}
overrides: {subgraphs: {a: {routing_url: 'http://new'}, b: {routing_url: 'http://new'}, c: {routing_url: 'http://fuse:81/c'}}}
override_routing_url: {subgraphs: {b: 'http://old', c: 'http://old', books: 'http://old'}}";
    let launch =
        check(file).file("composed.json", EXECUTION).args(&["--subgraph=a=http://flag", "--listen=0.0.0.0:81"]);
    let found = &launch.json()["upstreams"];
    let urls = ["a", "b", "c", "books", "loans"].map(|name| found[name]["url"].as_str().unwrap());
    assert_eq!(urls, ["http://flag", "http://new", "http://old", "http://old", "http://loans.example/graphql"]);
    assert_eq!((&found["books"]["flags"], &found["loans"]["flags"]), (&json!({"ebooks": "books_next"}), &json!({})));
}

#[test]
fn an_override_that_leads_to_a_grpc_service_skips_its_subgraph() {
    let launch =
        library(&["check", "--json"]).config("overrides: {subgraphs: {loans: {routing_url: 'dns:///loans:1'}}}");
    launch.warns(&["skipped: loans"]);
    assert_eq!(launch.json()["upstreams"].get("loans"), None);
}

#[test]
fn a_missing_execution_config_is_reported_at_the_key_that_names_it() {
    check("version: 1\nexecution_config: {file: {path: gone.json}}")
        .refuses(&["ampfuse.yaml:2: execution_config.file.path: cannot read", "gone.json"]);
}

#[test]
fn a_router_file_needs_none_of_the_keys_that_we_read() {
    let found =
        check("shutdown_delay: 5s\nrate_limit: {enabled: true}").args(&["--subgraph=u=http://u.example"]).json();
    assert_eq!((&found["shutdown_delay"], &found["upstreams"]["u"]["trip"]), (&json!("0s"), &json!("off")));
}

#[test]
fn with_no_url_check_warns_and_run_refuses() {
    check(ROUTER).warns(&["no subgraph has a URL"]);
    ampfuse(&["run", "--listen=127.0.0.1:0", "--admin=off"]).config(ROUTER).refuses(&["no subgraph has a URL"]);
}

#[test]
fn only_an_execution_config_may_be_large() {
    let graph = |text: String| check(ROUTER).file("graph", text).args(&["--graph", "graph"]);
    let padding = "x".repeat(17 << 20);
    let found = graph(format!("\u{feff}{}", EXECUTION.replace("type Query", &padding))).json();
    assert_eq!(found["upstreams"].as_object().unwrap().len(), 3);
    graph(format!("{GRAPH}# {padding}")).refuses(&["larger than 16 MiB"]);

    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len((256 << 20) + 1).unwrap();
    check(ROUTER).args(&["--graph", sparse.path().to_str().unwrap()]).refuses(&["larger than 256 MiB"]);
}

#[test]
fn a_bad_graph_is_refused_with_its_line() {
    let graph = |text: &str| check(ROUTER).file("graph", text).args(&["--graph", "graph"]);
    graph("subgraphs:\n- name: a\n  routing_url: localhost:1\n- {}")
        .refuses(&["graph:3: subgraphs[0].routing_url: expected a URL", "graph:4: subgraphs[1].name: is required"]);
    graph(&EXECUTION[..200]).refuses(&["cannot read graph", "line 4"]);
    graph(ROUTER).refuses(&["neither a graph.yaml nor an execution config"]);
    check(GRAPH).refuses(&["give it with --graph"]);
}

#[test]
fn a_plugin_in_an_execution_config_is_skipped() {
    let graph = EXECUTION.replace("http://loans.example/graphql", "http://localhost:3000/plugin/1");
    let launch = check(ROUTER).file("graph.json", graph).args(&["--graph=graph.json"]);
    launch.warns(&["skipped: loans"]);
    assert_eq!(launch.json()["upstreams"].get("loans"), None);
}

#[test]
fn router_config_path_names_the_execution_config_if_the_newer_key_does_not() {
    let with = |file: &str| check(file).file("composed.json", EXECUTION).file("empty.json", r#"{"engineConfig": {}}"#);
    assert_eq!(with("router_config_path: composed.json").json()["upstreams"].as_object().unwrap().len(), 3);
    let both = with("router_config_path: composed.json\nexecution_config: {file: {path: empty.json}}");
    assert_eq!(both.json()["upstreams"], json!({}));
    with("router_config_path: gone.json").warns(&[":1: router_config_path", "gone.json does not exist"]);
}

#[test]
fn a_file_that_gives_no_subgraph_a_breaker_says_so() {
    breaker("enabled: ${UNSET}").warns(&["no subgraph has a breaker"]);
    assert!(!breaker("enabled: true").exits(0).stderr.contains("no subgraph has a breaker"));
}

#[test]
fn an_answer_after_execution_timeout_is_delivered_and_counts_against_the_subgraph() {
    let origin = Origin::start(Reply::status(200).after(Duration::from_millis(100)));
    let file = "traffic_shaping: {all: {circuit_breaker: {enabled: true, execution_timeout: 20ms, request_threshold: 2, sleep_window: 2m}}}";
    let sidecar = ampfuse(&[&format!("--subgraph=u={}", origin.url())]).config(file).start();
    assert_eq!([sidecar.get("/u").status, sidecar.get("/u").status], [200, 200]);
    eventually("the breaker opens", || sidecar.state("u") == "open");
}
