//! Drills, from the command line, the API and the dashboard.

use std::fs;
use std::time::{Duration, Instant};

use ampfuse_testkit::{Origin, Redis, Reply, Request, Sidecar, eventually};
use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::commands::{against, fails, succeeds};
use crate::{AWKWARD, fields, launch, touchy};

fn healthy(mut settings: Value) -> (Origin, Sidecar) {
    let origin = Origin::start(Reply::ok());
    settings["url"] = origin.url().into();
    let sidecar = launch(&json!({"upstreams": {"u": settings}})).args(&["--access-log", "access.log"]).start();
    (origin, sidecar)
}

fn drill(sidecar: &Sidecar, flags: &str) -> String {
    succeeds(against(sidecar, &["drill", "u"]).args(&flags.split(' ').collect::<Vec<_>>()))
}

fn drill_events(sidecar: &Sidecar) -> Vec<Value> {
    let text = sidecar.admin(Request::get("/api/events?after=0&follow=false")).text();
    let events = text.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok());
    events
        .filter(|event| event["type"] == "drill")
        .map(|event| fields(&event, ["active", "expired", "reason"]))
        .collect()
}

#[test]
fn calls_meet_the_real_retries_breaker_and_fallback_until_it_is_stopped() {
    let (origin, sidecar) = healthy(json!({
        "trip": {"consecutive": 4}, "open_for": "200ms", "half_open": {"successes": 1},
        "retry": {"intervals": ["1ms"]}, "fallback": {"body": "stale", "when": ["refused", "status"]},
    }));
    let said = succeeds(against(&sidecar, &["drill", "u", "--for", "1h", "--reason", AWKWARD]));
    assert!(said.contains("All calls get status 503") && !said.contains('\u{1b}'), "{said}");
    assert_eq!([(); 2].map(|()| sidecar.get("/u").text()), ["stale"; 2]);
    assert_eq!((origin.hits(), sidecar.calls("u", "failure")), (0, 4));
    assert_ne!(sidecar.state("u"), "closed");
    assert_eq!(fields(&sidecar.breaker("u")["drill"], ["status", "percent", "reason"]), json!([503, 100.0, AWKWARD]));
    assert!(succeeds(against(&sidecar, &["status"])).contains("(drill)"));

    drill(&sidecar, "--stop --reason done");
    eventually("the upstream is reached again", || sidecar.get("/u").text() == "ok");
    assert_eq!(drill_events(&sidecar), [json!([true, null, AWKWARD]), json!([false, false, "done"])]);
    let log = || fs::read_to_string(sidecar.path("access.log")).unwrap();
    eventually("the success is logged", || log().contains("\"success\""));
    for line in log().lines().filter(|line| !line.contains("\"refused\"")) {
        assert_eq!(line.contains(r#""drill":true"#), line.contains("\"failure\""), "{line}");
    }
}

#[test]
fn stopping_an_upstreams_drill_stops_those_of_its_endpoints_and_no_other() {
    let origin = Origin::start(Reply::ok());
    let upstream = json!({"endpoints": [{"name": "east", "url": origin.url()}]});
    let sidecar = launch(&json!({"upstreams": {"u": upstream, "v": upstream}})).start();
    for name in ["u@east", "v@east"] {
        succeeds(against(&sidecar, &["drill", name, "--for", "1h"]));
    }
    drill(&sidecar, "--stop");
    assert_eq!(["/u", "/v"].map(|path| sidecar.get(path).status), [200, 503]);
}

#[test]
fn the_calls_that_a_drill_holds_go_on_when_it_is_stopped() {
    for fault in ["--hang", "--delay 1h"] {
        let (_origin, sidecar) = healthy(json!({"timeout": "off"}));
        drill(&sidecar, &format!("{fault} --for 1h"));
        let mut conn = sidecar.conn();
        conn.send_request(&Request::get("/u")).unwrap();
        eventually("the call is held", || sidecar.breaker("u")["in_flight"] == 1);
        drill(&sidecar, "--stop");
        assert_eq!(conn.response().unwrap().text(), "ok");
    }
}

#[test]
fn each_fault_is_answered_as_the_real_one_would_be_and_is_marked() {
    let (origin, sidecar) = healthy(json!({"trip": "off", "timeout": "300ms"}));
    for (fault, status) in [("--status 418", 418), ("--reset", 502), ("--hang", 504), ("--delay 1h", 504)] {
        drill(&sidecar, &format!("{fault} --for 1h"));
        let answer = sidecar.get("/u");
        assert_eq!((answer.status, answer.header("Ampfuse-Drill")), (status, Some("true")), "{fault}");
    }
    assert_eq!(origin.hits(), 0);
}

#[test]
fn a_delay_alone_reaches_the_upstream_and_a_share_spares_the_rest() {
    let (origin, sidecar) = healthy(json!({"trip": "off"}));
    drill(&sidecar, "--delay 150ms --for 1h");
    let began = Instant::now();
    assert_eq!(sidecar.get("/u").text(), "ok");
    assert!(began.elapsed() >= Duration::from_millis(150));

    drill(&sidecar, "--percent 25% --for 1h");
    let mut conn = sidecar.conn();
    let failed = (0..400).filter(|_| conn.get("/u").status == 503).count();
    assert!((50..150).contains(&failed), "{failed}");
    assert_eq!(origin.hits(), 401 - failed);
}

#[test]
fn it_ends_by_itself_unless_another_has_replaced_it() {
    let (_origin, sidecar) = healthy(json!({}));
    drill(&sidecar, "--for 1h");
    drill(&sidecar, "--for 100ms");
    eventually("it expires", || drill_events(&sidecar).last() == Some(&json!([false, true, null])));
    assert_eq!((sidecar.get("/u").status, sidecar.breaker("u")["drill"].clone()), (200, Value::Null));

    let start = |lasting| sidecar.admin(Request::new("PUT", "/api/breakers/u/drill").json(&json!({"for": lasting})));
    assert_eq!([start("300ms").status, start("1h").status], [200; 2]);
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(sidecar.get("/u").status, 503);
}

#[test]
fn a_bad_drill_names_its_fault_and_starts_nothing() {
    let (_origin, sidecar) = healthy(json!({}));
    for (body, named) in [
        (json!({"status": 503}), "must have an end"),
        (json!({"for": "0s"}), "for"),
        (json!({"for": "1m", "status": 200}), "400 to 599"),
        (json!({"for": "1m", "reset": true, "hang": true}), "only one"),
        (json!({"for": "1m", "percent": 101}), "percent"),
        (json!({"for": "1m", "delay": 5}), "delay"),
    ] {
        let answer = sidecar.admin(Request::new("PUT", "/api/breakers/u/drill").json(&body));
        assert!(answer.status == 400 && answer.text().contains(named), "{answer:?}");
    }
    for (flags, named) in
        [("--hang", "--for"), ("--hang --reset --for 1m", "--reset"), ("--percent NaN --for 1m", "100")]
    {
        fails(against(&sidecar, &["drill", "u"]).args(&flags.split(' ').collect::<Vec<_>>()), 2, named);
    }
    assert_eq!(sidecar.get("/u").status, 200);
}

#[test]
fn it_opens_no_other_node_of_a_fleet() {
    let (origin, redis) = (Origin::start(Reply::ok()), Redis::start());
    let mut config = touchy(&origin);
    config["upstreams"]["marker"] = json!({"url": origin.url()});
    config["fleet"] = json!({"name": "shop", "redis": redis.url(), "decide": "any"});
    let [drilled, other] = [(); 2].map(|()| launch(&config).start());
    // Once the other node has heard of this force, it would have heard of anything before it.
    let await_sync = |state| {
        drilled.force("marker", state);
        other.await_state("marker", state);
    };
    drill(&drilled, "--for 1h");
    assert_eq!((drilled.get("/u").status, drilled.state("u")), (503, "open".into()));
    await_sync("open");
    assert_eq!(other.get("/u").status, 200);
    drill(&drilled, "--stop");
    await_sync("closed");
    assert_eq!([&drilled, &other].map(|node| node.get("/u").status), [200; 2]);
}

#[test]
fn a_force_that_is_ended_during_it_does_not_come_back_from_the_fleet() {
    for command in ["release", "reset"] {
        let (origin, redis) = (Origin::start(Reply::ok()), Redis::start());
        let mut config = touchy(&origin);
        config["fleet"] = json!({"name": "shop", "redis": redis.url()});
        let [drilled, other] = [(); 2].map(|()| launch(&config).start());
        other.force("u", "open");
        drilled.await_state("u", "open");
        drill(&drilled, "--delay 1ms --for 1h");
        succeeds(against(&drilled, &[command, "u"]));
        drill(&drilled, "--stop");
        other.await_state("u", "closed");
        assert_eq!(drilled.get("/u").status, 200, "{command}");
    }
}

#[test]
fn the_dashboard_starts_shows_and_stops_one() {
    let (_origin, sidecar) = healthy(json!({}));
    let page = Browser::open(sidecar.admin_port);
    page.await_text("#headline", "Every breaker is closed");
    page.click(".breaker [value=drill]");
    page.click("#order [value=hang]");
    page.fill("#order [name=percent]", "50");
    page.fill("#order [name=delay]", "200 ms");
    page.fill("#order [name=for]", &format!("5 min{ENTER}"));
    page.await_text("#headline", "u is in a drill");
    page.await_text(".breaker .drill", "50% of calls wait 200ms and get no answer");
    page.await_text("#events li", "u is in a drill for 5 min");

    page.click(".breaker [value=stop-drill]");
    page.press(ENTER);
    page.await_text("#headline", "Every breaker is closed");
    assert_eq!(page.console(), json!([]));
}
