use ampfuse::State;
use ampfuse_redis::Redis;
use ampfuse_testkit::{Process, Redis as Server, clean_command, eventually, free_port};

use crate::Pair;

const RECORD: &str = "ampfuse:v1:{shop}:breaker:u";

/// The user is known to the data servers and not to the Sentinel, and the first Sentinel listed is dead.
#[test]
fn nodes_follow_a_sentinel_failover() {
    let options = ["--repl-diskless-sync-delay", "0", "--user", "app", "on", ">secret", "~*", "&*", "+@all"];
    let (master, replica) = (Server::with(&options), Server::with(&options));
    replica.cli(&["REPLICAOF", "127.0.0.1", &master.port().to_string()]);
    eventually("the replica is in step", || replica.cli(&["INFO", "replication"]).contains("master_link_status:up"));

    let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
    let watch = format!("sentinel monitor main 127.0.0.1 {} 1", master.port());
    let haste = "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 2000";
    std::fs::write(folder.path().join("sentinel.conf"), format!("bind 127.0.0.1\nport {port}\n{watch}\n{haste}\n"))
        .unwrap();
    let sentinel = Process::spawn(clean_command("redis-sentinel").arg("sentinel.conf").current_dir(&folder));
    sentinel.await_log("+slave");

    let urls = [free_port(), port].map(|port| format!("redis://app:secret@127.0.0.1:{port}"));
    let pair = Pair::start(&Redis::sentinel(urls, "main").unwrap());
    let [_, follower] = pair.assert_trips_spread("u");
    eventually("the opening is replicated", || replica.cli(&["GET", RECORD]).contains("\"open\""));

    master.kill();
    sentinel.await_log("+switch-master");
    pair.assert_trips_spread("after");
    assert_eq!(follower.state(), State::Open);
}

#[test]
fn a_sentinel_may_have_another_password_than_its_master() {
    let (master, port, folder) = (Server::with(&["--requirepass", "data"]), free_port(), tempfile::tempdir().unwrap());
    let watch = format!("sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main data", master.port());
    let logins = "requirepass lookout\nuser watcher on >hunter2 +sentinel|get-master-addr-by-name";
    std::fs::write(folder.path().join("sentinel.conf"), format!("bind 127.0.0.1\nport {port}\n{logins}\n{watch}\n"))
        .unwrap();
    let sentinel = Process::spawn(clean_command("redis-sentinel").arg("sentinel.conf").current_dir(&folder));
    sentinel.await_port(port);

    for (user, password) in [(None, "lookout"), (Some("watcher"), "hunter2")] {
        let redis = Redis::sentinel([format!("redis://:data@127.0.0.1:{port}")], "main").unwrap();
        let redis = redis.sentinel_login(user, password);
        assert!(!format!("{redis:?}").contains(password));
        Pair::start(&redis).assert_trips_spread(password);
    }
}

#[test]
fn nodes_find_the_fleets_slot_in_a_cluster_and_follow_it_when_it_moves() {
    let buses = [free_port(), free_port(), free_port()].map(|port| port.to_string());
    let servers = buses.each_ref().map(|bus| Server::with(&["--cluster-enabled", "yes", "--cluster-port", bus]));
    for (server, [first, last]) in servers.iter().zip([["0", "5460"], ["5461", "10922"], ["10923", "16383"]]) {
        assert_eq!(server.cli(&["CLUSTER", "ADDSLOTSRANGE", first, last]), "OK");
        assert_eq!(server.cli(&["CLUSTER", "MEET", "127.0.0.1", &servers[0].port().to_string(), &buses[0]]), "OK");
    }
    eventually("the cluster is up", || servers.iter().all(|it| it.cli(&["CLUSTER", "INFO"]).contains("state:ok")));
    let slot = servers[0].cli(&["CLUSTER", "KEYSLOT", RECORD]);
    let owner = slot.parse::<usize>().unwrap() * 3 / 16_384;
    let (from, to, other) = (&servers[owner], &servers[(owner + 1) % 3], &servers[(owner + 2) % 3]);

    let pair = Pair::start(&Redis::cluster([format!("redis://127.0.0.1:{}", free_port()), other.url()]).unwrap());
    let [_, follower] = pair.assert_trips_spread("u");
    pair.assert_trips_spread("{another slot}");
    assert_eq!(from.cli(&["EXISTS", RECORD]), "1");

    let (from_id, to_id) = (from.cli(&["CLUSTER", "MYID"]), to.cli(&["CLUSTER", "MYID"]));
    assert_eq!(to.cli(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id]), "OK");
    assert_eq!(from.cli(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]), "OK");
    eventually("every key has moved", || {
        let (keys, port) = (from.cli(&["CLUSTER", "GETKEYSINSLOT", &slot, "100"]), to.port().to_string());
        let migrate = ["MIGRATE", "127.0.0.1", &port, "", "0", "5000", "REPLACE", "KEYS"];
        from.cli(&migrate.into_iter().chain(keys.lines()).collect::<Vec<_>>());
        keys.is_empty()
    });
    for server in [to, from, other] {
        assert_eq!(server.cli(&["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]), "OK");
    }
    pair.assert_trips_spread("after");
    assert_eq!((follower.state(), to.cli(&["EXISTS", RECORD]).as_str()), (State::Open, "1"));
}
