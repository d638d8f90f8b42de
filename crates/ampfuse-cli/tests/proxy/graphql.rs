//! GraphQL upstreams: verdicts from the body, errors in GraphQL's shape, and retries for queries only.

use std::io::Write;

use ampfuse_testkit::{Message, Reply, Request};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::support::frames::Peer;
use crate::support::*;

const INTERNAL: &str = r#"{"errors":[{"message":"m","extensions":{"code":"INTERNAL_SERVER_ERROR"}}]}"#;
const RETRYING: &str = "graphql: true, trip: off, retry: {intervals: [1ms]}";

fn operation(text: &str) -> Request {
    Request::new("POST", "/api").json(&json!({"query": text}))
}

fn json_reply(body: impl Into<Vec<u8>>) -> Reply {
    Reply::ok().header("Content-Type", "application/json").body(body)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The internal error, padded with spaces to `length` bytes.
fn padded(length: usize) -> String {
    INTERNAL.to_owned() + &" ".repeat(length - INTERNAL.len())
}

/// Sends each body with these headers, checks that it arrives untouched, and returns which were failures.
fn failures(keys: &str, headers: &[(&str, &str)], bodies: &[&[u8]]) -> Vec<bool> {
    let (origin, sidecar) = guarded(Reply::ok(), &format!("trip: off, {keys}"));
    let judge = |body: &&[u8]| {
        origin.set(headers.iter().fold(Reply::ok().body(*body), |reply, (name, value)| reply.header(name, value)));
        let before = sidecar.calls("api", "failure");
        let answer = sidecar.call(&operation("{ a }"));
        assert!(answer.status == 200 && answer.body == *body, "{answer:?}");
        sidecar.calls("api", "failure") > before
    };
    bodies.iter().map(judge).collect()
}

const JSON: (&str, &str) = ("Content-Type", "application/json");

#[test]
fn only_a_listed_code_with_no_data_is_a_failure() {
    let errors = |code: &str| json!([{"message": "first"}, {"message": "m", "extensions": {"code": code}}]);
    let cases: [(Value, bool); 10] = [
        (json!({"errors": errors("INTERNAL_SERVER_ERROR")}), true),
        (json!({"data": null, "errors": errors("SERVICE_UNAVAILABLE")}), true),
        (json!({"errors": errors("INTERNAL_SERVER_ERROR"), "data": {"a": null, "b": null}}), true),
        (json!({"data": {"a": null, "b": 0}, "errors": errors("INTERNAL_SERVER_ERROR")}), false),
        (json!({"data": {"a": {"b": null}}, "errors": errors("INTERNAL_SERVER_ERROR")}), false),
        (json!({"errors": errors("BAD_USER_INPUT")}), false),
        (json!({"errors": [{"message": "INTERNAL_SERVER_ERROR", "extensions": {"code": 500}}]}), false),
        (json!({"data": {"errors": errors("INTERNAL_SERVER_ERROR")}}), false),
        (json!({"errors": [null, "odd", {"extensions": {"code": "INTERNAL_SERVER_ERROR"}}]}), true),
        (json!({"data": null}), false),
    ];
    let bodies = cases.each_ref().map(|(body, _)| body.to_string());
    assert_eq!(
        failures("graphql: true", &[JSON], &bodies.each_ref().map(|body| body.as_bytes())),
        cases.map(|case| case.1)
    );
}

#[test]
fn failure_codes_replaces_the_default_codes() {
    let own = INTERNAL.replace("INTERNAL_SERVER_ERROR", "DB_DOWN");
    let bodies = [own.as_bytes(), INTERNAL.as_bytes()];
    assert_eq!(failures("graphql: {failure_codes: [DB_DOWN]}", &[JSON], &bodies), [true, false]);
    assert_eq!(failures("", &[JSON], &bodies), [false, false]);
}

#[test]
fn only_json_is_inspected() {
    for (kind, failed) in [
        ("Application/JSON; charset=utf-8", true),
        ("application/graphql-response+json", true),
        ("text/plain", false),
        ("multipart/mixed; boundary=-", false),
    ] {
        assert_eq!(failures("graphql: true", &[("Content-Type", kind)], &[INTERNAL.as_bytes()]), [failed], "{kind}");
    }
    let deep = format!(r#"{{"errors":{}"#, "[".repeat(100_000));
    assert_eq!(
        failures("graphql: true", &[JSON], &[b"", b"\xff\xfe", &INTERNAL.as_bytes()[..70], deep.as_bytes()]),
        [false; 4]
    );
}

#[test]
fn inspection_stops_at_1_mib_before_and_after_decompression() {
    let [within, beyond] = [MIB, MIB + 1].map(padded);
    assert_eq!(failures("graphql: true", &[JSON], &[within.as_bytes(), beyond.as_bytes()]), [true, false]);
    let bodies = [&gzip(INTERNAL)[..], &gzip(&within), &gzip(&beyond), b"not gzip"];
    assert_eq!(failures("graphql: true", &[JSON, ("Content-Encoding", "gzip")], &bodies), [true, true, false, false]);
}

#[test]
fn a_chunked_body_is_inspected_and_a_long_one_arrives_whole() {
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n";
    let (origin, sidecar) = guarded(Reply::ok(), "graphql: true");
    for body in [INTERNAL.into(), padded(3 * MIB)] {
        origin.set(Reply::raw(format!("{head}{}{}{}", chunk(&body[..5]), chunk(&body[5..]), chunk(""))));
        assert!(sidecar.call(&operation("{ a }")).text() == body);
    }
    assert_calls(&sidecar, "1 success, 1 failure");
}

#[test]
fn otherwise_the_status_decides() {
    let (origin, sidecar) = guarded(Reply::ok(), "graphql: true");
    origin.queue([500, 400, 429].map(|status| Reply::status(status).json(&json!({"data": {"a": 1}}))));
    assert_eq!([(); 3].map(|()| sidecar.call(&operation("{ a }")).status), [500, 400, 429]);
    assert_calls(&sidecar, "1 success, 1 failure, 1 ignored");
}

#[test]
fn a_json_body_that_stalls_or_breaks_off_is_not_served_as_whole() {
    let half =
        || Reply::raw("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{\"data\":");
    let (origin, sidecar) = guarded(Reply::ok(), &format!("graphql: true, timeout: {LIMIT}, idle_timeout: {LIMIT}"));
    for reply in [half().then_close(), half()] {
        origin.set(reply);
        match sidecar.conn().try_call(&operation("{ a }")) {
            Ok(answer) => assert!(matches!(answer.status, 502 | 504), "{answer:?}"),
            broken => assert_aborted(broken),
        }
    }
}

#[track_caller]
fn assert_graphql_error(answer: &Message, status: u16, code: &str) {
    let body = json!({"errors": [{"message": "Failed to fetch from Subgraph 'api'.", "extensions": {"code": code}}]});
    assert_eq!((answer.status, answer.json()), (status, body));
    assert!(answer.proxy_error().is_some(), "{answer:?}");
}

#[test]
fn errors_of_our_own_are_graphql_errors() {
    let (origin, sidecar) = guarded(Reply::hang(), &format!("graphql: true, timeout: {LIMIT}, concurrency: 1"));
    let query = operation("{ a }");
    origin.queue([Reply::reset()]);
    assert_graphql_error(&sidecar.call(&query), 502, "SUBGRAPH_UNREACHABLE");
    let mut held = sidecar.conn();
    held.send_request(&query).unwrap();
    origin.await_hits(2);
    assert_graphql_error(&sidecar.call(&query), 200, "CONCURRENCY_LIMIT");
    assert_graphql_error(&held.response().unwrap(), 504, "SUBGRAPH_TIMEOUT");
    sidecar.force("api", "open");
    assert_graphql_error(&sidecar.call(&query), 200, "CIRCUIT_OPEN");
}

#[test]
fn queries_are_retried_and_nothing_else_is() {
    let both = "query Read { a } mutation Write { b }";
    let deep = format!("{}a{}", "{ a ".repeat(20_000), " }".repeat(20_000));
    let (origin, sidecar) = guarded(json_reply(INTERNAL), RETRYING);
    for (body, attempts) in [
        (json!({"query": "{ a }"}), 2),
        (json!({"query": "# mutation\nquery mutation { mutation(text: \"mutation { x }\") }"}), 2),
        (json!({"query": "fragment F on T { a } query { ...F }", "operationName": null}), 2),
        (json!({"query": both, "operationName": "Read"}), 2),
        (json!({"query": both, "operationName": "Write"}), 1),
        (json!({"query": both, "operationName": "Absent"}), 1),
        (json!({"query": both}), 1),
        (json!({"query": "# query\nmutation query { a }"}), 1),
        (json!({"query": "subscription { a }"}), 1),
        (json!({"query": "{ a "}), 1),
        (json!({"query": deep}), 1),
        (json!({"extensions": {"persistedQuery": {"version": 1, "sha256Hash": "ab"}}}), 1),
        (json!([{"query": "{ a }"}, {"query": "mutation { b }"}]), 1),
    ] {
        let before = origin.hits();
        assert_eq!(sidecar.call(&Request::new("POST", "/api").json(&body)).text(), INTERNAL);
        assert_eq!(origin.hits() - before, attempts, "{:.80}", body.to_string());
        assert_eq!(origin.last().text(), body.to_string());
    }
}

#[test]
fn a_query_is_retried_after_a_reset_and_a_mutation_only_if_it_was_not_sent() {
    let (origin, sidecar) = guarded(json_reply("{}"), RETRYING);
    for (text, status) in [("mutation { a }", 502), ("{ a }", 200)] {
        origin.queue([Reply::reset()]);
        assert_eq!(sidecar.call(&operation(text)).status, status, "{text}");
    }
    let sidecar = gateway(&dead_url(), RETRYING);
    assert_eq!(sidecar.call(&operation("mutation { a }")).status, 502);
    assert_calls(&sidecar, "2 failure");
}

#[test]
fn a_mutation_is_not_retried_even_if_post_is_a_listed_method() {
    let (origin, sidecar) = guarded(Reply::status(500), "graphql: true, retry: {intervals: [1ms], methods: [POST]}");
    assert_eq!((sidecar.call(&operation("mutation { a }")).status, origin.hits()), (500, 1));
}

#[test]
fn an_answer_is_judged_at_its_length_although_http_2_has_not_yet_ended_it() {
    let unended = |conn| {
        let mut peer = Peer::accept(conn)?;
        peer.answer_unended(INTERNAL).and_then(|()| peer.fall_silent())
    };
    let (_server, sidecar) = guarded_by_hand(unended, "graphql: true, http2: true");
    assert_eq!(sidecar.call(&operation("{ a }")).text(), INTERNAL);
    assert_calls(&sidecar, "1 failure");
}

#[test]
fn a_query_is_whole_at_its_length_although_http_2_has_not_yet_ended_it() {
    let (origin, sidecar) = guarded(json_reply("{}"), RETRYING);
    origin.queue([Reply::status(500)]);
    let _caller = Peer::post_unended(sidecar.conn(), "/api", r#"{"query": "{ a }"}"#).unwrap();
    assert_calls(&sidecar, "1 success, 1 failure");
}

#[test]
fn a_caller_that_reads_slowly_is_no_slow_call() {
    let slow = format!("graphql: true, trip: {{slow: {{longer_than: {LIMIT}, min_calls: 1}}}}, open_for: 1h");
    let (_origin, sidecar) = guarded(json_reply(format!("{{}}{}", " ".repeat(MIB / 2))), &slow);
    let caller = http2::Caller::with_window(sidecar.port, 16 << 10);
    let answer = caller.begin(http::Request::post(sidecar.url() + "/api"), "{}").unwrap();
    outlast_limit();
    assert_eq!(caller.finish(answer).unwrap().body.len(), MIB / 2 + 2);
    assert_calls(&sidecar, "1 success");
    assert_eq!(sidecar.state("api"), "closed");
}
