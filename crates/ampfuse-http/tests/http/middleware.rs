//! The reqwest middleware.

use std::io;

use ampfuse::{Breaker, Policy, PolicyBuilder, Reason, Refusal, State, Trip};
use ampfuse_http::HttpClassifier;
use ampfuse_http::reqwest::{BreakerMiddleware, is_timeout};
use ampfuse_testkit::{Origin, Reply, Server};
use bytes::Bytes;
use http_body::Frame;
use http_body_util::StreamBody;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error};

use crate::{AGE, MOMENT, calls, dead_url};

fn fragile(policy: PolicyBuilder) -> BreakerMiddleware {
    BreakerMiddleware::new(policy.trip(Trip::consecutive(1)).open_for(AGE).build().expect("a valid policy"))
}

pub fn client(breakers: &BreakerMiddleware) -> ClientWithMiddleware {
    ClientBuilder::new(reqwest::Client::new()).with(breakers.clone()).build()
}

pub fn breaker(breakers: &BreakerMiddleware, url: &str) -> Breaker {
    breakers.breaker(&url.parse().expect("a valid URL")).expect("room for a breaker")
}

#[tokio::test]
async fn one_hosts_outage_leaves_the_others_alone_and_the_refusal_can_be_had() {
    let (down, up) = (Origin::start(Reply::status(500)), Origin::start(Reply::ok()));
    let client = client(&fragile(Policy::builder()));
    assert_eq!(client.get(down.url()).send().await.unwrap().status(), 500);

    let error = client.get(down.url()).send().await.unwrap_err();
    let refusal = Refusal::find(&error).unwrap();
    assert_eq!((refusal.breaker(), refusal.reason(), down.hits()), (&*down.authority(), Reason::Open, 1));
    assert!(Refusal::find(&Error::middleware(error)).is_some(), "an outer middleware hides it");
    assert_eq!(client.get(up.url()).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_response_keeps_its_url_length_and_peer() {
    let origin = Origin::start(Reply::ok());
    origin.queue([Reply::status(302).header("Location", "/moved")]);
    let response = client(&fragile(Policy::builder())).get(origin.url()).send().await.unwrap();
    assert_eq!((response.url().path(), response.content_length()), ("/moved", Some(2)));
    assert_eq!(response.remote_addr().unwrap().port(), origin.port());
    assert_eq!(response.text().await.unwrap(), "ok");
}

#[tokio::test]
async fn a_connection_error_is_a_failure_and_stays_reqwests_own() {
    let (breakers, url) = (fragile(Policy::builder()), dead_url());
    let error = client(&breakers).get(&url).send().await.unwrap_err();
    assert!(error.is_connect() && !is_timeout(&error) && Refusal::find(&error).is_none());
    let why = breaker(&breakers, &url).snapshot().last_trip.unwrap().to_string();
    assert!(why.contains("Connection refused"), "{why}");
}

#[tokio::test]
async fn a_hang_is_cut_at_the_timeout_and_the_clients_own_timeout_counts_too() {
    let origin = Origin::start(Reply::hang());
    let breakers = fragile(Policy::builder().timeout(MOMENT));
    let error = client(&breakers).get(origin.url()).send().await.unwrap_err();
    assert!(is_timeout(&error));
    let Error::Middleware(error) = error else { panic!("not cut") };
    assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
    assert_eq!(calls(&breaker(&breakers, &origin.url())), [0, 0, 1, 0]);

    let breakers = fragile(Policy::builder());
    let error = client(&breakers).get(origin.url()).timeout(MOMENT).send().await.unwrap_err();
    assert!(error.is_timeout() && is_timeout(&error));
    assert_eq!(calls(&breaker(&breakers, &origin.url())), [0, 0, 1, 0]);
}

#[tokio::test]
async fn an_upload_that_breaks_on_our_side_is_not_the_upstreams_failure() {
    let (server, breakers) = (Server::start(|mut conn| conn.rest().map(drop)), fragile(Policy::builder()));
    let broken = futures_util::stream::iter([Err::<Frame<Bytes>, _>(io::Error::other("the disk failed"))]);
    client(&breakers).post(server.url()).body(reqwest::Body::wrap(StreamBody::new(broken))).send().await.unwrap_err();
    assert_eq!(calls(&breaker(&breakers, &server.url())), [0, 0, 0, 1]);
}

#[tokio::test]
async fn the_classifier_says_which_statuses_fail() {
    let origin = Origin::start(Reply::status(429));
    origin.queue([Reply::status(500)]);
    let breakers = fragile(Policy::builder()).classifier(HttpClassifier::default().failures([429..=429]));
    for state in [State::Closed, State::Open] {
        client(&breakers).get(origin.url()).send().await.unwrap();
        assert_eq!(breaker(&breakers, &origin.url()).state(), state);
    }
}

#[tokio::test]
async fn the_slot_is_held_to_the_end_of_the_body() {
    let (origin, breakers) = (Origin::start(Reply::ok()), fragile(Policy::builder().concurrency(1)));
    let client = client(&breakers);
    let mut unread = client.get(origin.url()).send().await.unwrap();
    let error = client.get(origin.url()).send().await.unwrap_err();
    assert_eq!(Refusal::find(&error).unwrap().reason(), Reason::Limit);

    while unread.chunk().await.unwrap().is_some() {}
    assert!(client.get(origin.url()).send().await.is_ok());
}

#[test]
fn a_host_has_one_breaker_however_it_is_written() {
    let breakers = fragile(Policy::builder());
    let spellings = [
        ("shop.example:443", ["https://shop.example/a", "https://SHOP.Example.:443", "https://me:pw@shop.example?b"]),
        ("shop.example:80", ["http://shop.example", "http://shop.example:80", "HTTP://shop.example./"]),
        ("[::1]:80", ["http://[::1]", "http://[0:0:0:0:0:0:0:1]:80", "http://[::0001]/"]),
    ];
    for (name, urls) in spellings {
        assert_eq!(urls.map(|url| breaker(&breakers, url).name().to_owned()), [name; 3]);
    }
    assert_eq!(breakers.breakers().len(), 3);
}

#[test]
fn ten_thousand_hosts_neither_grow_the_table_nor_displace_an_open_breaker() {
    let breakers = fragile(Policy::builder());
    let _ = breaker(&breakers, "http://down.example").call(|| Err::<(), _>(()));
    for host in 0..10_000 {
        breaker(&breakers, &format!("http://h{host}.example"));
    }
    assert!(breakers.breakers().len() <= 1000);
    assert_eq!(breaker(&breakers, "http://down.example").state(), State::Open);
}

#[tokio::test]
async fn a_host_that_finds_no_room_goes_unguarded_and_is_counted() {
    let (origin, breakers) = (Origin::start(Reply::ok()), fragile(Policy::builder()).max_hosts(1));
    breaker(&breakers, "http://down.example").force_open("test", None);
    assert_eq!(client(&breakers).get(origin.url()).send().await.unwrap().status(), 200);
    assert_eq!((breakers.unguarded(), breakers.breakers().len()), (1, 1));
}
