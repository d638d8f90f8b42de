//! A fallback that gives the whole envelope.

use std::future::ready;

use ampfuse_http::{Envelope, Request, ResponseType, StatusCode};
use ampfuse_testkit::{Origin, Reply};
use serde_json::json;

use crate::{as_json, calls, dead_url, failure, single_shot};

async fn when_refused(answer: Envelope) -> Envelope {
    let client = single_shot().fallback_with(move |_, _| ready(answer.clone())).build().expect("valid settings");
    client.breaker().force_open("test", None);
    client.get(dead_url()).await
}

#[tokio::test]
async fn it_can_have_its_own_status_and_headers_or_be_an_error() {
    let queued = when_refused(Envelope::fallback(StatusCode::ACCEPTED, &json!({"id": 7}))).await;
    assert_eq!(as_json(&queued), json!({"http-status": 202, "response-type": "fallback", "data": {"id": 7}}));

    let page = http::Response::builder().status(503).header("retry-after", "9").body("<p>Later</p>").unwrap();
    let page = when_refused(page.into()).await;
    assert_eq!(as_json(&page), json!({"http-status": 503, "response-type": "fallback", "data": "<p>Later</p>"}));
    assert_eq!(page.headers()["retry-after"], "9");

    let error = when_refused(Envelope::failed(StatusCode::NOT_FOUND, "Not cached")).await;
    assert_eq!((failure(&error), error.refusal().is_some()), ((404, "Not cached"), true));
}

#[test]
fn it_can_call_another_service_even_for_a_blocking_client() {
    let (down, spare) = (Origin::start(Reply::status(500)), Origin::start(Reply::status(201).body("spare")));
    let (other, url) = (single_shot().build().unwrap(), spare.url());
    let ask_spare = move |request: Request, _| {
        let (other, request) = (other.clone(), Request::post(&url).with_body(request.body().clone()));
        async move { other.send(request).await }
    };
    let client = single_shot().fallback_with(ask_spare).fallback_on_status(true).build_blocking().unwrap();
    let envelope = client.send(Request::post(down.url()).with_body("order"));
    assert_eq!(as_json(&envelope), json!({"http-status": 201, "response-type": "fallback", "data": "spare"}));
    assert_eq!((&*spare.last().text(), calls(client.breaker())), ("order", [0, 1, 0, 0]));
}

#[tokio::test]
async fn errors_and_statuses_are_covered_apart_and_it_sees_what_went_wrong() {
    let (down, missing) = (Origin::start(Reply::status(507)), Origin::start(Reply::status(404)));
    for (on_error, on_status) in [(false, false), (true, false), (false, true), (true, true)] {
        let tell_code = async |_, error: Envelope| Envelope::fallback(StatusCode::OK, &failure(&error).0);
        let client = single_shot().fallback_with(tell_code).fallback_on_error(on_error).fallback_on_status(on_status);
        let client = client.build().unwrap();
        assert_eq!(client.get(dead_url()).await.json().ok(), on_error.then_some(502));
        assert_eq!(client.get(down.url()).await.json().ok(), on_status.then_some(507));
        assert_eq!(client.get(missing.url()).await.response_type(), ResponseType::Success);
    }
}
