//! Start-up and shutdown.

use ampfuse_testkit::{
    Conn, Gate, Launch, Origin, Reply, Request, Server, Sidecar, Signal, eventually, free_port, is_listening,
};

use crate::{BINARY, assert_says, launch, saying, touchy};

fn health(sidecar: &Sidecar) -> u16 {
    sidecar.admin(Request::get("/healthz")).status
}

/// A call that has reached the origin, and has no answer yet.
fn call_in_flight(sidecar: &Sidecar, origin: &Origin) -> Conn {
    let mut conn = sidecar.conn();
    conn.send_request(&Request::get("/api")).unwrap();
    origin.await_hits(1);
    conn
}

#[test]
fn the_first_lines_say_what_to_do_next() {
    let sidecar = launch(&touchy(&saying("hi"))).start();
    sidecar.await_log(&format!("Try it: curl -i {}/api\n", sidecar.url()));
    assert_says(&sidecar.stdout(), &format!("The dashboard is at http://127.0.0.1:{}/", sidecar.admin_port));

    let bare = Launch::new(BINARY).start();
    bare.await_log(&format!("curl -i -x {} http://", bare.url()));
    assert_says(&bare.stdout(), "every host gets a breaker");
}

#[test]
fn a_port_in_use_is_status_1_and_is_named() {
    let taken = Server::start(|_| Ok(()));
    for (flag, other) in [("--listen", "--admin"), ("--admin", "--listen")] {
        let free = format!("127.0.0.1:{}", free_port());
        let finished = Launch::new(BINARY).args(&["run", flag, &taken.authority(), other, &free]).finish();
        assert_eq!(finished.code, Some(1));
        assert_says(&finished.stderr, &taken.authority());
    }
}

#[test]
fn bad_arguments_are_status_2() {
    for [flag, value] in [["--workers", "0"], ["--log-format", "xml"], ["--access-log", "missing/access.log"]] {
        let finished = Launch::new(BINARY).args(&[flag, value]).spawn().wait();
        assert_eq!(finished.code, Some(2));
        assert_says(&finished.stderr, value);
    }
}

#[test]
fn a_router_file_with_no_urls_is_status_2() {
    let finished = launch("traffic_shaping: {all: {circuit_breaker: {enabled: true}}}").spawn().wait();
    assert_eq!(finished.code, Some(2));
    assert_says(&finished.stderr, "--graph");
}

#[test]
fn a_flag_beats_its_variable_and_an_empty_variable_is_absent() {
    let empty = ["WORKERS", "ACCESS_LOG", "LOG_FORMAT", "LOG_LEVEL"].map(|name| format!("AMPFUSE_{name}"));
    empty.iter().fold(Launch::new(BINARY), |launch, name| launch.env(name, "")).start().await_log("INFO");
    Launch::new(BINARY).env("AMPFUSE_WORKERS", "3").start().await_log("with 3 workers");
    Launch::new(BINARY).env("AMPFUSE_WORKERS", "3").args(&["--workers", "1"]).start().await_log("with 1 worker.");
}

#[cfg(target_os = "linux")]
#[test]
fn the_descriptor_limit_is_raised_for_us_and_not_for_a_command() {
    let limited = ["sh", "-c", "ulimit -Sn 200 && ulimit -Hn 900 && exec \"$@\"", "sh"];
    let sidecar = Launch::new(BINARY).under(&limited).start();
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", sidecar.id())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(line.split_whitespace().collect::<Vec<_>>(), ["900", "900", "files"]);

    let command = Launch::new(BINARY).under(&limited).args(&["--", "sh", "-c", "ulimit -Sn"]).spawn();
    assert_eq!(command.wait().stdout, "200\n");
}

#[test]
fn a_call_in_flight_is_drained_while_healthz_says_503() {
    let gate = Gate::new();
    let origin = Origin::start(Reply::ok().when(&gate));
    let sidecar = launch(&touchy(&origin)).start();
    let mut slow = call_in_flight(&sidecar, &origin);
    sidecar.signal(Signal::TERM);
    eventually("the listener closes", || !is_listening(sidecar.port));
    assert_eq!(health(&sidecar), 503);
    gate.open();
    assert_eq!(slow.response().unwrap().status, 200);
    assert_eq!(sidecar.wait().code, Some(0));
}

#[test]
fn a_call_that_outlasts_the_drain_is_cut() {
    let origin = Origin::start(Reply::hang());
    let sidecar = launch(&(touchy(&origin) + "drain: 100ms\ndefaults: {timeout: 1h}")).start();
    let mut hung = call_in_flight(&sidecar, &origin);
    sidecar.signal(Signal::INT);
    let finished = sidecar.wait();
    assert_eq!(finished.code, Some(0));
    assert_says(&finished.stdout, "Connections cut: 1.");
    assert!(hung.ends());
}

#[test]
fn new_calls_are_served_during_the_shutdown_delay_which_a_second_signal_ends() {
    let origin = saying("still here");
    let sidecar = launch(&(touchy(&origin) + "shutdown_delay: 1h")).start();
    sidecar.signal(Signal::TERM);
    eventually("healthz says 503", || health(&sidecar) == 503);
    assert_eq!(sidecar.get("/api").text(), "still here");
    sidecar.signal(Signal::TERM);
    assert_eq!(sidecar.wait().code, Some(0));
}

#[test]
fn the_drain_follows_the_delay_and_a_second_signal_ends_it() {
    let origin = Origin::start(Reply::hang());
    let sidecar = launch(&(touchy(&origin) + "shutdown_delay: 50ms\ndrain: 1h\ndefaults: {timeout: 1h}")).start();
    let _hung = call_in_flight(&sidecar, &origin);
    sidecar.signal(Signal::TERM);
    sidecar.await_log("Draining");
    sidecar.signal(Signal::INT);
    assert_says(&sidecar.wait().stdout, "Stopping at once");
}

#[test]
fn with_reuse_port_a_copy_that_stops_leaves_the_admin_and_metrics_ports_to_the_next() {
    let [admin, metrics] = [(); 2].map(|()| free_port());
    let copy = |name: &str| {
        let listen = free_port();
        let ports =
            format!("listen: 127.0.0.1:{listen}\nadmin: 127.0.0.1:{admin}\nmetrics: {{listen: '127.0.0.1:{metrics}'}}");
        let upstreams = format!("upstreams: {{{name}: {{url: 'http://127.0.0.1:1'}}}}");
        let file = format!("{ports}\nreuse_port: true\nshutdown_delay: 1h\n{upstreams}");
        let copy = launch(&file).expecting_ports(listen, admin).spawn();
        copy.await_log("is listening");
        copy
    };
    let (old, _new) = (copy("old"), copy("new"));
    old.signal(Signal::TERM);
    old.await_log("Still accepting calls");
    let only_the_new_copy_answers =
        |port| (0..20).all(|_| !Conn::open(port).get("/metrics").text().contains("\"old\""));
    eventually("the old copy has left", || [admin, metrics].into_iter().all(only_the_new_copy_answers));
    assert_eq!([admin, metrics].map(|port| Conn::open(port).get("/healthz").status), [200; 2]);
}
