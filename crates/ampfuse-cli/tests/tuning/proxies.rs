//! Other proxies' logs. Those under `fixtures/` were written by Caddy 2.11 and Traefik 3.7.
//!
//! Each has a good call, a 503, a download of a second, a reset, a dead server, the proxy's own refusals, a caller who
//! leaves, and a WebSocket that lasts a second.

use super::input::gzip;
use super::*;

const CADDY: &str = include_str!("fixtures/caddy.log");
const TRAEFIK_JSON: &str = include_str!("fixtures/traefik-json.log");
const TRAEFIK_COMMON: &str = include_str!("fixtures/traefik-common.log");
const ISTIO_JSON: &str = r#"{"start_time":"2024-05-01T12:00:00.250Z","authority":"pay","response_code":200,"response_flags":"-","duration":90000,"upstream_service_time":"12"}
{"start_time":"2024-05-01T12:00:01.250Z","authority":"pay","response_code":503,"response_flags":"UO","duration":0,"upstream_service_time":null}
{"start_time":"2024-05-01T12:00:02.250Z","authority":null,"response_code":0,"response_flags":"-","duration":9000,"upstream_service_time":null}
{"start_time":"2024-05-01T12:00:03.250Z","authority":"pay","response_code":503,"response_flags":"UF","duration":1,"upstream_service_time":null}
"#;
const ALB: &str = r#"wss 2024-05-01T14:00:00.000000Z app/edge/1f 10.0.0.9:4000 10.0.0.1:80 0.001 0.012 0.000 101 101 3 9 "GET https://shop.example:443/a HTTP/1.1" "b" AES TLSv1.2 arn:aws:elasticloadbalancing:eu-west-1:1:targetgroup/pay/7c "Root=1" "-" "-" 0 2024-05-01T12:00:00.000000Z "forward" "-" "-"
h2 2024-05-01T14:00:01.000000Z app/edge/1f 10.0.0.9:4000 - -1 -1 -1 403 - 3 9 "GET https://shop.example:443/a HTTP/2.0" "b" AES TLSv1.2 - "Root=1" "-" "-" 0 2024-05-01T14:00:01.000000Z "waf" "-" "-"
http 2024-05-01T14:01:02.000000Z app/edge/1f 10.0.0.9:4000 10.0.0.1:80 -1 -1 -1 504 - 3 9 "GET http://shop.example:80/a HTTP/1.1" "b" - - arn:aws:elasticloadbalancing:eu-west-1:1:targetgroup/pay/7c "Root=1" "-" "-" 0 2024-05-01T14:00:02.000000Z "forward" "-" "-"
"#;
const COMBINED: &str = r#"::1 - - [01/May/2024:12:00:00 +0000] "GET / HTTP/1.1" 200 9 "-" "b""#;
const TIMEOUT: &str = "defaults: {trip: off, timeout: 900ms}";

/// The calls, the bad calls, and the lines skipped.
fn totals(report: &Value) -> [u64; 3] {
    let upstreams = report["upstreams"].as_array().expect("a list");
    let sum = |key| upstreams.iter().filter_map(|upstream| upstream[key].as_u64()).sum();
    [sum("calls"), sum("bad_calls"), report["skipped"].as_u64().expect("a count")]
}

#[test]
fn each_is_read_with_no_flag_however_it_was_saved() {
    let logs = [(CADDY, 7, 4), (TRAEFIK_JSON, 10, 6), (TRAEFIK_COMMON, 10, 6), (ISTIO_JSON, 2, 1), (ALB, 2, 1)];
    for (log, calls, bad) in logs {
        let clean = replayed(TIMEOUT, log);
        assert_eq!(totals(&clean), [calls, bad, 0], "{log}");
        let saved = [log.replace('\n', "\r\n"), format!("\u{feff}{log}"), format!("\n{}", log.replace('\n', "\n \n"))];
        for variant in saved.map(String::into_bytes).into_iter().chain([gzip(log)]) {
            assert_eq!(replayed(TIMEOUT, variant), clean, "{log}");
        }
    }
}

#[test]
fn a_download_that_only_seems_late_is_pointed_out() {
    assert_has(&stdout(run(&["replay", "log"], TIMEOUT, CADDY)), &["1 call with a good status", "includes the body"]);
}

#[test]
fn a_flag_does_not_change_the_unit_of_a_known_proxy_unless_the_format_is_named_too() {
    let flags = ["replay", "log", "--json", "--column", "time=ts", "--column", "duration_ms=duration"];
    let done = run(&flags, TIMEOUT, CADDY);
    assert_has(&done.stderr, &["--format jsonl"]);
    assert_eq!(parsed(done), replayed(TIMEOUT, CADDY));
    let as_given = parsed(run(&[&flags[..], &["--format", "jsonl"]].concat(), TIMEOUT, CADDY));
    assert_eq!(as_given["upstreams"][0]["name"], "upstream");
}

#[test]
fn a_traefik_service_finds_its_upstream_without_the_provider() {
    assert_eq!(replayed("upstreams: {dead: {}}", TRAEFIK_JSON)["upstreams"][0]["name"], "dead");
}

#[test]
fn no_added_field_is_taken_for_a_duration_on_a_guess() {
    let text = |tail| stdout(run(&["replay", "log"], TIMEOUT, format!("{COMBINED} {tail}")));
    assert_has(&text(r#""2.75""#), &["no durations", "$request_time"]);
    assert_has(&text("0.001 2.000"), &["no durations", "Several fields"]);
    let apache = text("2000000");
    assert!(apache.contains("--column duration_us=1") && !apache.contains("request_time"), "{apache}");

    for (flag, tail) in
        [("duration_us=1", "2000000"), ("duration_s=2", "0.001 2.000"), ("duration_ms=took", "took=2000")]
    {
        let report = parsed(run(&["replay", "log", "--json", "--column", flag], TIMEOUT, format!("{COMBINED} {tail}")));
        assert_eq!(totals(&report), [1, 1, 0], "{flag}");
    }
}

#[test]
fn envoys_grpc_status_is_judged_by_failure_grpc() {
    let bad_calls = |config, code: &str| {
        let line = ISTIO_JSON.lines().next().unwrap().replace('{', &format!(r#"{{"grpc_status":{code},"#));
        totals(&replayed(config, line))[1]
    };
    assert_eq!([r#""Unavailable""#, r#""DEADLINE_EXCEEDED""#, "13"].map(|code| bad_calls("{}", code)), [1; 3]);
    assert_eq!([r#""OK""#, r#""NotFound""#, r#""Unknown""#, "null"].map(|code| bad_calls("{}", code)), [0; 4]);
    assert_eq!([r#""NotFound""#, "14"].map(|code| bad_calls("defaults: {failure_grpc: [5]}", code)), [1, 0]);
}

#[test]
fn apache_dates_a_line_by_the_start_of_its_call_and_nginx_by_the_end() {
    for (flags, tail, start) in [
        (&["--column", "duration_us=1"][..], "120000000", "12:00:00"),
        (&["--column", "duration_s=1"], "120", "12:00:00"),
        (&[], "rt=120", "12:00:00"),
        (&["--column", "duration_s=1"], "120.000", "11:58:00"),
        (&[], "rt=120.000", "11:58:00"),
    ] {
        let text = stdout(run(&[&["replay", "log"], flags].concat(), "{}", format!("{COMBINED} {tail}")));
        assert_has(&text, &[&format!("from 2024-05-01 {start}")]);
    }
}
