//! Each envelope as JSON, and each bad input.

use ampfuse::Reason;
use ampfuse_http::{Request, ResponseType};
use ampfuse_testkit::{Origin, Pki, Reply, Server};
use serde_json::json;

use crate::{MOMENT, as_json, calls, dead_url, failure, single_shot};

const MAX_BODY: usize = 16 << 20;

#[tokio::test]
async fn a_status_under_500_is_a_success_with_that_status() {
    let client = single_shot().build().unwrap();
    for status in [200, 201, 404, 429, 499] {
        let origin = Origin::start(Reply::status(status).json(&json!({"id": 7})).header("X-Trace", "t1"));
        let envelope = client.get(origin.url()).await;
        assert_eq!(as_json(&envelope), json!({"http-status": status, "response-type": "success", "data": {"id": 7}}));
        assert_eq!((envelope.headers()["x-trace"].as_bytes(), &envelope.body()[..]), (&b"t1"[..], &br#"{"id":7}"#[..]));
        assert_eq!(envelope.json::<serde_json::Value>().unwrap()["id"], 7);
    }
    assert_eq!(calls(client.breaker()), [5, 0, 0, 0]);
}

#[tokio::test]
async fn large_numbers_keep_every_digit() {
    let data = r#"{"id":123456789012345678901234567890,"price":0.10000000000000000001}"#;
    let origin = Origin::start(Reply::ok().body(format!("{data}\r\n")));
    let envelope = single_shot().build().unwrap().get(origin.url()).await;
    assert_eq!(envelope.to_string(), format!(r#"{{"http-status":200,"response-type":"success","data":{data}}}"#));
}

#[tokio::test]
async fn a_body_that_is_not_clean_json_is_still_a_success() {
    let client = single_shot().build().unwrap();
    let cases: [(&[u8], _, _); 6] = [
        (b"<p>\"hi\"</p>", "text/html", json!("<p>\"hi\"</p>")),
        (b"{\"cut\": ", "application/json", json!("{\"cut\": ")),
        (b"\xef\xbb\xbf[1]", "application/json", json!([1])),
        (b"\xff\xfe[\x001\x00]\x00", "application/json", json!([1])),
        (b"caf\xe9", "text/plain; Charset=\"ISO-8859-1\"", json!("café")),
        (b"a\xffb", "application/octet-stream", json!("a\u{fffd}b")),
    ];
    for (body, media_type, data) in cases {
        let origin = Origin::start(Reply::ok().header("Content-Type", media_type).body(body));
        let envelope = client.get(origin.url()).await;
        assert_eq!(as_json(&envelope), json!({"http-status": 200, "response-type": "success", "data": data}));
        assert_eq!(envelope.body(), body);
    }
}

#[tokio::test]
async fn deeply_nested_json_overflows_no_stack() {
    let body = "[".repeat(100_000) + &"]".repeat(100_000);
    let origin = Origin::start(Reply::ok().body(body.clone()));
    assert!(single_shot().build().unwrap().get(origin.url()).await.to_string().contains(&body));
}

#[tokio::test]
async fn an_empty_body_leaves_data_out() {
    let origin = Origin::start(Reply::status(204));
    let envelope = single_shot().build().unwrap().get(origin.url()).await;
    assert_eq!(as_json(&envelope), json!({"http-status": 204, "response-type": "success"}));
}

#[tokio::test]
async fn an_open_breaker_gives_the_fallback_of_the_request() {
    let origin = Origin::start(Reply::status(500));
    let client = single_shot().max_failures(1).fallback(|request| json!({"for": request.url()})).build().unwrap();
    assert_eq!(client.get(origin.url()).await.response_type(), ResponseType::Error);

    let envelope = client.get(origin.url()).await;
    assert_eq!(
        as_json(&envelope),
        json!({"http-status": 200, "response-type": "fallback", "data": {"for": origin.url()}})
    );
    assert_eq!(envelope.refusal().unwrap().reason(), Reason::Open);
    assert_eq!((origin.hits(), calls(client.breaker())), (1, [0, 1, 0, 0]));
}

#[tokio::test]
async fn an_open_breaker_with_no_fallback_gives_503() {
    let origin = Origin::start(Reply::status(500));
    let client = single_shot().max_failures(1).build().unwrap();
    let _ = client.get(origin.url()).await;
    let envelope = client.get(origin.url()).await;
    assert_eq!(envelope.to_string(), r#"{"response-type":"error","error":{"code":503,"message":"Circuit is open"}}"#);
    assert_eq!(envelope.json::<u8>().unwrap_err().to_string(), "Circuit is open");
}

#[tokio::test]
async fn a_fallback_that_cannot_be_json_is_an_error() {
    let client = single_shot().fallback(|_| std::collections::HashMap::from([((1, 2), 3)])).build().unwrap();
    client.breaker().force_open("test", None);
    assert_eq!(failure(&client.get(dead_url()).await), (500, "The fallback is not JSON: key must be a string"));
}

#[tokio::test]
async fn a_failed_status_is_the_code_and_its_body_stays_out_of_the_json() {
    let origin = Origin::start(Reply::status(507).body("disk full"));
    let envelope = single_shot().build().unwrap().get(origin.url()).await;
    let error = json!({"code": 507, "message": "The upstream answered 507 Insufficient Storage"});
    assert_eq!(as_json(&envelope), json!({"response-type": "error", "error": error}));
    assert_eq!(envelope.text(), "disk full");
}

#[tokio::test]
async fn a_connection_error_is_502_and_names_its_cause_but_no_secret() {
    let client = single_shot().fallback(|_| "unused").build().unwrap();
    let envelope = client.get(dead_url().replace("//", "//me:hunter2@") + "?key=hunter2").await;
    let (_, message) = failure(&envelope);
    assert!(message.starts_with("Cannot connect: Connection refused") && !message.contains("hunter2"), "{message}");
    assert_eq!(as_json(&envelope), json!({"response-type": "error", "error": {"code": 502, "message": message}}));
    assert_eq!(calls(client.breaker()), [0, 1, 0, 0]);
}

#[tokio::test]
async fn if_asked_the_fallback_runs_after_a_connection_error_but_not_after_a_status() {
    let origin = Origin::start(Reply::status(500));
    let client = single_shot().fallback(|_| "cached").fallback_on_error(true).build().unwrap();
    let fallback = json!({"http-status": 200, "response-type": "fallback", "data": "cached"});
    assert_eq!(as_json(&client.get(dead_url()).await), fallback);
    assert_eq!(failure(&client.get(origin.url()).await).0, 500);
    assert_eq!(calls(client.breaker()), [0, 2, 0, 0]);
}

#[tokio::test]
async fn the_timeout_is_504_and_covers_the_body() {
    let client = single_shot().timeout_interval(MOMENT).build().unwrap();
    for reply in [Reply::hang(), Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")] {
        let origin = Origin::start(reply);
        let error = json!({"code": 504, "message": "Timed out after 50ms"});
        assert_eq!(as_json(&client.get(origin.url()).await), json!({"response-type": "error", "error": error}));
    }
    assert_eq!(calls(client.breaker()), [0, 0, 2, 0]);
}

#[tokio::test]
async fn a_garbled_or_broken_answer_is_a_failure() {
    let client = single_shot().build().unwrap();
    for bytes in ["SSH-2.0\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"] {
        let origin = Origin::start(Reply::raw(bytes).then_close());
        assert_eq!(failure(&client.get(origin.url()).await).0, 502);
    }
    assert_eq!(calls(client.breaker()), [0, 2, 0, 0]);
}

#[tokio::test]
async fn a_body_may_be_16_mib_and_no_more() {
    let client = single_shot().build().unwrap();
    let origin = Origin::start(Reply::ok().body(vec![b'x'; MAX_BODY]));
    assert_eq!(client.get(origin.url()).await.body().len(), MAX_BODY);

    origin.set(Reply::raw(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", MAX_BODY + 1)));
    let unannounced = Server::start(|mut conn| {
        conn.request()?;
        conn.send("HTTP/1.1 200 OK\r\n\r\n")?;
        conn.send(vec![b'x'; MAX_BODY + 1])
    });
    for url in [origin.url(), unannounced.url()] {
        assert_eq!(failure(&client.get(url).await), (502, "The response body is over 16 MiB"));
    }
    assert_eq!(calls(client.breaker()), [3, 0, 0, 0]);
}

#[tokio::test]
async fn a_request_that_cannot_be_sent_is_400_and_never_meets_the_breaker() {
    let client = single_shot().build().unwrap();
    let cases = [
        (Request::get(""), "Invalid URL: relative URL without a base"),
        (Request::get("http://"), "Invalid URL: empty host"),
        (Request::get("http://localhost:99999"), "Invalid URL: invalid port number"),
        (Request::get("localhost:8080/x"), "Invalid URL: it must start with http:// or https://"),
        (Request::get(dead_url() + &"x".repeat(70_000)), "Invalid URL: uri too long"),
        (
            Request::get(dead_url()).with_header("x-note", "a\r\nb: c").with_header("fine", "too"),
            r#"Invalid header "x-note": its value has a character that is not allowed"#,
        ),
    ];
    for (request, message) in cases {
        assert_eq!(failure(&client.send(request).await), (400, message));
    }
    assert_eq!(calls(client.breaker()), [0; 4]);
}

#[tokio::test]
async fn redirects_are_followed_and_a_loop_is_named() {
    let origin = Origin::with(|request| match &*request.target {
        "/old" => Reply::status(302).header("Location", "/new"),
        "/new" => Reply::ok(),
        _ => Reply::status(302).header("Location", "/loop"),
    });
    let client = single_shot().retry_intervals([MOMENT]).build().unwrap();
    assert_eq!(client.get(origin.url() + "/old").await.text(), "ok");
    assert_eq!(
        failure(&client.get(origin.url() + "/loop").await),
        (502, "Cannot follow a redirect: too many redirects")
    );
    assert_eq!(calls(client.breaker()), [1, 0, 0, 1]);
}

#[tokio::test]
async fn a_request_arrives_as_it_was_made() {
    let origin = Origin::start(Reply::ok());
    let client = single_shot().build().unwrap();
    let _ = client.send(http::Request::put(origin.url() + "/a?b=c").header("x-id", "7").body("text").unwrap()).await;
    let seen = origin.last();
    assert_eq!(
        (&*seen.method, &*seen.target, seen.header("x-id"), &*seen.text()),
        ("PUT", "/a?b=c", Some("7"), "text")
    );

    let _ = client.send(Request::post(origin.url().replace("//", "//me:pw@"))).await;
    let seen = origin.last();
    assert_eq!((seen.header("content-length"), seen.header("authorization")), (Some("0"), Some("Basic bWU6cHc=")));
}

#[tokio::test]
async fn certificates_are_verified_and_a_private_ca_can_be_trusted() {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving(), Reply::ok());
    let refused = single_shot().build().unwrap().get(origin.https_url()).await;
    assert!(failure(&refused).1.contains("certificate"), "{refused}");

    let ca = reqwest::Certificate::from_pem(&std::fs::read(&pki.ca).unwrap()).unwrap();
    let client = single_shot().reqwest(|http| http.tls_certs_only([ca.clone()])).build().unwrap();
    assert_eq!(client.get(origin.https_url()).await.text(), "ok");
}
