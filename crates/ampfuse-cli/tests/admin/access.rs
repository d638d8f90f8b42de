//! Who gets in.

use ampfuse_testkit::{Conn, Origin, Reply, Request, eventually, free_port};
use serde_json::json;

use crate::{failing, force, launch, touchy};

const GUARDED: [(&str, &str); 12] = [
    ("PUT", "/api/breakers/u/drill"),
    ("DELETE", "/api/breakers/u/drill"),
    ("GET", "/api/sidecar"),
    ("GET", "/metrics"),
    ("GET", "/api/breakers"),
    ("GET", "/api/breakers/u"),
    ("GET", "/api/events"),
    ("GET", "/api/history"),
    ("GET", "/no/such/route"),
    ("PUT", "/api/breakers/u/force"),
    ("DELETE", "/api/breakers/u/force"),
    ("POST", "/api/breakers/u/reset"),
];

fn status_with(port: u16, target: &str, headers: &[(&str, &str)]) -> u16 {
    let request = headers.iter().fold(Request::get(target), |request, (name, value)| request.header(name, value));
    Conn::open(port).call(&request).status
}

#[test]
fn a_token_guards_all_but_health_and_the_dashboards_files() {
    let origin = Origin::start(Reply::ok());
    let sidecar = launch(&touchy(&origin)).token("sesame").start();
    for (method, target) in GUARDED {
        for wrong in ["", "Bearer ", "Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame"] {
            let answer =
                Conn::open(sidecar.admin_port).call(&Request::new(method, target).header("Authorization", wrong));
            assert_eq!((answer.status, &answer.json()["error"]["code"]), (401, &json!(401)), "{target} with {wrong:?}");
            assert!(answer.header("WWW-Authenticate").unwrap().starts_with("Bearer"));
        }
    }
    for target in ["/healthz", "/", "/assets/main.js"] {
        assert_eq!(status_with(sidecar.admin_port, target, &[]), 200, "{target}");
    }
    let from_afar =
        [("Authorization", "bearer sesame"), ("Host", "sidecar.example"), ("Origin", "https://ops.example")];
    assert_eq!(status_with(sidecar.admin_port, "/api/breakers", &from_afar), 200);
}

#[test]
fn a_reload_changes_the_token_and_ends_the_old_ones_streams() {
    let sidecar = launch(&json!({"admin_token": "old"})).start();
    let mut stream = Conn::open(sidecar.admin_port);
    stream.send_request(&Request::get("/api/events").header("Authorization", "Bearer old")).unwrap();
    assert_eq!(stream.head().unwrap().status, 200);

    sidecar.rewrite("admin_token: \"new\\n\"");
    let status = |token| status_with(sidecar.admin_port, "/api/breakers", &[("Authorization", token)]);
    eventually("the new token works", || status("Bearer new") == 200);
    assert_eq!(status("Bearer old"), 401);
    assert_eq!(stream.chunk().unwrap(), None);
}

#[test]
fn without_a_token_only_loopback_names_and_our_own_page_get_in() {
    let (_origin, sidecar) = failing();
    let port = sidecar.admin_port;
    for host in ["localhost", "LOCALHOST.:1", "app.localhost:1", "127.0.0.2:1", "[::1]:1"] {
        assert_eq!(status_with(port, "/api/breakers", &[("Host", host)]), 200, "{host}");
    }
    for host in ["site.example", "localhost.example", "127.0.0.1.example", "notlocalhost", "192.0.2.1", ""] {
        assert_eq!(status_with(port, "/", &[("Host", host)]), 403, "{host}");
    }
    for origin in [format!("http://127.0.0.1:{port}"), format!("http://localhost:{port}")] {
        assert_eq!(status_with(port, "/api/breakers", &[("Origin", &origin)]), 200, "{origin}");
    }
    for origin in ["null", "https://site.example", "http://localhost:1", &format!("http://site.example:{port}")] {
        assert_eq!(sidecar.admin(force(&json!({"state": "open"})).header("Origin", origin)).status, 403, "{origin}");
    }
    assert_eq!(sidecar.state("u"), "closed");
}

#[test]
fn the_metrics_listener_has_no_token_and_no_api() {
    let (origin, port) = (Origin::start(Reply::ok()), free_port());
    let _sidecar =
        launch(&touchy(&origin)).token("sesame").args(&["--metrics-listen", &format!("127.0.0.1:{port}")]).start();
    let metrics = Conn::open(port).call(&Request::get("/metrics").header("Host", "pod.example"));
    assert!(metrics.text().contains("ampfuse_breaker_state{breaker=\"u\"} 0"), "{metrics:?}");
    assert_eq!(status_with(port, "/healthz", &[]), 200);
    for target in ["/", "/api/breakers"] {
        assert_eq!(status_with(port, target, &[("Authorization", "Bearer sesame")]), 404);
    }
}

#[test]
fn silent_connections_are_bounded_and_keep_nobody_out() {
    let (_origin, sidecar) = failing();
    let mut silent: Vec<_> = (0..300).map(|_| Conn::open(sidecar.admin_port)).collect();
    assert_eq!(status_with(sidecar.admin_port, "/healthz", &[]), 200);
    assert!(silent[0].ends());
    assert_eq!(silent[299].get("/healthz").status, 200);
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_descriptors_ends_no_listener() {
    let limited = ["sh", "-c", "ulimit -n 64 && exec \"$0\" \"$@\""];
    let sidecar = launch(&json!({"unlisted": "deny"})).under(&limited).start();
    let crowd: Vec<_> = (0..80).map(|_| Conn::open(sidecar.admin_port)).collect();
    eventually("the descriptors are used up", || sidecar.descriptors() >= 64);
    drop(crowd);
    assert_eq!(status_with(sidecar.admin_port, "/healthz", &[]), 200);
}

#[cfg(target_os = "linux")]
#[test]
fn healthz_answers_while_callers_hold_every_descriptor() {
    let (limited, metrics) = (["sh", "-c", "ulimit -n 96 && exec \"$0\" \"$@\""], free_port());
    let config = json!({"unlisted": "deny", "metrics": {"listen": format!("127.0.0.1:{metrics}")}});
    let sidecar = launch(&config).under(&limited).start();
    let _callers: Vec<_> = (0..120).map(|_| sidecar.conn()).collect();
    eventually("the descriptors are used up", || sidecar.descriptors() >= 96);
    // More than the reserve, and none of them hangs up.
    let mut kept = Vec::new();
    for port in [sidecar.admin_port, metrics].repeat(20) {
        assert_eq!(status_with(port, "/healthz", &[]), 200);
        kept.push(Conn::open(port));
    }
}
