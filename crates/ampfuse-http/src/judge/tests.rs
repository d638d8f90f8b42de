use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use Outcome::{Failure, Ignored, Success, Timeout};

const SECOND: Duration = Duration::from_secs(1);
const EVENTS: (&str, &str) = ("content-type", "Text/Event-Stream; charset=utf-8");
const JSON: (&str, &str) = ("content-type", "application/json");
const GRPC: RequestKind = RequestKind::Grpc { timeout: Some(Duration::from_secs(10)) };

const DOWN: &[u8] = br#"{"errors":[{"extensions":{"code":"DOWN"}}]}"#;
const ERROR_EVENT: &[u8] = b"data: a\n\nevent: error\n\n";
// These two, and 64 MiB of spaces, as Node's `zlib.brotliCompressSync` writes them.
const BROTLI_DOWN: &str = "1b2a00f81d076eac65ca83a0bd5e8a6ced55575fe834259a88828e86c1176076c2826942869cb72d";
const BROTLI_ERROR_EVENT: &str = "0b0b80646174613a20610a0a6576656e743a206572726f720a0a03";
const BROTLI_BOMB: &str =
    "cfffff7f002440e2b14072effff9ffff0f8004401c1680eefd3fffffff01900088c302d0bdffcfffff7f001200715800baf7ff";

fn fields(fields: &[(&str, &str)]) -> HeaderMap {
    fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn head(status: u16, headers: &HeaderMap, length: Option<u64>) -> ResponseHead<'_> {
    ResponseHead { status: status.try_into().unwrap(), headers, length, is_early: false, elapsed: SECOND }
}

fn rules() -> Rules {
    Rules { graphql_codes: Some(["DOWN".to_owned()].into()), ..Rules::default() }
}

fn body_judge(request: RequestKind, headers: &[(&str, &str)], length: Option<u64>) -> BodyJudge {
    match rules().judge(request, head(200, &fields(headers), length)) {
        Judged::ByBody(judge) => judge,
        Judged::AtHead(end) => panic!("judged at the head: {end:?}"),
    }
}

/// `None` is a cancel.
fn outcome(end: CallEnd) -> Option<Outcome> {
    if let CallEnd::Verdict(verdict) = end { Some(verdict.outcome()) } else { None }
}

fn at_head(judged: Judged) -> Option<Outcome> {
    if let Judged::AtHead(end) = judged { outcome(end) } else { None }
}

/// Whether a body that arrives in pieces of `size` bytes is a failure.
fn fails(headers: &[(&str, &str)], body: &[u8], size: usize) -> bool {
    let mut judge = body_judge(RequestKind::Http, headers, None);
    let end = body.chunks(size).find_map(|piece| judge.on_data(piece));
    outcome(end.unwrap_or_else(|| judge.on_end(None, SECOND))) == Some(Failure)
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

fn compressed(body: &[u8], brotli: &str) -> [(&'static str, Vec<u8>); 4] {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(body).and_then(|()| zlib.write_all(body)).unwrap();
    let zstd = zstd::encode_all(body, 1).unwrap();
    [("GZIP", gzip.finish().unwrap()), ("deflate", zlib.finish().unwrap()), ("zstd", zstd), ("br", unhex(brotli))]
}

#[test]
fn the_head_decides_only_if_the_body_could_change_nothing() {
    let (headers, request) = (fields(&[]), RequestKind::Http);
    let judged = |head| at_head(rules().judge(request, head));
    assert_eq!(judged(head(503, &headers, None)), Some(Failure));
    assert_eq!(judged(head(429, &headers, None)), Some(Ignored));
    assert_eq!(judged(head(200, &headers, Some(0))), Some(Success));
    assert_eq!(judged(ResponseHead { is_early: true, ..head(413, &headers, None) }), Some(Success));
    assert_eq!(judged(ResponseHead { is_early: true, ..head(200, &headers, None) }), None);
    assert_eq!(judged(head(404, &headers, Some(1))), None);
    for request in [request, GRPC] {
        let rules = Rules { statuses: rules().statuses.head_only(), ..rules() };
        assert_eq!(at_head(rules.judge(request, head(200, &fields(&[JSON]), None))), Some(Success));
    }
}

#[test]
fn a_plain_body_holds_no_memory_and_succeeds_at_its_last_byte() {
    let mut judge = body_judge(RequestKind::Http, &[], Some(4));
    assert_eq!((judge.on_data(b"ab"), judge.buffered()), (None, 0));
    assert_eq!(outcome(judge.on_break(SECOND)), Some(Failure));
    assert_eq!(outcome(judge.on_idle_timeout()), Some(Timeout));
    assert_eq!(outcome(judge.on_caller_left()), Some(Success));
    assert_eq!(judge.on_data(b"cd").and_then(outcome), Some(Success));
}

#[test]
fn a_break_is_no_failure_if_the_reader_may_have_kept_the_upstream_waiting() {
    for (bytes, away, expected) in
        [(1 << 25, 20, Ignored), (1 << 16, 5, Ignored), (1 << 25, 5, Failure), (100, 20, Failure)]
    {
        let mut judge = body_judge(RequestKind::Http, &[], None);
        judge.on_reader_away(away * SECOND);
        assert_eq!(judge.on_data(&vec![0; bytes]), None);
        assert_eq!(outcome(judge.on_break(30 * SECOND)), Some(expected), "{bytes} {away}");
    }
}

#[test]
fn a_body_that_should_flow_and_does_not_is_never_a_success() {
    let [mut sized, mut stream, unbegun] =
        [Some(9), None, None].map(|length| body_judge(RequestKind::Http, &[], length));
    assert_eq!((sized.on_data(b"a"), stream.on_data(b"a")), (None, None));
    assert_eq!(
        [sized, stream, unbegun].map(|judge| outcome(judge.on_caller_gave_up(2 * SECOND))),
        [Some(Ignored), Some(Success), Some(Ignored)]
    );
    let graphql = body_judge(RequestKind::Http, &[JSON], None);
    assert_eq!(outcome(graphql.on_period_end(5 * SECOND, 5 * SECOND)), Some(Timeout));
}

#[test]
fn at_the_end_of_the_period_only_a_sized_body_that_stands_still_is_a_timeout() {
    let (usual, probe) = (stream_period(Some(SECOND), false), stream_period(Some(90 * SECOND), true));
    assert_eq!([usual, probe, stream_period(Some(90 * SECOND), false)], [60, 5, 90].map(Duration::from_secs));
    let cases = [(Some(9), usual, 10, Timeout), (Some(9), usual, 3, Success), (Some(9), probe, 3, Timeout)];
    for (length, period, silent, expected) in cases.into_iter().chain([(None, usual, 60, Success)]) {
        let judge = body_judge(RequestKind::Http, &[], length);
        assert_eq!(outcome(judge.on_period_end(period, silent * SECOND)), Some(expected), "{length:?} {silent}");
    }
}

#[test]
fn grpc_goes_by_its_status_unless_the_caller_gave_up() {
    let end = |code: Option<&str>, elapsed: u32| {
        let trailers = code.map(|code| fields(&[("grpc-status", code)]));
        outcome(body_judge(GRPC, &[], None).on_end(trailers.as_ref(), elapsed * SECOND))
    };
    assert_eq!([end(Some("0"), 1), end(Some("5"), 9)], [Some(Success); 2]);
    assert_eq!([end(Some("14"), 9), end(Some("4"), 8), end(Some("?"), 1), end(None, 1)], [Some(Failure); 4]);
    assert_eq!([end(Some("4"), 9), end(None, 9)], [None; 2]);
    assert_eq!(at_head(rules().judge(GRPC, head(200, &fields(&[("grpc-status", "14")]), None))), Some(Failure));

    let mut judge = body_judge(GRPC, &[], Some(5));
    assert_eq!([judge.on_caller_left(), judge.on_break(9 * SECOND)].map(outcome), [None; 2]);
    assert_eq!(judge.on_data(&[0; 5]), None);
    assert_eq!([judge.on_caller_left(), judge.on_break(SECOND)].map(outcome), [Some(Success), Some(Failure)]);
}

#[test]
fn an_error_event_is_found_whatever_the_line_endings_and_pieces() {
    let cases = [
        ("event: error\ndata: overloaded\n\n", true),
        ("\u{feff}event:error\n\n", true),
        ("data: a\n\n: ping\n\ndata: {\"error\": {\"message\": \"no\"}}\n\ndata: [DONE]\n\n", true),
        ("id: 1\ndata: {\"a\": 1,\ndata:  \"error\": \"no\"}\n\n", true),
        ("data:{\"error\":0}", true),
        ("event: response.failed\n\n", true),
        ("data: {\"error\": {\"code\": -32603}}\n\n", true),
        ("data: {\"error\": {\"code\": -32601}}\n\n", false),
        ("data: {\"error\": null}\n\ndata: {\"error\": false}\n\n", false),
        ("data: {\"response\": {\"error\": 1}, \"text\": \"error\"}\n\n", false),
        ("data: [\"error\"]\n\ndata: \"error\"\n\ndata: {\"error\": \n\ndata: 1}\n\n", false),
        ("event: errors\ndata: event: error\n\n: event: error\n\n", false),
    ];
    for (text, expected) in cases {
        for (ending, size) in ["\n", "\r\n", "\r"].into_iter().flat_map(|end| [1, 2, 7, 999].map(|size| (end, size))) {
            assert_eq!(fails(&[EVENTS], text.replace('\n', ending).as_bytes(), size), expected, "{text:?} {ending:?}");
        }
    }
    assert!(!fails(&[("content-type", "text/plain")], ERROR_EVENT, 999));
}

#[test]
fn an_error_event_under_a_4xx_is_the_callers_own() {
    let Judged::ByBody(mut judge) = rules().judge(RequestKind::Http, head(400, &fields(&[EVENTS]), None)) else {
        panic!("its body may still break off");
    };
    assert_eq!((judge.on_data(ERROR_EVENT), outcome(judge.on_end(None, SECOND))), (None, Some(Success)));
}

#[test]
fn an_endless_event_holds_bounded_memory_and_hides_no_later_error() {
    let mut judge = body_judge(RequestKind::Http, &[EVENTS], None);
    for piece in [&b"data: "[..]].into_iter().chain([&[b'x'; 1 << 16][..]; 100]) {
        assert_eq!(judge.on_data(piece), None);
    }
    assert!((MAX_INSPECTED..=2 * MAX_INSPECTED).contains(&judge.buffered()));
    assert_eq!(judge.on_data(b"\n\n"), None);
    assert!(judge.buffered() <= 2048);
    assert_eq!(judge.on_data(ERROR_EVENT).and_then(outcome), Some(Failure));
}

#[test]
fn a_failure_code_counts_only_with_no_data_beside_it() {
    let cases = [
        (Value::Null, true),
        (json!({"a": null, "__typename": "Query"}), true),
        (json!({"_entities": [null, null]}), true),
        (json!({"_entities": [{"__typename": "Product", "reviews": null}, null]}), true),
        (json!({"_entities": [{"reviews": null}, {"reviews": []}]}), false),
        (json!({"_entities": [{"reviews": null, "stars": 0}]}), false),
        (json!({"_entities": [null], "a": 1}), false),
        (json!({"products": [null]}), false),
        (json!({"a": {"b": null}}), false),
    ];
    for (data, expected) in cases {
        let errors = json!([7, {"extensions": {"code": 5}}, {"extensions": {"code": "DOWN"}}]);
        let body = format!("{:#}", json!({"data": data, "errors": errors}));
        assert_eq!(fails(&[JSON], body.as_bytes(), 9), expected, "{data}");
        assert!(!fails(&[JSON], body.replace("DOWN", "BAD_USER_INPUT").as_bytes(), 999));
    }
}

#[test]
fn compression_hides_no_failure() {
    for (kind, body, brotli) in [(JSON, DOWN, BROTLI_DOWN), (EVENTS, ERROR_EVENT, BROTLI_ERROR_EVENT)] {
        for (encoding, body) in compressed(body, brotli) {
            let headers = [kind, ("content-encoding", encoding)];
            assert!(fails(&headers, &body, 1) && fails(&headers, &body, 999), "{kind:?} {encoding}");
        }
    }
}

#[test]
fn deflate_without_its_zlib_header_hides_no_failure() {
    let mut raw = flate2::write::DeflateEncoder::new(Vec::new(), Compression::fast());
    raw.write_all(DOWN).unwrap();
    assert!(fails(&[JSON, ("content-encoding", "deflate")], &raw.finish().unwrap(), 999));
}

#[test]
fn a_body_that_expands_past_the_limit_is_no_longer_inspected() {
    for (encoding, bomb) in compressed(&vec![b' '; 5 * MAX_INSPECTED], BROTLI_BOMB) {
        let mut judge = body_judge(RequestKind::Http, &[EVENTS, ("content-encoding", encoding)], None);
        assert_eq!((judge.on_data(&bomb), judge.buffered()), (None, 0), "{encoding}");
    }
}

#[test]
fn inspection_can_be_stopped_and_a_break_still_counts() {
    let mut judge = body_judge(RequestKind::Http, &[JSON], None);
    assert_eq!(judge.on_data(DOWN), None);
    assert!(judge.is_inspecting_graphql() && judge.buffered() >= DOWN.len());
    judge.stop_inspecting();
    assert!(!judge.is_inspecting_graphql() && judge.buffered() == 0);
    assert_eq!([judge.on_break(SECOND), judge.on_end(None, SECOND)].map(outcome), [Some(Failure), Some(Success)]);
}

proptest! {
    #[test]
    fn noise_is_no_failure_in_any_encoding(noise: Vec<u8>, size in 1..50_usize) {
        for (kind, encoding) in [JSON, EVENTS].into_iter().flat_map(|kind| ["", "gzip", "br", "zstd"].map(|it| (kind, it))) {
            prop_assert!(!fails(&[kind, ("content-encoding", encoding)], &noise, size));
        }
    }
}
