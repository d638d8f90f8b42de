//! `/metrics`, read directly and by a real Prometheus.

use std::fs;

use ampfuse_testkit::{
    Conn, Launch, Origin, Process, Reply, Request, Sidecar, clean_command, eventually_some, free_port,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{BINARY, assert_says, await_metric, launch, saying, touchy};

/// A Prometheus server that scrapes one sidecar.
pub struct Prometheus {
    _process: Process,
    port: u16,
    _folder: TempDir,
}

impl Prometheus {
    pub fn scraping(sidecar: &Sidecar) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let target = json!({"targets": [format!("127.0.0.1:{}", sidecar.admin_port)]});
        let job = json!({"job_name": "ampfuse", "scrape_interval": "500ms", "static_configs": [target]});
        fs::write(folder.path().join("jobs.yaml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
        let listen = format!("--web.listen-address=127.0.0.1:{port}");
        let flags = ["--config.file=jobs.yaml", "--storage.tsdb.path=data", &listen];
        let process = Process::spawn(clean_command("prometheus").args(flags).current_dir(&folder));
        process.await_log("Server is ready");
        Self { _process: process, port, _folder: folder }
    }

    /// Waits until the query has a result.
    pub fn query(&self, query: &str) -> Vec<Value> {
        let encoded: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        eventually_some(query, || {
            let answer = Conn::open(self.port).get(&format!("/api/v1/query?query={encoded}")).json();
            assert_eq!(answer["status"], "success", "{query}: {answer}");
            answer["data"]["result"].as_array().filter(|series| !series.is_empty()).cloned()
        })
    }
}

/// A router whose subgraphs `a` and `b` share a URL. The flag `beta` swaps `c` for `c2`.
pub fn federation(origin: &Origin, exporter: &str) -> Launch {
    let subgraph = |name, path| json!({"name": name, "routing_url": format!("{}/{path}", origin.url())});
    let swap = json!({"name": "c2", "subgraph_name": "c", "routing_url": format!("{}/c2", origin.url())});
    let graph = json!({
        "subgraphs": [subgraph("b", "shared"), subgraph("a", "shared"), subgraph("c", "c")],
        "feature_flags": [{"name": "beta", "feature_graphs": [swap]}],
    });
    let router = json!({
        "traffic_shaping": {"all": {"circuit_breaker": {"enabled": true}}},
        "telemetry": {"metrics": {exporter: {"circuit_breaker": true}}},
    });
    launch(&router.to_string()).file("graph.yaml", graph.to_string()).args(&["--graph", "graph.yaml"])
}

#[test]
fn series_exist_from_start_up_and_follow_the_calls() {
    let origin = Origin::start(Reply::status(500));
    origin.queue([Reply::ok()]);
    let sidecar = launch(&touchy(&origin)).start();
    let expected = [
        ("ampfuse_breaker_state", None, 1.0),
        ("ampfuse_calls_total", Some(("outcome", "success")), 1.0),
        ("ampfuse_calls_total", Some(("outcome", "failure")), 1.0),
        ("ampfuse_calls_total", None, 2.0),
        ("ampfuse_refused_total", Some(("reason", "open")), 3.0),
        ("ampfuse_transitions_total", Some(("to", "open")), 1.0),
        ("ampfuse_call_duration_seconds_bucket", Some(("le", "+Inf")), 2.0),
        ("ampfuse_call_duration_seconds_count", None, 2.0),
        ("ampfuse_retries_total", None, 0.0),
        ("ampfuse_fallbacks_total", None, 0.0),
        ("ampfuse_in_flight", None, 0.0),
        ("ampfuse_unguarded_total", None, 0.0),
    ];
    for (name, label, _) in expected {
        assert_eq!(sidecar.metric(name, label.as_slice()), Some(0.0), "{name}");
    }
    assert_eq!([(); 5].map(|()| sidecar.get("/api").status), [200, 500, 503, 503, 503]);
    for (name, label, value) in expected {
        await_metric(&sidecar, name, label.as_slice(), value);
    }
    for absent in ["ampfuse_concurrency_limit", "ampfuse_fleet_connected", "router_circuit_breaker"] {
        assert!(!sidecar.metrics().contains(absent), "{absent}");
    }
}

#[test]
fn a_move_of_an_adaptive_limit_is_counted_with_its_cause() {
    let origin = saying("hi");
    let file = |bounds| format!("{}defaults: {{concurrency: {bounds}}}", touchy(&origin));
    let sidecar = launch(&file("{min: 50, max: 100}")).start();
    sidecar.rewrite(&file("{min: 2, max: 10}"));
    let labels = [("breaker", "api"), ("limit", "concurrency"), ("cause", "policy")];
    await_metric(&sidecar, "ampfuse_limit_changes_total", &labels, 1.0);
    assert!(sidecar.metric("ampfuse_concurrency_limit", &[]).is_some_and(|limit| limit <= 10.0));
}

#[test]
fn router_series_are_by_group_and_known_flag() {
    let origin = saying("hi");
    let sidecar = federation(&origin, "prometheus").start();
    let series = |name: &str| -> Vec<String> {
        sidecar.metrics().lines().filter_map(|line| Some(line.strip_prefix(name)?.replace(['\\', '"'], ""))).collect()
    };
    sidecar.force("a+b", "open");
    for flag in ["beta", "beta", "unknown"] {
        sidecar.call(&Request::get("/a").header("X-Feature-Flag", flag));
    }
    sidecar.get("/b");
    sidecar.get("/b");
    assert_eq!(
        series("router_circuit_breaker_state"),
        [
            "{wg_subgraph_name=[a,b],wg_feature_flag=} 1.0",
            "{wg_subgraph_name=[c],wg_feature_flag=} 0.0",
            "{wg_subgraph_name=[c2],wg_feature_flag=beta} 0.0",
        ]
    );
    assert_eq!(
        series("router_circuit_breaker_short_circuits_total"),
        [
            "{wg_subgraph_name=[a,b],wg_feature_flag=} 3",
            "{wg_subgraph_name=[a,b],wg_feature_flag=beta} 2",
            "{wg_subgraph_name=[c],wg_feature_flag=} 0",
            "{wg_subgraph_name=[c2],wg_feature_flag=beta} 0",
        ]
    );
}

#[test]
fn promtool_finds_no_fault_and_the_manual_lists_every_metric() {
    let sidecar = crate::deploy::with_every_metric(&saying("hi"));
    let metrics = sidecar.metrics();
    let lint = Process::run(clean_command("sh").args(["-c", "printf %s \"$0\" | promtool check metrics", &metrics]));
    assert_eq!(lint.code, Some(0), "{lint:?}");
    let manual = fs::read_to_string(crate::deploy::in_the_project("docs/metrics.md")).unwrap();
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert_says(&manual, &format!("`{name}`"));
    }
}

#[test]
fn prometheus_returns_our_series_with_awkward_names_intact() {
    let (origin, name) = (Origin::start(Reply::status(500)), "a \"b\" \\ <é>");
    let upstream = json!({"url": origin.url(), "breaker": name, "trip": {"consecutive": 1}, "open_for": "1h"});
    let file = json!({"metrics": {"router_names": true}, "upstreams": {"api": upstream}});
    let sidecar = Sidecar::start(BINARY, &file.to_string());
    assert_eq!([(); 2].map(|()| sidecar.get("/api").status), [500, 503]);

    let prometheus = Prometheus::scraping(&sidecar);
    assert_eq!(prometheus.query("ampfuse_breaker_state == 1")[0]["metric"]["breaker"], name);
    let refusals = prometheus.query("router_circuit_breaker_short_circuits_total == 1");
    assert_eq!(refusals[0]["metric"]["wg_subgraph_name"], r#"["api"]"#);
    prometheus.query("histogram_quantile(0.5, ampfuse_call_duration_seconds_bucket) > 0");
}

#[test]
fn scrapers_that_do_not_read_lose_their_answers_to_newer_ones() {
    // Long names make each answer about 16 MiB.
    let upstream = |number| json!({"url": "http://127.0.0.1:1", "breaker": format!("{number:0>200}")});
    let upstreams: Value = (0..1800).map(|number| (format!("u{number}"), upstream(number))).collect();
    let sidecar = launch(&json!({"upstreams": upstreams}).to_string()).start();
    let stall = |_| {
        let mut scraper = Conn::open(sidecar.admin_port);
        scraper.send_request(&Request::get("/metrics")).unwrap();
        (scraper.head().unwrap(), scraper)
    };
    let mut stalled: Vec<_> = (0..7).map(stall).collect();
    assert!(sidecar.metrics().contains("\nampfuse_reload_rejected 0"));
    let arrived = [0, 6].map(|index| {
        let (head, scraper) = &mut stalled[index];
        scraper.body(head.clone()).is_ok()
    });
    assert_eq!(arrived, [false, true]);
}

#[test]
fn a_body_that_finds_no_room_is_counted_and_logged_and_its_call_is_served() {
    let origin = saying("stored");
    let sidecar =
        launch(&format!("{}defaults: {{retry: {{retries: 1}}}}\nmax_buffered: 1KiB", touchy(&origin))).start();
    assert_eq!(sidecar.call(&Request::new("PUT", "/api").body(vec![0; 100_000])).text(), "stored");
    await_metric(&sidecar, "ampfuse_buffer_overflows_total", &[], 1.0);
    await_metric(&sidecar, "ampfuse_buffered_bytes", &[], 0.0);
    sidecar.await_log("max_buffered");
}
