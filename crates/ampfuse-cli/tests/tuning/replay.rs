//! What `replay` finds, and how it shows it.

use super::*;

/// Trips, bad calls spared and good calls refused.
fn figures(upstream: &Value) -> [&Value; 3] {
    ["trips", "bad_calls_spared", "good_calls_refused"].map(|key| &upstream[key])
}

/// Also returns the page that it wrote.
pub fn with_page(command: &str, config: &str, log: &str) -> (Finished, String) {
    let folder = tempfile::tempdir().expect("a folder");
    let path = folder.path().join("report.html");
    let done = run(&[command, "log", "--report", &path.to_string_lossy()], config, log);
    (done, std::fs::read_to_string(path).expect("a report"))
}

#[test]
fn known_outages_give_exact_figures_in_either_mode() {
    // The fifth failure ends 405 ms into each outage. The probe starts at 30.5 s, and takes 20 ms.
    let pay = json!({
        "name": "pay", "calls": 2000, "trips": 2, "open_seconds": 60.23,
        "bad_calls": 400, "bad_calls_spared": 390, "good_calls_refused": 210, "good_calls_cut": 0,
        "throttled_seconds": 0.0, "calls_moved": 0, "refused_in_log": 0,
    });
    for policy in [POLICY.to_owned(), POLICY.replace("timeout", "mode: observe, timeout")] {
        let report = replayed(&policy, jsonl(&outages()));
        assert_eq!(report, json!({"lines": 2000, "skipped": 0, "left_out": 0, "upstreams": [pay]}));
    }
}

#[test]
fn a_slow_call_is_bad_and_votes_only_at_its_timeout() {
    let log = jsonl(&rows(100, |second| (200, if (30..50).contains(&second) { 5000 } else { 20 })));
    // The fifth slow call is cut at 31.4 s, by when 14 have been let through.
    assert_eq!(figures(&replayed(POLICY, log)["upstreams"][0]), [1, 186, 114]);
}

#[test]
fn calls_overlap_so_a_concurrency_limit_acts() {
    let report = replayed("defaults: {concurrency: 5}", jsonl(&rows(10, |_| (200, 1000))));
    assert_eq!(figures(&report["upstreams"][0]), [0, 0, 50]);
}

#[test]
fn an_adaptive_timeout_cuts_good_calls_only_until_it_has_grown() {
    let log = jsonl(&rows(100, |second| (200, if second < 20 { 50 } else { 150 })));
    let report = replayed("defaults: {timeout: {min: 100ms, max: 300ms}}", log);
    assert_eq!(figures(&report["upstreams"][0]), [0, 0, 0]);
    assert!((1..100).contains(&report["upstreams"][0]["good_calls_cut"].as_u64().unwrap()), "{report}");
}

#[test]
fn upstreams_that_share_a_breaker_trip_together() {
    let mut rows = outages();
    rows.extend(outages().iter().map(|row| Row { upstream: "idle", status: 429, at: row.at + 50, ..*row }));
    let config = format!("{POLICY}upstreams: {{pay: {{breaker: bank}}, idle: {{breaker: bank}}}}");
    let report = replayed(&config, jsonl(&rows));
    let [idle, pay] = [0, 1].map(|place| figures(&report["upstreams"][place]));
    assert_eq!([idle[0], idle[1], pay[0], pay[1]], [2, 0, 2, 390]);
    assert!(idle[2].as_u64() >= Some(600), "{report}");
}

#[test]
fn an_authority_finds_its_upstream_and_that_upstreams_statuses() {
    let config = "upstreams: {a: {hosts: ['*.pay.example'], failure_status: [404]}, b: {url: 'https://b.example/v1'}}";
    let names = ["EU.pay.example:8443", "us.pay.example", "b.example"];
    let report = replayed(config, jsonl(&names.map(|upstream| Row { at: 0, upstream, status: 404, duration: 1 })));
    let found = [0, 1].map(|place| ["name", "calls", "bad_calls"].map(|key| report["upstreams"][place][key].clone()));
    assert_eq!(json!(found), json!([["a", 2, 2], ["b", 1, 0]]));
}

#[test]
fn hang_ups_trip_only_when_the_callers_had_waited() {
    let log = |seconds| {
        let line = |row: &Row| {
            format!(
                "::1 - - [{}] \"GET / HTTP/1.1\" 499 0 \"-\" \"-\" {seconds}\n",
                row.time().strftime("%d/%b/%Y:%T %z")
            )
        };
        rows(10, |_| (0, 0)).iter().map(line).collect::<String>()
    };
    assert_eq!(["0.050", "3.000"].map(|seconds| replayed("{}", log(seconds))["upstreams"][0]["trips"].clone()), [0, 1]);
}

#[test]
fn a_gap_of_centuries_costs_no_time() {
    let mut rows = outages();
    rows.extend(outages().iter().map(|row| Row { at: row.at + 300 * 365 * 86_400_000, ..*row }));
    let config = POLICY.replace("timeout: 1s", "timeout: {min: 100ms, max: 1s}, concurrency: {min: 5, max: 50}");
    let (done, page) = with_page("replay", &config, &jsonl(&rows));
    assert_has(&stdout(done), &["2324-02-"]);
    assert!(page.len() < 100_000);
}

#[test]
fn text_and_page_time_each_incident_and_list_other_trips() {
    let mut rows = outages();
    rows[1800..1803].iter_mut().for_each(|row| row.status = 500);
    let (done, page) = with_page("replay", &POLICY.replace("consecutive: 5", "consecutive: 3"), &jsonl(&rows));
    assert_has(&page, &["trip: {consecutive: 3}", "open_for: 30s"]);
    for form in [stdout(done), page] {
        assert_has(&form, &["2024-05-01 12:00:30", "200 of 200", "205 ms", "10.4 s", "Error rate", "Latency"]);
        assert_has(
            &form,
            &["Trip outside any incident", "2024-05-01 12:03:00", "3 calls failed in a row", "less load"],
        );
    }
}

#[test]
fn a_trip_inside_an_incident_has_its_reason() {
    let (done, page) = with_page("replay", POLICY, &jsonl(&outages()));
    for form in [stdout(done), page] {
        assert_eq!(form.matches("5 calls failed in a row").count(), 2, "{form}");
    }
}

#[test]
fn refusals_in_the_log_are_counted_drawn_and_continue_an_incident() {
    let line = |row: &Row| match row.at {
        30_300..85_000 => jsonl(&[Row { status: 0, ..*row }]).replace('}', r#","outcome":"refused"}"#),
        _ => jsonl(&[*row]),
    };
    let log: String = rows(120, |second| (if second == 30 { 503 } else { 200 }, 5)).iter().map(line).collect();
    let policy = "defaults: {trip: {consecutive: 3}}";
    let report = replayed(policy, &log);
    assert_eq!([&report["left_out"], &report["upstreams"][0]["refused_in_log"]], [547, 547]);
    let (done, page) = with_page("replay", policy, &log);
    assert_has(&page, &[r#"<path class="refused" d="M"#]);
    for form in [stdout(done), page] {
        assert_has(&form, &["refused 547 calls", "mode: observe", "54.9 s", "3 of 3, and 547 unknown"]);
        assert!(!form.contains("outside any incident"), "{form}");
    }
    assert_has(&run(&["tune", "log"], policy, log).stderr, &["no other policy can be judged"]);
}

#[test]
fn the_default_policy_tests_a_throttle_on_scattered_errors_and_lets_go() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut row =
        |at| Row { at, upstream: "pay", status: if at > 20_000 && rng.f64() < 0.5 { 503 } else { 200 }, duration: 20 };
    let log = jsonl(&(0..140_000).step_by(10).map(&mut row).collect::<Vec<_>>());
    let pay = &replayed("{}", &log)["upstreams"][0];
    assert!((0.1..20.0).contains(&pay["throttled_seconds"].as_f64().unwrap()), "{pay}");
    assert!(pay["good_calls_refused"].as_u64() < Some(600), "{pay}");
    assert_has(&with_page("replay", "{}", &log).1, &["Throttled", r#"<path class="throttled" d="M"#]);
}

#[test]
fn a_logs_text_stays_text() {
    let rows: Vec<_> = outages().iter().map(|row| Row { upstream: "<img src=x>&amp;\u{1b}[2J", ..*row }).collect();
    let (done, page) = with_page("replay", POLICY, &jsonl(&rows));
    assert_has(&stdout(done), &[r"<img src=x>&amp;\u{1b}[2J"]);
    assert_has(&page, &["&lt;img src=x&gt;&amp;amp;"]);
    assert!(["<img", "<script", "<link", "url("].iter().all(|tag| !page.contains(tag)));
}
