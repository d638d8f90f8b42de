//! Several endpoints behind one upstream.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::mpsc;

use ampfuse_testkit::{Launch, Origin, Pki, Reply, Request, Server, eventually, free_port};
use serde_json::{Value, json};

use crate::{config, failover, launch, names, start, statuses};

#[test]
fn replicas_share_the_calls_and_a_bad_one_gets_few() {
    let origins = [500, 200, 200].map(|status| Origin::start(Reply::status(status)));
    let sidecar = start(json!({"endpoints": origins.each_ref().map(|origin| origin.url()), "trip": "off"}));
    statuses(&sidecar, 200, &Request::get("/u"));
    let hits = origins.each_ref().map(Origin::hits);
    assert!(hits[0] <= 10 && hits[1] >= 50 && hits[2] >= 50, "{hits:?}");
    assert_eq!(sidecar.calls(&format!("u@{}", origins[0].authority()), "failure"), hits[0] as u64);
    eventually("the upstream counts them all", || sidecar.calls("u", "failure") + sidecar.calls("u", "success") == 200);
}

#[test]
fn an_avoided_replica_is_named_in_the_log_once_and_by_status() {
    let (bad, good) = (Origin::start(Reply::status(500)), Origin::start(Reply::ok()));
    let endpoints = json!([{"name": "bad", "url": bad.url()}, {"name": "good", "url": good.url()}]);
    let sidecar = start(json!({"endpoints": endpoints, "trip": "off"}));
    statuses(&sidecar, 200, &Request::get("/u"));
    let why = "is failing, so other endpoints get most calls.";
    sidecar.await_log(&format!("Endpoint \"u@bad\" {why}"));
    assert_eq!(sidecar.log().matches(why).count(), 1);
    for arguments in [&["status"][..], &["status", "u@bad"]] {
        let text = Launch::new(env!("CARGO_BIN_EXE_ampfuse")).args(arguments).against(&sidecar).finish().stdout;
        assert!(text.contains("u@bad is closed but avoided") && text.contains(why), "{text}");
    }
}

#[test]
fn a_post_moves_on_whole_if_none_of_it_was_sent_and_stays_if_any_was() {
    let (reset, healthy) = (Origin::start(Reply::reset()), Origin::start(Reply::ok()));
    let urls = [format!("http://127.0.0.1:{}", free_port()), reset.url(), healthy.url()];
    let endpoints: Vec<_> = urls.iter().zip(0..).map(|(url, rank)| json!({"url": url, "priority": rank})).collect();
    let (sidecar, body) = (start(json!({"endpoints": endpoints})), vec![b'x'; 3 << 20]);
    assert_eq!(statuses(&sidecar, 4, &Request::post("/u", "order")), [502, 502, 502, 200]);
    assert_eq!((reset.hits(), healthy.hits()), (3, 1));

    let sidecar = start(json!({"endpoints": [endpoints[0], endpoints[2]]}));
    assert_eq!(sidecar.call(&Request::post("/u", body.clone())).status, 200);
    assert!(healthy.last().body == body);
    assert_eq!(sidecar.metric("ampfuse_retries_total", &[("breaker", "u")]), Some(0.0));
}

#[test]
fn a_retry_goes_to_another_endpoint_whatever_wait_the_first_asked_for() {
    let (east, west) = (Origin::start(Reply::status(429).header("Retry-After", "3600")), Origin::start(Reply::ok()));
    let sidecar =
        start(json!({"endpoints": failover(&east, &west), "retry": {"intervals": ["1h"], "statuses": [429]}}));
    assert_eq!((sidecar.get("/u").status, east.hits(), west.hits()), (200, 1, 1));
}

#[test]
fn each_endpoint_gets_its_own_key_and_no_other() {
    let origins = [529, 529, 200].map(|status| Origin::start(Reply::status(status)));
    let endpoints = json!([
        {"url": origins[0].url(), "headers": {"X-Api-Key": "${EAST}"}},
        {"url": origins[1].url() + "/v2", "headers": {"Authorization": "Bearer hush2"}, "priority": 1},
        {"url": origins[2].url(), "priority": 2},
    ]);
    let upstream = json!({"endpoints": endpoints, "headers": {"X-Team": "shop"}, "retry": {"methods": ["POST"]}});
    let sidecar = launch(&config(upstream)).env("EAST", "hush1").start();
    let request = Request::post("/u/chat?key=mine&n=1", "hello").header("X-Api-Key", "mine").header("X-Team", "other");
    assert_eq!(sidecar.call(&request).status, 200);

    let seen = origins.each_ref().map(|origin| {
        let request = origin.last();
        let headers = ["x-api-key", "authorization", "x-team"].map(|name| request.header_lines(name).join("+"));
        format!("{} {} {}", request.target, headers.join(","), request.text())
    });
    let expected =
        ["/chat?n=1 hush1,,shop hello", "/v2/chat?n=1 ,Bearer hush2,shop hello", "/chat?key=mine&n=1 mine,,shop hello"];
    assert_eq!(seen, expected);
    assert!(!format!("{:?}{}{}", sidecar.breakers(), sidecar.metrics(), sidecar.log()).contains("hush"));
}

#[test]
fn an_endpoint_trusts_only_its_own_ca() {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving(), Reply::ok());
    let endpoints = json!([
        {"name": "stranger", "url": origin.https_url()},
        {"name": "trusted", "url": origin.https_url(), "tls": {"ca": pki.ca}, "priority": 1},
    ]);
    let sidecar = start(json!({"endpoints": endpoints}));
    assert_eq!((sidecar.get("/u").status, sidecar.calls("u@stranger", "failure")), (200, 1));
}

#[test]
fn the_upstreams_name_forces_and_resets_them_all() {
    let (east, west) = (Origin::start(Reply::status(500)), Origin::start(Reply::status(500)));
    let (sidecar, get) = (start(json!({"endpoints": failover(&east, &west)})), Request::get("/u"));
    assert_eq!(statuses(&sidecar, 7, &get), [500, 500, 500, 500, 500, 500, 503]);
    assert_eq!(sidecar.state("u"), "open");
    sidecar.force("u", "closed");
    assert_eq!(sidecar.get("/u").status, 500);
    sidecar.reset("u");
    assert_eq!([sidecar.state("u@east"), sidecar.state("u@west")], ["closed"; 2]);
    sidecar.force("u", "open");
    assert_eq!((sidecar.get("/u").status, &*sidecar.state("u@west")), (503, "open"));
}

#[test]
fn a_reload_keeps_the_state_of_the_endpoints_and_parts_that_remain() {
    let (east, west) = (Origin::start(Reply::status(500)), Origin::start(Reply::ok()));
    let mut upstream = json!({"endpoints": failover(&east, &west), "split": ["method"]});
    let sidecar = start(upstream.clone());
    assert_eq!(statuses(&sidecar, 4, &Request::get("/u")), [500, 500, 500, 200]);

    upstream["endpoints"][1]["name"] = "north".into();
    sidecar.rewrite(&config(upstream).to_string());
    eventually("west is replaced", || names(&sidecar) == ["u", "u@east", "u@east[GET]", "u@north"]);
    assert_eq!((sidecar.get("/u").status, east.hits()), (200, 3));

    sidecar.rewrite(&config(json!({"url": west.url()})).to_string());
    eventually("only the upstream is left", || names(&sidecar) == ["u"]);
    assert_eq!((sidecar.get("/u").status, sidecar.calls("u", "failure")), (200, 3));
}

#[test]
fn each_address_has_a_breaker_and_the_same_host() {
    let (first, (sender, hosts)) = (Origin::start(Reply::status(500)), mpsc::channel());
    let _second = Server::start_at(SocketAddr::new(Ipv6Addr::LOCALHOST.into(), first.port()), move |mut conn| {
        let request = conn.request()?;
        _ = sender.send(request.header("host").map(str::to_owned));
        Reply::ok().header("Connection", "close").perform(&request, conn).map(drop)
    });
    let authority = format!("localhost:{}", first.port());
    let sidecar = start(json!({"endpoints": [{"url": format!("http://{authority}"), "each_address": true}]}));
    assert_eq!(statuses(&sidecar, 20, &Request::get("/u")).iter().filter(|&&status| status == 200).count(), 17);
    let states = ["127.0.0.1", "[::1]"].map(|address| sidecar.state(&format!("u@{address}:{}", first.port())));
    assert_eq!(states, ["open", "closed"]);
    assert_eq!([first.last().header("host"), hosts.recv().unwrap().as_deref()], [Some(&*authority); 2]);
}

#[test]
fn the_access_log_names_the_endpoint_and_the_part() {
    let (east, west) = (Origin::start(Reply::status(500)), Origin::start(Reply::ok()));
    let file = config(json!({"endpoints": failover(&east, &west), "split": ["path"], "retry": {"retries": 1}}));
    let sidecar = launch(&file).args(&["--access-log", "calls.log"]).start();
    assert_eq!(sidecar.get("/u/orders/17").status, 200);
    let lines = || std::fs::read_to_string(sidecar.path("calls.log")).unwrap();
    eventually("both attempts are logged", || lines().matches('\n').count() == 2);
    let place = |line| serde_json::from_str::<Value>(line).map(|it| json!([it["endpoint"], it["part"]])).unwrap();
    assert_eq!(lines().lines().map(place).collect::<Value>(), json!([["east", "/orders/*"], ["west", "/orders/*"]]));
}

#[test]
fn a_key_or_a_login_in_an_endpoints_url_replaces_the_callers() {
    let origin = Origin::start(Reply::ok());
    for (url, target, login) in [
        (origin.url() + "/?key=own", "/a?key=own&n=1", None),
        (format!("http://me:own@{}", origin.authority()), "/a?n=1", Some("Basic bWU6b3du")),
    ] {
        start(json!({"endpoints": [url]})).call(&Request::get("/u/a?key=mine&n=1").header("Authorization", "mine"));
        let seen = origin.last();
        assert_eq!((&*seen.target, seen.header("authorization")), (target, login));
    }
}

#[test]
fn a_route_that_is_named_without_its_endpoint_gets_the_names_that_exist() {
    let origin = Origin::start(Reply::ok());
    let sidecar = start(json!({"endpoints": failover(&origin, &origin), "routes": {"/r": {}}}));
    let output = Launch::new(env!("CARGO_BIN_EXE_ampfuse")).args(&["reset", "u[/r]"]).against(&sidecar).finish().stderr;
    assert!(output.contains("u@east[/r], u@west[/r]"), "{output}");
}
