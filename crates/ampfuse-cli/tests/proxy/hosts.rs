//! The forward proxy: which breaker a host meets, hosts that nobody listed, and loops.

use std::net::Ipv6Addr;

use ampfuse_testkit::{Conn, Origin, Reply, Server, Sidecar, free_port};

use crate::support::*;

fn names(sidecar: &Sidecar) -> Vec<String> {
    sidecar.breakers().iter().map(|breaker| breaker["name"].as_str().unwrap().into()).collect()
}

#[test]
fn the_most_specific_entry_wins_however_the_host_is_spelt() {
    // Each upstream is held open and names itself in its fallback, so that nothing is dialled.
    let entries = [
        ("exact", "Shop.localhost."),
        ("exact_port", "shop.localhost:8080"),
        ("exact_deep", "a.eu.shop.localhost"),
        ("wild", "*.shop.localhost"),
        ("wild_port", "*.shop.localhost:8080"),
        ("longer", "*.eu.shop.localhost"),
        ("default_port", "web.localhost:80"),
        ("six", "[::1]:8080"),
    ];
    let file = entries.map(|(name, host)| format!("  {name}: {{hosts: ['{host}'], fallback: {{body: {name}}}}}\n"));
    let sidecar = serve(&format!("unlisted: deny\nupstreams:\n{}", file.concat()));
    entries.iter().for_each(|(name, _)| sidecar.force(name, "open"));

    for (host, name) in [
        ("shop.localhost", "exact"),
        ("SHOP.LocalHost.:9", "exact"),
        ("shop.localhost.:8080", "exact_port"),
        ("www.shop.localhost", "wild"),
        ("a.b.shop.localhost", "wild"),
        ("eu.shop.localhost", "wild"),
        ("www.shop.localhost:8080", "wild_port"),
        ("b.eu.shop.localhost:8080", "longer"),
        ("a.eu.shop.localhost:8080", "exact_deep"),
        ("web.localhost", "default_port"),
        ("web.localhost:80", "default_port"),
        ("[::1]:8080", "six"),
        ("[0:0:0:0:0:0:0:1]:8080", "six"),
    ] {
        assert_eq!(sidecar.get(&format!("http://{host}/")).text(), name, "for {host}");
    }
    for host in ["myshop.localhost", "web.localhost:81", "www.web.localhost"] {
        assert_ours(&sidecar.get(&format!("http://{host}/")), 403, "http_request_denied");
    }
}

#[test]
fn a_wildcard_does_not_cover_the_bare_name() {
    let sidecar = serve("unlisted: deny\nupstreams: {api: {hosts: ['*.shop.localhost']}}");
    sidecar.force("api", "open");
    assert_eq!(sidecar.conn().connect("shop.localhost:443").unwrap().status, 403);
    assert_refused(&sidecar.conn().connect("WWW.shop.localhost.:443").unwrap());
}

#[test]
fn every_spelling_of_an_unlisted_host_shares_one_breaker_and_connects() {
    let (origin, sidecar) = (Origin::start(Reply::ok()), serve("{}"));
    let port = origin.port();
    for host in ["localhost", "LOCALHOST", "LocalHost."] {
        assert_eq!(sidecar.get(&format!("http://{host}:{port}/")).status, 200, "{host}");
    }
    assert_eq!(tunnel(&sidecar, &format!("Localhost.:{port}")).get("/").status, 200);
    assert_eq!(names(&sidecar), [format!("localhost:{port}")]);
    assert_calls_of(&sidecar, &format!("localhost:{port}"), "4 success");
}

#[test]
fn an_ipv6_literal_connects() {
    let server = Server::start_at((Ipv6Addr::LOCALHOST, free_port()).into(), |mut conn| {
        let request = conn.request()?;
        Reply::ok().body(request.header("host").unwrap()).perform(&request, conn).map(drop)
    });
    let sidecar = gateway(&server.url(), "");
    for target in ["/api/".into(), server.url()] {
        assert_eq!(sidecar.get(&target).text(), server.authority());
    }
    assert_eq!(tunnel(&sidecar, &server.authority()).get("/").status, 200);
    assert_calls_of(&sidecar, &server.authority(), "2 success");
}

#[test]
fn unlisted_hosts_each_get_a_breaker_under_the_defaults() {
    let (bad, good) = (Origin::start(Reply::status(500)), Origin::start(Reply::ok()));
    let sidecar = serve(&format!("defaults: {{{BRITTLE}}}"));
    assert_eq!([&bad, &bad, &good].map(|origin| sidecar.get(&origin.url()).status), [500, 503, 200]);
    assert_eq!(sidecar.state(&bad.authority()), "open");
}

#[test]
fn forwarding_applies_no_breaker_and_no_timeout() {
    let origin = Origin::start(Reply::status(500));
    let sidecar = serve(&format!("unlisted: forward\ndefaults: {{{BRITTLE}, timeout: 50ms}}"));
    origin.queue([Reply::ok().after(std::time::Duration::from_millis(300))]);
    assert_eq!([(); 3].map(|()| sidecar.get(&origin.url()).status), [200, 500, 500]);
    assert_eq!(tunnel(&sidecar, &origin.authority()).get("/").status, 500);
    assert_ours(&sidecar.get(&dead_url()), 502, "connection_refused");
    assert_eq!(names(&sidecar), [""; 0]);
}

#[test]
fn a_denied_host_is_never_dialled() {
    let (origin, sidecar) = (Origin::start(Reply::ok()), serve("unlisted: deny"));
    assert_ours(&sidecar.get(&origin.url()), 403, "http_request_denied");
    assert_ours(&sidecar.conn().connect(&origin.authority()).unwrap(), 403, "http_request_denied");
    assert_eq!(origin.connections(), 0);
}

#[test]
fn its_own_listeners_are_denied_under_any_name() {
    let metrics = free_port();
    for unlisted in ["guard", "forward"] {
        let sidecar = serve(&format!("unlisted: {unlisted}\nmetrics: {{listen: '127.0.0.1:{metrics}'}}"));
        for port in [sidecar.port, sidecar.admin_port, metrics] {
            for host in ["127.0.0.1", "LOCALHOST.", "127.1", "2130706433", "0.0.0.0", "[::ffff:127.0.0.1]"] {
                assert_ours(&sidecar.get(&format!("http://{host}:{port}/healthz")), 403, "http_request_denied");
                assert_ours(&sidecar.conn().connect(&format!("{host}:{port}")).unwrap(), 403, "http_request_denied");
            }
        }
    }
}

#[test]
fn the_gateway_and_own_ports_are_served_through_the_forward_proxy_and_nothing_else_of_ours_is() {
    let (origin, own) = (Origin::with(|request| Reply::ok().body(request.target.clone())), free_port());
    let file = gateway_file(&format!("{}/v1", origin.url()), &format!("listen: '127.0.0.1:{own}'"));
    let sidecar = serve(&format!("unlisted: deny\n{file}"));
    for host in ["127.0.0.1", "localhost", "api.localhost"] {
        for (port, path) in [(sidecar.port, "/api/a?q"), (own, "/a?q")] {
            assert_eq!(sidecar.get(&format!("http://{host}:{port}{path}")).text(), "/v1/a?q");
            assert_eq!(tunnel(&sidecar, &format!("{host}:{port}")).get(path).text(), "/v1/a?q");
        }
    }
    assert_calls(&sidecar, "12 success");

    let [main, admin] = [sidecar.port, sidecar.admin_port].map(|port| format!("127.0.0.1:{port}"));
    for url in
        [format!("http://{main}/healthz"), format!("http://{admin}/api/breakers"), format!("https://{main}/api/")]
    {
        assert_ours(&sidecar.get(&url), 403, "http_request_denied");
    }
    assert_ours(&sidecar.conn().connect(&admin).unwrap(), 403, "http_request_denied");
    assert_ours(&tunnel(&sidecar, &main).get(&format!("http://{admin}/healthz")), 404, "destination_not_found");
    assert_ours(&tunnel(&sidecar, &main).connect(&main).unwrap(), 400, "http_request_error");
}

#[test]
fn a_url_that_leads_back_to_the_sidecar_is_denied_and_blames_nobody() {
    let (port, admin) = (free_port(), free_port());
    let file = gateway_file(&format!("http://localhost:{port}/api"), BRITTLE);
    let file = format!("listen: 127.0.0.1:{port}\nadmin: 127.0.0.1:{admin}\n{file}");
    let sidecar = launch(&file).expecting_ports(port, admin).start();
    for _ in 0..2 {
        assert_ours(&Conn::open(port).get("/api/"), 403, "http_request_denied");
    }
    assert_eq!(sidecar.calls("api", "failure"), 0);
}
