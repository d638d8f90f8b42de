//! What `tune` and `check --rate` advise.

use std::path::Path;

use super::replay::with_page;
use super::synthetic::KINDS;
use super::*;

const SLUGGISH: &str = "upstreams: {pay: {url: 'http://127.0.0.1:9/v1', trip: {consecutive: 50}, open_for: 2m}}";

fn checked(file: &str) -> Value {
    parsed(run(&["check", "--json"], file, ""))
}

fn tuned(flags: &[&str], config: &str, rows: &[Row]) -> String {
    stdout(run(&[&["tune", "log"], flags].concat(), config, jsonl(rows)))
}

/// Enough for `tune` to advise each of `names` a timeout.
fn calm_calls_to(names: &[&'static str]) -> Vec<Row> {
    let rows = rows(40, |_| (200, 20));
    rows.iter().flat_map(|row| names.iter().map(|&upstream| Row { upstream, ..*row })).collect()
}

#[test]
fn the_tuned_file_keeps_addresses_explains_itself_and_is_checked_on_unfitted_calls() {
    let (done, page) = with_page("tune", SLUGGISH, &jsonl(&outages()));
    assert_has(&done.stderr, &["2 incidents", "Whole log, before", "Part set aside, after"]);
    assert_has(
        &page,
        &["State before", "State after", r#">open_for</td><td data-head="Before">2m<"#, "Part set aside, after"],
    );
    let file = stdout(done);
    assert_has(&file, &["# tune: The log has", "with the former trip", "with the former open_for"]);
    assert_eq!(checked(&file)["upstreams"]["pay"]["url"], "http://127.0.0.1:9/v1");
    let after = &replayed(&file, jsonl(&outages()))["upstreams"][0];
    assert!(
        after["bad_calls_spared"].as_u64() > Some(350) && after["good_calls_refused"].as_u64() < Some(50),
        "{after}"
    );
}

#[test]
fn a_native_file_keeps_its_comments_variables_and_relative_paths() {
    let file = "# Ask first.\nupstreams:\n  pay:\n    url: https://${HOST:-pay.example} # the old host\n    \
                tls: {ca: ./ca.pem}\n    open_for: 10m # agreed in May\n";
    let pki = ampfuse_testkit::Pki::generate();
    let ca = std::fs::read(&pki.ca).unwrap();
    let tune = |file: &str| {
        let launch = Launch::new(BINARY).config(file).file("ca.pem", &ca).file("log", jsonl(&outages()));
        stdout(launch.args(&["tune", "log"]).finish())
    };
    let once = tune(file);
    file.lines().filter(|line| !line.contains("10m")).for_each(|line| assert_has(&once, &[line]));
    assert!(once.contains(" # agreed in May") && !once.contains("10m"), "{once}");
    assert_eq!(tune(&once).matches("Written by").count(), 1);
}

#[test]
fn steady_errors_do_not_keep_a_long_wait_in_place() {
    let (mut rows, mut rng) = (outages(), fastrand::Rng::with_seed(1));
    rows.iter_mut().filter(|_| rng.f64() < 0.3).for_each(|row| row.status = 500);
    let after = &replayed(&tuned(&[], SLUGGISH, &rows), jsonl(&rows))["upstreams"][0];
    assert!(after["open_seconds"].as_f64() < Some(55.0) && after["bad_calls_spared"].as_u64() > Some(250), "{after}");
}

#[test]
fn tuning_a_tuned_file_changes_nothing() {
    let once = tuned(&[], SLUGGISH, &outages());
    let twice = tuned(&[], &once, &outages());
    assert!(once.contains("the former") && !twice.contains("the former"), "{twice}");
    assert_eq!(checked(&twice), checked(&once));
}

#[test]
fn the_weight_trades_good_calls_for_bad_ones() {
    let (mut rows, mut rng) = (outages(), fastrand::Rng::with_seed(1));
    rows.iter_mut().filter(|_| rng.f64() < 0.4).for_each(|row| row.status = 200);
    let spared = |weight| {
        let report = replayed(&tuned(&["--weight", weight], "{}", &rows), jsonl(&rows));
        report["upstreams"][0]["bad_calls_spared"].as_u64().unwrap()
    };
    let (eager, reluctant) = (spared("0.1"), spared("20"));
    assert!(eager > 180 && reluctant < 60, "{eager} {reluctant}");
}

#[test]
fn a_policy_that_fails_on_the_unfitted_calls_is_not_recommended() {
    // The first outage teaches it to trip on a streak. Later streaks are over as soon as it has.
    let mut rows = rows(200, |second| if (30..35).contains(&second) { (503, 5) } else { (200, 20) });
    rows[1300..].iter_mut().filter(|row| row.at % 2000 < 400).for_each(|row| row.status = 503);
    assert_has(&tuned(&[], "defaults: {trip: off}", &rows), &["did worse on calls that it was not fitted to"]);
}

#[test]
fn with_no_incident_unfit_rules_give_way_to_the_defaults_which_cannot_be_beaten() {
    let (mut rows, mut rng) = (rows(300, |_| (200, 300)), fastrand::Rng::with_seed(1));
    rows.iter_mut().filter(|_| rng.f64() < 0.1).for_each(|row| row.status = 500);
    for config in ["{}", "defaults: {trip: off}", "defaults: {trip: {consecutive: 4}}"] {
        let file = tuned(&[], config, &rows);
        assert_has(&file, &["cannot be beaten"]);
        assert_eq!(replayed(&file, jsonl(&rows))["upstreams"][0]["trips"], 0);
        let pay = &checked(&file)["upstreams"]["pay"];
        assert_eq!((&pay["trip"], &pay["timeout"]), (&checked("{}")["defaults"]["trip"], &json!("1s")));
    }
}

#[test]
fn too_little_data_is_said_and_changes_nothing() {
    let done = run(&["tune", "log"], SLUGGISH, jsonl(&outages()[280..320]));
    assert_has(&done.stderr, &["too little to go on"]);
    assert_eq!(checked(&stdout(done)), checked(SLUGGISH));
}

#[test]
fn a_shared_breaker_is_tuned_for_upstreams_that_the_log_lacks_too() {
    let file = checked(&tuned(&[], "upstreams: {pay: {breaker: bank}, refunds: {breaker: bank}}", &outages()));
    assert_eq!(file["upstreams"]["pay"], file["upstreams"]["refunds"]);
    assert_ne!(file["upstreams"]["pay"]["trip"], file["defaults"]["trip"]);
}

#[test]
fn a_logs_names_stay_names_in_the_file() {
    let names = ["a: b\nlisten: 0.0.0.0:1 #", "${HOME}", "null", "<<", "'\"\u{2028}\u{85}", "api.example:8443"];
    let file = checked(&tuned(&[], "{}", &calm_calls_to(&names)));
    assert_eq!(file["upstreams"].as_object().unwrap().len(), names.len());
    assert_eq!(file["upstreams"]["api.example:8443"]["hosts"], json!(["api.example:8443"]));
    assert_eq!(file["listen"], "127.0.0.1:3129");
}

#[test]
fn tuned_policies_cost_far_less_than_the_defaults_on_unseen_traffic() {
    let mut totals = [0, 0];
    for mut kind in KINDS {
        kind.rate = kind.rate.min(5.0);
        let costs = kind.costs(Path::new(BINARY), 1, 20.0, &["{}"]);
        assert!(costs[1] * 100 <= costs[0] * 105, "{}: {costs:?}", kind.name);
        totals = [totals[0] + costs[0], totals[1] + costs[1]];
    }
    assert!(totals[1] * 100 <= totals[0] * 70, "{totals:?}");
}

#[test]
fn check_says_how_often_each_policy_trips_by_chance() {
    let config = "upstreams: {jumpy: {trip: {consecutive: 3}}, never: {trip: off}}";
    let text = stdout(run(&["check", "--rate", "1", "--errors", "10%"], config, ""));
    // A run of three at one in ten takes 1,110 calls.
    assert_has(&text, &["about once in 18 minutes", "practically never"]);
    assert_has(&stdout(run(&["check", "--rate", "1e6", "--errors", "100"], config, "")), &["within a second"]);
    assert_refused(run(&["check", "--rate", "1", "--errors", "101"], config, ""), &["0 to 100"]);
    assert_refused(run(&["check", "--rate", "1"], config, ""), &["--errors"]);
}

#[test]
fn a_host_that_is_denied_or_only_forwarded_stays_so() {
    for config in ["unlisted: deny", "unlisted: forward", "listen: 0.0.0.0:3129"] {
        let file = checked(&tuned(&[], config, &calm_calls_to(&["api.example:443"])));
        let upstream = &file["upstreams"]["api.example:443"];
        assert_eq!((&upstream["hosts"], &upstream["timeout"]), (&json!([]), &json!("500ms")), "{config}");
        assert_eq!(file["unlisted"], checked(config)["unlisted"]);
    }
}

#[test]
fn a_host_whose_policy_is_kept_gets_no_entry() {
    for config in ["unlisted: deny", "unlisted: forward", "unlisted: guard"] {
        assert_eq!(checked(&tuned(&[], config, &calm_calls_to(&["api.example:443"])[..3])), checked(config));
    }
}

#[test]
fn the_tuned_file_gives_the_figures_reported_whatever_its_routes_set() {
    let log = jsonl(&outages()).replace('{', r#"{"path":"/a","#);
    for route in ["{}", "{open_for: 60s, trip: auto}", "{<<: *slow}", "{open_for: ~}", "{open_for: '${UNSET:-}'}"] {
        let config = format!(
            "defaults: &slow {{open_for: 60s}}\nupstreams: {{pay: {{url: 'http://127.0.0.1:9', routes: {{/a: {route}}}}}}}"
        );
        let done = run(&["tune", "log"], &config, &log);
        let row = done.stderr.lines().find_map(|line| line.trim().strip_prefix("Whole log, after"));
        let reported: u64 = row.unwrap().split_whitespace().last().unwrap().replace(',', "").parse().unwrap();
        let after = &replayed(&stdout(done), &log)["upstreams"][0];
        let figure = |key| after[key].as_u64().unwrap();
        assert_eq!(
            figure("bad_calls") - figure("bad_calls_spared") + figure("good_calls_refused"),
            reported,
            "{route}"
        );
    }
}

#[test]
fn a_slow_rule_of_which_the_log_says_nothing_is_kept() {
    let mut calm = rows(300, |_| (200, 20));
    calm.iter_mut().filter(|row| row.at % 1000 == 0).for_each(|row| row.status = 500);
    for (rule, rows) in [("consecutive: 500", outages()), ("consecutive: 2", calm)] {
        let config = format!("upstreams: {{pay: {{trip: {{{rule}, slow: {{longer_than: 400ms}}}}}}}}");
        let [before, after] =
            [&config, &tuned(&[], &config, &rows)].map(|file| checked(file)["upstreams"]["pay"]["trip"].take());
        assert_ne!(after["consecutive"], before["consecutive"]);
        assert_eq!(after["slow"], before["slow"]);
    }
}

#[test]
fn a_slow_rule_that_refuses_good_calls_is_removed_and_that_is_said() {
    for rows in [outages(), rows(300, |_| (200, 20))] {
        let file = tuned(&[], "upstreams: {pay: {trip: {auto: {}, slow: {longer_than: 10ms}}}}", &rows);
        assert_has(&file, &["`slow` rule is removed"]);
        assert_eq!(checked(&file)["upstreams"]["pay"]["trip"].get("slow"), None);
    }
}

#[test]
fn an_upstream_that_borrows_from_a_tuned_one_keeps_its_variables() {
    let config = "defaults: {open_for: '${WAIT:-2m}'}\nupstreams:\n  pay: &base\n    timeout: ${LIMIT:-5s}\n    \
                  trip:\n      consecutive: ${STREAK:-500}\n      rate: {percent: 99, min_calls: 900}\n  ship: {<<: *base}\n";
    let mut rows = outages();
    rows.iter_mut().filter(|row| row.status == 503).for_each(|row| (row.status, row.duration) = (200, 4000));
    let file = tuned(&[], config, &rows);
    let upstreams = |file: &str| {
        let file = file.replace(":-2m", ":-3m").replace(":-5s", ":-7s").replace(":-500", ":-600");
        checked(&file)["upstreams"].take()
    };
    let (before, after) = (upstreams(config), upstreams(&file));
    for key in ["timeout", "trip", "open_for"] {
        assert_ne!(after["pay"][key], before["pay"][key], "{file}");
    }
    assert_eq!(after["ship"], before["ship"], "{file}");
}
