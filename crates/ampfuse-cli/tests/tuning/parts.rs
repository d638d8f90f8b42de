//! Endpoints, routes and keys, as the access log names them or the file would.

use super::*;

const FAILING: std::ops::Range<i64> = 30_000..90_000;

/// Three minutes of 20 calls a second. `fields` gives a call's own, from its number, and whether it fails in the
/// outage.
fn log(fields: impl Fn(i64) -> (Value, bool)) -> String {
    let line = |number: i64| {
        let ((mut line, fails), at) = (fields(number), number * 50);
        let status = if fails && FAILING.contains(&at) { 503 } else { 200 };
        for (key, value) in [("time", NOON + at), ("status", status), ("duration_ms", 5)] {
            line[key] = value.into();
        }
        line["upstream"] = "pay".into();
        format!("{line}\n")
    };
    (0..3600).map(line).collect()
}

fn by_path() -> String {
    log(|number| match number % 10 {
        0 => (json!({"path": format!("/v1/users/{number}")}), false),
        _ => (json!({"path": format!("/v1/reports/{number}")}), true),
    })
}

#[test]
fn a_bad_endpoints_calls_move_to_another_and_none_is_refused() {
    let log = log(|number| (json!({"endpoint": if number % 2 == 0 { "east" } else { "west" }}), number % 2 == 0));
    let pay = &replayed(POLICY, &log)["upstreams"][0];
    assert_eq!([&pay["trips"], &pay["good_calls_refused"]], [1, 0]);
    assert!(pay["bad_calls_spared"].as_u64() > Some(580) && pay["calls_moved"].as_u64() > Some(580), "{pay}");
    assert_has(&stdout(run(&["replay", "log"], POLICY, log)), &["pay@east: 5 calls failed in a row"]);
}

#[test]
fn a_logged_part_opens_alone() {
    let log = log(|number| (json!({"part": if number % 10 == 0 { "small" } else { "large" }}), number % 10 != 0));
    let policy = POLICY.replace("30s", "1s");
    assert!(replayed(&policy, &log)["upstreams"][0]["good_calls_refused"].as_u64() < Some(20));
    assert_has(&stdout(run(&["replay", "log"], &policy, log)), &["pay[large]: 5 calls failed in a row"]);
}

#[test]
fn tune_advises_dividing_by_the_path_that_fails_and_replay_can_try_that() {
    let done = run(&["tune", "log"], "{}", by_path());
    assert_has(&done.stderr, &["split: [path]", r#"routes: {"/v1/reports/*": {}}"#]);
    let everywhere = log(|number| (json!({"path": if number % 2 == 0 { "/a" } else { "/b" }}), true));
    assert!(!run(&["tune", "log"], "{}", everywhere).stderr.contains("split"));

    let refused = |keys| {
        let file = format!("{}upstreams: {{pay: {{url: 'http://127.0.0.1:9', {keys}}}}}", POLICY.replace("30s", "1s"));
        replayed(&file, by_path())["upstreams"][0]["good_calls_refused"].as_u64().unwrap()
    };
    let (whole, divided) = (refused(""), ["split: [path]", r#"routes: {"/v1/reports/*": {}}"#].map(refused));
    assert!(whole > 60 && divided.iter().all(|refused| *refused < 20), "{whole} {divided:?}");
}

#[test]
fn a_routes_own_timeout_and_statuses_judge_its_calls() {
    let log = "time,upstream,path,status,duration_ms\n1,pay,/slow/1,200,5000\n2,pay,/slow/2,503,5\n3,pay,/a,200,5000\n";
    let file = "upstreams: {pay: {url: 'http://127.0.0.1:9', timeout: 1s, routes: {/slow/*: {timeout: 9s, failure_status: [500]}}}}";
    let pay = &replayed(file, log)["upstreams"][0];
    assert_eq!([&pay["bad_calls"], &pay["good_calls_cut"]], [1, 0]);
}

#[test]
fn a_drill_is_left_out() {
    let report = replayed("{}", log(|number| (json!({"drill": FAILING.contains(&(number * 50))}), true)));
    assert_eq!([&report["left_out"], &report["upstreams"][0]["bad_calls"]], [1200, 0]);
}
