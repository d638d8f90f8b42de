//! The gateway, ports of an upstream's own, and feature flags.

use ampfuse_testkit::{Conn, Origin, Reply, Request, free_port};

use crate::support::*;

#[test]
fn the_gateway_joins_paths_and_queries() {
    let origin = Origin::start(Reply::ok());
    let url = origin.url();
    let sidecar = serve(&format!(
        "upstreams:
           bare: {{url: '{url}'}}
           base: {{url: '{url}/v1'}}
           slash: {{url: '{url}/v1/'}}
           keyed: {{url: '{url}/v1?key=k'}}"
    ));
    for (asked, sent) in [
        ("/bare", "/"),
        ("/bare/", "/"),
        ("/bare?q=1", "/?q=1"),
        ("/bare/a", "/a"),
        ("/base", "/v1"),
        ("/base/", "/v1/"),
        ("/base?q=1", "/v1?q=1"),
        ("/base/a/b?q=1", "/v1/a/b?q=1"),
        ("/slash", "/v1/"),
        ("/slash/", "/v1/"),
        ("/slash/a", "/v1/a"),
        ("/keyed", "/v1?key=k"),
        ("/keyed/a", "/v1/a?key=k"),
        ("/keyed/a?q=1", "/v1/a?key=k&q=1"),
    ] {
        assert_eq!(sidecar.get(asked).status, 200, "{asked}");
        assert_eq!(origin.last().target, sent, "for {asked}");
    }
}

#[test]
fn path_and_query_go_out_byte_for_byte() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    for odd in ["/a/%2e%2E/%2f%zz", "/a/./b/../c", "/a//b;v=1/", "//a", "/a?", "/a?x[]=1&x[]=%41+b&&=?/", "/a|b/{c}"] {
        for asked in [format!("/api{odd}"), format!("{}{odd}", origin.url())] {
            assert_eq!(sidecar.get(&asked).status, 200, "{asked}");
            assert_eq!(origin.last().target, odd, "for {asked}");
        }
    }
}

#[test]
fn an_absolute_url_without_a_path_asks_for_the_root() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    for (rest, sent) in [("", "/"), ("?q=1", "/?q=1")] {
        assert_eq!(sidecar.get(&format!("{}{rest}", origin.url())).status, 200);
        assert_eq!(origin.last().target, sent);
    }
}

#[test]
fn a_name_matches_only_a_whole_segment() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    for target in ["/apis", "/ap", "/", "//api", "/x/api"] {
        assert_ours(&sidecar.get(target), 404, "destination_not_found");
    }
    assert_eq!(origin.hits(), 0);
}

#[test]
fn any_method_is_passed_on() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    for method in ["PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "GET"] {
        assert_eq!(sidecar.call(&Request::new(method, "/api/").body("data")).status, 200);
        assert_eq!((&*origin.last().method, &*origin.last().text()), (method, "data"));
    }
}

#[test]
fn credentials_in_the_url_become_basic_authentication_and_go_nowhere_else() {
    let origin = Origin::start(Reply::ok());
    let sidecar = gateway(&format!("http://al%40ice:s3cret%2Fword@{}", origin.authority()), BRITTLE);
    assert_eq!(sidecar.get("/api/").status, 200);
    let seen = origin.last();
    assert_eq!(seen.header_lines("authorization"), ["Basic YWxAaWNlOnMzY3JldC93b3Jk"]);
    assert_eq!(seen.header("host"), Some(&*origin.authority()));

    origin.stop();
    let error = sidecar.get("/api/");
    assert_eq!(error.status, 502);
    for text in [format!("{error:?}"), sidecar.breaker("api").to_string(), sidecar.metrics(), sidecar.log()] {
        assert!(!text.contains("s3cret"), "{text}");
    }
}

#[test]
fn a_port_of_its_own_takes_no_prefix_and_reaches_nothing_else() {
    let (origin, other, port) = (Origin::start(Reply::ok()), Origin::start(Reply::ok()), free_port());
    let sidecar = serve(&format!(
        "upstreams: {{api: {{url: '{}/v1', listen: '127.0.0.1:{port}'}}, other: {{url: '{}'}}}}",
        origin.url(),
        other.url()
    ));
    let mut conn = Conn::open(port);
    assert_eq!(conn.get("/other/a?q").status, 200);
    assert_eq!(origin.last().target, "/v1/other/a?q");
    assert_eq!(sidecar.get("/api/a").status, 200);
    assert_calls(&sidecar, "2 success");

    conn.get(&format!("{}/", other.url()));
    assert_ne!(Conn::open(port).connect(&other.authority()).unwrap().status, 200);
    assert_eq!(other.connections(), 0);
}

#[test]
fn upstreams_that_name_one_breaker_open_together() {
    let (bad, good) = (Origin::start(Reply::status(500)), Origin::start(Reply::ok()));
    let sidecar = serve(&format!(
        "defaults: {{{BRITTLE}}}
upstreams: {{a: {{url: '{}', breaker: both}}, b: {{url: '{good}', breaker: both}}, c: {{url: '{good}'}}}}",
        bad.url(),
        good = good.url()
    ));
    assert_eq!(["/b", "/a", "/b", "/c"].map(|target| sidecar.get(target).status), [200, 500, 503, 200]);
    assert_calls_of(&sidecar, "both", "1 success, 1 failure, 1 refused");
}

#[test]
fn a_feature_flag_picks_another_upstream_by_header_or_else_by_cookie() {
    let origin = Origin::with(|request| Reply::ok().body(request.target.clone()));
    let sidecar = serve(&format!(
        "upstreams:
           api: {{url: '{url}/stable', flags: {{beta: next, old: legacy}}}}
           next: {{url: '{url}/next'}}
           legacy: {{url: '{url}/legacy'}}",
        url = origin.url()
    ));
    for (headers, reached) in [
        (&[][..], "/stable/a"),
        (&[("X-Feature-Flag", "beta")], "/next/a"),
        (&[("X-Feature-Flag", "unknown")], "/stable/a"),
        (&[("Cookie", "session=1; feature_flag=old; theme=dark")], "/legacy/a"),
        (&[("Cookie", "session=1"), ("Cookie", "feature_flag=old")], "/legacy/a"),
        (&[("Cookie", "my_feature_flag=old")], "/stable/a"),
        (&[("Cookie", "feature_flag=old"), ("X-Feature-Flag", "beta")], "/next/a"),
    ] {
        let request = headers.iter().fold(Request::get("/api/a"), |request, (name, value)| request.header(name, value));
        assert_eq!(sidecar.call(&request).text(), reached, "{headers:?}");
    }
    assert_calls_of(&sidecar, "next", "2 success");

    sidecar.force("api", "open");
    assert_eq!(sidecar.call(&Request::get("/api/a").header("X-Feature-Flag", "beta")).status, 200);
}

#[test]
fn the_proxy_variables_of_its_own_environment_are_ignored() {
    let (origin, decoy) = (Origin::start(Reply::ok()), Origin::start(Reply::status(418)));
    let sidecar = ["HTTP_PROXY", "http_proxy", "ALL_PROXY"]
        .iter()
        .fold(launch(&gateway_file(&origin.url(), "")), |launch, name| launch.env(name, &decoy.url()))
        .start();
    assert_eq!((sidecar.get("/api/").status, decoy.connections()), (200, 0));
}

#[test]
fn an_unescaped_character_goes_out_as_it_came_or_gets_400() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    for tolerated in ["/zoë?q=é", "/a^b?c^d|e", "/?a=`b`"] {
        assert_eq!(sidecar.get(&format!("/api{tolerated}")).status, 200);
        assert_eq!(origin.last().target, tolerated);
    }
    for invalid in [r#"/?filter={"a":[1]}"#, "/a`b", "/?age>1<9"] {
        let message = assert_ours(&sidecar.get(&format!("/api{invalid}")), 400, "http_request_error");
        assert!(message.contains(r#"write %22 for ""#), "{message}");
    }
    assert_eq!(origin.hits(), 3);
}
