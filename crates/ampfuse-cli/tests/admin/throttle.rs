//! A throttle, wherever it is shown.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ampfuse_testkit::{Origin, PATIENCE, Reply, Request, eventually, eventually_some};
use serde_json::json;

use crate::browser::Browser;
use crate::commands::against;
use crate::launch;

/// Serves 30 calls a second, in bursts of up to four, and rejects the rest.
fn overloaded() -> Origin {
    let (free_at, gap) = (Mutex::new(Instant::now()), Duration::from_secs(1) / 30);
    Origin::with(move |_| {
        let (mut free_at, now) = (free_at.lock().unwrap(), Instant::now());
        if *free_at > now + gap * 4 {
            return Reply::status(503);
        }
        *free_at = now.max(*free_at) + gap;
        Reply::ok()
    })
}

#[test]
fn the_api_events_metrics_status_and_dashboard_all_show_it() {
    let origin = overloaded();
    let sidecar = launch(&json!({"upstreams": {"u": {"url": origin.url(), "trip": "auto"}}})).start();
    let (page, is_over, deadline) =
        (Browser::open(sidecar.admin_port), AtomicBool::new(false), Instant::now() + PATIENCE * 2);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut conn = sidecar.conn();
            while !is_over.load(Relaxed) && Instant::now() < deadline {
                conn.get("/u");
                thread::sleep(Duration::from_millis(8));
            }
        });
        let breaker =
            eventually_some("it throttles", || Some(sidecar.breaker("u")).filter(|it| !it["throttle"].is_null()));
        assert_eq!([&breaker["state"], &breaker["condition"]], ["closed", "throttled"]);
        let throttle = &breaker["throttle"];
        assert!(throttle["rate"].as_f64() < throttle["demand"].as_f64() && throttle["since"].is_string(), "{throttle}");

        let events = sidecar.admin(Request::get("/api/events?after=0&follow=false")).text();
        assert!(events.contains(r#""type":"throttle","throttled":true"#), "{events}");
        eventually("the metrics have it", || {
            sidecar.metric("ampfuse_throttle_rate", &[]).is_some()
                && sidecar.metric("ampfuse_refused_total", &[("reason", "throttle")]) > Some(0.0)
        });
        let status = against(&sidecar, &["status"]);
        eventually("status has it", || {
            let text = status.finish().stdout;
            text.contains("u is throttled") && text.contains("calls a second, because")
        });
        page.await_text("#headline", "u is throttled");
        page.await_text(".breaker .throttle", "Admitting");
        is_over.store(true, Relaxed);
    });
}
