//! A healthy upstream is not blamed for what happens on our side of the connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

use ampfuse::Policy;
use ampfuse_http::reqwest::BreakerMiddleware;
use ampfuse_http::{Method, Request};
use ampfuse_testkit::{Gate, Origin, Pki, Reply, Server};

use crate::middleware::{breaker, client};
use crate::{MOMENT, calls, failure, single_shot, until};

/// Answers the first request on each connection, and closes at the second.
fn closing_on_reuse(resets: bool) -> Server {
    Server::start(move |mut conn| {
        conn.request()?;
        conn.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")?;
        conn.request()?;
        if resets { conn.reset() } else { Ok(()) }
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_early_413_to_a_large_upload_is_never_a_failure() {
    let server = Server::start(|mut conn| {
        conn.head()?;
        conn.send("HTTP/1.1 413 Content Too Large\r\nContent-Length: 5\r\nConnection: close\r\n\r\nlarge")
    });
    let upload = bytes::Bytes::from(vec![0; 8 << 20]);
    let (ours, breakers) = (single_shot().build().unwrap(), BreakerMiddleware::new(Policy::default()));
    let mut answered = 0;
    for _ in 0..20 {
        let envelope = ours.send(Request::post(server.url()).with_body(upload.clone())).await;
        answered += u64::from(envelope.http_status().is_some_and(|status| status == 413));
        if let Ok(response) = client(&breakers).post(server.url()).body(upload.clone()).send().await {
            _ = response.bytes().await;
        }
    }
    for breaker in [ours.breaker(), &breaker(&breakers, &server.url())] {
        assert!(matches!(calls(breaker), [_, 0, 0, _]), "{:?}", breaker.snapshot());
    }
    assert_eq!(calls(ours.breaker())[0], answered, "each 413 that was read is delivered");
}

#[tokio::test]
async fn the_middleware_hides_a_stale_connection_from_a_safe_request_and_blames_nobody_for_a_post() {
    for resets in [false, true] {
        let (server, breakers) = (closing_on_reuse(resets), BreakerMiddleware::new(Policy::default()));
        let client = client(&breakers);
        let call = async |method| client.request(method, server.url()).send().await.ok()?.text().await.ok();
        for _ in 0..30 {
            assert_eq!(call(Method::GET).await.as_deref(), Some("ok"));
        }
        let mut lost = 0;
        for _ in 0..30 {
            lost += u64::from(call(Method::POST).await.is_none());
        }
        assert!(lost > 0, "a POST that may have arrived is not sent again");
        assert_eq!(calls(&breaker(&breakers, &server.url())), [60 - lost, 0, 0, lost]);
    }
}

#[tokio::test]
async fn to_the_middleware_a_new_connection_that_closes_is_still_a_failure() {
    let (origin, breakers) = (Origin::start(Reply::reset()), BreakerMiddleware::new(Policy::default()));
    client(&breakers).get(origin.url()).send().await.unwrap_err();
    assert_eq!((calls(&breaker(&breakers, &origin.url())), origin.hits()), ([0, 1, 0, 0], 1));
}

/// Blocks the only thread of the runtime past `limit`, while the upstream answers.
async fn freeze(origin: &Origin, gate: &Gate, limit: Duration) {
    until(|| origin.hits() == 2).await;
    gate.open();
    thread::sleep(limit + 4 * MOMENT);
}

#[tokio::test]
async fn an_answer_that_came_while_the_process_was_frozen_is_delivered() {
    let (gate, limit) = (Gate::new(), Duration::from_secs(1));
    let origin = Origin::start(Reply::ok().body(vec![0; 1 << 20]).when(&gate));
    let ours = single_shot().timeout_interval(limit).build().unwrap();
    let breakers = BreakerMiddleware::new(Policy::builder().timeout(limit).build().unwrap());
    let sending = client(&breakers).get(origin.url()).send();
    let (envelope, response, ()) = tokio::join!(ours.get(origin.url()), sending, freeze(&origin, &gate, limit));
    assert_eq!((envelope.body().len(), response.unwrap().bytes().await.unwrap().len()), (1 << 20, 1 << 20));
    assert_eq!([ours.breaker(), &breaker(&breakers, &origin.url())].map(calls), [[1, 0, 0, 0]; 2]);
}

#[tokio::test]
async fn a_handshake_that_outlasts_its_request_serves_the_next() {
    let (pki, gate, handshakes) = (Pki::generate(), Gate::new(), Arc::new(AtomicUsize::new(0)));
    let (tls, first_only, count) = (pki.serving(), gate.clone(), handshakes.clone());
    let server = Server::start(move |conn| {
        // Only the first handshake ever ends, and that one only after its request has timed out.
        if count.fetch_add(1, Relaxed) > 0 {
            return { conn }.rest().map(drop);
        }
        first_only.wait();
        let mut conn = conn.tls_server(tls.clone())?;
        conn.request()?;
        conn.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")?;
        conn.rest().map(drop)
    });
    let ca = reqwest::Certificate::from_pem(&std::fs::read(&pki.ca).unwrap()).unwrap();
    let client = single_shot().max_failures(100).timeout_interval(10 * MOMENT);
    let client = client.reqwest(|http| http.tls_certs_only([ca.clone()])).build().unwrap();
    assert_eq!(failure(&client.get(server.https_url()).await).0, 504);

    gate.open();
    for _ in 0..6 {
        if client.send(Request::post(server.https_url())).await.text() == "ok" {
            return;
        }
    }
    panic!("the first connection was never used");
}

#[tokio::test]
async fn running_out_of_local_ports_blames_nobody() {
    /// Has the shape of hyper's own.
    #[derive(Debug, thiserror::Error)]
    #[error("cannot connect to {0}")]
    struct ConnectError(std::net::SocketAddr, #[source] io::Error);

    for (peer, counted) in [("127.0.0.1:9", [0, 0, 0, 1]), ("[::1]:9", [0, 1, 0, 0])] {
        let fail = move |_| Err(ConnectError(peer.parse().unwrap(), io::ErrorKind::AddrNotAvailable.into()).into());
        let client = single_shot().reqwest(|http| http.connector_layer(tower::util::MapResultLayer::new(fail)));
        let client = client.build().unwrap();
        assert_eq!(failure(&client.get(crate::dead_url()).await).0, 502);
        assert_eq!(calls(client.breaker()), counted);
    }
}
