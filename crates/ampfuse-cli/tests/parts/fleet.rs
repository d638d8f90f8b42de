//! The nodes of a fleet share the breakers of endpoints and parts.

use ampfuse_testkit::{Origin, Redis, Reply, Request, Sidecar, eventually};
use serde_json::{Value, json};

use crate::{config, failing, failover, launch, statuses};

fn two_nodes(redis: &Redis, upstream: Value) -> [Sidecar; 2] {
    let mut file = config(upstream);
    file["fleet"] = json!({"name": "shop", "redis": redis.url(), "decide": "any", "sync": "50ms", "plain_keys": true});
    [(); 2].map(|()| launch(&file).start())
}

#[test]
fn an_endpoint_that_opens_on_one_node_is_passed_over_by_the_other_and_a_force_reaches_both() {
    let (redis, east, west) = (Redis::start(), Origin::start(Reply::status(500)), Origin::start(Reply::ok()));
    let [first, second] = two_nodes(&redis, json!({"endpoints": failover(&east, &west)}));
    statuses(&first, 3, &Request::get("/u"));
    second.await_state("u@east", "open");
    assert_eq!((second.get("/u").status, east.hits()), (200, 3));
    first.force("u", "open");
    eventually("the force arrives", || second.get("/u").status == 503);
}

#[test]
fn a_part_that_is_named_by_a_credential_is_the_same_on_both_and_has_no_plain_key() {
    let (redis, origin) = (Redis::start(), failing(|request| request.method == "POST"));
    let [first, second] = two_nodes(&redis, json!({"url": origin.url(), "split": ["header:X-Api-Key"]}));
    let with_key = |method, key| Request::new(method, "/u").header("X-Api-Key", key);
    statuses(&first, 3, &with_key("POST", "hush"));
    eventually("the opening arrives", || second.call(&with_key("GET", "hush")).status == 503);
    assert_eq!(second.call(&with_key("GET", "other")).status, 200);
    assert!(!redis.cli(&["KEYS", "*"]).lines().any(|key| key.contains("hush") || key.starts_with("u[")));
}

#[test]
fn a_reset_reaches_the_keys_that_only_the_other_node_has() {
    let (redis, origin) = (Redis::start(), failing(|request| request.method == "POST"));
    let [first, second] = two_nodes(&redis, json!({"url": origin.url(), "split": ["header:Tenant"]}));
    // The force shows that both nodes have joined, so that the reset is news to the first.
    second.force("u", "closed");
    eventually("the force arrives", || !first.breaker("u")["forced"].is_null());
    second.release("u");
    eventually("the release arrives", || first.breaker("u")["forced"].is_null());

    let tenant = |method, name| Request::new(method, "/u").header("Tenant", name);
    statuses(&first, 3, &tenant("POST", "x"));
    first.call(&tenant("GET", "y"));
    first.force("u[y]", "open");
    let both = || ["x", "y"].map(|name| first.call(&tenant("GET", name)).status);
    assert_eq!(both(), [503; 2]);
    second.reset("u");
    eventually("both are reset", || both() == [200; 2]);
}
