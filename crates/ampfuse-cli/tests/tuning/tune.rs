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

#[test]
fn the_tuned_file_keeps_addresses_explains_itself_and_is_checked_on_unfitted_calls() {
    let (done, page) = with_page("tune", SLUGGISH, &jsonl(&outages()));
    assert_has(&done.stderr, &["2 incidents", "Whole log, before", "Unfitted part, after"]);
    assert_has(&page, &["State before", "State after", "<td>open_for</td><td>2m</td>", "Unfitted part, after"]);
    let file = stdout(done);
    assert_has(&file, &["# Opens when", "# Probes after", "with the former trip"]);
    assert_eq!(checked(&file)["upstreams"]["pay"]["url"], "http://127.0.0.1:9/v1");
    let after = &replayed(&file, jsonl(&outages()))["upstreams"][0];
    assert!(
        after["bad_calls_spared"].as_u64() > Some(350) && after["good_calls_refused"].as_u64() < Some(50),
        "{after}"
    );
}

#[test]
fn tuning_a_tuned_file_changes_nothing() {
    let once = tuned(&[], SLUGGISH, &outages());
    let twice = tuned(&[], &once, &outages());
    assert_has(&twice, &["this one is kept"]);
    assert_eq!(checked(&twice), checked(&once));
}

#[test]
fn the_weight_trades_good_calls_for_bad_ones() {
    let (mut rows, mut dice) = (outages(), fastrand::Rng::with_seed(1));
    rows.iter_mut().filter(|_| dice.f64() < 0.4).for_each(|row| row.status = 200);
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
fn with_no_incident_noisier_traffic_gets_a_higher_threshold() {
    let advice = |errors| {
        let (mut rows, mut dice) = (rows(300, |_| (200, 300)), fastrand::Rng::with_seed(1));
        rows.iter_mut().filter(|_| dice.f64() < errors).for_each(|row| row.status = 500);
        let file = tuned(&[], "{}", &rows);
        assert_eq!(replayed(&file, jsonl(&rows))["upstreams"][0]["trips"], 0);
        checked(&file)["upstreams"]["pay"].clone()
    };
    let (clean, noisy) = (advice(0.0), advice(0.1));
    assert_eq!([&clean["trip"]["consecutive"], &noisy["trip"]["consecutive"]], [5, 15]);
    assert_eq!(clean["timeout"], "1s");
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
    let file = checked(&tuned(&[], "{}", &names.map(|upstream| Row { at: 0, upstream, status: 200, duration: 1 })));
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
