//! The files in `deploy/`.

use std::fs;
use std::path::{Path, PathBuf};

use ampfuse_testkit::{Conn, Origin, Process, Sidecar, clean_command, free_port};
use serde_json::{Value, json};

use crate::metrics::Prometheus;
use crate::{assert_says, launch, saying};

pub fn in_the_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn read(name: &str) -> String {
    fs::read_to_string(in_the_project("deploy").join(name)).unwrap()
}

/// It has the series that need a limit, a fleet or a switch too.
pub fn with_every_metric(origin: &Origin) -> Sidecar {
    let file = json!({
        "metrics": {"router_names": true},
        "fleet": {"name": "shop", "redis": format!("redis://127.0.0.1:{}", free_port())},
        "upstreams": {"api": {"url": origin.url(), "timeout": "1m", "concurrency": 10}},
    });
    launch(&file.to_string()).start()
}

#[test]
fn the_alert_rules_pass_their_tests() {
    let tests = in_the_project("deploy/alerts.test.yaml");
    let finished = Process::run(clean_command("promtool").args(["test", "rules"]).arg(tests));
    assert_eq!(finished.code, Some(0), "{finished:?}");
}

#[test]
fn the_alerts_and_the_dashboard_name_only_metrics_that_exist() {
    let (metrics, files) = (with_every_metric(&saying("hi")).metrics(), read("alerts.yaml") + &read("grafana.json"));
    let words = files.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("ampfuse_")).collect();
    assert!(names.len() > 20);
    for name in names {
        assert_says(&metrics, &format!("\n{name}"));
    }
}

#[test]
fn every_panel_of_the_dashboard_gets_data_from_prometheus() {
    let sidecar = with_every_metric(&saying("hi"));
    let prometheus = Prometheus::scraping(&sidecar);
    let dashboard: Value = serde_json::from_str(&read("grafana.json")).unwrap();
    let variables =
        [("$job", ".*"), ("$instance", ".*"), ("$breaker", "api"), ("$__rate_interval", "1m"), ("$__range", "1h")];
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"].as_str().unwrap().to_owned();
        prometheus.query(&variables.iter().fold(query, |query, (name, value)| query.replace(name, value)));
    }
}

#[test]
fn the_kubernetes_example_holds_a_valid_file_and_probes_its_metrics_port() {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&read("kubernetes.yaml")).unwrap();
    let checked = launch(objects[0]["data"]["ampfuse.yaml"].as_str().unwrap()).args(&["check", "--json"]).finish();
    assert_eq!((checked.code, &*checked.stderr), (Some(0), ""));
    let file: Value = serde_json::from_str(&checked.stdout).unwrap();
    let probe = &objects[1]["spec"]["template"]["spec"]["initContainers"][0]["startupProbe"]["httpGet"];
    assert_eq!(file["metrics"]["listen"], format!("[::]:{}", probe["port"]));
}

#[test]
fn the_kubernetes_examples_probe_is_answered_over_either_family() {
    let (objects, port): (Vec<Value>, _) =
        (serde_saphyr::from_multiple(&read("kubernetes.yaml")).unwrap(), free_port());
    let _sidecar =
        launch(&objects[0]["data"]["ampfuse.yaml"].as_str().unwrap().replace("9130", &port.to_string())).start();
    for host in ["127.0.0.1", "[::1]"] {
        assert_eq!(Conn::try_open(format!("{host}:{port}").parse().unwrap()).unwrap().get("/healthz").status, 200);
    }
}
