//! Reading and changing breakers.

use ampfuse_testkit::{Origin, Reply, Request, eventually, eventually_some};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{AWKWARD, failing, fields, force, launch};

#[test]
fn a_breaker_shows_its_upstreams_limits_and_why_it_tripped() {
    let origin = Origin::start(Reply::status(500));
    let upstream = json!({"url": origin.url().replace("//", "//user:hunter2@"), "breaker": "db/main"});
    let defaults = json!({"trip": {"consecutive": 2}, "open_for": "1h", "timeout": "20.0005s", "concurrency": 7});
    let sidecar = launch(&json!({"defaults": defaults, "upstreams": {"b": upstream, "a": upstream}})).start();
    assert_eq!(["/a", "/b", "/a"].map(|target| sidecar.get(target).status), [500, 500, 503]);

    let breaker = sidecar.breaker("db/main");
    assert_eq!(
        fields(&breaker, ["upstreams", "state", "mode", "forced", "timeout_ms", "concurrency_limit", "fleet"]),
        json!([["a", "b"], "open", "enforce", null, 20000.5, 7, null])
    );
    assert_eq!(breaker["calls"], json!({"success": 0, "failure": 2, "timeout": 0, "ignored": 0, "refused": 1}));
    assert!((3_500_000..=3_600_000).contains(&breaker["next_probe_in_ms"].as_u64().unwrap()));
    assert_eq!(breaker["last_trip"]["rule"], "consecutive");
    assert!(breaker["last_trip"]["message"].as_str().unwrap().contains("status 500"));
    assert!(!sidecar.admin(Request::get("/api/breakers")).text().contains("hunter2"));
}

#[test]
fn each_write_answers_with_the_breaker_as_it_now_is() {
    let (_origin, sidecar) = failing();
    sidecar.get("/u");

    let forced = sidecar.admin(force(&json!({"state": "closed", "for": "10m", "reason": AWKWARD}))).json();
    assert_eq!(fields(&forced["forced"], ["state", "reason"]), json!(["closed", AWKWARD]));
    let left =
        forced["forced"]["until"].as_str().unwrap().parse::<Timestamp>().unwrap().duration_since(Timestamp::now());
    assert!((SignedDuration::from_mins(9)..SignedDuration::from_secs(601)).contains(&left), "{left}");
    assert_eq!(sidecar.get("/u").status, 500);

    let released = sidecar.admin(Request::new("DELETE", "/api/breakers/u/force")).json();
    assert_eq!(fields(&released, ["state", "forced"]), json!(["open", null]));
    assert_eq!(sidecar.admin(Request::new("POST", "/api/breakers/u/reset")).json()["state"], "closed");
}

#[test]
fn a_body_is_json_whatever_its_type_says_and_may_have_a_bom() {
    let (_origin, sidecar) = failing();
    let request =
        Request::new("PUT", "/api/breakers/u/force").header("Content-Type", "application/x-www-form-urlencoded");
    let answer = sidecar.admin(request.body("\u{feff}{\r\n\"state\": \"open\"\r\n}\r\n"));
    assert_eq!(answer.json()["forced"], json!({"state": "open", "reason": "", "until": null}));
}

#[test]
fn a_null_counts_as_left_out() {
    let (_origin, sidecar) = failing();
    let answer = sidecar.admin(force(&json!({"state": "open", "for": null, "reason": null})));
    assert_eq!(answer.json()["forced"], json!({"state": "open", "reason": "", "until": null}));
}

#[test]
fn a_force_may_outlast_the_calendar() {
    let (_origin, sidecar) = failing();
    assert_eq!(sidecar.admin(force(&json!({"state": "open", "for": "2000000h"}))).json()["state"], "open");
}

#[test]
fn a_bad_body_names_its_fault_and_changes_nothing() {
    let (_origin, sidecar) = failing();
    for (body, named) in [
        ("", "state"),
        ("open", "line 1"),
        (r#"["open", "1m", "why"]"#, "map"),
        (r#"{"state": "half_open"}"#, "half_open"),
        (r#"{"state": "open", "duration": "1m"}"#, "duration"),
        (r#"{"state": "open", "for": "soon"}"#, "soon"),
        (r#"{"state": "open", "for": "-1m"}"#, "for"),
        (r#"{"state": "open", "for": "0s"}"#, "for"),
        (r#"{"state": "open", "for": 600}"#, "1m30s, not \"600\""),
        (&"[".repeat(50_000), "JSON"),
    ] {
        let answer = sidecar.admin(Request::new("PUT", "/api/breakers/u/force").body(body));
        assert_eq!(answer.status, 400, "{answer:?}");
        assert!(answer.json()["error"]["message"].as_str().unwrap().contains(named), "{answer:?}");
    }
    assert_eq!(sidecar.breaker("u")["forced"], Value::Null);
}

#[test]
fn a_body_may_have_64_kib_and_not_a_byte_more() {
    let (_origin, sidecar) = failing();
    let send = |method, route, body: &str, length: usize| {
        let padded = body.to_owned() + &" ".repeat(length - body.len());
        sidecar.admin(Request::new(method, &format!("/api/breakers/u/{route}")).body(padded)).status
    };
    let order = r#"{"state": "open"}"#;
    assert_eq!([send("PUT", "force", order, 65_537), send("PUT", "force", order, 8 << 20)], [413, 413]);
    assert_eq!(sidecar.state("u"), "closed");
    assert_eq!(send("PUT", "force", order, 65_536), 200);
    assert_eq!([send("POST", "reset", "{}", 65_537), send("DELETE", "force", "{}", 65_537)], [413, 413]);
    assert_eq!(sidecar.state("u"), "open");
}

#[test]
fn every_error_is_json() {
    let (_origin, sidecar) = failing();
    for (method, target, status) in [
        ("GET", "/api/breakers/nobody", 404),
        ("PUT", "/api/breakers/nobody/force", 404),
        ("POST", "/api/breakers/nobody/reset", 404),
        ("GET", "/api/breakers/%FF", 400),
        ("GET", "/api/breakers/u/reset", 405),
        ("POST", "/healthz", 405),
        ("GET", "/api/events?after=x", 400),
        ("GET", "/api/history?last=1h", 400),
        ("GET", "/elsewhere", 404),
    ] {
        let answer = sidecar.admin(Request::new(method, target));
        assert_eq!((answer.status, &answer.json()["error"]["code"]), (status, &json!(status)), "{method} {target}");
    }
}

#[test]
fn the_history_has_the_calls_made_before_anyone_asked() {
    let (origin, sidecar) = failing();
    origin.queue([Reply::ok(), Reply::ok()]);
    assert_eq!([(); 6].map(|()| sidecar.get("/u").status), [200, 200, 500, 503, 503, 503]);
    for last in ["2m", "15m"] {
        let steps = eventually_some("the calls are sampled", || {
            let history = sidecar.admin(Request::get(&format!("/api/history?last={last}&breaker=u"))).json();
            let steps = history["breakers"]["u"].as_array()?.clone();
            let sum = |key| steps.iter().map(|step| step[key].as_u64().unwrap()).sum::<u64>();
            (["success", "failed", "refused"].map(sum) == [2, 1, 3]).then_some(steps)
        });
        assert_eq!(steps.last().unwrap()["state"], "open");
        assert!(steps.iter().any(|step| step["mean_ms"].is_number()), "{steps:?}");
    }
    eventually("a refusal is recent", || {
        sidecar.get("/u");
        sidecar.breaker("u")["recent"]["refused"] != 0
    });
}
