//! The routing, retry and fallback layers, over a sender that plays a script and opens no socket.

use std::cell::RefCell;
use std::collections::VecDeque;

use ampfuse::Outcome;
use ampfuse_config::Overrides;
use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::Empty;
use tokio::time::Instant;

use super::*;
use crate::error::ErrorKind;

/// How one attempt ends.
#[derive(Clone, Copy)]
enum Step {
    Status(u16),
    /// An error, before or after the request was sent.
    Unsent(ErrorKind),
    Sent(ErrorKind),
}

struct Rig {
    upstreams: Upstreams,
    breakers: Breakers,
    script: RefCell<VecDeque<Step>>,
    /// The origin and headers of each attempt.
    sent: RefCell<Vec<(String, HeaderMap)>>,
}

impl Sender for Rig {
    async fn send(&self, mut admission: Admission<'_>, target: &Target<'_>, request: &mut ProxyRequest) -> CallResult {
        self.sent.borrow_mut().push((admission.endpoint.destination.origin.name().into(), request.headers.clone()));
        let step = self.script.borrow_mut().pop_front().expect("more attempts than the script has");
        request.was_sent |= !matches!(step, Step::Unsent(_));
        match step {
            Step::Status(status) => {
                let mut response = Response::new(ResponseBody::Whole(Bytes::new()));
                *response.status_mut() = StatusCode::from_u16(status).unwrap();
                let outcome = admission.permits.record(target.settings.rules.statuses.judge(response.status()));
                CallResult::Answered { response, is_failure: outcome == Outcome::Failure }
            }
            Step::Unsent(kind) | Step::Sent(kind) => {
                admission.permits.record(kind.verdict());
                CallResult::Error(kind.because("scripted"))
            }
        }
    }
}

impl Rig {
    fn new(yaml: &str, script: &[Step]) -> Self {
        let overrides = Overrides { has_command: true, ..Overrides::default() };
        let config = ampfuse_config::from_text(yaml, &overrides).unwrap().config;
        let breakers = Breakers::new(1, |_, _| (), |_| ());
        let upstreams = Upstreams::prepare(&config, None).unwrap().finish(&breakers);
        Self { upstreams, breakers, script: RefCell::new(script.iter().copied().collect()), sent: RefCell::default() }
    }

    /// The upstream `api` with these keys, beside `spare` on another origin.
    fn with(keys: &str, script: &[Step]) -> Self {
        let spare = "spare: {url: 'http://spare.test'}";
        Self::new(&format!("upstreams: {{api: {{url: 'http://api.test', {keys}}}, {spare}}}"), script)
    }

    fn find(&self, request: &mut ProxyRequest) -> Result<Target<'_>, ErrorKind> {
        let own = OwnAddresses::new(([127, 0, 0, 1], 3129).into());
        let router = Router { upstreams: &self.upstreams, breakers: &self.breakers, own: &own };
        let found = router.find(&ListenerId::Main, request);
        found.map_err(|error| error.kind)
    }

    /// The name of the target, and the path that it would be asked for.
    fn route(&self, method: &str, uri: &str) -> Result<String, ErrorKind> {
        let mut request = request(method, uri);
        let target = self.find(&mut request)?;
        Ok(format!("{} {}", target.name(), request.upstream_path()))
    }

    async fn call(&self, method: &str) -> Response<ResponseBody> {
        let mut request = request(method, "/api/items");
        let mut target = self.find(&mut request).unwrap();
        let result = retry::send(self, &mut target, &mut request).await;
        let result = fallback::apply(self, &self.upstreams, &target, &mut request, result).await;
        respond(result, &target, &request)
    }

    fn origins(&self) -> Vec<String> {
        self.sent.borrow().iter().map(|(origin, _)| origin.clone()).collect()
    }
}

fn request(method: &str, uri: &str) -> ProxyRequest {
    let request = Request::builder().method(method).uri(uri).header("authorization", "Bearer secret");
    ProxyRequest::new(request.body(Empty::new()).unwrap())
}

#[tokio::test]
async fn a_request_is_routed_by_its_first_segment_or_its_host() {
    let rig = Rig::new("upstreams: {api: {url: 'http://api.test'}, pay: {hosts: ['*.pay.test']}}", &[]);
    assert_eq!(rig.route("GET", "/api/v1/items?page=2").as_deref(), Ok("api /v1/items"));
    assert_eq!(rig.route("GET", "/%61pi").as_deref(), Ok("api "));
    assert_eq!(rig.route("GET", "http://EU.pay.test./charge").as_deref(), Ok("pay /charge"));
    assert_eq!(rig.route("CONNECT", "other.test:443").as_deref(), Ok("other.test:443 "));
}

#[tokio::test]
async fn a_request_with_nowhere_to_go_is_an_error_that_says_why() {
    let rig = Rig::new("{unlisted: deny, upstreams: {pay: {hosts: [pay.test]}}}", &[]);
    assert_eq!(rig.route("GET", "/pay/charge"), Err(ErrorKind::NotFound));
    assert_eq!(rig.route("GET", "http://other.test/"), Err(ErrorKind::Denied));
    assert_eq!(rig.route("GET", "http://localhost:3129/"), Err(ErrorKind::Denied));
    assert_eq!(rig.route("GET", "ftp://pay.test/"), Err(ErrorKind::BadRequest));
}

#[tokio::test(start_paused = true)]
async fn retries_follow_the_schedule_and_end_with_the_last_answer() {
    let rig = Rig::with("retry: {intervals: [1s, 2s]}", &[Step::Status(500), Step::Status(502), Step::Status(503)]);
    let began = Instant::now();
    assert_eq!(rig.call("GET").await.status(), 503);
    assert_eq!(began.elapsed(), Duration::from_secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_post_is_retried_only_while_nothing_of_it_was_sent() {
    let rig = Rig::with("retry: {retries: 5}", &[Step::Unsent(ErrorKind::Refused), Step::Sent(ErrorKind::Terminated)]);
    assert_eq!(rig.call("POST").await.status(), 502);
    assert_eq!(rig.origins().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn retries_end_at_once_when_the_breaker_opens() {
    let rig = Rig::with("trip: {consecutive: 2}, retry: {intervals: [1s, 9s]}", &[Step::Status(500); 2]);
    let began = Instant::now();
    assert_eq!(rig.call("GET").await.status(), 500);
    assert_eq!(began.elapsed(), Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn our_own_failure_gets_neither_a_retry_nor_a_fallback() {
    let rig =
        Rig::with("retry: {retries: 1}, fallback: {body: x, when: [error]}", &[Step::Unsent(ErrorKind::Exhausted)]);
    assert_eq!(rig.call("GET").await.status(), 503);
}

#[tokio::test]
async fn a_fallback_answers_only_the_cases_that_it_lists() {
    let rig = Rig::with("trip: {consecutive: 1}, fallback: {status: 203, when: [refused]}", &[Step::Status(500)]);
    assert_eq!(rig.call("GET").await.status(), 500);
    let response = rig.call("GET").await;
    assert_eq!(
        (response.status().as_u16(), &response.headers()["ampfuse-fallback"]),
        (203, &"static".parse().unwrap())
    );
}

#[tokio::test]
async fn a_fallback_on_another_origin_gets_no_credentials() {
    let rig = Rig::with("fallback: {upstream: spare, when: [status]}", &[Step::Status(500), Step::Status(200)]);
    assert_eq!(rig.call("GET").await.status(), 200);
    assert_eq!(rig.origins(), ["api.test:80", "spare.test:80"]);
    assert!(!rig.sent.borrow()[1].1.contains_key("authorization"));
}

#[tokio::test]
async fn the_first_answer_stands_if_the_fallback_gives_none() {
    let script = [Step::Status(500), Step::Unsent(ErrorKind::Refused)];
    assert_eq!(Rig::with("fallback: {upstream: spare, when: [status]}", &script).call("GET").await.status(), 500);
}

fn two_endpoints(keys: &str, script: &[Step]) -> Rig {
    let east = "{url: 'http://east.test', headers: {X-Api-Key: east}}";
    Rig::new(
        &format!("upstreams: {{api: {{endpoints: [{east}, {{url: 'http://west.test', priority: 1}}], {keys}}}}}"),
        script,
    )
}

#[tokio::test(start_paused = true)]
async fn an_unsent_post_moves_on_with_no_retry_but_visits_no_endpoint_twice() {
    let rig = two_endpoints("", &[Step::Unsent(ErrorKind::Refused); 2]);
    assert_eq!(rig.call("POST").await.status(), 502);
    assert_eq!(rig.origins(), ["east.test:80", "west.test:80"]);

    let rig = two_endpoints("", &[Step::Sent(ErrorKind::Terminated)]);
    assert_eq!((rig.call("POST").await.status().as_u16(), rig.origins().len()), (502, 1));
}

#[tokio::test(start_paused = true)]
async fn a_retry_goes_to_another_endpoint_at_once_and_waits_only_when_none_is_left() {
    let rig = two_endpoints("retry: {intervals: [1s, 2s]}", &[Step::Status(500), Step::Status(500), Step::Status(200)]);
    let began = Instant::now();
    assert_eq!((rig.call("GET").await.status().as_u16(), began.elapsed()), (200, Duration::from_secs(2)));
    assert_eq!(rig.origins(), ["east.test:80", "west.test:80", "east.test:80"]);
}

#[tokio::test(start_paused = true)]
async fn an_endpoints_own_key_replaces_the_callers_there_and_nowhere_else() {
    let rig = two_endpoints("retry: {retries: 1}", &[Step::Status(500), Step::Status(200)]);
    rig.call("GET").await;
    let keys =
        |(_, headers): &(String, HeaderMap)| ["x-api-key", "authorization"].map(|name| headers.contains_key(name));
    assert_eq!(rig.sent.borrow().iter().map(keys).collect::<Vec<_>>(), [[true, false], [false, true]]);
}

#[tokio::test(start_paused = true)]
async fn the_longest_route_gives_a_request_its_breaker_retries_and_fallback() {
    let routes = "routes: {'/*': {}, 'GET /items': {retry: {retries: 1}, fallback: {status: 203, when: [status]}}}";
    let rig = Rig::with(routes, &[Step::Status(500); 3]);
    assert_eq!([rig.call("GET").await.status(), rig.call("PUT").await.status()], [203, 500]);
    let failures = |name| rig.breakers.get(name).unwrap().snapshot().calls.failure;
    assert_eq!(["api[GET /items]", "api[/*]", "api"].map(failures), [2, 1, 3]);
}

#[tokio::test]
async fn a_key_that_is_meant_for_https_is_never_sent_in_clear() {
    for (keys, uri, has_key) in [
        ("intercept: true", "https://api.test/", true),
        ("intercept: true", "http://api.test/", false),
        ("intercept: true", "http://api.test:443/", false),
        ("url: 'https://api.test'", "http://api.test/", false),
        ("url: 'http://api.test', intercept: true", "http://api.test/", true),
        ("intercept: false", "http://api.test/", true),
    ] {
        let upstream = format!("{{hosts: [api.test], headers: {{X-Api-Key: hush, X-Team: shop}}, {keys}}}");
        let rig = Rig::new(&format!("upstreams: {{api: {upstream}}}"), &[Step::Status(200)]);
        let mut request = request("GET", uri);
        retry::send(&rig, &mut rig.find(&mut request).unwrap(), &mut request).await;
        let sent = ["x-api-key", "x-team"].map(|name| rig.sent.borrow()[0].1.contains_key(name));
        assert_eq!(sent, [has_key, true], "{uri} with {keys}");
    }
}
