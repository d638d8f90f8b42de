//! An answer is judged by its body too, in the client, the middleware and the tower layer.

use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::time::Duration;

use ampfuse::tower::BreakerLayer;
use ampfuse::{Breaker, HalfOpen, Policy, PolicyBuilder, State, Trip};
use ampfuse_http::HttpClassifier;
use ampfuse_http::reqwest::BreakerMiddleware;
use ampfuse_http::tower::HttpBody;
use ampfuse_testkit::{Origin, Reply};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{sleep, timeout};
use tower::{ServiceBuilder, ServiceExt};

use crate::middleware::{breaker, client};
use crate::{AGE, MOMENT, calls, single_shot};

const SUCCESS: [u64; 4] = [1, 0, 0, 0];
const FAILURE: [u64; 4] = [0, 1, 0, 0];
const HALF: &str = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf";

fn events(text: &str) -> Reply {
    Reply::ok().header("Content-Type", "text/event-stream").body(text)
}

async fn through_layer<B: Body>(breaker: &Breaker, body: B) -> HttpBody<B> {
    let layer = BreakerLayer::new(breaker.clone()).classifier(HttpClassifier::default());
    let body = std::cell::Cell::new(Some(body));
    let answer = |()| ready(Ok::<_, Infallible>(http::Response::new(body.take().expect("one call"))));
    ServiceBuilder::new().layer(layer).service_fn(answer).oneshot(()).await.expect("it is admitted").into_body()
}

/// A piece of this many bytes, and then a break or else silence.
fn stream_of(bytes: usize, breaks: bool) -> impl Body<Data = Bytes, Error = io::Error> + Unpin {
    let frames = [Ok(Frame::data(vec![0; bytes].into()))].into_iter();
    let frames = frames.chain(breaks.then(|| Err(io::ErrorKind::ConnectionReset.into())));
    StreamBody::new(stream::iter(frames).chain(stream::pending()))
}

fn new_breaker(policy: PolicyBuilder) -> Breaker {
    Breaker::new("u", policy.build().expect("a valid policy"))
}

#[tokio::test]
async fn a_broken_body_or_an_error_event_fails_in_the_client_and_the_middleware_and_is_still_delivered() {
    let (good, named, in_data) = ("data: {\"error\":null}\n\n", "event: error\n\n", "data: {\"error\":\"no\"}\n\n");
    let streams = [(good, SUCCESS), (named, FAILURE), (in_data, FAILURE)];
    let cases = streams.map(|(text, counted)| (events(text), Some(text), counted));
    for (reply, text, counted) in cases.into_iter().chain([(Reply::raw(HALF).then_close(), None, FAILURE)]) {
        let (origin, breakers) = (Origin::start(reply), BreakerMiddleware::new(Policy::default()));
        let response = client(&breakers).get(origin.url()).send().await.unwrap();
        assert_eq!(response.text().await.ok().as_deref(), text);
        assert_eq!(calls(&breaker(&breakers, &origin.url())), counted, "{text:?}");

        let client = single_shot().build().unwrap();
        assert_eq!(client.get(origin.url()).await.text(), text.unwrap_or_default());
        assert_eq!(calls(client.breaker()), counted, "{text:?}");
    }
}

#[tokio::test]
async fn head_only_leaves_the_body_out_of_it() {
    let origin = Origin::start(Reply::raw(HALF).then_close());
    let breakers = BreakerMiddleware::new(Policy::default()).classifier(HttpClassifier::default().head_only());
    client(&breakers).get(origin.url()).send().await.unwrap().text().await.unwrap_err();
    assert_eq!(calls(&breaker(&breakers, &origin.url())), SUCCESS);
}

#[tokio::test]
async fn reqwests_own_timeout_counts_only_if_the_reader_was_waiting() {
    for (dawdle, counted) in [(Duration::ZERO, [0, 0, 1, 0]), (AGE, SUCCESS)] {
        let (origin, breakers) = (Origin::start(Reply::raw(HALF)), BreakerMiddleware::new(Policy::default()));
        let limit = Duration::from_secs(30);
        let mut response = client(&breakers).get(origin.url()).timeout(limit).send().await.unwrap();
        response.chunk().await.unwrap();
        tokio::time::pause();
        sleep(dawdle.min(limit + MOMENT)).await;
        assert!(response.chunk().await.unwrap_err().is_timeout());
        tokio::time::resume();
        assert_eq!(calls(&breaker(&breakers, &origin.url())), counted);
    }
}

#[tokio::test]
async fn a_sized_body_that_stands_still_at_the_end_of_the_minute_is_a_timeout() {
    let (origin, breakers) = (Origin::start(Reply::raw(HALF)), BreakerMiddleware::new(Policy::default()));
    let response = client(&breakers).get(origin.url()).send().await.unwrap();
    tokio::time::pause();
    timeout(AGE, response.text()).await.unwrap_err();
    assert_eq!(calls(&breaker(&breakers, &origin.url())), [0, 0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_succeeds_after_a_minute_and_keeps_its_slot() {
    let breaker = new_breaker(Policy::builder().timeout(Duration::from_secs(1)));
    let mut body = through_layer(&breaker, stream_of(1, false)).await;
    for (seconds, counted) in [(59, [0; 4]), (2, SUCCESS)] {
        timeout(Duration::from_secs(seconds), (&mut body).collect()).await.unwrap_err();
        assert_eq!((calls(&breaker), breaker.snapshot().in_flight), (counted, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_probes_stream_closes_the_breaker_after_five_seconds() {
    let policy = Policy::builder().trip(Trip::consecutive(1)).open_for(Duration::from_millis(1));
    let breaker = new_breaker(policy.half_open(HalfOpen::probes(1).successes(1)));
    through_layer(&breaker, stream_of(1, true)).await.collect().await.unwrap_err();
    assert_eq!(calls(&breaker), FAILURE);
    while breaker.state() != State::HalfOpen {
        sleep(Duration::from_millis(1)).await;
    }
    let mut body = through_layer(&breaker, stream_of(1, false)).await;
    timeout(Duration::from_secs(6), (&mut body).collect()).await.unwrap_err();
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_leaves_or_dawdles_is_never_the_upstreams_failure() {
    let breaker = new_breaker(Policy::builder().timeout(Duration::from_secs(5)).hang_after(MOMENT));
    for seconds in [30, 90] {
        let (unread, broken) = (stream_of(1, false), stream_of(1 << 20, true));
        let (unread, broken) = (through_layer(&breaker, unread).await, through_layer(&breaker, broken).await);
        sleep(Duration::from_secs(seconds)).await;
        drop(unread);
        broken.collect().await.unwrap_err();
    }
    assert_eq!(calls(&breaker), [3, 0, 0, 1]);
}

#[tokio::test]
async fn quick_failures_among_healthy_streams_are_no_streak() {
    let (breaker, mut open) = (new_breaker(Policy::builder().trip(Trip::consecutive(3))), Vec::new());
    for _ in 0..6 {
        open.push(through_layer(&breaker, stream_of(1, false)).await);
        breaker.call(|| Err::<(), _>("status 500")).unwrap_err();
    }
    assert_eq!((breaker.state(), calls(&breaker)), (State::Closed, [0, 6, 0, 0]));
}
