//! Time for which the sidecar itself could not run is charged to no upstream.

use std::thread::sleep;
use std::time::Duration;

use ampfuse_testkit::{Conn, Gate, Origin, Reply, Request, Sidecar, Signal, eventually};

use crate::support::*;

/// Stops the sidecar for twice the limit, and does `meanwhile`.
fn freeze(sidecar: &Sidecar, meanwhile: impl FnOnce()) {
    sidecar.signal(Signal::STOP);
    meanwhile();
    sleep(Duration::from_secs(3));
    sidecar.signal(Signal::CONT);
}

fn ask(origin: &Origin, sidecar: &Sidecar, count: usize) -> Vec<Conn> {
    let (mut conns, before): (Vec<_>, _) = ((0..count).map(|_| sidecar.conn()).collect(), origin.hits());
    conns.iter_mut().for_each(|conn| conn.send_request(&Request::get("/api/")).unwrap());
    origin.await_hits(before + count);
    conns
}

#[test]
fn answers_that_came_during_a_freeze_are_delivered_and_are_not_slow() {
    let gate = Gate::new();
    let slow = format!("slow: {{longer_than: {LIMIT}, percent: 10, min_calls: 1}}");
    let (origin, sidecar) = guarded(Reply::ok().when(&gate), &format!("timeout: {LIMIT}, trip: {{{slow}}}"));
    let conns = ask(&origin, &sidecar, 15);
    freeze(&sidecar, || gate.open());
    assert!(conns.into_iter().all(|mut conn| conn.response().unwrap().status == 200));
    assert_calls(&sidecar, "15 success");
    assert_eq!(sidecar.state("api"), "closed");
}

#[test]
fn a_call_keeps_the_rest_of_its_time_after_a_freeze_and_no_more() {
    let gate = Gate::new();
    let (origin, sidecar) = guarded(Reply::hang(), &format!("timeout: {LIMIT}"));
    origin.queue([Reply::ok().when(&gate)]);
    let (mut answered, mut hung) = (ask(&origin, &sidecar, 1), ask(&origin, &sidecar, 1));
    freeze(&sidecar, || ());
    sleep(Duration::from_millis(100));
    gate.open();
    assert_eq!([&mut answered[0], &mut hung[0]].map(|conn| conn.response().unwrap().status), [200, 504]);
}

#[test]
fn callers_that_gave_up_during_a_freeze_are_no_sign_of_a_hang() {
    let (origin, sidecar) = guarded(Reply::hang(), &format!("hang_after: {LIMIT}, {BRITTLE}"));
    let conns = ask(&origin, &sidecar, 3);
    freeze(&sidecar, || drop(conns));
    assert_calls(&sidecar, "3 ignored");
}

#[test]
fn a_stream_is_not_cut_for_a_silence_that_was_ours() {
    let gate = Gate::new();
    let resumed = gate.clone();
    let stream = move |mut conn: Conn| {
        conn.head()?;
        conn.send(format!("{CHUNKED_HEAD}{}", chunk("first")))?;
        resumed.wait();
        conn.send(chunk("last") + &chunk(""))
    };
    let (_server, sidecar) = guarded_by_hand(stream, &format!("idle_timeout: {LIMIT}"));
    let mut conn = sidecar.conn();
    conn.send_request(&Request::get("/api/")).unwrap();
    conn.until("first").unwrap();
    freeze(&sidecar, || ());
    gate.open();
    conn.until("last").unwrap();
    assert_calls(&sidecar, "1 success");
}

#[test]
fn a_probe_does_not_miss_its_deadline_during_a_freeze() {
    let gate = Gate::new();
    let keys = format!("timeout: {LIMIT}, trip: {{consecutive: 1}}, open_for: 10ms");
    let (origin, sidecar) =
        guarded(Reply::ok().when(&gate), &format!("{keys}, half_open: {{successes: 1, deadline: 2s}}"));
    origin.queue([Reply::status(500)]);
    sidecar.get("/api/");
    sidecar.await_state("api", "half_open");
    let mut probe = ask(&origin, &sidecar, 1);
    freeze(&sidecar, || gate.open());
    assert_eq!(probe[0].response().unwrap().status, 200);
    eventually("the probe closes the breaker", || sidecar.state("api") == "closed");
}
