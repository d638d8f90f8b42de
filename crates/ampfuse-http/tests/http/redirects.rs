//! A redirect takes no credential to another origin.

use ampfuse_http::{Client, Request};
use ampfuse_testkit::{Message, Origin, Reply};
use http::HeaderMap;

use crate::single_shot;

fn moved(status: u16, to: &str) -> Reply {
    Reply::status(status).header("Location", to)
}

/// What a second origin sees, twice, of a request that the first redirects to itself and then there.
async fn follow(client: &Client, status: u16, request: impl Fn(String) -> Request) -> Vec<Message> {
    let other = Origin::start(Reply::ok());
    other.queue([moved(307, "/again")]);
    let first = Origin::start(moved(status, &other.url()));
    first.queue([moved(307, "/same-origin")]);
    assert_eq!(client.send(request(first.url() + "/?key=hush")).await.text(), "ok");
    assert!(has_secret(&first.last()), "its own origin must still get it");
    assert_eq!((first.hits(), other.hits()), (2, 2));
    other.requests()
}

fn has_secret(seen: &Message) -> bool {
    seen.headers.iter().any(|(_, value)| value.contains("hush"))
}

#[tokio::test]
async fn a_requests_own_key_stays_behind_and_the_rest_follows() {
    let client = single_shot().build().unwrap();
    for name in ["Authorization", "Cookie", "X-Api-Key", "X-Amz-Security-Token"] {
        for (status, method, body) in [(302, "GET", ""), (303, "GET", ""), (308, "POST", "text")] {
            let post = |url| Request::post(url).with_header(name, "hush").with_header("Idempotency-Key", "7");
            for seen in follow(&client, status, |url| post(url).with_body("text")).await {
                assert!(!has_secret(&seen), "{name} {status}: {seen:?}");
                assert_eq!((&*seen.method, &*seen.text(), seen.header("idempotency-key")), (method, body, Some("7")));
            }
        }
    }
}

#[tokio::test]
async fn so_does_a_password_in_the_url() {
    let other = Origin::start(Reply::ok());
    other.queue([moved(302, "/again")]);
    let first = Origin::start(moved(302, &other.url()));
    assert_eq!(single_shot().build().unwrap().get(first.url().replace("//", "//me:pw@")).await.text(), "ok");
    assert_eq!([&first, &other].map(|origin| origin.last().header("authorization").is_some()), [true, false]);
}

#[tokio::test]
async fn so_does_a_key_among_the_clients_default_headers() {
    for names in [&["authorization"][..], &["x-api-key"], &["authorization", "x-api-key"]] {
        let defaults: HeaderMap = names.iter().map(|name| (name.parse().unwrap(), "hush".parse().unwrap())).collect();
        let client = single_shot().reqwest(|http| http.default_headers(defaults.clone())).build().unwrap();
        let seen = follow(&client, 302, Request::get).await;
        assert!(!seen.iter().any(has_secret), "{seen:?}");
    }
}
