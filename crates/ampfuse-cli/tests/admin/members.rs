//! Endpoints and parts, wherever they are shown.

use std::fs;

use ampfuse_testkit::{Origin, Reply, Request, Sidecar, eventually, eventually_some};
use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::commands::{against, succeeds};
use crate::{fields, launch};

const KEY: &str = "<b>z/z";

/// Upstream `u` has the endpoints `east` and `west`, and its part [`KEY`] has opened at `east`.
fn with_a_broken_part() -> (Origin, Sidecar) {
    let origin = Origin::with(|request| {
        let is_broken = request.target.starts_with("/east") && request.header("x-tenant") == Some(KEY);
        Reply::status(if is_broken { 500 } else { 200 })
    });
    let endpoint =
        |name, priority| json!({"name": name, "url": format!("{}/{name}", origin.url()), "priority": priority});
    let u = json!({
        "endpoints": [endpoint("east", 0), endpoint("west", 1)],
        "split": ["header:X-Tenant"], "trip": {"consecutive": 2}, "open_for": "1h",
    });
    let config = json!({"upstreams": {"u": u, "u2": {"url": origin.url()}, "a": {"url": origin.url()}}});
    let sidecar = launch(&config).args(&["--access-log", "access.log"]).start();
    assert_eq!(["fine", KEY, KEY, KEY].map(|tenant| call_as(&sidecar, tenant)), [200, 500, 500, 200]);
    (origin, sidecar)
}

fn call_as(sidecar: &Sidecar, tenant: &str) -> u16 {
    sidecar.call(&Request::get("/u").header("X-Tenant", tenant)).status
}

#[test]
fn the_api_status_and_access_log_put_them_under_their_upstream_worst_first() {
    let (_origin, sidecar) = with_a_broken_part();
    let (all, broken) = (sidecar.breakers(), format!("u@east[{KEY}]"));
    let names: Vec<_> = all.iter().map(|breaker| breaker["name"].as_str().unwrap()).collect();
    assert_eq!((&names[..3], names.last()), (&["a", "u", &*broken][..], Some(&"u2")));
    let keys = ["parent", "endpoint", "part", "state", "upstreams"];
    assert_eq!(fields(&all[1], keys), json!([null, null, null, "closed", ["u"]]));
    assert_eq!(fields(&all[2], keys), json!(["u", "east", KEY, "open", ["u"]]));
    assert_eq!(fields(&all[1]["calls"], ["success", "failure"]), json!([2, 2]));

    let table = succeeds(against(&sidecar, &["status"]));
    let rows: Vec<_> = table.lines().skip(1).collect();
    assert!(rows[0].starts_with("u ") && rows[1].starts_with(&format!("  {broken} ")), "{table}");
    assert!(table.contains(&format!("{broken} is open")), "{table}");
    assert!(succeeds(against(&sidecar, &["status", "u"])).contains("  u@west "));

    let log = || fs::read_to_string(sidecar.path("access.log")).unwrap();
    eventually("every call is logged", || log().lines().count() == 4);
    let last: Value = serde_json::from_str(log().lines().last().unwrap()).unwrap();
    assert_eq!(fields(&last, ["upstream", "endpoint", "part"]), json!(["u", "west", KEY]));
}

#[test]
fn the_upstreams_name_forces_resets_and_drills_them_all() {
    let (_origin, sidecar) = with_a_broken_part();
    sidecar.force("u", "open");
    assert_eq!(call_as(&sidecar, "fine"), 503);
    assert_eq!(fields(&sidecar.breaker("u@west")["forced"], ["state", "inherited"]), json!(["open", true]));
    assert_eq!(succeeds(against(&sidecar, &["status"])).matches("is forced open").count(), 1);

    succeeds(against(&sidecar, &["reset", "u"]));
    assert!(sidecar.breakers().iter().all(|breaker| breaker["state"] == "closed"));
    succeeds(against(&sidecar, &["drill", "u", "--status", "502", "--for", "1h"]));
    assert_eq!(call_as(&sidecar, "new"), 502);
}

#[test]
fn a_hundred_parts_have_series_and_the_unhealthy_are_among_them() {
    let origin = Origin::with(|request| Reply::status(if request.target.ends_with("=last") { 500 } else { 200 }));
    let u = json!({"url": origin.url(), "split": ["query:tenant"], "trip": {"consecutive": 2}, "open_for": "1h"});
    let sidecar = launch(&json!({"upstreams": {"u": u}})).start();
    let mut conn = sidecar.conn();
    for tenant in (0..150).map(|number| number.to_string()).chain(["last".into(), "last".into()]) {
        conn.get(&format!("/u?tenant={tenant}"));
    }
    assert_eq!(sidecar.metrics().matches("\nampfuse_breaker_state{").count(), 101);
    assert_eq!(sidecar.metric("ampfuse_breaker_state", &[("breaker", "u[last]"), ("parent", "u")]), Some(1.0));
    assert!(succeeds(against(&sidecar, &["status"])).contains("u has 143 more endpoints and parts"));
}

#[test]
fn the_dashboard_names_the_broken_part_and_gives_it_a_card_of_its_own() {
    let (_origin, sidecar) = with_a_broken_part();
    let (page, broken) = (Browser::open(sidecar.admin_port), format!("u@east[{KEY}]"));
    page.await_text("#headline", &format!("{broken} is open"));
    page.await_text(".breaker h2", "u");
    page.await_text(".breaker .troubled", "1 part needs attention");
    page.await_text(".members li", &format!("{KEY} at east"));
    page.await_text(".members li .detail", "status 500");

    page.click(".members a");
    page.await_text(".breaker h2", &broken);
    page.click(".breaker [value=reset]");
    page.press(ENTER);
    sidecar.await_state(&broken, "closed");
    assert_eq!(page.console(), json!([]));
}

#[test]
fn status_tells_of_a_forced_failure_first_and_not_of_each_part_that_has_failed_once() {
    let origin = Origin::start(Reply::status(500));
    let upstreams =
        json!({"a": {"url": origin.url(), "split": ["query:n"], "trip": "off"}, "z": {"url": origin.url()}});
    let sidecar = launch(&json!({"upstreams": upstreams})).start();
    sidecar.force("z", "closed");
    let table = eventually_some("the failures are sampled", || {
        assert_eq!(["/a?n=1", "/a?n=2", "/z"].map(|target| sidecar.get(target).status), [500; 3]);
        Some(succeeds(against(&sidecar, &["status"]))).filter(|table| table.matches("100%").count() == 4)
    });
    assert!(table.lines().nth(1).unwrap().starts_with("z ") && !table.contains("] is closed"), "{table}");
}
