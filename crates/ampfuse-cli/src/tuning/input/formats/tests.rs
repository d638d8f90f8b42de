use std::io::Cursor;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::tuning::call::{Fault, MILLISECOND, SECOND};
use crate::tuning::fixtures::*;
use crate::tuning::input::lines::Lines;

/// 2024-05-01T12:00:00Z
const NOON: Micros = 1_714_564_800 * SECOND;
const NO_ANSWER: Verdict = Verdict::Known(Ending::Failure(Fault::NoAnswer));
const HANG_UP: Verdict = Verdict::Known(Ending::HangUp);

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
        ("edge-1  | [2024-05-01 11:59:00.001][1][info][main] starting\n", &format!("edge-1  | {ENVOY}")),
        ("web-1 | /docker-entrypoint.sh: Configuration complete\n", &format!("web-1 | {NGINX}")),
        ("2024-05-01T11:59:00.001Z INFO  Got SIGHUP.\n", JSON),
        ("{\"timestamp\":\"2024-05-01T11:59:00.001Z\",\"level\":\"INFO\",\"message\":\"Got SIGHUP.\"}\n", JSON),
    ] {
        assert_eq!(verdict(&(chatter.repeat(500) + request)), Some(Verdict::Status(200)));
    }
}

#[test]
fn values_that_could_be_misread_are_refused() {
    assert!(matches!(values::milliseconds("1,500", Some('.')), Err(Flaw::Ambiguous(_))));
    assert!(
        ["-1", "NaN", "inf", "", "-", "1s", "1 5", "1.2.3", "1,5.5"]
            .iter()
            .all(|text| values::milliseconds(text, None).is_err())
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
        let duration = |reading: Result<Reading<'_>, _>| match reading {
            Ok(Reading::Call(call)) => call.duration,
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
        let calls = each_line(&mangled, |reading| matches!(reading, Ok(Reading::Call(_)))).unwrap();
        prop_assert!(calls[0] && calls[2]);
    }
}
