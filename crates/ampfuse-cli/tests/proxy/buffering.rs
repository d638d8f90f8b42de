//! `max_buffered`: a body that finds no room loses its retry or its inspection, and nothing else.

use ampfuse_testkit::{Gate, Origin, Reply, Request, Sidecar};
use serde_json::json;

use crate::support::*;

const RETRY: &str = "trip: off, retry: {intervals: [1ms]}";

fn with_budget(budget: &str, origin: &Origin, keys: &str) -> Sidecar {
    serve(&format!("max_buffered: {budget}\n{}", gateway_file(&origin.url(), keys)))
}

fn upload(method: &str) -> Request {
    Request::new(method, "/api/").body(noise(MIB))
}

/// The status of a PUT that fails once, while an upload with `method` is waiting for its answer.
fn status_beside_a_waiting(method: &str) -> (u16, Sidecar, Origin) {
    let (origin, gate) = (Origin::start(Reply::ok()), Gate::new());
    let sidecar = with_budget("1MiB", &origin, RETRY);
    origin.queue([Reply::ok().when(&gate), Reply::status(500)]);
    let mut waiting = sidecar.conn();
    waiting.send_request(&upload(method)).unwrap();
    origin.await_hits(1);
    let status = sidecar.call(&upload("PUT")).status;
    gate.open();
    assert_eq!(waiting.response().unwrap().status, 200);
    assert!(origin.requests().iter().all(|seen| seen.body == noise(MIB)));
    (status, sidecar, origin)
}

#[test]
fn an_upload_past_the_budget_is_sent_whole_and_once_until_there_is_room_again() {
    let (status, sidecar, origin) = status_beside_a_waiting("PUT");
    assert_eq!(status, 500);
    sidecar.await_log("max_buffered");
    origin.queue([Reply::status(500)]);
    assert_eq!(sidecar.call(&upload("PUT")).status, 200);
}

#[test]
fn an_upload_that_could_never_be_sent_again_takes_none_of_the_budget() {
    assert_eq!(status_beside_a_waiting("POST").0, 200);
}

#[test]
fn an_answer_past_the_budget_arrives_whole_and_uninspected() {
    let error = json!({"message": "x".repeat(MIB / 2), "extensions": {"code": "INTERNAL_SERVER_ERROR"}});
    let body = json!({"errors": [error]});
    let origin = Origin::start(Reply::ok().json(&body));
    for (budget, counts) in [("64KiB", "1 success"), ("8MiB", "2 failure")] {
        let sidecar = with_budget(budget, &origin, &format!("graphql: true, {RETRY}"));
        assert!(sidecar.get("/api/?query=%7Ba%7D").json() == body);
        assert_calls(&sidecar, counts);
    }
}
