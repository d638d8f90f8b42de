//! A connection that went stale in the pool is not held against the upstream.

use std::sync::Arc;
use std::time::Duration;

use ampfuse::{ManualClock, State};
use ampfuse_http::{Client, ClientBuilder, Request, ResponseType};
use ampfuse_testkit::{Origin, Reply};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time;
use tonic::transport::server::{Server, TcpIncoming};

use crate::{AGE, calls, failure, single_shot};

/// A client that has had one success, and so has a connection in its pool.
async fn warm(client: ClientBuilder) -> (Client, Origin) {
    let (client, origin) = (client.build().expect("the settings are valid"), Origin::start(Reply::ok()));
    assert_eq!(client.get(origin.url()).await.response_type(), ResponseType::Success);
    (client, origin)
}

#[tokio::test]
async fn a_safe_request_that_meets_a_closed_connection_is_sent_again_at_no_cost() {
    for closing in [Reply::reset(), Reply::raw("").then_close()] {
        let (client, origin) = warm(single_shot()).await;
        origin.queue([closing]);
        assert_eq!(client.get(origin.url()).await.text(), "ok");
        assert_eq!((calls(client.breaker()), origin.hits()), ([2, 0, 0, 0], 3));
    }
}

#[tokio::test]
async fn it_is_sent_again_only_once() {
    let (client, origin) = warm(single_shot()).await;
    origin.set(Reply::reset());
    assert_eq!(failure(&client.get(origin.url()).await).0, 502);
    assert_eq!((calls(client.breaker()), origin.hits()), ([1, 1, 0, 0], 3));
}

#[tokio::test]
async fn a_post_or_a_garbled_answer_gets_no_resend() {
    for (request, reply) in
        [(Request::post as fn(String) -> _, Reply::reset()), (Request::get, Reply::raw("?\r\n\r\n"))]
    {
        let (client, origin) = warm(single_shot()).await;
        origin.queue([reply]);
        assert_eq!(failure(&client.send(request(origin.url())).await).0, 502);
        assert_eq!((calls(client.breaker()), origin.hits()), ([1, 1, 0, 0], 2));
    }
}

#[tokio::test]
async fn a_new_connection_that_closes_is_a_failure() {
    let (client, origin) = (single_shot().build().unwrap(), Origin::start(Reply::reset()));
    assert_eq!(failure(&client.get(origin.url()).await).0, 502);
    assert_eq!((calls(client.breaker()), origin.hits()), ([0, 1, 0, 0], 1));
}

#[tokio::test]
async fn a_probe_dials_afresh() {
    let clock = ManualClock::new();
    let (client, origin) = warm(single_shot().max_failures(1).clock(&clock)).await;
    origin.queue([Reply::status(500)]);
    assert_eq!((failure(&client.get(origin.url()).await).0, origin.connections()), (500, 1));

    clock.advance(AGE);
    assert_eq!(client.breaker().state(), State::HalfOpen);
    assert_eq!((&*client.get(origin.url()).await.text(), origin.connections()), ("ok", 2));
}

/// The URL of an HTTP/2 server whose open connections, when `freeze` is notified, pass no more bytes and never close.
async fn freezable_http2(freeze: Arc<Notify>) -> std::io::Result<String> {
    let (server, relay) = (TcpListener::bind("127.0.0.1:0").await?, TcpListener::bind("127.0.0.1:0").await?);
    let (address, url) = (server.local_addr()?, format!("http://{}/", relay.local_addr()?));
    let (_, health) = tonic_health::server::health_reporter();
    tokio::spawn(Server::builder().serve_with_incoming(health, TcpIncoming::from(server)));
    tokio::spawn(async move {
        while let (Ok((mut near, _)), Ok(mut far)) = (relay.accept().await, TcpStream::connect(address).await) {
            let freeze = freeze.clone();
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    () = freeze.notified() => std::future::pending().await,
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    Ok(url)
}

#[tokio::test]
async fn a_ping_finds_an_http2_connection_that_died_in_silence() {
    let freeze = Arc::new(Notify::new());
    let url = freezable_http2(freeze.clone()).await.unwrap();
    let client = single_shot().timeout_interval(Duration::from_secs(60)).reqwest(|http| http.http2_prior_knowledge());
    let client = client.build().unwrap();
    assert_eq!(client.get(&url).await.error(), None);

    freeze.notify_waiters();
    let outlast_a_ping = async {
        for _ in 0..17 {
            time::sleep(Duration::from_millis(1)).await;
            time::pause();
            time::advance(Duration::from_secs(1)).await;
            time::resume();
        }
    };
    assert_eq!(tokio::join!(client.get(&url), outlast_a_ping).0.error(), None);
    assert_eq!(calls(client.breaker()), [2, 0, 0, 0]);
}
