//! The limits on what a file may expand to.

use crate::{Expect, ampfuse, check, upstream};

fn repeated(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

fn upstreams(count: usize) -> String {
    "upstreams:\n".to_owned() + &repeated(count, |n| format!("  u{n}: {{url: 'http://a'}}\n"))
}

#[test]
fn the_number_of_upstreams_is_limited_in_every_kind_of_file() {
    let limit = "to 20001, and the limit is 20000";
    check(upstreams(20_001)).refuses(&[":1: upstreams", limit]);
    check("hosts:\n".to_owned() + &repeated(20_001, |n| format!("- host: h{n}\n"))).refuses(&[":1: hosts", limit]);
    let graph = format!(
        "{{\"subgraphs\": [{}]}}",
        repeated(20_001, |n| format!(r#",{{"name": "s{n}", "routingUrl": "http://a"}}"#)).split_off(1)
    );
    for file in ["{}", "version: 1"] {
        check(file).file("graph.json", &graph).args(&["--graph=graph.json"]).refuses(&[limit]);
    }
}

#[test]
fn endpoints_and_routes_are_limited_and_count_as_breakers() {
    let with = |endpoints: usize, routes: usize| {
        let endpoints = repeated(endpoints, |n| format!("'http://e{n}', "));
        check(format!(
            "upstreams: {{u: {{endpoints: [{endpoints}], routes: {{{}}}}}}}",
            repeated(routes, |n| format!("/r{n}: , "))
        ))
    };
    with(257, 0).refuses(&["endpoints: has 257 entries, and the limit is 256"]);
    with(1, 1001).refuses(&["routes: has 1001 entries, and the limit is 1000"]);
    with(100, 200).refuses(&["routes: brings the upstreams, endpoints and routes to 20101"]);
}

#[test]
fn what_defaults_expand_to_is_limited() {
    let defaults = format!("defaults: {{fallback: {{body: {}}}}}\n", "x".repeat(1 << 20));
    ampfuse(&["convert"]).config(&(defaults.clone() + &upstreams(10))).exits(0);
    check(defaults.clone() + &upstreams(64)).refuses(&[":2: upstreams: 64 entries inherit", "64 MiB"]);
    let routes = format!("routes: {{{}}}", repeated(64, |n| format!("/r{n}: , ")));
    check(defaults + &upstream(&routes)).refuses(&["upstreams.u.routes: 64 entries inherit"]);
}

#[test]
fn the_tree_and_its_variables_are_limited() {
    check(format!("drain: [{}]", "a,".repeat(100_001))).refuses(&["more entries than the limit, which is 100000"]);
    let file = format!("defaults: {{fallback: {{json: [{}]}}}}", "'${A}',".repeat(700));
    check(file).env("A", &"a".repeat(100_000)).refuses(&["variables add more than 64 MiB"]);
}

#[test]
fn max_buffered_is_a_size_as_people_write_one() {
    let size = |text: &str| check(format!("max_buffered: {text}"));
    assert_eq!(check("{}").json()["max_buffered"], "64MiB");
    for (text, meant) in [("1.5 gib", "1536MiB"), ("32Mi", "32MiB"), ("5MB", "5MB"), ("1048576", "1MiB"), ("0", "0B")] {
        assert_eq!(size(text).json()["max_buffered"], meant);
    }
    size("64").warns(&["only 64 bytes", "64MiB"]);
    for text in ["lots", "-1MiB", "2000GiB", "MiB"] {
        size(text).refuses(&[":1: max_buffered: expected a size such as"]);
    }
}
