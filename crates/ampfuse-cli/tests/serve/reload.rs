//! Reloads, on a change and on SIGHUP.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Instant, SystemTime};

use ampfuse_testkit::{
    Conn, Gate, Launch, Origin, PATIENCE, Pki, Reply, Request, Sidecar, Signal, eventually, free_port, is_listening,
};

use crate::{BINARY, assert_says, await_metric, launch, saying, touchy};

#[track_caller]
fn await_answer(sidecar: &Sidecar, target: &str, text: &str) {
    eventually(&format!("{target} says {text}"), || sidecar.get(target).text() == text);
}

#[test]
fn state_connections_and_calls_in_flight_outlive_the_same_file_and_a_changed_one() {
    let (gate, down) = (Gate::new(), Origin::start(Reply::status(500)));
    let slow = Origin::start(Reply::ok().when(&gate));
    let file = |timeout| format!("{}  slow: {{url: '{}', timeout: {timeout}}}", touchy(&down), slow.url());
    let sidecar = launch(&file("1h")).start();
    let (mut kept, mut waiting) = (sidecar.conn(), sidecar.conn());
    assert_eq!(kept.get("/api").status, 500);
    waiting.send_request(&Request::get("/slow")).unwrap();
    slow.await_hits(1);

    sidecar.signal(Signal::HUP);
    sidecar.await_log("nothing in effect has changed");
    sidecar.rewrite(&file("2h"));
    await_metric(&sidecar, "ampfuse_timeout_seconds", &[("breaker", "slow")], 7200.0);

    assert_eq!(kept.get("/api").status, 503);
    assert_eq!(sidecar.breaker("slow")["in_flight"], 1);
    gate.open();
    assert_eq!(waiting.response().unwrap().status, 200);
    await_metric(&sidecar, "ampfuse_in_flight", &[("breaker", "slow")], 0.0);
}

#[test]
fn a_bad_half_written_empty_or_missing_file_changes_nothing() {
    let (old, new) = (saying("old"), saying("new"));
    let sidecar = launch(&touchy(&old)).start();
    let (path, whole) = (sidecar.path("ampfuse.yaml"), touchy(&new));
    let misspelt = whole.replace("open_for", "open_fro");
    for (index, content) in [Some(&*misspelt), Some(&whole[..30]), Some(""), Some("\n"), None].into_iter().enumerate() {
        content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
        eventually("the rejection is logged", || sidecar.log().matches("reload is rejected").count() > index);
        assert_eq!(sidecar.get("/api").text(), "old");
        assert_eq!(sidecar.metric("ampfuse_reload_rejected", &[]), Some(1.0));
    }
    assert_says(&sidecar.log(), "open_fro");
    sidecar.rewrite(&whole);
    await_answer(&sidecar, "/api", "new");
    await_metric(&sidecar, "ampfuse_reload_rejected", &[], 0.0);
}

#[test]
fn a_swapped_symlink_is_noticed_though_size_and_date_are_equal() {
    let (one, two, volume) = (saying("one"), saying("two"), tempfile::tempdir().unwrap());
    let inside = |name: &str| volume.path().join(name);
    for (version, origin) in [("one", &one), ("two", &two)] {
        fs::create_dir(inside(version)).unwrap();
        let file = inside(version).join("live.yaml");
        fs::write(&file, touchy(origin)).unwrap();
        fs::File::open(file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    for (link, target) in [("..data", "one"), ("..next", "two"), ("live.yaml", "..data/live.yaml")] {
        symlink(target, inside(link)).unwrap();
    }
    let sidecar = Launch::new(BINARY).args(&["--config", inside("live.yaml").to_str().unwrap()]).start();
    assert_eq!(sidecar.get("/api").text(), "one");
    fs::rename(inside("..next"), inside("..data")).unwrap();
    await_answer(&sidecar, "/api", "two");
}

#[test]
fn a_file_that_is_rewritten_without_rest_is_still_read() {
    let (old, new) = (saying("old"), saying("new"));
    let sidecar = launch(&touchy(&old)).start();
    eventually("the new file is in effect", || {
        sidecar.rewrite(&touchy(&new));
        sidecar.get("/api").text() == "new"
    });
}

#[test]
fn a_changed_graph_is_reloaded() {
    let (old, new) = (saying("old"), saying("new"));
    let graph = |origin: &Origin| format!("subgraphs: [{{name: shop, routing_url: '{}'}}]", origin.url());
    let router = launch("traffic_shaping: {all: {circuit_breaker: {enabled: true}}}");
    let sidecar = router.file("graph.yaml", graph(&old)).args(&["--graph", "graph.yaml"]).start();
    assert_eq!(sidecar.get("/shop").text(), "old");
    fs::write(sidecar.path("graph.yaml"), "").unwrap();
    sidecar.await_log("reload is rejected");
    assert_eq!(sidecar.get("/shop").text(), "old");
    fs::write(sidecar.path("graph.yaml"), graph(&new)).unwrap();
    await_answer(&sidecar, "/shop", "new");
}

#[test]
fn a_certificate_that_arrives_late_or_is_replaced_is_read() {
    let (right, wrong) = (Pki::generate(), Pki::generate());
    let origin = Origin::tls(right.serving(), Reply::ok());
    let sidecar = launch("unlisted: deny").start();
    sidecar.rewrite(&format!("upstreams: {{api: {{url: '{}', trip: off, tls: {{ca: ca.pem}}}}}}", origin.https_url()));
    sidecar.await_log("reload is rejected");
    fs::copy(&wrong.ca, sidecar.path("ca.pem")).unwrap();
    eventually("the wrong CA is in use", || sidecar.get("/api").status == 502);
    fs::copy(&right.ca, sidecar.path("ca.pem")).unwrap();
    await_answer(&sidecar, "/api", "ok");
}

#[test]
fn the_main_listeners_stay_where_they_are_and_the_rest_of_the_file_applies() {
    let (old, new) = (saying("old"), saying("new"));
    let file = |[listen, admin, own]: [u16; 3], origin: &Origin| {
        let upstream = format!("{{url: '{}', listen: '127.0.0.1:{own}'}}", origin.url());
        format!("listen: 127.0.0.1:{listen}\nadmin: 127.0.0.1:{admin}\nupstreams: {{api: {upstream}}}")
    };
    let (bound, wanted) = ([(); 3].map(|()| free_port()), [(); 3].map(|()| free_port()));
    let sidecar = launch(&file(bound, &old)).expecting_ports(bound[0], bound[1]).start();
    sidecar.rewrite(&file(wanted, &new));
    for (index, key) in ["listen", "admin"].into_iter().enumerate() {
        let (from, to) = (bound[index], wanted[index]);
        sidecar.await_log(&format!("Changing {key} from 127.0.0.1:{from} to 127.0.0.1:{to} needs a restart."));
        assert!(!is_listening(to));
    }
    assert_eq!(sidecar.get("/api").text(), "new");
    assert_eq!(Conn::open(wanted[2]).get("/").text(), "new");
    eventually("the upstream's old port closes", || !is_listening(bound[2]));
    assert_eq!(sidecar.calls("api", "success"), 2);
}

#[test]
fn a_renamed_upstream_keeps_its_port() {
    let (origin, port) = (saying("hi"), free_port());
    let file = |name| format!("upstreams: {{{name}: {{url: '{}', listen: '127.0.0.1:{port}'}}}}", origin.url());
    let sidecar = launch(&file("old")).start();
    sidecar.rewrite(&file("new"));
    sidecar.await_log("Reloaded");
    assert_eq!(Conn::open(port).get("/").text(), "hi");
    assert_eq!(sidecar.calls("new", "success"), 1);
}

#[test]
fn the_default_for_unlisted_hosts_follows_the_address_in_use() {
    let (origin, listen, admin) = (saying("guarded"), free_port(), free_port());
    let file = |host| format!("listen: {host}:{listen}\nadmin: 127.0.0.1:{admin}");
    let sidecar = launch(&file("127.0.0.1")).expecting_ports(listen, admin).start();
    sidecar.rewrite(&file("0.0.0.0"));
    sidecar.await_log("needs a restart");
    assert_eq!(sidecar.get(&format!("{}/", origin.url())).text(), "guarded");
}

#[test]
fn a_file_past_the_limits_leaves_the_sidecar_alone() {
    let origin = saying("hi");
    let sidecar = launch(&touchy(&origin)).start();
    let upstreams: String = (0..40_000).map(|number| format!("  u{number}: {{url: 'http://127.0.0.1:1'}}\n")).collect();
    sidecar.rewrite(&(touchy(&origin) + &upstreams));
    sidecar.await_log("reload is rejected");
    assert_eq!((sidecar.get("/api").text(), sidecar.breakers().len()), ("hi".into(), 1));
}

#[test]
fn the_token_follows_a_reload() {
    let sidecar = launch("admin_token: first").start();
    let status = |token: &str| {
        sidecar.admin(Request::get("/api/breakers").header("Authorization", &format!("Bearer {token}"))).status
    };
    assert_eq!((status("first"), status("second")), (200, 401));
    sidecar.rewrite("admin_token: second");
    eventually("the new token works", || status("second") == 200);
    assert_eq!(status("first"), 401);
}

#[cfg(target_os = "linux")]
#[test]
fn a_hundred_reloads_leave_memory_and_descriptors_flat() {
    // Were each round's file kept, the fallbacks alone would come to 12 MiB.
    let (origin, ballast) = (saying("ok"), "x".repeat(128 << 10));
    let file =
        |round| format!("upstreams: {{only_in_{round}: {{url: '{}', fallback: {{body: {ballast}}}}}}}", origin.url());
    let sidecar = launch(&file(0)).start();
    let reload = |round| {
        sidecar.rewrite(&file(round));
        sidecar.signal(Signal::HUP);
        await_answer(&sidecar, &format!("/only_in_{round}"), "ok");
    };
    (1..=10).for_each(reload);
    let (memory, descriptors) = (sidecar.resident_kib(), sidecar.descriptors());
    (11..=110).for_each(reload);
    let growth = sidecar.resident_kib().saturating_sub(memory);
    assert!(growth < 4096, "it grew by {growth} KiB");
    eventually("the old rounds' connections are closed", || sidecar.descriptors() <= descriptors + 4);
}

#[test]
fn a_hundred_reloads_under_load_fail_no_call() {
    let (origins, is_over) = ([saying("ok"), saying("ok")], AtomicBool::new(false));
    let file = |round: usize| {
        let url = origins[round % 2].url();
        format!("upstreams: {{api: {{url: '{url}', timeout: {}s}}, only_in_{round}: {{url: '{url}'}}}}", 100 + round)
    };
    let sidecar = launch(&file(0)).start();
    let deadline = Instant::now() + PATIENCE * 4;
    let load = || {
        let (mut conn, mut calls) = (sidecar.conn(), 0);
        while !is_over.load(Relaxed) && Instant::now() < deadline {
            assert_eq!(conn.get("/api").text(), "ok");
            calls += 1;
        }
        calls
    };
    let calls: u64 = thread::scope(|scope| {
        let callers = [scope.spawn(load), scope.spawn(load)];
        for round in 1..=100 {
            sidecar.rewrite(&file(round));
            sidecar.signal(Signal::HUP);
            await_metric(&sidecar, "ampfuse_timeout_seconds", &[("breaker", "api")], 100.0 + round as f64);
        }
        is_over.store(true, Relaxed);
        callers.map(|caller| caller.join().unwrap()).iter().sum()
    });
    assert!(origins.iter().all(|origin| origin.hits() > 0));
    assert_eq!((sidecar.calls("api", "success"), sidecar.breakers().len()), (calls, 2));
}
