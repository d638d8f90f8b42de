use std::io::Cursor;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::call::{FailureCause, MILLISECOND, SECOND};
use crate::fixtures::*;
use crate::input::lines::Lines;

/// 2024-05-01T12:00:00Z
const NOON: Micros = 1_714_564_800 * SECOND;
const NO_ANSWER: Reported = Reported::NO_ANSWER;
const NO_CONNECTION: Reported = Reported::NO_CONNECTION;
const BROKEN_BODY: Reported = Reported::BROKEN_BODY;
const REFUSED: Reported = Reported::Known(LoggedOutcome::Refused);
const CANCELLED: Reported = Reported::CANCELLED;

/// Reads a whole log, and shows what each line gave.
fn each_line<T>(log: &[u8], mut see: impl FnMut(Result<Parsed<'_>, ParseError>) -> T) -> Option<Vec<T>> {
    let head = head(&mut Lines::new(Cursor::new(log.to_vec())).ok()?).ok()?;
    let detected = detect(&head, None, &[]).ok()?;
    let mut reader = detected.reader?;
    Some(head.iter().skip(detected.titles).map(|line| see(reader.read(line.text.as_deref().unwrap()))).collect())
}

/// The last line's time after noon, duration, upstream and verdict, if it is a call.
fn call(log: &str) -> Option<(Micros, Option<Micros>, String, Reported)> {
    let lines = each_line(log.as_bytes(), |parsed| match parsed.unwrap() {
        Parsed::Call(call) => {
            let start =
                call.time.micros - call.total.filter(|_| call.time.is_end && !call.time.is_whole_second).unwrap_or(0);
            Some((start.wrapping_sub(NOON), call.latency(), call.upstream.into(), call.reported))
        }
        _ => None,
    });
    lines.unwrap().pop().unwrap()
}

fn reported(log: &str) -> Option<Reported> {
    call(log).map(|call| call.3)
}

#[test]
fn every_format_tells_the_same_call() {
    for log in [JSON, CSV, ENVOY, ISTIO, HAPROXY, ENVOY_JSON, CADDY, TRAEFIK_JSON, ALB] {
        assert_eq!(call(log), Some((250_000, Some(12_000), "pay".into(), Reported::Status(200))), "{log}");
    }
    assert_eq!(call(TRAEFIK), Some((0, Some(12_000), "pay".into(), Reported::Status(200))));
}

#[test]
fn an_upgraded_connections_length_is_no_latency() {
    let upgraded = [JSON, ISTIO, CADDY].map(|log| log.replace("200", "101"));
    let unseen_by_traefik = [TRAEFIK.replace(" 200 ", " 0 "), TRAEFIK_JSON.replace(":200", ":0")];
    for log in upgraded.into_iter().chain(unseen_by_traefik).chain([NGINX.replace(" 200 ", " 101 ") + " 9.000"]) {
        assert_eq!(call(&log).map(|call| (call.1, call.3)), Some((None, Reported::Status(101))), "{log}");
    }
}

#[test]
fn caddys_own_answers_and_error_lines_are_told_from_the_upstreams() {
    let relayed = |status| reported(&CADDY.replace(":200", status));
    let own = |status| reported(&CADDY.replace(":200", status).replace(r#","Date":["x"]"#, ""));
    assert_eq!([relayed(":429"), own(":429"), own(":502")], [Some(Reported::Status(429)), None, Some(NO_ANSWER)]);
    assert_eq!([own(":0"), own(":499")], [Some(CANCELLED); 2]);
    assert_eq!(call(&format!("{CADDY}\n{}", CADDY.replace("access.log0", "error"))), None);
    assert_eq!(call(&CADDY.replace("0.012", r#""12ms""#)), call(CADDY));
}

#[test]
fn traefiks_middlewares_refuse_without_a_server() {
    let json = |sent: &str, origin: &str| {
        reported(
            &TRAEFIK_JSON.replace("mStatus\":200", &format!("mStatus\":{sent}")).replace(":200", &format!(":{origin}")),
        )
    };
    assert_eq!([json("429", "0"), json("503", "0"), json("499", "499")], [None, Some(REFUSED), Some(CANCELLED)]);
    assert_eq!([json("502", "0"), json("404", "500")], [502, 500].map(|status| Some(Reported::Status(status))));
    let own = |answer| reported(&TRAEFIK.replace("200 9", answer).replace("http://10.0.0.1:80", "-"));
    assert_eq!([own("429 17"), own("503 19"), own("503 20")], [None, Some(REFUSED), Some(NO_CONNECTION)]);
    assert_eq!(reported(&TRAEFIK.replace("pay", "api@internal")), None);
}

#[test]
fn a_traefik_service_with_no_server_left_is_found_by_its_router() {
    let served = TRAEFIK_JSON.replace('{', r#"{"RouterName":"shop@file","#);
    let unserved = r#"{"DownstreamStatus":503,"DownstreamContentSize":20,"Duration":9000,"OriginStatus":0,"RouterName":"shop@file","StartUTC":"2024-05-01T12:00:00Z"}"#;
    assert_eq!(call(&format!("{served}\n{unserved}")), Some((0, Some(9), "pay".into(), NO_CONNECTION)));
    assert_eq!(call(unserved).unwrap().2, "shop@file");
}

#[test]
fn an_envoy_cluster_names_the_upstream_where_no_authority_does() {
    assert_eq!(call(&ENVOY_JSON.replace("authority", "upstream_cluster")), call(ENVOY_JSON));
    assert_eq!(call(&ENVOY_JSON.replace('{', r#"{"upstream_cluster":"other","#)), call(ENVOY_JSON));
}

#[test]
fn the_time_taken_by_a_large_body_is_no_latency() {
    let large = [
        CADDY.replace(r#""status""#, r#""size":5000000,"status""#),
        CADDY.replace(r#""Date""#, r#""Content-Type":["text/event-stream"],"Date""#),
        ISTIO.replace("0 9 12", "0 5000000 90000"),
        ENVOY_JSON.replace(r#""upstream_service_time":"12""#, r#""bytes_sent":5000000"#),
        TRAEFIK.replace("200 9", "200 5000000"),
        NGINX.replace("200 9", "200 5000000") + " rt=90.000",
    ];
    large.iter().for_each(|log| assert_eq!(call(log).unwrap().1, None, "{log}"));
}

#[test]
fn a_load_balancer_that_got_no_answer_gives_its_own_status_and_no_times() {
    let with = |middle, actions| {
        call(&ALB.replace("10.0.0.1:80 0.001 0.012 0.001 200 200", middle).replace("forward", actions))
    };
    assert_eq!(with("10.0.0.1:80 -1 -1 -1 504 -", "forward"), Some((249_000, Some(14_000), "pay".into(), NO_ANSWER)));
    assert_eq!(with("10.0.0.1:80 0.001 -1 -1 460 -", "forward").unwrap().3, CANCELLED);
    assert_eq!(with("- -1 -1 -1 503 -", "waf,forward").unwrap().3, NO_ANSWER);
    assert_eq!([with("- -1 -1 -1 403 -", "waf"), with("- -1 -1 -1 503 -", "fixed-response")], [None, None]);
}

#[test]
fn an_outcome_beats_the_status_but_a_late_answer_is_judged_again() {
    let with = |outcome, status| reported(&JSON.replace("200", &format!(r#"{status},"outcome":"{outcome}""#)));
    assert_eq!(with("failure", 200), Some(Reported::Known(LoggedOutcome::Failure(FailureCause::Other))));
    assert_eq!(with("success", 500), Some(Reported::Known(LoggedOutcome::Success)));
    assert_eq!(with("ignored", 0), Some(Reported::Known(LoggedOutcome::Ignored)));
    assert_eq!(with("timeout", 0), Some(Reported::Known(LoggedOutcome::Timeout)));
    assert_eq!(with("timeout", 200), Some(Reported::Status(200)));
    assert_eq!(with("refused", 0), Some(Reported::Known(LoggedOutcome::Refused)));
    assert_eq!(reported(&JSON.replace("200", r#"503,"drill":true"#)), None);
}

#[test]
fn envoy_flags_tell_refusals_from_failures_and_hang_ups() {
    let with = |outcome| reported(&ENVOY.replace("200 -", outcome));
    assert_eq!([with("503 UO"), with("404 NR")], [None, None]);
    assert_eq!(
        [with("503 UH"), with("503 UF,URX"), with("504 UT"), with("0 DC"), with("200 UC")],
        [NO_CONNECTION, NO_CONNECTION, NO_ANSWER, CANCELLED, BROKEN_BODY].map(Some)
    );
    assert_eq!(with("200 DC"), Some(Reported::Status(200)));
}

#[test]
fn haproxy_flags_tell_refusals_from_failures_and_hang_ups() {
    let with = |server, flags| reported(&HAPROXY.replace("/one", server).replace("----", flags));
    assert_eq!([with("/<NOSRV>", "PR--"), with("/<STATS>", "LR--"), with("/<NOSRV>", "CR--")], [None; 3]);
    assert_eq!([with("/<NOSRV>", "SC--"), with("/one", "sH--")], [Some(NO_CONNECTION), Some(NO_ANSWER)]);
    assert_eq!([with("/one", "SD--"), with("/one", "CD--")], [Some(BROKEN_BODY), Some(Reported::Status(200))]);
    assert_eq!(with("/one", "CH--"), Some(CANCELLED));
    assert_eq!(call(&HAPROXY.replace("/12/", "/-1/")).unwrap().1, Some(40 * MILLISECOND));
}

#[test]
fn nginx_has_a_duration_only_where_one_trails() {
    for (tail, duration, upstream) in [
        ("", None, "upstream"),
        (r#" "10.0.0.1" 512"#, None, "upstream"),
        (r#" "-" 0.012 more"#, Some(12_000), "upstream"),
        (" 0.001 2.000 2.000", None, "upstream"),
        (r#" "2.75""#, None, "upstream"),
        (r#" 0.001 rt=90.000 uht="0.012""#, Some(12_000), "upstream"),
        (" rt=0.012", Some(12_000), "upstream"),
        (" 89 0.012 [pay] [] 10.0.0.1:80 9 0.011 200 id", Some(12_000), "pay"),
    ] {
        assert_eq!(call(&format!("{NGINX}{tail}")), Some((0, duration, upstream.into(), Reported::Status(200))));
    }
    assert_eq!(reported(&NGINX.replace(" 200 ", " 499 ")), Some(CANCELLED));
    assert_eq!(reported(&NGINX.replace("GET /a HTTP/1.1", r"\x16\x03")), None);
}

#[test]
fn start_up_lines_do_not_decide_the_format() {
    for (non_request, request) in [
        ("[2024-05-01 11:59:00.001][1][info][main] starting, with a, b, c\n", ENVOY),
        ("Server pay/one is DOWN, reason: Layer4 timeout, check duration: 2ms.\n", HAPROXY),
        ("2024/05/01 11:59:00 [notice] 1#1: start worker processes\n", NGINX),
        ("edge-1  | [2024-05-01 11:59:00.001][1][info][main] starting\n", &format!("edge-1  | {ENVOY}")),
        ("web-1 | /docker-entrypoint.sh: Configuration complete\n", &format!("web-1 | {NGINX}")),
        ("{\"level\":\"info\",\"ts\":1714564700.5,\"msg\":\"serving, at last\"}\n", CADDY),
        ("\x1b[90m2024-05-01T11:59:00Z\x1b[0m \x1b[32mINF\x1b[0m Starting\n", TRAEFIK),
        ("time=\"2024-05-01T11:59:00Z\" level=info msg=\"Starting\"\n", TRAEFIK_JSON),
        ("2024-05-01T11:59:00.001Z\tinfo\tEnvoy proxy is ready\n", ENVOY_JSON),
        ("2024-05-01T11:59:00.001Z INFO  Got SIGHUP.\n", JSON),
        ("{\"timestamp\":\"2024-05-01T11:59:00.001Z\",\"level\":\"INFO\",\"message\":\"Got SIGHUP.\"}\n", JSON),
    ] {
        assert_eq!(reported(&(non_request.repeat(500) + request)), Some(Reported::Status(200)));
    }
}

#[test]
fn values_that_could_be_misread_are_refused() {
    assert!(matches!(values::duration("1,500", values::MILLISECONDS, Some('.')), Err(ParseError::Ambiguous(_))));
    assert!(
        ["-1", "NaN", "inf", "", "-", "1s", "1 5", "1.2.3", "1,5.5"].iter().all(|text| values::duration(
            text,
            values::MILLISECONDS,
            None
        )
        .is_err())
    );
    assert!(
        ["1.7E+09", "01/02/2024 12:00", "2024-05-01", "0001-01-01T00:00:00Z", "NaN", "", "-"]
            .iter()
            .all(|text| values::time(text).is_err())
    );
}

#[test]
fn a_mark_that_may_part_thousands_is_read_only_if_the_file_shows_what_it_means() {
    let last = |durations: &[&str]| {
        let log = durations.iter().fold("time;status;duration_ms".to_owned(), |log, ms| format!("{log}\n1;200;{ms}"));
        let duration = |parsed: Result<Parsed<'_>, _>| match parsed {
            Ok(Parsed::Call(call)) => call.latency(),
            _ => None,
        };
        each_line(log.as_bytes(), duration).unwrap().pop().unwrap()
    };
    assert_eq!([last(&["20", "30", "1.500"]), last(&["20", "30", "1,500"]), last(&["20,5", "1.500"])], [None; 3]);
    assert_eq!([last(&["20,5", "1,500"]), last(&["20.5", "1.500"]), last(&["20,125", "1,500"])], [Some(1500); 3]);
    assert_eq!(["1,500.5", "1.500,5", "1\u{a0}500,5", "1'500.5"].map(|text| last(&[text])), [Some(1_500_500); 4]);
}

#[test]
fn times_are_read_as_databases_and_spreadsheets_print_them() {
    for text in ["2024/05/01 12:00:00", "2024-05-01 07:00:00 -05:00", "2024-05-01 12:00:00.0 +0000 UTC"] {
        assert_eq!(values::time(text).map(|stamp| stamp.micros), Ok(NOON), "{text}");
    }
}

#[test]
fn envoys_own_answers_to_grpc_have_status_200() {
    let text = |flags: &str| reported(&ISTIO.replace("200 -", &format!("200 {flags}")));
    let json = |flags: &str| reported(&ENVOY_JSON.replace(r#""12""#, "null").replace(r#""-""#, &format!("{flags:?}")));
    let failures = [NO_CONNECTION, NO_CONNECTION, NO_ANSWER, NO_ANSWER].map(Some);
    assert_eq!([["UH", "UF,URX", "UT", "UC"].map(text), ["UH", "UF,URX", "UT", "UC"].map(json)], [failures; 2]);
    assert_eq!([["UO", "RL", "NR", "UAEX"].map(text), ["UO", "RL", "NR", "UAEX"].map(json)], [[None; 4]; 2]);
    assert_eq!(text("URX"), Some(Reported::Known(LoggedOutcome::Failure(FailureCause::Other))));
    // Here the upstream answered in time, and Envoy's limit on the whole exchange ended the stream.
    assert_eq!(reported(&ENVOY.replace("200 -", "200 UT")), Some(Reported::Status(200)));
}

#[test]
fn a_prefix_before_json_is_ignored() {
    for prefix in [
        "web-1  | ",
        "web-1  | 2024-05-01T12:00:00.000000000Z ",
        "May  1 12:00:00 host ampfuse[12]: ",
        r#"<134>1 2024-05-01T12:00:00Z host edge 12 - [meta id="1"] "#,
    ] {
        for log in [JSON, CADDY, ENVOY_JSON, TRAEFIK_JSON] {
            assert_eq!(call(&format!("{prefix}{log}")), call(log), "{prefix}{log}");
        }
    }
    let messages = "web-1 | 2024-05-01T11:59:00.001Z INFO  Got SIGHUP.\n".repeat(500);
    assert_eq!(call(&format!("{messages}web-1 | {JSON}")), call(JSON));
    assert_eq!(call(&format!("{NGINX} {JSON}")), call(NGINX));
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_mangled_line_never_panics_or_harms_its_neighbour(
        log in prop::sample::select(&ALL[..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6_usize, r#"[ -~é"\[\]/9]{0,4}"#), 1..5),
    ) {
        let mut line = log.lines().last().unwrap().as_bytes().to_vec();
        for (at, removed, added) in edits {
            let at = at.index(line.len());
            line.splice(at..(at + removed).min(line.len()), added.bytes());
        }
        let mangled = [log.as_bytes(), &line, log.lines().last().unwrap().as_bytes()].join(&b'\n');
        let calls = each_line(&mangled, |parsed| matches!(parsed, Ok(Parsed::Call(_)))).unwrap();
        prop_assert!(calls[0] && calls[2]);
    }
}
