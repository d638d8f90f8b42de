use ampfuse::State;
use ampfuse_redis::Redis;
use ampfuse_testkit::{Pki, Redis as Server, eventually, free_port};

use crate::{Pair, builder};

/// The `ACL SETUSER` command as the manual gives it.
fn documented_acl() -> Vec<String> {
    let docs = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/fleet.md")).unwrap();
    let block = docs.split("```").find(|block| block.trim_start().starts_with("ACL SETUSER")).unwrap();
    block.split_whitespace().map(str::to_owned).collect()
}

fn restricted(more: &[&str]) -> Server {
    // Redis 6.2 gives a new user every channel, and then refuses a pattern unless those are reset first.
    let (server, acl) = (Server::with(&["--acl-pubsub-default", "allchannels"]), documented_acl());
    let words: Vec<_> = acl.iter().map(String::as_str).chain(more.iter().copied()).collect();
    assert_eq!(server.cli(&words), "OK");
    server
}

#[test]
fn a_password_and_a_database_are_taken_from_the_url() {
    let server = Server::with(&["--requirepass", "p@ss/word"]);
    let url = format!("redis://:p%40ss%2Fword@127.0.0.1:{}/2", server.port());
    Pair::start(&Redis::single(url).unwrap()).assert_trips_spread("u");
    assert_eq!(server.cli(&["-a", "p@ss/word", "-n", "2", "EXISTS", "ampfuse:v1:{shop}:breaker:u"]), "1");
}

#[test]
fn the_documented_acl_allows_every_command_that_the_script_can_run() {
    let (server, acl) = (restricted(&[]), documented_acl());
    let url = format!("redis://ampfuse:PASSWORD@127.0.0.1:{}", server.port());
    let [a, b] = Pair::start(&Redis::single(url).unwrap()).assert_trips_spread("u");
    assert_eq!((a.state(), b.state(), server.cli(&["ACL", "LOG"])), (State::Open, State::Open, String::new()));

    let scripts = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/script")).unwrap();
    for script in scripts.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()) {
        for command in script.split("call('").skip(1).filter_map(|rest| rest.split('\'').next()) {
            assert!(command == "MGET" || acl.contains(&format!("+{}", command.to_lowercase())), "{command}");
        }
    }
}

#[test]
fn plain_keys_and_a_database_need_only_the_documented_additions() {
    let server = restricted(&["+select", "+mget", "~u"]);
    let redis = Redis::single(format!("redis://ampfuse:PASSWORD@127.0.0.1:{}/1", server.port())).unwrap();
    let pair = Pair::of(builder(&redis).plain_keys(true));
    let _breakers = pair.assert_trips_spread("u");
    eventually("the key says OPEN", || server.cli(&["-n", "1", "GET", "u"]) == "OPEN");
    assert_eq!(server.cli(&["ACL", "LOG"]), "");
}

#[test]
fn tls_needs_a_trusted_certificate_and_installs_no_provider() {
    let (pki, port) = (Pki::generate(), free_port().to_string());
    let (cert, key) = (pki.server.cert.to_str().unwrap(), pki.server.key.to_str().unwrap());
    let server = Server::with(&[
        "--tls-port",
        &port,
        "--tls-cert-file",
        cert,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    ]);
    let trusting = |pki: &Pki| {
        let redis = Redis::single(format!("rediss://localhost:{port}")).unwrap();
        Pair::start(&redis.ca_certificates(std::fs::read(&pki.ca).unwrap()).unwrap())
    };
    let distrustful = trusting(&Pki::generate());
    server.await_log("Error accepting a client connection");
    trusting(&pki).assert_trips_spread("u");
    assert!(!distrustful.0[0].is_connected());
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}
