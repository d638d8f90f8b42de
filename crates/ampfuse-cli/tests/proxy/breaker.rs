//! The breaker as calls meet it: verdicts, probes and late results.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ampfuse_testkit::{Gate, Origin, Reply, Request, eventually, together};

use crate::support::*;

#[test]
fn it_opens_refuses_probes_and_closes_in_each_of_three_outages() {
    let (origin, sidecar) = guarded(Reply::ok(), "trip: {consecutive: 2}, open_for: 200ms, half_open: {successes: 2}");
    for _ in 0..3 {
        origin.stop();
        assert_eq!(statuses(&sidecar, 2), [502, 502]);
        eventually("a call is refused", || sidecar.get("/api/").status == 503);
        origin.resume();
        eventually("a probe succeeds", || sidecar.get("/api/").status == 200);
        assert_eq!(sidecar.state("api"), "half_open");
        assert_eq!(sidecar.get("/api/").status, 200);
        assert_eq!(sidecar.state("api"), "closed");
    }
    assert_eq!(sidecar.metric("ampfuse_transitions_total", &[("to", "closed")]), Some(3.0));
}

#[test]
fn statuses_are_judged_by_the_lists_and_passed_on_unchanged() {
    for (keys, expected) in [
        ("", "3 success, 2 failure, 1 ignored"),
        ("failure_status: [404, 420-430]", "4 success, 2 failure"),
        ("ignore_status: [404, 500]", "3 success, 2 failure, 1 ignored"),
        ("failure_status: [599], ignore_status: [300-500]", "1 success, 1 failure, 4 ignored"),
    ] {
        let (origin, sidecar) = guarded(Reply::ok(), keys);
        let given = [200, 302, 404, 429, 500, 599];
        origin.queue(given.map(|status| Reply::status(status).header("Location", "/elsewhere")));
        assert_eq!(statuses(&sidecar, given.len()), given);
        assert_calls(&sidecar, expected);
    }
}

#[test]
fn a_stampede_at_the_end_of_the_wait_sends_only_the_probes() {
    let (gate, origin) = (Gate::new(), Origin::start(Reply::status(500)));
    let file = gateway_file(&origin.url(), "trip: {consecutive: 1}, open_for: 50ms, half_open: {probes: 2}");
    let sidecar = launch(&file).args(&["--workers", "2"]).start();
    sidecar.get("/api/");
    origin.set(Reply::ok().when(&gate));
    sidecar.await_state("api", "half_open");

    let refused = AtomicUsize::new(0);
    let served = together(100, |_| {
        let status = sidecar.get("/api/").status;
        if status == 503 && refused.fetch_add(1, SeqCst) + 1 == 98 {
            gate.open();
        }
        usize::from(status == 200)
    });
    assert_eq!((served.iter().sum::<usize>(), origin.hits()), (2, 3));
}

#[test]
fn a_probe_whose_caller_leaves_returns_its_slot() {
    let keys = "trip: {consecutive: 1}, open_for: 50ms, half_open: {successes: 1}, hang_after: off";
    let (origin, sidecar) = guarded(Reply::status(404), keys);
    origin.queue([Reply::status(500), Reply::hang()]);
    sidecar.get("/api/");
    sidecar.await_state("api", "half_open");
    let mut probe = sidecar.conn();
    probe.send_request(&Request::get("/api/")).unwrap();
    origin.await_hits(2);
    drop(probe);
    assert_calls(&sidecar, "1 failure, 1 ignored");
    assert_eq!(sidecar.get("/api/").status, 404);
    assert_eq!(sidecar.state("api"), "closed");
}

#[test]
fn a_success_that_ends_after_the_trip_is_delivered_and_casts_no_vote() {
    let gate = Gate::new();
    let (origin, sidecar) = guarded(Reply::status(500), BRITTLE);
    origin.queue([Reply::ok().when(&gate)]);
    let mut slow = sidecar.conn();
    slow.send_request(&Request::get("/api/")).unwrap();
    origin.await_hits(1);
    assert_eq!(statuses(&sidecar, 2), [500, 503]);
    gate.open();
    assert_eq!(slow.response().unwrap().text(), "ok");
    assert_calls(&sidecar, "1 success, 1 failure, 1 refused");
    assert_eq!(sidecar.state("api"), "open");
}

#[test]
fn observe_mode_opens_but_refuses_and_cuts_nothing() {
    let (origin, sidecar) = guarded(Reply::status(500), &format!("mode: observe, timeout: 50ms, {BRITTLE}"));
    origin.queue([Reply::ok().after(std::time::Duration::from_millis(300))]);
    assert_eq!(statuses(&sidecar, 3), [200, 500, 500]);
    assert_eq!(sidecar.state("api"), "open");
}

#[test]
fn a_reload_keeps_connections_and_calls_in_flight() {
    let (gate, new) = (Gate::new(), Origin::start(Reply::ok().body("new")));
    let (old, sidecar) = guarded(Reply::ok().body("old").when(&gate), "");
    let mut conn = sidecar.conn();
    conn.send_request(&Request::get("/api/")).unwrap();
    old.await_hits(1);

    sidecar.rewrite(&format!("upstreams: {{api: {{url: '{}'}}, added: {{url: '{0}'}}}}", new.url()));
    eventually("the new file is served", || sidecar.get("/added").status == 200);
    assert_calls(&sidecar, "1 in flight");
    gate.open();
    assert_eq!(conn.response().unwrap().text(), "old");
    assert_eq!(conn.get("/api/").text(), "new");
    assert_calls(&sidecar, "2 success");
}
