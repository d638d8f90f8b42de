//! What is said of a bad native file.

use crate::{Expect, check, upstream};

#[test]
fn a_misspelt_key_gets_its_file_line_and_the_nearest_valid_key() {
    let file = "upstream: {}\nupstreams:\n  u:\n    Timeout: 1s\n    trip:\n      rate:\n        minCalls: 3\n";
    check(file).refuses(&[
        "ampfuse.yaml:1: upstream: unknown key; did you mean upstreams?",
        "ampfuse.yaml:4: upstreams.u.Timeout: unknown key; did you mean timeout?",
        "ampfuse.yaml:7: upstreams.u.trip.rate.minCalls: unknown key; did you mean min_calls?",
    ]);
    check("defaults: {url: 'http://a'}").refuses(&["defaults.url: unknown key; the keys here are trip, open_for"]);
}

#[test]
fn all_bad_values_are_reported_together_and_each_once() {
    let file = "\
drain: 10
defaults: {concurrency: 0}
upstreams:
  a:
    trip: {consecutive: -1, rate: {percent: 101}, slow: {longer_than: soon}}
    failure_status: [500, 600]
  b:
    retry: {intervals: [1s, 2], budget: 101}
    timeout: {min: 1s}
";
    check(file).refuses(&[
        "9 problems",
        ":1: drain: expected a duration",
        ":2: defaults.concurrency: must be at least 1",
        ":5: upstreams.a.trip.consecutive: expected a whole number",
        ":5: upstreams.a.trip.rate.percent: must be from 0.01 to 100",
        ":5: upstreams.a.trip.slow.longer_than: expected a duration",
        ":6: upstreams.a.failure_status[1]: expected a status",
        ":8: upstreams.b.retry.intervals[1]: expected a duration",
        ":8: upstreams.b.retry.budget: must be a percentage",
        ":9: upstreams.b.timeout.max: is required",
    ]);
}

#[test]
fn keys_that_exclude_each_other_are_errors() {
    for (keys, message) in [
        ("half_open: {per_wait: 1, probes: 1}", "per_wait: cannot be combined"),
        ("trip: {rate: {last_calls: 5, window: 1s}}", "last_calls cannot be combined"),
        ("retry: {intervals: [1s], retries: 1}", "intervals cannot be combined"),
        ("fallback: {json: {}, body: text}", "json or body, not both"),
        ("fallback: {upstream: u, status: 200}", "upstream cannot be combined"),
        ("fallback: {status: 204, body: text}", "204 cannot have a body"),
        ("fallback: {headers: {Content-Length: 3}}", "sets this header itself"),
        ("fallback: {headers: {X-A: \"a\\r\\nb: c\"}}", "control characters"),
    ] {
        check(upstream(keys)).refuses(&[message]);
    }
}

#[test]
fn upstreams_are_checked_against_each_other() {
    let two = |a: &str, b: &str| check(format!("upstreams:\n  a: {{{a}}}\n  b: {{{b}}}\n"));
    two("breaker: one", "breaker: one, ramp: 1s").refuses(&[":3: upstreams.b.breaker", "\"one\"", "differ in ramp"]);
    two("breaker: one", "breaker: one, split: [path]").refuses(&["differ in split"]);
    two("breaker: one, routes: {/a: }", "breaker: one").refuses(&["endpoints or routes needs its own"]);
    two("endpoints: ['http://a'], hosts: [a]", "").refuses(&[":2: upstreams.a.hosts", "another upstream"]);
    two("hosts: [A.example.]", "hosts: [a.example]").refuses(&[":3: upstreams.b.hosts[0]", "already in the hosts"]);
    two("fallback: {upstream: c}", "").refuses(&["a.fallback.upstream", "no upstream named \"c\""]);
    two("fallback: {upstream: a}", "").refuses(&["cannot be its own fallback"]);
    two("flags: {beta: b}", "hosts: [b.example]").refuses(&["a.flags.beta", "has no url"]);
    two("listen: 'localhost:1001'", "").refuses(&["a.listen", "needs a url"]);
    two("breaker: one, timeout: 60s", "breaker: one, mode: enforce").exits(0);
}

#[test]
fn two_listeners_cannot_have_one_address() {
    check(upstream("listen: '0.0.0.0:3129'")).refuses(&[":2: upstreams.u.listen", "clashes with listen"]);
    check("listen: localhost:9129").refuses(&[":1: listen", "clashes with admin"]);
    check("listen: 127.0.0.1:0\nadmin: 127.0.0.1:0").exits(0);
    check("listen: 127.0.0.2:9129").exits(0);
}

#[test]
fn the_fleet_is_checked_without_connecting() {
    let fleet = |keys: &str| check(format!("fleet: {{{keys}}}"));
    fleet("sync: 1s").refuses(&["fleet.name: is required", "fleet.redis: is required"]);
    fleet("name: a, redis: 'http://r.example'").refuses(&["fleet.redis", "redis://"]);
    fleet("name: a, redis: 'redis://r.example', sync: 2h").refuses(&[":1: fleet.sync", "1ms to 1h"]);
    fleet("name: 'a}', redis: 'redis://r.example'").refuses(&["fleet.name"]);
    fleet("name: a, redis: {sentinel: ['redis://r.example']}").refuses(&["master"]);
    fleet("name: a, redis: {cluster: ['redis://r'], sentinel_password: b}").refuses(&["needs sentinel"]);
    fleet("name: a, redis: {sentinel: ['redis://r'], master: m, sentinel_user: b}").refuses(&["sentinel_password"]);
    fleet("name: a, redis: {cluster: []}").refuses(&["fleet.redis.cluster", "at least one"]);
    fleet("name: a, plain_keys: true, redis: {cluster: ['redis://r.example']}").refuses(&["plain_keys", "cluster"]);
}

#[test]
fn no_error_repeats_a_credential() {
    for url in ["ftp://me:hunter2@u.example", "http://me:hunter2#@u.example", "me:hunter2@u.example"] {
        let in_upstream = ["url", "proxy", "hosts", "listen", "timeout", "trip", "connect_timeout", "mode", "tls"]
            .map(|key| format!("upstreams: {{u: {{{key}: '{url}'}}}}"));
        let elsewhere = [format!("fleet: {{name: a, redis: '{url}'}}"), format!("upstreams: {{u: '{url}'}}")];
        for file in in_upstream.into_iter().chain(elsewhere) {
            assert!(!check(&file).refuses(&[]).contains("hunter2"), "{file}");
        }
        assert!(!check("{}").args(&["--subgraph", &format!("a={url}")]).refuses(&["--subgraph"]).contains("hunter2"));
    }
}

#[test]
fn a_value_that_ran_into_its_key_is_not_repeated() {
    let message =
        check("upstreams: {u: {url:http://me:hunter2@u.example}}").refuses(&[":1: upstreams.u.url:", "space"]);
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn a_key_stays_text_in_a_message() {
    let message = check("\"a\\e[2J\\nb\": 1").refuses(&["a\\u{1b}[2J\\nb: unknown key"]);
    assert_eq!(message.lines().count(), 1);
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let file: String = (0..500).map(|number| format!("key{number}: 1\n")).collect();
    assert_eq!(check(file).refuses(&["too many problems; 100 of them"]).lines().count(), 101);
}

#[test]
fn two_hosts_in_one_entry_are_not_taken_for_one_name() {
    for hosts in ["a.example,b.example", "a.example;b.example"] {
        check(upstream("hosts: ${HOSTS}")).env("HOSTS", hosts).refuses(&["upstreams.u.hosts", "is not a host"]);
    }
    check(upstream("hosts: [my_service-1, b\u{fc}cher.example]")).exits(0);
}

#[test]
fn a_rule_with_nothing_after_it_gets_a_warning() {
    check("defaults:\n  trip:\n    consecutive: 5\n    rate:").warns(&[":4: defaults.trip.rate: is empty", "rate: {}"]);
}
