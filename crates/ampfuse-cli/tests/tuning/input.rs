//! However a log was saved, it reads like a clean one, or the message says why not.

use std::io::Write;
use std::process::Stdio;

use ampfuse_testkit::clean_command;
use flate2::write::GzEncoder;
use jiff::tz::Offset;

use super::*;

fn clean() -> Value {
    replayed(POLICY, jsonl(&outages()))
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).expect("it writes to memory");
    encoder.finish().expect("it writes to memory")
}

fn table(header: &str, line: impl Fn(&Row) -> String) -> String {
    outages().iter().fold(format!("{header}\n"), |table, row| table + &line(row) + "\n")
}

#[test]
fn a_spreadsheet_export_reads_like_a_clean_log() {
    let header = "\u{feff}Calls in May;;;;\n\n\"Note\";STATUS;Duration MS; Upstream ;Time";
    let sheet = table(header, |row| {
        let time = row.time().display_with_offset(Offset::constant((row.at / 100 % 5 - 2) as i8));
        format!("\"two;\n\"\"lines\"\"\";{};{},0;pay;{time}\n;;;;", row.status, row.duration)
    });
    let utf16: Vec<u8> = sheet.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for log in [sheet.replace('\n', "\r\n").into(), sheet.replace('\n', "\r").into(), utf16] {
        assert_eq!(replayed(POLICY, log), clean());
    }
}

#[test]
fn a_missing_column_is_named_with_the_flag_that_maps_it() {
    let csv = table("ts\tupstream\tstatus\tduration_ms", |row| {
        format!("{}\tpay\t{}\t{}", NOON + row.at, row.status, row.duration)
    });
    for log in [csv, jsonl(&outages()).replace("\"time\"", "\"ts\"")] {
        assert_refused(run(&["replay", "log"], POLICY, &log), &["no column \"time\"", "\"ts\"", "--column time=NAME"]);
        assert_eq!(parsed(run(&["replay", "log", "--json", "--column", "time=TS"], POLICY, log)), clean());
    }
}

#[test]
fn a_duration_is_read_only_in_a_stated_unit() {
    for (name, scale) in [("duration_s", 1e-3), ("duration_ms", 1.0), ("duration_us", 1e3), ("duration_ns", 1e6)] {
        let log = table("time,upstream,status,took", |row| {
            format!("{},pay,{},{}", NOON + row.at, row.status, f64::from(row.duration) * scale)
        });
        assert_refused(run(&["replay", "log"], POLICY, &log), &["duration_UNIT=NAME", "s, ms, us or ns"]);
        assert_eq!(
            parsed(run(&["replay", "log", "--json", "--column", &format!("{name}=took")], POLICY, &log)),
            clean()
        );
        assert_eq!(replayed(POLICY, log.replace("took", name)), clean());
    }
    let wide: serde_json::Map<_, _> = (0..40).map(|number| (format!("key{number}"), json!(1))).collect();
    assert_refused(run(&["replay", "log"], POLICY, json!(wide).to_string()), &["\"key0\"", "\"key39\""]);
}

#[test]
fn a_row_cut_off_inside_quotes_takes_no_other_with_it() {
    let log = "time,status,duration_ms,note\n1,200,5,a\n2,200,5,\"cut\n3,200,5,b\n4,200,5,\"c\"\n";
    let report = replayed("{}", log);
    assert_eq!([&report["lines"], &report["skipped"], &report["upstreams"][0]["calls"]], [4, 1, 3]);
}

#[test]
fn a_row_cut_off_before_its_upstream_is_skipped_and_one_with_no_outcome_is_not() {
    let report = replayed("{}", "time,status,duration_ms,upstream,outcome\n1,200,5,pay\n2,200,5,pay,\n3,200,5");
    assert_eq!([&report["skipped"], &report["left_out"], &report["upstreams"][0]["calls"]], [1, 0, 2]);
}

#[test]
fn rows_that_sorting_left_above_the_header_are_read() {
    let report = replayed("{}", "Calls in May\n1,200,5\n2,200,5\n#time,status,duration_ms\n3,200,5\n");
    assert_eq!([&report["lines"], &report["upstreams"][0]["calls"]], [3, 3]);
}

#[test]
fn a_spreadsheets_day_numbers_are_not_taken_for_seconds() {
    let log = |first| format!("time,status,duration_ms\n{first},200,5\n45413.5001,200,5\n");
    assert_refused(run(&["replay", "log"], "{}", log("45413.5")), &["line 2", "count of days"]);
    assert_eq!(replayed("{}", log("0"))["upstreams"][0]["calls"], 2);
}

#[test]
fn a_log_with_no_calls_says_why() {
    assert_has(
        &stdout(run(&["replay", "log"], "{}", "time,upstream,status,duration_ms\n1,,200,5\n")),
        &["no upstream"],
    );
    assert_refused(run(&["replay", "log"], "{}", "2024-05-01T11:59:00.001Z INFO  Got SIGHUP.\n"), &["--access-log"]);
}

#[test]
fn files_are_merged_by_time_whatever_their_order() {
    let (odd, even): (Vec<_>, Vec<_>) = outages().into_iter().partition(|row| row.at % 200 == 0);
    let year_before = Row { at: -365 * 86_400_000, upstream: "search", ..odd[0] };
    let launch = Launch::new(BINARY).config(POLICY).file("a", jsonl(&odd)).file("b", gzip(&jsonl(&even)));
    let launch = launch.file("empty", "").file("old", jsonl(&[year_before]));
    let report = parsed(launch.args(&["replay", "--json", "a", "empty", "b", "old"]).finish());
    assert_eq!((&report["skipped"], &report["upstreams"][0]), (&json!(0), &clean()["upstreams"][0]));
}

#[test]
fn stdin_may_be_gzip_of_several_members() {
    let rows = outages();
    let mut command = clean_command(BINARY);
    let mut child = command.args(["replay", "--json"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&[gzip(&jsonl(&rows[..700])), gzip(&jsonl(&rows[700..]))].concat()).unwrap();
    let report: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(report, replayed("{}", jsonl(&rows)));
}

#[test]
fn a_truncated_gzip_file_is_never_taken_for_a_whole_one() {
    let whole = gzip(&jsonl(&outages()));
    for length in [2, 10, whole.len() / 2, whole.len() - 8, whole.len() - 1] {
        assert_refused(run(&["replay", "log"], POLICY, &whole[..length]), &["gzip", "truncated"]);
    }
}

#[test]
fn lines_up_to_ten_minutes_late_are_put_in_order_and_later_ones_skipped() {
    let mut rows = outages();
    fastrand::Rng::with_seed(1).shuffle(&mut rows);
    assert_eq!(replayed(POLICY, jsonl(&rows)), clean());

    let at = |at, duration| Row { at, duration, status: 200, upstream: "pay" };
    let log = jsonl(&[at(0, 0), at(700_000, 0), at(100_000, 0), at(99_999, 0), at(1, 700_000)]);
    assert_has(
        &stdout(run(&["replay", "log"], "{}", log)),
        &["4 calls, 1 skipped", "line 4: it is 10 min older than line 2"],
    );
}

#[test]
fn unreadable_and_overlong_lines_are_counted_and_shown_by_number() {
    let log = format!("{}\n\n{}{{\"time\": \"cut\n", "x".repeat((1 << 20) + 1), jsonl(&outages()));
    let report = replayed(POLICY, &log);
    assert_eq!([&report["lines"], &report["skipped"]], [2002, 2]);
    assert_eq!(report["upstreams"], clean()["upstreams"]);
    assert_has(&stdout(run(&["replay", "log"], POLICY, log)), &["line 1: it is over 1 MiB", "line 2003: "]);
}

#[test]
fn a_log_that_is_mostly_unreadable_is_refused_with_the_cause() {
    let replay = |flags: &[&str], log: &str| run(&[&["replay", "log"], flags].concat(), "{}", log);
    let local_dates = table("time,status,duration_ms", |_| "01/05/2024 12:00,200,5".into());
    assert_refused(replay(&[], &local_dates), &["line 2", "\"01/05/2024 12:00\" is not RFC 3339"]);
    assert_refused(replay(&[], "once upon a time\n"), &["--format", "once upon"]);
    assert_refused(replay(&[], "[\n  {\n    \"time\": 1\n  }\n]\n"), &["jq"]);
    assert_refused(replay(&["--format", "haproxy"], &jsonl(&outages())), &["option httplog"]);
    assert_refused(replay(&["absent"], ""), &["cannot read absent"]);
}

#[test]
fn a_report_replaces_only_a_report() {
    let (folder, log) = (tempfile::tempdir().unwrap(), jsonl(&outages()));
    let (path, rotated) = (folder.path().join("other.html"), folder.path().join("access.log"));
    std::fs::write(&rotated, "").unwrap();
    assert_refused(run(&["replay", "log", "--report", &rotated.to_string_lossy()], "{}", &log), &["not a report"]);
    assert_eq!(std::fs::read_to_string(&rotated).unwrap(), "");
    let report_over = |command| run(&[command, "log", "--report", &path.to_string_lossy()], "{}", &log);
    for content in [&log, POLICY, "<!doctype html><title>Ours</title>"] {
        std::fs::write(&path, content).unwrap();
        assert_refused(report_over("replay"), &["not a report"]);
        assert_eq!(std::fs::read_to_string(&path).unwrap(), content);
    }
    std::fs::write(&path, "").unwrap();
    assert_eq!(["replay", "tune", "replay"].map(|command| report_over(command).code), [Some(0); 3]);
    assert_refused(run(&["replay", "log", "--report", "./log"], "{}", ""), &["overwrite a log"]);
}

#[test]
fn over_ten_thousand_upstreams_are_refused() {
    let log = |count| {
        (0..count).fold("time,upstream,status,duration_ms\n".to_owned(), |log, n| log + &format!("1,u{n},200,5\n"))
    };
    assert_eq!(replayed("{}", log(10_000))["upstreams"].as_array().unwrap().len(), 10_000);
    assert_refused(run(&["replay", "log"], "{}", log(10_001)), &["10,000 upstreams"]);
}
