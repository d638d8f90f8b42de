//! Routes and `split`.

use std::time::Duration;

use ampfuse_testkit::{Origin, Reply, Request, free_port};
use serde_json::json;

use crate::{config, failing, failover, launch, names, start, statuses};

#[test]
fn a_route_has_its_own_breaker_and_timeout() {
    let origin = Origin::with(|request| match &*request.target {
        "/slow" | "/slower" => Reply::ok().after(Duration::from_millis(600)),
        "/users" => Reply::ok(),
        _ => Reply::status(500),
    });
    let routes = json!({"/reports/*": {}, "/slow": {"timeout": "1m"}, "/slower": {"timeout": "100ms"}});
    let sidecar = start(json!({"url": origin.url(), "timeout": "500ms", "routes": routes}));
    assert_eq!(statuses(&sidecar, 4, &Request::get("/u/reports/7/pdf")), [500, 500, 500, 503]);
    assert_eq!(["/u/users", "/u/slow", "/u/slower"].map(|path| sidecar.get(path).status), [200, 200, 504]);
    assert_eq!([sidecar.state("u[/reports/*]"), sidecar.state("u")], ["open", "closed"]);
}

#[test]
fn a_broken_model_fails_over_and_the_others_stay() {
    let (east, west) = (failing(|request| request.json()["model"] == "large"), Origin::start(Reply::status(201)));
    let sidecar = start(json!({"endpoints": failover(&east, &west), "split": ["json:model"]}));
    let ask = |model| Request::post("/u", "").json(&json!({"messages": [{"model": "no"}], "model": model}));
    assert_eq!(statuses(&sidecar, 4, &ask("large")), [500, 500, 500, 201]);
    assert_eq!((sidecar.call(&ask("small")).status, &*sidecar.state("u@east")), (200, "closed"));
}

#[test]
fn a_body_that_is_no_json_or_too_large_is_forwarded_whole_with_no_key() {
    let origin = Origin::start(Reply::ok());
    let sidecar = start(json!({"url": origin.url(), "split": ["json:model"]}));
    let large = json!({"model": "large", "text": "x".repeat(2 << 20)}).to_string();
    for body in [b"model=large".to_vec(), vec![0xff; 100], b"[".repeat(100_000), Vec::new(), large.into_bytes()] {
        assert_eq!(sidecar.call(&Request::post("/u", body.clone())).status, 200);
        assert!(origin.last().body == body);
    }
    assert_eq!(names(&sidecar), ["u"]);
}

#[test]
fn a_graphql_operation_is_a_key() {
    let origin = failing(|request| request.text().contains("Reviews"));
    let sidecar = start(json!({"url": origin.url(), "split": ["graphql"]}));
    let query = |name| Request::post("/u", "").json(&json!({"query": format!("query {name} {{ id }}")}));
    assert_eq!(statuses(&sidecar, 4, &query("Reviews")), [500, 500, 500, 503]);
    assert_eq!(sidecar.call(&query("Products")).status, 200);
    assert_eq!(names(&sidecar), ["u", "u[Products]", "u[Reviews]"]);
}

#[test]
fn an_outage_among_many_keys_opens_the_whole_and_so_does_a_failure_to_connect_for_one() {
    let origin = Origin::start(Reply::status(500));
    let sidecar = start(json!({"url": origin.url(), "split": ["query:tenant"]}));
    (0..50).for_each(|tenant| _ = sidecar.get(&format!("/u?tenant={tenant}")));
    assert_eq!((origin.hits(), &*sidecar.state("u")), (7, "open"));

    let sidecar = start(json!({"url": format!("http://127.0.0.1:{}", free_port()), "split": ["method"]}));
    assert_eq!(statuses(&sidecar, 4, &Request::get("/u")), [502, 502, 502, 503]);
    assert_eq!([sidecar.state("u"), sidecar.state("u[GET]")], ["open", "closed"]);
}

#[test]
fn keys_are_bounded_and_credentials_are_never_shown() {
    let origin = failing(|request| request.header("authorization") == Some("Bearer hush0"));
    let sidecar = start(json!({"url": origin.url(), "split": ["header:Authorization"]}));
    let (mut conn, of_caller) =
        (sidecar.conn(), |n| Request::get("/u").header("Authorization", &format!("Bearer hush{n}")));
    assert_eq!(statuses(&sidecar, 3, &of_caller(0)), [500; 3]);
    assert!((1..1200).all(|caller| conn.call(&of_caller(caller)).status == 200));
    assert_eq!(sidecar.call(&of_caller(0)).status, 503);
    assert!((900..=1001).contains(&sidecar.breakers().len()));
    assert!(!format!("{:?}{}{}", sidecar.breakers(), sidecar.metrics(), sidecar.log()).contains("hush"));
}

#[test]
fn a_key_stays_text_and_can_be_forced_by_its_name() {
    let origin = Origin::start(Reply::ok());
    let sidecar = start(json!({"url": origin.url(), "split": ["query:t"]}));
    let (target, name) = ("/u?t=%3Cb%3E%22a%5D%40%2F%0A%FF", "u[<b>\"a]@/\u{fffd}\u{fffd}]");
    assert_eq!((sidecar.get(target).status, names(&sidecar)), (200, vec!["u".into(), name.into()]));
    sidecar.force(name, "open");
    assert_eq!([sidecar.get(target).status, sidecar.get("/u?t=other").status], [503, 200]);
}

#[test]
fn split_in_defaults_divides_an_unlisted_host() {
    let (origin, mut file) = (failing(|request| request.target == "/bad"), config(json!({"url": "http://u.test"})));
    file["defaults"]["split"] = json!(["path"]);
    let sidecar = launch(&file).start();
    assert_eq!(statuses(&sidecar, 4, &Request::get(&format!("{}/bad", origin.url()))), [500, 500, 500, 503]);
    assert_eq!(sidecar.get(&format!("{}/good", origin.url())).status, 200);
    assert_eq!(sidecar.state(&format!("{}[/bad]", origin.authority())), "open");
}
