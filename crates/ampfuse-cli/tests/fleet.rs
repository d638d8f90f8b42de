//! Sidecars in a fleet, with each other and with a Rust program. The protocol has its own tests in `ampfuse-redis`.

#![cfg(test)]

use ampfuse::{Breaker, Policy, State, Trip};
use ampfuse_redis::{Decide, Fleet};
use ampfuse_testkit::{Launch, Origin, Pki, Redis, Reply, Sidecar, eventually, free_port};
use serde_json::{Value, json};

fn config(url: &str, origin: &Origin) -> Value {
    json!({
        "fleet": {"name": "shop", "redis": url, "decide": "any", "sync": "50ms"},
        "defaults": {"trip": {"consecutive": 1}, "open_for": "1h"},
        "upstreams": {"u": {"url": origin.url()}},
    })
}

fn launch(config: &Value) -> Launch {
    Launch::new(env!("CARGO_BIN_EXE_ampfuse")).config(&config.to_string())
}

fn await_connected(node: &Sidecar, value: f64) {
    eventually("the gauge shows it", || node.metric("ampfuse_fleet_connected", &[]) == Some(value));
}

fn lines_with(node: &Sidecar, text: &str) -> usize {
    node.log().lines().filter(|line| line.contains(text)).count()
}

fn clients_so_far(redis: &Redis, login: &[&str]) -> u64 {
    redis.cli(&[login, &["CLIENT", "ID"]].concat()).parse().unwrap()
}

#[test]
fn a_rust_program_and_a_sidecar_share_a_breaker() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::status(500)));
    let sidecar = launch(&config(&redis.url(), &origin)).start();
    let address = ampfuse_redis::Redis::single(redis.url()).unwrap();
    let fleet = Fleet::builder("shop", address).decide(Decide::Any).node("checkout").start().unwrap();
    let policy = Policy::builder().trip(Trip::consecutive(1)).open_for(std::time::Duration::from_secs(3600));
    let breaker = Breaker::new("u", policy.build().unwrap());
    fleet.share(&breaker);

    _ = breaker.call(|| Err::<(), _>("down"));
    sidecar.await_state("u", "open");
    assert_eq!((sidecar.get("/u").status, origin.hits()), (503, 0));
    let view = &sidecar.breaker("u")["fleet"];
    assert_eq!((&view["opening"], &view["opened_by"]), (&json!("fleet"), &json!("checkout")));
    eventually("both are active", || sidecar.breaker("u")["fleet"]["active_nodes"] == 2);

    sidecar.reset("u");
    eventually("the reset reaches the program", || breaker.state() == State::Closed);
    assert_eq!(sidecar.get("/u").status, 500);
    eventually("the trip reaches the program", || breaker.state() == State::Open);
}

#[test]
fn an_unlisted_hosts_breaker_is_shared_but_has_no_plain_key() {
    let (redis, listed, unlisted) = (Redis::start(), Origin::start(Reply::ok()), Origin::start(Reply::ok()));
    let mut config = config(&redis.url(), &listed);
    config["fleet"]["plain_keys"] = true.into();
    let (a, b, url) = (launch(&config).start(), launch(&config).start(), unlisted.url() + "/");
    assert_eq!(b.get(&url).status, 200);
    unlisted.set(Reply::status(500));
    assert_eq!(a.get(&url).status, 500);
    b.await_state(&unlisted.authority(), "open");
    assert_eq!(
        (redis.cli(&["GET", "u"]), redis.cli(&["EXISTS", &unlisted.authority()])),
        ("CLOSED".into(), "0".into())
    );
}

#[test]
fn a_wrong_password_is_named_once_and_never_shown() {
    let (redis, origin) = (Redis::with(&["--requirepass", "right"]), Origin::start(Reply::ok()));
    let node = launch(&config(&format!("redis://:hunter2@127.0.0.1:{}", redis.port()), &origin)).start();
    let mut asked = 0;
    eventually("it has tried many times", || {
        asked += 1;
        clients_so_far(&redis, &["-a", "right"]) > asked + 10
    });
    assert_eq!((node.get("/u").status, lines_with(&node, "wrong password"), lines_with(&node, "hunter2")), (200, 1, 0));

    redis.cli(&["-a", "right", "CONFIG", "SET", "requirepass", "hunter2"]);
    await_connected(&node, 1.0);
}

#[test]
fn an_outage_and_the_loss_of_the_fleets_state_are_each_logged_once() {
    let (mut redis, origin) = (Redis::start(), Origin::start(Reply::ok()));
    let node = launch(&config(&redis.url(), &origin)).start();
    await_connected(&node, 1.0);
    let before = lines_with(&node, "cannot sync");
    redis.kill();
    await_connected(&node, 0.0);
    assert_eq!(node.get("/u").status, 200);
    redis.restart();
    await_connected(&node, 1.0);
    node.await_log("has lost the state");
    assert_eq!((lines_with(&node, "cannot sync") - before, lines_with(&node, "has lost the state")), (1, 1));
}

#[test]
fn differing_policies_get_one_warning() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::ok()));
    let mut config = config(&redis.url(), &origin);
    let a = launch(&config).start();
    config["defaults"]["open_for"] = "2h".into();
    let b = launch(&config).start();
    eventually("both warn", || {
        [&a, &b].map(|node| (node.get("/u").status, lines_with(node, "differing"))) == [(200, 1); 2]
    });
    origin.set(Reply::status(500));
    a.get("/u");
    b.await_state("u", "open");
    assert_eq!(lines_with(&b, "differing"), 1);
}

#[test]
fn a_private_ca_for_redis_is_taken_from_the_environment() {
    let (pki, port, origin) = (Pki::generate(), free_port().to_string(), Origin::start(Reply::ok()));
    let [cert, key, ca] = [&pki.server.cert, &pki.server.key, &pki.ca].map(|path| path.to_str().unwrap());
    let _redis =
        Redis::with(&["--tls-auth-clients", "no", "--tls-port", &port, "--tls-cert-file", cert, "--tls-key-file", key]);
    let node = launch(&config(&format!("rediss://127.0.0.1:{port}"), &origin)).env("SSL_CERT_FILE", ca).start();
    await_connected(&node, 1.0);
}

#[test]
fn a_reload_that_changes_the_fleets_settings_keeps_the_node_in_step() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::status(500)));
    let mut config = config(&redis.url(), &origin);
    let (a, b) = (launch(&config).start(), launch(&config).start());
    a.get("/u");
    b.await_state("u", "open");
    let before = lines_with(&b, "Joined fleet");
    config["fleet"]["sync"] = "60ms".into();
    b.rewrite(&config.to_string());
    eventually("it has joined anew", || lines_with(&b, "Joined fleet") > before);
    assert_eq!(b.breaker("u")["fleet"]["opening"], "fleet");
    a.reset("u");
    b.await_state("u", "closed");
}

#[test]
fn an_endpoint_and_a_part_open_on_every_node_and_leave_the_rest_alone() {
    let (redis, east, west) = (Redis::start(), Origin::start(Reply::ok()), Origin::start(Reply::ok()));
    let mut config = config(&redis.url(), &east);
    let endpoints = json!([{"name": "east", "url": east.url()}, {"name": "west", "url": west.url(), "priority": 1}]);
    config["upstreams"]["u"] = json!({"endpoints": endpoints, "split": ["query:model"]});
    let (a, b) = (launch(&config).start(), launch(&config).start());
    let served_by = |model: &str| {
        let before = [&east, &west].map(Origin::hits);
        assert_eq!(b.get(&format!("/u/?model={model}")).status, 200);
        if west.hits() > before[1] { "west" } else { "east" }
    };

    // The second node makes the part's breaker only after the first has opened it.
    east.queue([Reply::status(500)]);
    assert_eq!(a.get("/u/?model=large").status, 500);
    eventually("the part's opening spreads", || served_by("large") == "west");
    assert_eq!(served_by("small"), "east");

    east.queue([Reply::status(500)]);
    assert_eq!(a.get("/u/").status, 500);
    eventually("the endpoint's opening spreads", || served_by("small") == "west");
    a.reset("u");
    eventually("the reset reaches both", || served_by("large") == "east");
}

#[test]
fn the_commands_say_when_a_node_cannot_reach_redis() {
    let (redis, origin) = (Redis::start(), Origin::start(Reply::ok()));
    let node = launch(&config(&redis.url(), &origin)).start();
    let commands = [&["status"][..], &["status", "u"], &["force", "u", "open", "--for", "1m", "--reason", "test"]];
    let warns = |arguments| {
        let finished = Launch::new(env!("CARGO_BIN_EXE_ampfuse")).args(arguments).against(&node).finish();
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        finished.stdout.contains("This node cannot reach Redis")
    };
    await_connected(&node, 1.0);
    assert_eq!(commands.map(warns), [false; 3]);
    drop(redis);
    await_connected(&node, 0.0);
    assert_eq!(commands.map(warns), [true; 3]);
}
