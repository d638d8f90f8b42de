//! What callers do is not the upstream's failure, and does not hide its failure either.

use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use ampfuse_testkit::{Conn, Origin, Reply, Request, Sidecar, eventually};

use crate::support::*;

const UPLOAD_HEAD: &str = "POST /api/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";

fn call_that_arrived(sidecar: &Sidecar, origin: &Origin) -> Conn {
    let (mut conn, before) = (sidecar.conn(), origin.hits());
    conn.send_request(&Request::get("/api/")).unwrap();
    origin.await_hits(before + 1);
    conn
}

#[test]
fn an_early_hang_up_is_ignored_and_passed_on() {
    let (origin, sidecar) = guarded(Reply::hang(), &format!("hang_after: 1h, {BRITTLE}"));
    drop(call_that_arrived(&sidecar, &origin));
    call_that_arrived(&sidecar, &origin).reset().unwrap();
    assert_calls(&sidecar, "2 ignored");
    eventually("the sidecar hangs up too", || origin.open_connections() == 0);
}

#[test]
fn a_hung_upstream_trips_although_callers_leave_before_the_timeout() {
    let (origin, sidecar) = guarded(Reply::hang(), BRITTLE);
    let impatient = call_that_arrived(&sidecar, &origin);
    outlast_limit();
    drop(impatient);
    assert_calls(&sidecar, "1 timeout");
    assert_refused(&sidecar.get("/api/"));
}

#[test]
fn a_long_wait_is_no_hang_if_another_call_succeeded_meanwhile() {
    let (origin, sidecar) = guarded(Reply::ok(), &format!("hang_after: 100ms, {BRITTLE}"));
    origin.queue([Reply::hang()]);
    let impatient = call_that_arrived(&sidecar, &origin);
    sleep(Duration::from_millis(200));
    assert_eq!(sidecar.get("/api/").status, 200);
    drop(impatient);
    assert_calls(&sidecar, "1 success, 1 ignored");
}

#[test]
fn a_slow_upload_is_neither_a_timeout_nor_a_slow_call() {
    let slow = format!("trip: {{slow: {{longer_than: {LIMIT}, min_calls: 1}}}}, open_for: 1h");
    for retry in ["off", "{retries: 1, methods: [POST]}"] {
        let (origin, sidecar) = guarded(Reply::ok(), &format!("timeout: {LIMIT}, retry: {retry}, {slow}"));
        let mut conn = sidecar.conn();
        conn.send(format!("{UPLOAD_HEAD}{}", chunk("first "))).unwrap();
        outlast_limit();
        conn.send(chunk("second") + &chunk("")).unwrap();
        assert_eq!(conn.response().unwrap().status, 200, "retry: {retry}");
        assert_eq!(origin.last().text(), "first second");
        assert_eq!(sidecar.state("api"), "closed", "retry: {retry}");
    }
}

#[test]
fn the_timeout_still_runs_once_a_slow_upload_has_ended() {
    let (_origin, sidecar) = guarded(Reply::hang(), "timeout: 300ms");
    let mut conn = sidecar.conn();
    conn.send(UPLOAD_HEAD).unwrap();
    sleep(Duration::from_millis(600));
    conn.send(chunk("")).unwrap();
    assert_ours(&conn.response().unwrap(), 504, "http_response_timeout");
}

#[test]
fn an_upstream_that_stops_reading_an_upload_times_out() {
    let deaf = |conn: Conn| {
        sleep(ampfuse_testkit::PATIENCE);
        conn.reset()
    };
    let (_server, sidecar) = guarded_by_hand(deaf, "timeout: 500ms");
    let mut conn = sidecar.conn();
    conn.send(UPLOAD_HEAD).unwrap();
    let (piece, mut writer) = (chunk(&"x".repeat(MIB)), conn.socket().try_clone().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| (0..256).try_for_each(|_| writer.write_all(piece.as_bytes())));
        assert_ours(&conn.response().unwrap(), 504, "http_response_timeout");
        conn.half_close().ok();
    });
    assert_calls(&sidecar, "1 timeout");
}

#[test]
fn an_upload_abandoned_after_a_long_pause_is_no_hang_and_is_never_completed() {
    let (origin, sidecar) = guarded(Reply::ok(), &format!("hang_after: {LIMIT}, {BRITTLE}"));
    let mut conn = sidecar.conn();
    conn.send(format!("{UPLOAD_HEAD}{}", chunk("half"))).unwrap();
    assert_calls(&sidecar, "1 in flight");
    outlast_limit();
    drop(conn);
    assert_calls(&sidecar, "1 ignored");
    eventually("the sidecar hangs up too", || origin.open_connections() == 0);
    assert_eq!(origin.hits(), 0);
}

#[test]
fn an_upload_that_stalls_ends_at_the_idle_timeout_and_blames_nobody() {
    let (origin, sidecar) = guarded(Reply::ok(), &format!("idle_timeout: 300ms, {BRITTLE}"));
    let mut conn = sidecar.conn();
    conn.send(format!("{UPLOAD_HEAD}{}", chunk("half"))).unwrap();
    assert_calls(&sidecar, "1 ignored");
    assert_eq!(origin.hits(), 0);
}

#[test]
fn an_upstream_that_gives_up_on_a_paused_upload_has_not_failed() {
    for answer in ["", CHUNKED_HEAD] {
        let give_up = move |mut conn: Conn| {
            conn.until("first")?;
            conn.send(answer)?;
            sleep(Duration::from_secs(2));
            Ok(())
        };
        let (_server, sidecar) = guarded_by_hand(give_up, BRITTLE);
        let mut conn = sidecar.conn();
        conn.send(format!("{UPLOAD_HEAD}{}", chunk("first"))).unwrap();
        assert_calls(&sidecar, "1 ignored");
    }
}

#[test]
fn a_garbled_upload_is_the_callers_fault() {
    let (origin, sidecar) = guarded(Reply::ok(), BRITTLE);
    let mut conn = sidecar.conn();
    conn.send(format!("{UPLOAD_HEAD}{}", chunk("fine"))).unwrap();
    assert_calls(&sidecar, "1 in flight");
    conn.send("not a chunk size\r\n").unwrap();
    assert_eq!(conn.response().unwrap().status, 400);
    assert_calls(&sidecar, "1 ignored");
    assert_eq!(origin.hits(), 0);
}

#[test]
fn a_slow_or_abandoned_download_is_a_success() {
    let body = noise(4 * MIB).repeat(4);
    let (_origin, sidecar) = guarded(Reply::ok().body(body.clone()), &format!("timeout: {LIMIT}, {BRITTLE}"));
    let [(mut slow, head), abandoned] = [(); 2].map(|()| {
        let mut conn = sidecar.conn();
        conn.send_request(&Request::get("/api/")).unwrap();
        let head = conn.head().unwrap();
        (conn, head)
    });
    outlast_limit();
    drop(abandoned);
    assert!(slow.body(head).unwrap().body == body);
    assert_calls(&sidecar, "2 success");
}

#[test]
fn a_probe_whose_upload_pauses_past_the_timeout_does_not_reopen_the_breaker() {
    let keys = format!("timeout: {LIMIT}, trip: {{consecutive: 1}}, open_for: 10ms, half_open: {{deadline: 8s}}");
    let (origin, sidecar) = guarded(Reply::ok(), &keys);
    origin.queue([Reply::status(500)]);
    sidecar.get("/api/");
    sidecar.await_state("api", "half_open");

    let mut slow = sidecar.conn();
    slow.send(format!("{UPLOAD_HEAD}{}", chunk("first"))).unwrap();
    assert_calls(&sidecar, "1 failure, 1 ignored, 1 in flight");
    slow.send(chunk("")).unwrap();
    assert_eq!((slow.response().unwrap().status, &*sidecar.state("api")), (200, "half_open"));
}

#[test]
fn a_probe_with_a_slow_upload_makes_way_for_another() {
    let keys = format!("timeout: {LIMIT}, trip: {{consecutive: 1}}, open_for: 10ms, half_open: {{successes: 1}}");
    let (origin, sidecar) = guarded(Reply::ok(), &format!("{keys}, fallback: {{body: spare, when: [status]}}"));
    origin.queue([Reply::status(500)]);
    assert_eq!(sidecar.get("/api/").text(), "spare");
    sidecar.await_state("api", "half_open");

    let mut slow = sidecar.conn();
    slow.send(format!("{UPLOAD_HEAD}{}", chunk("first"))).unwrap();
    assert_calls(&sidecar, "1 failure, 1 ignored, 1 in flight");
    assert_eq!((statuses(&sidecar, 1), &*sidecar.state("api")), (vec![200], "closed"));
    origin.queue([Reply::status(500)]);
    slow.send(chunk("")).unwrap();
    assert_eq!((slow.response().unwrap().text(), sidecar.state("api")), ("spare".into(), "closed".into()));
}

#[test]
fn an_upload_that_ends_short_of_its_length_is_answered() {
    let (_origin, sidecar) = guarded(Reply::ok(), BRITTLE);
    let mut conn = sidecar.conn();
    conn.send("POST /api/ HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\nhalf").unwrap();
    assert_calls(&sidecar, "1 in flight");
    conn.half_close().unwrap();
    assert_ours(&conn.response().unwrap(), 400, "http_request_error");
    assert_calls(&sidecar, "1 ignored");
}
