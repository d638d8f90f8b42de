//! One upstream's secrets never reach another, although callers reach them all at one origin.

use ampfuse_testkit::{Conn, Message, Origin, Process, Reply, Request, Sidecar, clean_command, free_port};

use crate::support::*;

/// Follows redirects and keeps cookies as `requests` does, and prints the last answer's URL and its link to the next.
const SESSION: &str = "
import requests, sys
session = requests.Session()
session.headers['Authorization'] = 'Bearer for-the-shop'
for url in sys.argv[1:]:
    answer = session.get(url)
print(answer.url, answer.links.get('next', {}).get('url'))";

struct Pair {
    shop: Origin,
    search: Origin,
    sidecar: Sidecar,
}

/// `shop` is at the path `/v1`, and has these keys.
fn pair(keys: &str) -> Pair {
    let (shop, search) = (Origin::start(Reply::ok()), Origin::start(Reply::ok()));
    let upstreams = format!("shop: {{url: '{}/v1', {keys}}}, search: {{url: '{}'}}", shop.url(), search.url());
    Pair { shop, search, sidecar: serve(&format!("upstreams: {{{upstreams}}}")) }
}

impl Pair {
    /// Calls each path in one session of curl, or of Python's `requests`, and returns what that printed.
    fn browse(&self, client: &str, paths: &[&str]) -> String {
        let arguments: &[_] = match client {
            "curl" => &["-qsSL", "-b", "", "-H", "Authorization: Bearer for-the-shop"],
            _ => &["-c", SESSION],
        };
        let urls = paths.iter().map(|path| self.sidecar.url() + path);
        let finished = Process::run(clean_command(client).args(arguments).args(urls));
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        finished.stdout
    }
}

fn moved(to: &str) -> Reply {
    Reply::status(302).header("Location", to)
}

fn with_cookies(reply: Reply, cookies: &[&str]) -> Reply {
    cookies.iter().fold(reply, |reply, cookie| reply.header("Set-Cookie", cookie))
}

fn cookies(seen: &Message) -> Vec<&str> {
    let mut cookies: Vec<_> = seen.header("cookie").into_iter().flat_map(|line| line.split("; ")).collect();
    cookies.sort_unstable();
    cookies
}

fn targets(origin: &Origin) -> Vec<String> {
    origin.requests().into_iter().map(|seen| seen.target).collect()
}

#[test]
fn redirects_stay_behind_the_breaker_and_never_reach_the_upstream_that_their_path_names() {
    for client in ["curl", "python3"] {
        let pair = pair("");
        pair.shop.queue([&(pair.shop.url() + "/v1/a/?q=1"), "/v1/b/c", "d", "../../search/hats"].map(moved));
        pair.browse(client, &["/shop"]);
        assert_eq!(targets(&pair.shop), ["/v1", "/v1/a/?q=1", "/v1/b/c", "/v1/b/d", "/search/hats"], "{client}");
        assert_eq!(pair.search.hits(), 0, "{client}");
        assert_calls_of(&pair.sidecar, "shop", "4 success");
    }
}

#[test]
fn a_link_to_the_next_page_can_be_called_as_it_is() {
    let pair = pair("");
    pair.shop.set(Reply::ok().header("Link", &format!("<{}/v1/items?page=2>; rel=\"next\"", pair.shop.url())));
    let items = pair.sidecar.url() + "/shop/items";
    assert_eq!(pair.browse("python3", &["/shop/items"]).trim(), format!("{items} {items}?page=2"));
}

#[test]
fn a_cookie_returns_to_its_own_upstream_and_no_other() {
    let set = [
        "a=1; Path=/; Domain=shop.example; Secure; SameSite=None",
        "__Host-b=2; Secure; Path=/",
        "c=3",
        "d=4; Path=/v1/cart",
        "e=5; Path=/search",
    ];
    for client in ["curl", "python3"] {
        let pair = pair("");
        pair.shop.queue([with_cookies(moved("/v1/home"), &set), with_cookies(Reply::ok(), &["c=; Max-Age=0"])]);
        pair.browse(client, &["/shop/in", "/search/x", "/shop/cart/7"]);
        let seen = pair.shop.requests();
        assert_eq!(cookies(&seen[1]), ["__Host-b=2", "a=1", "c=3"], "{client}");
        assert_eq!(cookies(&seen[2]), ["__Host-b=2", "a=1", "d=4"], "{client}");
        assert_eq!(pair.search.last().header("cookie"), None, "{client}");
    }
}

#[test]
fn an_own_port_has_its_urls_mapped_and_a_forward_proxy_has_none() {
    let reply = with_cookies(moved("/v1/home"), &["a=1; Path=/v1; Secure"]);
    let fields = |answer: Message| ["location", "set-cookie"].map(|name| answer.header(name).unwrap().to_owned());
    let port = free_port();
    let pair = pair(&format!("listen: '127.0.0.1:{port}'"));
    pair.shop.set(reply);
    assert_eq!(fields(Conn::open(port).get("/in")), ["/home", "a=1; Path=/"]);
    assert_eq!(fields(pair.sidecar.get(&(pair.shop.url() + "/v1/in"))), ["/v1/home", "a=1; Path=/v1; Secure"]);
}

#[test]
fn a_path_that_climbs_out_of_the_url_is_refused_however_it_is_encoded() {
    let port = free_port();
    let pair = pair(&format!("listen: '127.0.0.1:{port}'"));
    for path in ["/../admin", "/a/%2e%2E/.%2e/admin", "/..%2fadmin", "/..;/admin", "/%252e%252e/admin"] {
        assert_ours(&pair.sidecar.get(&format!("/shop{path}")), 400, "http_request_error");
        assert_ours(&Conn::open(port).get(path), 400, "http_request_error");
    }
    assert_eq!(pair.sidecar.get("/shop/a/../b..c/...?up=../..").status, 200);
    assert_eq!(targets(&pair.shop), ["/v1/a/../b..c/...?up=../.."]);
    assert_calls_of(&pair.sidecar, "shop", "1 success");
}

#[test]
fn a_fallback_gets_the_callers_credentials_only_on_the_same_origin() {
    let (first, other) = (Origin::start(Reply::ok()), Origin::start(Reply::ok()));
    let names = ["Authorization", "Cookie", "X-Api-Key", "X-Goog-Api-Key", "X-Amz-Security-Token"];
    let request = Request::post("/api/chat?key=hush&page=2&access%5Ftoken=hush", "text").header("Idempotency-Key", "7");
    let request = names.iter().fold(request, |request, name| request.header(name, "hush"));
    for (spare, secrets, query) in [(&other, 0, "page=2"), (&first, 5, "key=hush&page=2&access%5Ftoken=hush")] {
        let api = format!("api: {{url: '{}', fallback: {{upstream: spare}}}}", first.url());
        let sidecar = serve(&format!("upstreams: {{{api}, spare: {{url: '{}/v2'}}}}", spare.url()));
        sidecar.force("api", "open");
        assert_eq!(sidecar.call(&request).status, 200);
        let seen = spare.last();
        assert_eq!(seen.headers.iter().filter(|(_, value)| value == "hush").count(), secrets, "{seen:?}");
        assert_eq!((&seen.target, seen.header("idempotency-key")), (&format!("/v2/chat?{query}"), Some("7")));
    }
}

#[test]
fn a_fallbacks_cookie_never_reaches_the_upstream_that_it_stood_in_for() {
    let pair = pair("fallback: {upstream: search, when: [status]}");
    pair.shop.queue([Reply::status(500)]);
    pair.search.set(with_cookies(Reply::ok(), &["a=1; Path=/"]));
    pair.browse("curl", &["/shop/in", "/shop/again"]);
    assert_eq!((pair.search.hits(), pair.shop.hits(), pair.shop.last().header("cookie")), (1, 2, None));
}

#[test]
fn a_fallbacks_redirect_does_not_bring_it_the_callers_token() {
    for (client, absolute) in [("curl", false), ("python3", false), ("python3", true)] {
        let pair = pair("fallback: {upstream: search}");
        pair.sidecar.force("shop", "open");
        pair.search.queue([moved(&format!("{}/items/", if absolute { pair.search.url() } else { String::new() }))]);
        pair.browse(client, &["/shop/items"]);
        assert_eq!(targets(&pair.search), ["/items", "/items/"]);
        assert_eq!(pair.search.last().header("authorization"), None, "{client}");
    }
}
