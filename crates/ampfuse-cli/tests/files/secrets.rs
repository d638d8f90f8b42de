//! What `check` hides of a URL.

use crate::{Expect, ampfuse, check, upstream};

fn shown(url: &str, value: &str) -> String {
    let launch = check(format!("upstreams: {{u: {{url: '{url}'}}}}")).env("PART", value);
    launch.json()["upstreams"]["u"]["url"].as_str().unwrap().to_owned()
}

#[test]
fn what_a_variable_puts_into_a_path_or_query_is_masked() {
    assert_eq!(
        shown("https://a.example/x/${PART}/y?id=${PART}&b=1", "hunter2"),
        "https://a.example/x/***/y?id=***&b=1"
    );
    assert_eq!(shown("${PART}", "https://me:pw@a.example/x/hunter2?id=1"), "https://***@a.example/***");
    assert_eq!(shown("${PART}/v1/chat", "https://a.example"), "https://a.example/v1/chat");
    assert_eq!(shown("https://${PART}/${UNSET:-docs}", "a.example"), "https://a.example/docs");
    assert_eq!(shown("https://a.example/${PART}", "v2"), "https://a.example/v2");
}

#[test]
fn a_url_from_a_variable_is_masked_wherever_it_is_printed() {
    let graph = "subgraphs: [{name: a, routing_url: 'http://a.example/$$PART'}]";
    let wired = "overrides: {subgraphs: {a: {routing_url: 'http://127.0.0.1:3129/a'}}}";
    let native = "metrics: {otlp: {endpoint: '${URL}'}}\nupstreams: {u: {endpoints: ['${URL}']}}";
    for file in [wired, native, "listen: ${URL}\ndefaults: {mode: '${URL}', http2: '${URL}', timeout: '${URL}'}"] {
        let launch = ampfuse(&["check", "--graph=graph.yaml"]).config(file).file("graph.yaml", graph);
        let finished = launch.env("PART", "hunter2").env("URL", "https://b.example/hunter2").finish();
        let output = finished.stdout + &finished.stderr;
        assert!(output.contains("***") && !output.contains("hunter2"), "{output}");
    }
}

#[test]
fn a_password_with_a_slash_gets_the_hint_and_is_not_printed() {
    for url in ["http://me:123/hunter2@a", "http://me:p@ss/hunter2@a", "http://me:12?hunter2@a", "http://hunter2:1/@a"]
    {
        for keys in [format!("endpoints: ['{url}']"), format!("proxy: '{url}'")] {
            assert!(!check(format!("upstreams: {{u: {{{keys}}}}}")).refuses(&["%2F"]).contains("hunter2"), "{url}");
        }
        assert!(!check(upstream(&format!("http2: '{url}'"))).refuses(&[]).contains("hunter2"), "{url}");
    }
    for url in ["https://a.example/@scope/name", "https://a.example/?to=me@b.example"] {
        assert_eq!(shown(url, ""), url);
    }
}

#[test]
fn query_values_are_masked_by_the_list_of_credential_words() {
    assert_eq!(
        shown("https://a.example/?X-Amz-Signature=a&api%5Fk%65y=b&author=c", ""),
        "https://a.example/?X-Amz-Signature=***&api%5Fk%65y=***&author=c"
    );
}

#[test]
fn a_url_in_place_of_a_fallbacks_name_is_not_printed() {
    let launch = check(upstream("fallback: {upstream: '${URL}'}")).env("URL", "https://me:hunter2@b.example");
    assert!(!launch.refuses(&["the name of an upstream"]).contains("hunter2"));
}
