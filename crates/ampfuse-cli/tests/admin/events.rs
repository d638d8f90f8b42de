//! The stream of events.

use ampfuse_testkit::{Conn, Request, Sidecar};
use serde_json::{Value, json};

use crate::{AWKWARD, failing, fields, force};

struct Stream {
    conn: Conn,
    unread: Vec<u8>,
}

impl Stream {
    fn open(sidecar: &Sidecar, request: &Request) -> Self {
        let mut conn = Conn::open(sidecar.admin_port);
        conn.send_request(request).unwrap();
        assert_eq!(conn.head().unwrap().header("Content-Type"), Some("text/event-stream"));
        Self { conn, unread: Vec::new() }
    }

    /// What follows `prefix` on the next line that starts with it.
    fn line(&mut self, prefix: &str) -> String {
        loop {
            match self.unread.iter().position(|&byte| byte == b'\n') {
                Some(end) => {
                    let line = String::from_utf8(self.unread.drain(..=end).collect()).unwrap();
                    if let Some(rest) = line.strip_prefix(prefix) {
                        return rest.trim().into();
                    }
                }
                None => self.unread.extend(self.conn.chunk().unwrap().unwrap()),
            }
        }
    }

    fn next(&mut self) -> Value {
        serde_json::from_str(&self.line("data:")).unwrap()
    }
}

#[test]
fn trips_forces_resets_and_reloads_share_one_sequence() {
    let (_origin, sidecar) = failing();
    let mut stream = Stream::open(&sidecar, &Request::get("/api/events"));
    let mut next = || fields(&stream.next(), ["seq", "type", "breaker", "from", "to", "rule", "reason"]);

    sidecar.get("/u");
    assert_eq!(next(), json!([1, "transition", "u", "closed", "open", "consecutive", null]));
    sidecar.admin(force(&json!({"state": "closed", "for": "1h", "reason": AWKWARD})));
    assert_eq!(next(), json!([2, "force", "u", "open", "closed", null, AWKWARD]));
    sidecar.admin(Request::new("DELETE", "/api/breakers/u/force").json(&json!({"reason": "drill over"})));
    assert_eq!(next(), json!([3, "force", "u", "closed", "open", null, "drill over"]));
    sidecar.admin(Request::new("POST", "/api/breakers/u/reset").json(&json!({"reason": "mended"})));
    assert_eq!(next(), json!([4, "transition", "u", "open", "closed", null, "mended"]));
    sidecar.await_log("\"mended\"");

    sidecar.rewrite("upstreems: {}");
    let rejected = stream.next();
    assert_eq!(fields(&rejected, ["seq", "type", "applied"]), json!([5, "reload", false]));
    assert!(rejected["message"].as_str().unwrap().contains("upstreems"));
}

#[test]
fn a_force_is_seen_to_expire_though_nobody_calls() {
    let (_origin, sidecar) = failing();
    let mut stream = Stream::open(&sidecar, &Request::get("/api/events"));
    sidecar.admin(force(&json!({"state": "open", "for": "200ms"})));
    let (began, ended) = (stream.next(), stream.next());
    assert_eq!(fields(&ended, ["forced", "to", "at"]), json!([false, "closed", began["until"]]));
    assert_eq!([began, ended].map(|it| fields(&it, ["expired", "for_ms"])), [json!([null, 200]), json!([true, 200])]);
}

#[test]
fn a_reader_gets_only_new_events_unless_it_says_where_it_was() {
    let (_origin, sidecar) = failing();
    (0..3).for_each(|_| sidecar.force("u", "open"));
    let requests = [
        Request::get("/api/events"),
        Request::get("/api/events?after=0"),
        Request::get("/api/events?after=0").header("Last-Event-ID", "2"),
    ];
    let streams = requests.map(|request| Stream::open(&sidecar, &request));
    sidecar.force("u", "open");
    assert_eq!(streams.map(|mut stream| stream.line("id:")), ["4", "1", "3"]);
}

#[test]
fn a_stalled_reader_holds_up_nothing_and_is_told_what_it_lost() {
    let (_origin, sidecar) = failing();
    let mut stalled = Stream::open(&sidecar, &Request::get("/api/events"));
    let mut operator = Conn::open(sidecar.admin_port);
    // First more than the sockets' buffers hold, and then more events than are kept.
    for (count, length) in [(300, 60_000), (2100, 0)] {
        let order = force(&json!({"state": "closed", "reason": "x".repeat(length)}));
        (0..count).for_each(|_| assert_eq!(operator.call(&order).status, 200));
    }
    assert_eq!(sidecar.get("/u").status, 500);

    let dropped: f64 = stalled.line(": dropped").parse().unwrap();
    assert_eq!(stalled.next()["seq"], 2400 - 2048 + 1);
    assert_eq!(sidecar.metric("ampfuse_events_dropped_total", &[]), Some(dropped));
}

#[test]
fn a_reader_that_does_not_follow_gets_the_kept_events_and_the_end() {
    let (_origin, sidecar) = failing();
    let poll = |after| sidecar.admin(Request::get(&format!("/api/events?after={after}&follow=false"))).text();
    assert_eq!(poll(0), "");
    (0..3).for_each(|_| sidecar.force("u", "open"));
    assert_eq!([0, 2, 3].map(|after| poll(after).matches("data:").count()), [3, 1, 0]);
}
