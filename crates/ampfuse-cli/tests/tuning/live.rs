//! Logs that real proxies write during a scripted outage.

use std::fs;
use std::path::Path;

use ampfuse_testkit::{Conn, Origin, Process, Reply, Request, clean_command, eventually, eventually_some, free_port};

use super::*;

/// Stays open to the end of the log. The wait of an hour is all that the figures need of the machine's speed.
const ONE_TRIP: &str = "defaults: {trip: {consecutive: 5}, open_for: 1h, hang_after: off}";

/// 10 good calls, a caller who leaves, a malformed request, 6 errors, 6 calls with the origin down, and 10 good ones.
fn outage(origin: &Origin, port: u16, log: impl Fn() -> String) -> String {
    let call = |times, status| (0..times).for_each(|_| assert_eq!(Conn::open(port).get("/pay").status / 100, status));
    let await_lines = |lines| {
        eventually_some("the proxy has logged every request", || {
            Some(log()).filter(|log| log.lines().filter(|line| line.contains('"')).count() == lines)
        })
    };
    call(10, 2);
    origin.queue([Reply::hang()]);
    let mut impatient = Conn::open(port);
    impatient.send_request(&Request::get("/pay")).expect("it is connected");
    origin.await_hits(11);
    impatient.reset().expect("it is connected");
    await_lines(11);
    let mut confused = Conn::open(port);
    confused.send("hello\r\n\r\n").expect("it is connected");
    assert_eq!(confused.response().expect("an answer").status, 400);
    origin.set(Reply::status(500));
    call(6, 5);
    origin.stop();
    call(6, 5);
    origin.set(Reply::ok());
    origin.resume();
    call(10, 2);
    await_lines(34)
}

#[track_caller]
fn assert_tells_the_outage(log: &str, name: &str) {
    let report = replayed(ONE_TRIP, log);
    let found = &report["upstreams"][0];
    assert_eq!((&report["skipped"], &found["name"]), (&json!(0), &json!(name)), "{log}");
    assert_eq!([&found["calls"], &found["bad_calls"], &found["trips"]], [33, 12, 1], "{log}");
    assert!(report["left_out"].as_u64() >= Some(1) && found["good_calls_refused"].as_u64() >= Some(1), "{report}");
}

fn start(program: &str, arguments: &[&str], folder: &Path, port: u16) -> Process {
    let process = Process::spawn(clean_command(program).args(arguments).current_dir(folder));
    process.await_port(port);
    process
}

#[test]
fn the_log_of_a_real_nginx_tells_its_outage() {
    let (origin, port, folder) = (Origin::start(Reply::ok()), free_port(), tempfile::tempdir().unwrap());
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;")).concat();
    let config = format!(
        r#"daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            {temporary}
            log_format timed '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
                             '"$http_referer" "$http_user_agent" $request_time';
            access_log combined.log combined;
            access_log timed.log timed;
            server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {}; }} }}
        }}"#,
        origin.url()
    );
    fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let _nginx = start("nginx", &["-p", ".", "-c", "nginx.conf", "-e", "stderr"], folder.path(), port);
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();

    assert_tells_the_outage(&outage(&origin, port, || read("timed.log")), "upstream");
    assert_tells_the_outage(&read("combined.log"), "upstream");
    assert_has(&stdout(run(&["replay", "log"], ONE_TRIP, read("combined.log"))), &["no durations"]);
}

#[test]
fn the_log_of_a_real_haproxy_tells_its_outage() {
    let (origin, port, folder) = (Origin::start(Reply::ok()), free_port(), tempfile::tempdir().unwrap());
    let config = format!(
        "global\n log stdout format rfc3164 local0\n nbthread 1\n\
         defaults\n mode http\n log global\n option httplog\n option dontlognull\n option abortonclose\n retries 0\n\
         timeout connect 60s\n timeout client 60s\n timeout server 60s\n\
         frontend web\n bind 127.0.0.1:{port}\n capture request header Host len 32\n default_backend pay\n\
         backend pay\n server one {}\n",
        origin.authority()
    );
    fs::write(folder.path().join("haproxy.cfg"), config).unwrap();
    let haproxy = start("haproxy", &["-db", "-f", "haproxy.cfg"], folder.path(), port);
    assert_tells_the_outage(&outage(&origin, port, || haproxy.stdout()), "pay");
}

#[test]
fn a_sidecar_that_observes_and_a_replay_of_its_log_agree_on_the_trips() {
    let origin = Origin::start(Reply::ok());
    let policy = "mode: observe, trip: {consecutive: 3}, open_for: 100ms, half_open: {successes: 1}";
    let config = format!("upstreams: {{pay: {{url: '{}', {policy}}}}}", origin.url());
    let sidecar = Launch::new(BINARY).config(&config).args(&["--access-log", "access.log"]).start();
    let call = |times, status| {
        origin.set(Reply::status(status).after(std::time::Duration::from_millis(2)));
        (0..times).for_each(|_| assert_eq!(sidecar.get("/pay/").status, status));
    };
    // Two failures are too few, and those that follow a trip do not make another.
    for failures in [2, 3, 8, 1, 4] {
        call(failures, 500);
        if failures >= 3 {
            sidecar.await_state("pay", "half_open");
        }
        call(3, 200);
        sidecar.await_state("pay", "closed");
    }
    let log = || fs::read_to_string(sidecar.path("access.log")).unwrap();
    eventually("every call is logged", || log().lines().count() == 33);

    assert_eq!(sidecar.metric("ampfuse_transitions_total", &[("breaker", "pay"), ("to", "closed")]), Some(3.0));
    assert_eq!(replayed(&config, log())["upstreams"][0]["trips"], 3);
}

#[test]
fn the_report_of_an_outage_in_the_default_mode_agrees_with_the_sidecars_counters() {
    let origin = Origin::start(Reply::ok());
    let config = format!("upstreams: {{pay: {{url: '{}'}}}}", origin.url());
    let sidecar = Launch::new(BINARY).config(&config).args(&["--access-log", "access.log"]).start();
    let mut statuses = Vec::new();
    let mut call_until = |status, times| {
        let from = statuses.len();
        eventually("enough calls have ended so", || {
            statuses.extend((0..10).map(|_| sidecar.get("/pay/").status));
            statuses[from..].iter().filter(|seen| **seen == status).count() >= times
        });
    };
    call_until(200, 50);
    origin.set(Reply::status(500));
    call_until(503, 100);
    origin.set(Reply::ok());
    call_until(200, 50);
    let log = || fs::read_to_string(sidecar.path("access.log")).unwrap();
    eventually("every call is logged", || log().lines().count() == statuses.len());

    let pay = &replayed(&config, log())["upstreams"][0];
    let counter = |name, label| sidecar.metric(name, &[("breaker", "pay"), label]).unwrap() as u64;
    let [good, bad] = ["success", "failure"].map(|outcome| counter("ampfuse_calls_total", ("outcome", outcome)));
    let refused = sidecar.metric("ampfuse_refused_total", &[("breaker", "pay")]).unwrap() as u64;
    assert_eq!([&pay["calls"], &pay["bad_calls"], &pay["refused_in_log"]], [good + bad, bad, refused]);
    assert_eq!(pay["trips"], counter("ampfuse_transitions_total", ("to", "closed")));
    let text = stdout(run(&["replay", "log"], &config, log()));
    assert_has(&text, &["Incident", "mode: observe", &format!("and {} unknown", pay["refused_in_log"])]);
    assert!(!text.contains("outside any incident"), "{text}");
}
