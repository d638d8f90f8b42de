//! The federation example: a real Apollo gateway and two real subgraphs, through an outage and a recovery.
#![cfg(unix)]

use std::path::Path;
use std::process::Command;

use ampfuse_testkit::{Conn, Process, Request, Signal, clean_command, eventually, free_port, is_listening, together};
use serde_json::{Value, json};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/federation");

/// The example, started as `npm start` does it.
struct Example {
    launcher: Process,
    gateway: u16,
    admin: u16,
}

impl Example {
    fn start() -> Self {
        if !Path::new(EXAMPLE).join("node_modules").exists() {
            let installed = Command::new("npm").args(["ci", "--ignore-scripts"]).current_dir(EXAMPLE).status();
            assert!(installed.expect("this test needs npm").success(), "npm ci failed in {EXAMPLE}");
        }
        let (gateway, admin) = (free_port(), free_port());
        let mut node = clean_command("node");
        node.arg("start.js").current_dir(EXAMPLE).envs([
            ("AMPFUSE", env!("CARGO_BIN_EXE_ampfuse").to_owned()),
            ("AMPFUSE_LISTEN", format!("127.0.0.1:{}", free_port())),
            ("AMPFUSE_ADMIN", format!("127.0.0.1:{admin}")),
            ("GATEWAY_PORT", gateway.to_string()),
            ("PRODUCTS_PORT", free_port().to_string()),
            ("REVIEWS_PORT", free_port().to_string()),
            // A healthy subgraph must never time out, however busy the machine is.
            ("SUBGRAPH_TIMEOUT", "3s".to_owned()),
            ("OPEN_FOR", "3s".to_owned()),
        ]);
        let example = Self { launcher: Process::spawn(&mut node), gateway, admin };
        example.launcher.await_log("Ctrl-C");
        example
    }

    fn query(&self) -> Value {
        let query = json!({"query": "{ products { name reviews } }"});
        Conn::open(self.gateway).call(&Request::new("POST", "/").json(&query)).json()
    }

    fn breaker(&self, name: &str) -> Value {
        Conn::open(self.admin).get(&format!("/api/breakers/{name}")).json()
    }

    fn signal_reviews(&self, signal: &str) {
        let log = self.launcher.stdout();
        let id = log.split_once("kill -STOP ").and_then(|(_, rest)| rest.lines().next()).expect("its process id");
        assert_eq!(Process::run(clean_command("sh").args(["-c", &format!("kill -{signal} {id}")])).code, Some(0));
    }

    /// Asserts that the products come without their reviews, and returns the code of the error that says why.
    #[track_caller]
    fn query_without_reviews(&self) -> Value {
        let answer = self.query();
        let products = json!([{"name": "Kettle", "reviews": null}, {"name": "Lamp", "reviews": null}]);
        assert_eq!(answer["data"]["products"], products, "{answer}");
        // The gateway wraps whatever came with a status other than 200.
        let extensions = &answer["errors"][0]["extensions"];
        extensions.pointer("/response/body/errors/0/extensions").unwrap_or(extensions)["code"].clone()
    }
}

impl Drop for Example {
    // Killed outright, the launcher could not stop its children.
    fn drop(&mut self) {
        if self.launcher.exit_status().is_none() {
            self.launcher.signal(Signal::TERM);
            self.launcher.wait();
        }
    }
}

#[test]
fn one_subgraphs_outage_leaves_the_others_data_flowing_until_it_recovers() {
    let example = Example::start();
    let whole = json!({"data": {"products": [
        {"name": "Kettle", "reviews": ["Boils fast."]},
        {"name": "Lamp", "reviews": ["Bright.", "Short cable."]},
    ]}});
    assert_eq!(example.query(), whole);

    example.signal_reviews("STOP");
    assert_eq!(together(3, |_| example.query_without_reviews()), ["SUBGRAPH_TIMEOUT"; 3]);
    eventually("the breaker refuses", || example.query_without_reviews() == "CIRCUIT_OPEN");
    assert_eq!(example.breaker("reviews")["last_trip"]["rule"], "consecutive");

    example.signal_reviews("CONT");
    eventually("the reviews are back", || example.query() == whole);
    assert_eq!(example.breaker("reviews")["state"], "closed");

    example.signal_reviews("KILL");
    assert_eq!(example.query_without_reviews(), "SUBGRAPH_UNREACHABLE");
    eventually("the breaker refuses again", || example.query_without_reviews() == "CIRCUIT_OPEN");
    assert_eq!(example.breaker("products")["last_trip"], Value::Null);

    let admin = example.admin;
    drop(example);
    eventually("the sidecar stops with the example", || !is_listening(admin));
}
