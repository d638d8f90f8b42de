//! Which header fields are passed on, changed and added.

use ampfuse_testkit::{Reply, Request};

use crate::support::*;

const HOP_BY_HOP: [(&str, &str); 9] = [
    ("Connection", "keep-alive , X-First"),
    ("Connection", "x-SECOND"),
    ("X-First", "1"),
    ("X-Second", "2"),
    ("Keep-Alive", "timeout=5"),
    ("Proxy-Connection", "keep-alive"),
    ("Proxy-Authorization", "Basic dTpw"),
    ("Proxy-Authenticate", "Basic"),
    ("Upgrade", "h2c"),
];

#[test]
fn hop_by_hop_fields_are_stripped_both_ways() {
    let reply = HOP_BY_HOP.iter().fold(Reply::ok(), |reply, (name, value)| reply.header(name, value));
    let (origin, sidecar) = guarded(reply, "");
    for target in ["/api/".into(), origin.url()] {
        let request =
            HOP_BY_HOP.iter().fold(Request::get(&target), |request, (name, value)| request.header(name, value));
        for message in [sidecar.call(&request), origin.last()] {
            let left: Vec<_> = HOP_BY_HOP.iter().filter(|(name, _)| message.header(name).is_some()).collect();
            assert!(left.is_empty(), "{left:?} in {message:?}");
        }
    }
}

#[test]
fn an_offer_to_upgrade_to_h2c_is_not_passed_on() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let offer = Request::get("/api/").header("Connection", "Upgrade, HTTP2-Settings").header("Upgrade", "h2c");
    assert_eq!(sidecar.call(&offer.header("HTTP2-Settings", "AAMAAABk")).status, 200);
    assert_eq!(
        ["connection", "upgrade", "http2-settings"].map(|name| origin.last().header(name).is_some()),
        [false; 3]
    );
}

#[test]
fn naming_host_or_the_length_in_connection_does_not_break_the_request() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    assert_eq!(sidecar.call(&Request::post("/api/", "data").header("Connection", "Host, Content-Length")).status, 200);
    assert_eq!((origin.last().header("host"), &*origin.last().text()), (Some(&*origin.authority()), "data"));
}

#[test]
fn repeated_fields_stay_apart_and_in_order() {
    let cookies = ["b=2; Expires=Wed, 21 Oct 2026 07:28:00 GMT", "a=1", "c=3"];
    let reply =
        cookies.iter().fold(Reply::ok().header("Keep-Alive", "1"), |reply, line| reply.header("Set-Cookie", line));
    let (origin, sidecar) = guarded(reply, "");
    let answer = sidecar.call(&Request::get("/api/").header("X-Tag", "2").header("X-Tag", "1"));
    assert_eq!(answer.header_lines("set-cookie"), cookies.map(|cookie| format!("{cookie}; Path=/api")));
    assert_eq!(origin.last().header_lines("x-tag"), ["2", "1"]);
}

#[test]
fn end_to_end_fields_pass_unchanged() {
    let reply = Reply::ok().header("Date", "Mon, 01 Jan 2024 00:00:00 GMT").header("Content-Encoding", "br");
    let (origin, sidecar) = guarded(reply, "");
    let fields = [("Authorization", "Bearer t"), ("Cookie", "a=1"), ("X-Empty", ""), ("X-Name", "Zoë")];
    let answer = sidecar.call(&fields.iter().fold(Request::get("/api/"), |all, (name, value)| all.header(name, value)));
    let seen = origin.last();
    assert_eq!(fields.map(|(name, _)| seen.header(name)), fields.map(|(_, value)| Some(value)));
    assert_eq!(seen.headers.len(), fields.len() + 2, "only Host and CDN-Loop are added: {seen:?}");
    assert_eq!(answer.header_lines("date"), ["Mon, 01 Jan 2024 00:00:00 GMT"]);
    assert_eq!((answer.header("content-encoding"), &*answer.text()), (Some("br"), "ok"));
}

#[test]
fn host_comes_from_the_target() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    for target in ["/api/".into(), origin.url()] {
        assert_eq!(sidecar.call(&Request::get(&target).header("Host", "other.localhost")).status, 200);
        assert_eq!(origin.last().header_lines("host"), [origin.authority()]);
    }
}

#[test]
fn a_forward_proxy_adds_via_after_those_already_there_and_a_gateway_adds_none() {
    let (origin, sidecar) = guarded(Reply::ok().header("Via", "1.1 cdn"), "");
    for (target, added) in [(origin.url() + "/", ", 1.1 ampfuse"), ("/api/".into(), "")] {
        let answer = sidecar.call(&Request::get(&target).header("Via", "1.0 inner"));
        assert_eq!(origin.last().header_lines("via").join(", "), format!("1.0 inner{added}"));
        assert_eq!(answer.header_lines("via").join(", "), format!("1.1 cdn{added}"));
    }
}

#[test]
fn expect_reaches_the_upstream_since_a_signature_may_cover_it() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    assert_eq!(sidecar.call(&Request::post("/api/", "body").header("Expect", "100-continue")).status, 200);
    assert_eq!((origin.last().header("expect"), &*origin.last().text()), (Some("100-continue"), "body"));
}

#[test]
fn an_upstreams_proxy_status_is_kept() {
    let (_origin, sidecar) = guarded(Reply::status(502).header("Proxy-Status", "edge; error=dns_error"), "");
    assert_eq!(sidecar.get("/api/").header_lines("proxy-status"), ["edge; error=dns_error"]);
}

#[test]
fn the_identity_coding_is_no_coding() {
    let head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: identity\r\n";
    let (origin, sidecar) = guarded(Reply::raw(format!("{head}\r\nwhole")).then_close(), "");
    assert_eq!(sidecar.get("/api/").text(), "whole");
    origin.set(Reply::raw(format!("{head}Content-Length: 5\r\n\r\nsized")).then_close());
    assert_eq!(sidecar.get("/api/").text(), "sized");
    assert_calls(&sidecar, "2 success");
}

#[test]
fn a_head_with_many_fields_passes_both_ways() {
    let names: Vec<_> = (0..150).map(|index| format!("X-{index}")).collect();
    let (origin, sidecar) = guarded(names.iter().fold(Reply::ok(), |reply, name| reply.header(name, "1")), "");
    let answer = sidecar.call(&names.iter().fold(Request::get("/api/"), |request, name| request.header(name, "1")));
    assert_eq!(answer.header("x-149"), Some("1"), "{answer:?}");
    assert_eq!(origin.last().header("x-149"), Some("1"));
}

#[test]
fn a_head_with_many_fields_is_served_in_mid_connection_up_to_the_limit() {
    let (origin, sidecar) = guarded(Reply::ok(), "");
    let with = |count| (0..count).fold(Request::post("/api/", "body"), |all, n| all.header(&format!("X-{n}"), "1"));
    let mut conn = sidecar.conn();
    assert_eq!([1, 200, 1].map(|count| conn.call(&with(count)).status), [200; 3]);
    assert!(origin.requests().iter().all(|request| request.text() == "body"));
    assert!(assert_ours(&conn.call(&with(300)), 431, "http_request_error").contains("256 fields"));
}

#[test]
fn an_answer_with_a_field_that_is_not_valid_is_passed_on_without_it() {
    let answer = "HTTP/1.1 200 OK\r\nX(odd): 1\r\nX-Bell: \x07\r\nX-Good: 1\r\nContent-Length: 2\r\n\r\nok";
    let (_origin, sidecar) = guarded(Reply::raw(answer), "");
    let answer = sidecar.get("/api/");
    assert_eq!((answer.text(), answer.header("x-good"), answer.header("x-bell")), ("ok".into(), Some("1"), None));
    assert_calls(&sidecar, "1 success");
}
