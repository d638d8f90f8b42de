//! What `check`, `convert`, `schema` and `completions` print.

use serde_json::{Value, json};

use crate::{EVERY_KEY, Expect, ampfuse, assert_has, check, cosmo, sidebreaker, upstream};

fn convert(file: &str) -> ampfuse_testkit::Launch {
    ampfuse(&["convert"]).config(file)
}

#[test]
fn check_shows_each_address_breaker_and_policy_but_no_secret() {
    let text = ampfuse(&["check"]).config(EVERY_KEY).exits(0).stdout;
    let url = "https://***@orders.example/v2?region=eu&api_key=***";
    assert_has(&text, &["http://127.0.0.1:4129/orders", url, "breaker          shop", "{consecutive: 7,"]);
    for output in [text, check(EVERY_KEY).exits(0).stdout] {
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[test]
fn the_json_of_check_is_a_native_file_that_means_the_same() {
    let unprintable = check(upstream(r#"fallback: {body: "\x7f\x9b"}"#));
    for launch in [check(EVERY_KEY), check(sidebreaker::FILE), unprintable, cosmo::library(&["check", "--json"])] {
        assert_eq!(check(launch.exits(0).stdout).json(), launch.json());
    }
}

#[test]
fn a_masked_file_says_that_it_has_lost_its_secrets() {
    let masked = check("admin_token: hunter2\nupstreams: {u: {url: 'http://u.example/?code=hunter2'}}").exits(0).stdout;
    assert!(!masked.contains("hunter2"), "{masked}");
    check(masked).warns(&["admin_token: has ***", "upstreams.u.url: has ***"]);
}

#[test]
fn trips_by_chance_follow_the_text_and_stay_out_of_the_json() {
    let flags = ["--rate", "100", "--errors", "30"];
    assert_has(&ampfuse(&["check"]).config(&upstream("")).args(&flags).exits(0).stdout, &["Trips by chance"]);
    let as_json = check(upstream("")).args(&flags);
    as_json.warns(&["Trips by chance"]);
    assert_eq!(as_json.json(), check(upstream("")).json());
}

#[test]
fn a_converted_file_means_the_same() {
    for file in [EVERY_KEY, sidebreaker::FILE, "{}"] {
        assert_eq!(check(convert(file).exits(0).stdout).json(), check(file).json());
    }
    let converted = cosmo::library(&["convert"]).exits(0).stdout;
    assert_has(&converted, &["To count more", "failure_status: [500-599]"]);
    assert_eq!(check(converted).json(), cosmo::library(&["check", "--json"]).json());
    assert_has(&convert(sidebreaker::FILE).exits(0).stdout, &["verbose: true"]);
    convert(sidebreaker::FILE).env("HTTP_PROXY", "me:pw@p.example").warns(&["http://***@p.example, set the proxy key"]);
}

#[test]
fn nothing_in_an_imported_file_is_left_to_the_auto_policy() {
    for file in [check(sidebreaker::FILE).json(), cosmo::library(&["check", "--json"]).json()] {
        for settings in file["upstreams"].as_object().unwrap().values().chain([&file["defaults"]]) {
            let policy = ["trip", "open_for", "half_open"].map(|key| settings[key].to_string()).concat();
            assert!(!policy.contains("auto"), "{policy}");
        }
    }
}

#[test]
fn convert_writes_variables_back_in_place_of_their_values() {
    let native = r#"
fleet: {name: a, redis: {cluster: ["${UNSET:-}", "redis://:${SECRET}@r.example"]}}
defaults: {proxy: "http://me:${SECRET}@P.example:80", timeout: "${WAIT:-60000ms}0.5s"}
upstreams: {u: {url: "https://u.example/${SECRET}", fallback: {headers: {X-Key: "${SECRET}"}, json: ["${SECRET}"]}}}"#;
    let router = "overrides: {subgraphs: {u: {routing_url: 'http://me:$SECRET@u.example'}}}";
    for file in [native, router] {
        let with_secrets = |launch: ampfuse_testkit::Launch| launch.env("SECRET", "hunter2").token("hunter2");
        let converted = with_secrets(convert(file)).exits(0).stdout;
        assert!(!converted.contains("hunter2"), "{converted}");
        assert_eq!(with_secrets(check(converted)).json(), with_secrets(check(file)).json());
    }
    assert_has(&convert(native).env("SECRET", "x").exits(0).stdout, &["${WAIT:-60000ms}0.5s"]);
}

#[test]
fn convert_keeps_a_variable_that_is_empty_or_at_the_default_today() {
    let keys = "timeout: ${WAIT:-60s}, proxy: ${PROXY:-}, half_open: {probes: ${PROBES:-1}}";
    let file = upstream(keys) + "admin_token: ${WORD:-}\nmetrics: {listen: ${SCRAPE:-}}";
    let converted = convert(&file).exits(0).stdout;
    let elsewhere = |file: &str| {
        let launch = check(file).env("WAIT", "2s").env("PROXY", "http://p.example").env("PROBES", "4");
        launch.env("WORD", "hunter2").env("SCRAPE", "127.0.0.1:9130").json()
    };
    assert_eq!(check(&converted).json(), check(&file).json());
    assert_eq!(elsewhere(&converted), elsewhere(&file));
}

#[test]
fn convert_writes_a_graphs_variables_back_too() {
    let graph = "
subgraphs: [{name: a, routing_url: 'http://me:$SECRET@a.example'}]
feature_flags: [{name: f, feature_graphs: [{name: b, subgraph_name: a, routing_url: 'http://b.example/${SECRET}'}]}]";
    for file in ["{}", "version: 1"] {
        let launch = convert(file).file("graph.yaml", graph).args(&["--graph=graph.yaml"]).env("SECRET", "hunter2");
        assert_has(&launch.exits(0).stdout, &["me:${SECRET}@a.example", "b.example/${SECRET}"]);
    }
}

#[test]
fn converting_does_not_open_a_proxy_on_a_later_public_listener() {
    let converted = convert(&upstream("")).exits(0).stdout;
    assert_eq!(check(converted).args(&["--listen", "0.0.0.0:3129"]).json()["unlisted"], "deny");
}

/// The ways that `shape` can be met, with references followed.
fn choices<'a>(shape: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    match (shape["$ref"].as_str(), shape["anyOf"].as_array()) {
        (Some(reference), _) => choices(schema.pointer(&reference[1..]).unwrap(), schema),
        (_, Some(shapes)) => shapes.iter().flat_map(|shape| choices(shape, schema)).collect(),
        _ => vec![shape],
    }
}

/// Whether the keys, words and kinds of value in `value` are those that `shape` allows.
fn fits(value: &Value, shape: &Value, schema: &Value) -> bool {
    let kinds: &[&str] = match value {
        Value::Null => &["null"],
        Value::Bool(_) => &["boolean"],
        Value::Number(number) if number.is_f64() => &["number"],
        Value::Number(_) => &["number", "integer"],
        Value::String(_) => &["string"],
        Value::Array(_) => &["array"],
        Value::Object(_) => &["object"],
    };
    choices(shape, schema).into_iter().any(|shape| {
        let member = |key| shape["properties"].get(key).unwrap_or(&shape["additionalProperties"]);
        *shape != false
            && shape.get("type").is_none_or(|allowed| kinds.iter().any(|kind| allowed.to_string().contains(kind)))
            && shape["enum"].as_array().is_none_or(|words| words.contains(value))
            && shape.get("const").is_none_or(|word| word == value)
            && value.as_array().into_iter().flatten().all(|item| fits(item, &shape["items"], schema))
            && value.as_object().into_iter().flatten().all(|(key, value)| fits(value, member(key), schema))
    })
}

#[test]
fn the_schema_knows_every_key_and_no_other() {
    let schema = ampfuse(&["schema"]).json();
    let file = check(EVERY_KEY).json();
    assert!(fits(&file, &schema, &schema));
    assert!(!fits(&json!({"upstreams": {"u": {"trip": {"rates": {}}}}}), &schema, &schema));
    let auto = json!({"defaults": {"trip": "auto", "open_for": "auto", "half_open": "auto"}});
    assert!(fits(&auto, &schema, &schema) && fits(&check(auto.to_string()).json(), &schema, &schema));
    let keys = |map: &Value| map.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(keys(&schema["definitions"]["upstream"]["properties"]), keys(&file["upstreams"]["orders"]));
}

#[test]
fn completions_know_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&ampfuse(&["completions", shell]).exits(0).stdout, &["convert", "subgraph"]);
    }
    ampfuse(&["completions", "sh"]).refuses(&["bash"]);
}

#[test]
fn each_command_has_an_example() {
    for command in ["check", "convert", "schema", "completions"] {
        assert_has(&ampfuse(&[command, "--help"]).exits(0).stdout, &["Example", &format!("ampfuse {command} ")]);
    }
}
