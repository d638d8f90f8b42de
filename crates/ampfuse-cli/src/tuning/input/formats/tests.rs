use std::io::Cursor;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::tuning::call::{Fault, MILLISECOND, SECOND};
use crate::tuning::input::lines::Lines;

/// 2024-05-01T12:00:00Z
const NOON: Micros = 1_714_564_800 * SECOND;
const NO_ANSWER: Verdict = Verdict::Known(Ending::Failure(Fault::NoAnswer));
const HANG_UP: Verdict = Verdict::Known(Ending::HangUp);

const JSON: &str = r#"{"time":"2024-05-01T14:00:00.250+02:00","upstream":"pay","status":200,"duration_ms":12.0}"#;
const CSV: &str = "Duration ms;TIME;note;Status;upstream\n12,0;1714564800250;\"a;b\";200;pay";
const ENVOY: &str =
    r#"[2024-05-01T12:00:00.250Z] "GET /a HTTP/2" 200 - 0 9 12 11 "-" "my "odd"agent" "id" "Pay" "10.0.0.1:80""#;
const ISTIO: &str =
    r#"[2024-05-01T12:00:00.250Z] "GET /a HTTP/1.1" 200 - via_upstream - "-" 0 9 12 - "-" "b" "id" "pay" "-" out -"#;
const HAPROXY: &str = "May  1 12:00:00 lb haproxy[7]: 10.0.0.9:4000 [01/May/2024:12:00:00.250] web~ pay/one \
                       1/0/2/12/+40 200 +90 - - ---- 1/1/0/0/0 0/0 {a b|c} \"GET /a HTTP/1.1\"";
const NGINX: &str = r#"10.0.0.9 - - [01/May/2024:14:00:00 +0200] "GET /a HTTP/1.1" 200 9 "-" "b (1.5)""#;

/// Reads a whole log, and shows what each line gave.
fn each_line<T>(log: &[u8], mut see: impl FnMut(Result<Reading<'_>, Flaw>) -> T) -> Option<Vec<T>> {
    let head = head(&mut Lines::new(Cursor::new(log.to_vec())).ok()?).ok()?;
    let choice = choose(&head, None, &[]).ok()?;
    let mut reader = choice.reader?;
    Some(head.iter().skip(choice.titles).map(|line| see(reader.read(line.text.as_deref().unwrap()))).collect())
}

/// The last line's time after noon, duration, upstream and verdict, if it is a call.
fn call(log: &str) -> Option<(Micros, Option<Micros>, String, Verdict)> {
    let lines = each_line(log.as_bytes(), |reading| match reading.unwrap() {
        Reading::Call(call) => Some((call.stamp.micros - NOON, call.duration, call.upstream.into(), call.verdict)),
        _ => None,
    });
    lines.unwrap().pop().unwrap()
}

fn verdict(log: &str) -> Option<Verdict> {
    call(log).map(|call| call.3)
}

#[test]
fn every_format_tells_the_same_call() {
    for log in [JSON, CSV, ENVOY, ISTIO, HAPROXY] {
        assert_eq!(call(log), Some((250_000, Some(12_000), "pay".into(), Verdict::Status(200))), "{log}");
    }
}

#[test]
fn an_outcome_beats_the_status_but_a_late_answer_is_judged_again() {
    let with = |outcome, status| verdict(&JSON.replace("200", &format!(r#"{status},"outcome":"{outcome}""#)));
    assert_eq!(with("failure", 200), Some(Verdict::Known(Ending::Failure(Fault::Other))));
    assert_eq!(with("success", 500), Some(Verdict::Known(Ending::Success)));
    assert_eq!(with("ignored", 0), Some(Verdict::Known(Ending::Ignored)));
    assert_eq!(with("timeout", 0), Some(Verdict::Known(Ending::Timeout)));
    assert_eq!(with("timeout", 200), Some(Verdict::Status(200)));
    assert_eq!(with("refused", 0), None);
}

#[test]
fn envoy_flags_tell_refusals_from_failures_and_hang_ups() {
    let with = |ending| verdict(&ENVOY.replace("200 -", ending));
    assert_eq!([with("503 UO"), with("404 NR")], [None, None]);
    assert_eq!([with("503 UH"), with("503 UF,URX"), with("0 DC")], [Some(NO_ANSWER), Some(NO_ANSWER), Some(HANG_UP)]);
    assert_eq!(with("200 DC"), Some(Verdict::Status(200)));
}

#[test]
fn haproxy_flags_tell_refusals_from_failures_and_hang_ups() {
    let with = |server, flags| verdict(&HAPROXY.replace("/one", server).replace("----", flags));
    assert_eq!([with("/<NOSRV>", "PR--"), with("/<STATS>", "LR--"), with("/<NOSRV>", "CR--")], [None; 3]);
    assert_eq!([with("/<NOSRV>", "SC--"), with("/one", "sH--")], [Some(NO_ANSWER); 2]);
    assert_eq!(with("/one", "CH--"), Some(HANG_UP));
    assert_eq!(call(&HAPROXY.replace("/12/", "/-1/")).unwrap().1, Some(40 * MILLISECOND));
}

#[test]
fn nginx_has_a_duration_only_where_one_trails() {
    for (tail, duration, upstream) in [
        ("", None, "upstream"),
        (r#" "10.0.0.1" 512"#, None, "upstream"),
        (r#" "-" 0.012 0.011 more"#, Some(12_000), "upstream"),
        (" rt=0.012", Some(12_000), "upstream"),
        (" 89 0.012 [pay] [] 10.0.0.1:80 9 0.011 200 id", Some(12_000), "pay"),
    ] {
        assert_eq!(call(&format!("{NGINX}{tail}")), Some((0, duration, upstream.into(), Verdict::Status(200))));
    }
    assert_eq!(verdict(&NGINX.replace(" 200 ", " 499 ")), Some(HANG_UP));
    assert_eq!(verdict(&NGINX.replace("GET /a HTTP/1.1", r"\x16\x03")), None);
}

#[test]
fn start_up_lines_do_not_decide_the_format() {
    for (chatter, request) in [
        ("[2024-05-01 11:59:00.001][1][info][main] starting, with a, b, c\n", ENVOY),
        ("Server pay/one is DOWN, reason: Layer4 timeout, check duration: 2ms.\n", HAPROXY),
        ("2024/05/01 11:59:00 [notice] 1#1: start worker processes\n", NGINX),
    ] {
        assert_eq!(verdict(&(chatter.repeat(500) + request)), Some(Verdict::Status(200)));
    }
}

#[test]
fn values_that_could_be_misread_are_refused() {
    assert!(matches!(values::milliseconds("1,500"), Err(Flaw::Ambiguous(_))));
    assert!(["-1", "NaN", "inf", "", "1s"].iter().all(|text| values::milliseconds(text).is_err()));
    assert!(
        ["1.7E+09", "01/02/2024 12:00", "2024-05-01", "0001-01-01T00:00:00Z", "NaN"]
            .iter()
            .all(|text| values::time(text).is_err())
    );
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn arbitrary_bytes_never_panic(log in prop::collection::vec(any::<u8>(), 0..300), is_gzip: bool) {
        each_line(&[if is_gzip { &[0x1f, 0x8b, 8][..] } else { &[] }, &log[..]].concat(), |reading| reading.is_ok());
    }

    #[test]
    fn a_mangled_line_never_panics_or_harms_its_neighbour(
        log in prop::sample::select(vec![JSON, CSV, ENVOY, ISTIO, HAPROXY, NGINX]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6_usize, r#"[ -~é"\[\]/9]{0,4}"#), 1..5),
    ) {
        let mut line = log.lines().last().unwrap().as_bytes().to_vec();
        for (at, removed, added) in edits {
            let at = at.index(line.len());
            line.splice(at..(at + removed).min(line.len()), added.bytes());
        }
        let mangled = [log.as_bytes(), &line, log.lines().last().unwrap().as_bytes()].join(&b'\n');
        let calls = each_line(&mangled, |reading| matches!(reading, Ok(Reading::Call(_)))).unwrap();
        prop_assert!(calls[0] && calls[2]);
    }
}
