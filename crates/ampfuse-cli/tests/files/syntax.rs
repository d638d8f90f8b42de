//! Encodings, variables, YAML's own features, and the limits on a file.

use serde_json::json;

use crate::{EVERY_KEY, Expect, ampfuse, assert_keys, check, upstream};

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}{}", EVERY_KEY.replace('\n', "\r\n"));
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = check(EVERY_KEY).json();
    for file in [windows.into_bytes(), wide, format!("---\n{EVERY_KEY}\n---\n").into_bytes()] {
        assert_eq!(check(file).json(), clean);
    }
    check(b"drain: 1s # caf\xe9").refuses(&["cannot read ampfuse.yaml", "UTF-8"]);
}

#[test]
fn an_empty_file_means_the_defaults_and_says_so() {
    for file in ["", "# nothing yet\n"] {
        check(file).warns(&["the file is empty"]);
        assert_eq!(check(file).json(), check("{}").json());
    }
}

#[test]
fn variables_expand_in_values_of_any_type() {
    let keys = r#"concurrency: "${CALLS}", timeout: "${WAIT:-2s}", ramp: "${EMPTY}", http2: "${ON}",
        hosts: ["${EMPTY:-a.example}", "${UNSET:-}"], fallback: {body: "$${CALLS} $CALLS ${TRICK}"}"#;
    let launch = check(upstream(keys) + "# ${UNSET}").env("CALLS", "7").env("EMPTY", "").env("ON", "true");
    let found = &launch.env("TRICK", "\"}\nx: ${ON}").json()["upstreams"]["u"];
    let expected = json!({"concurrency": 7, "timeout": "2s", "ramp": "off", "http2": true, "hosts": ["a.example"]});
    assert_keys(found, expected);
    assert_eq!(found["fallback"]["body"], "$${CALLS} $CALLS \"}\nx: $${ON}");
}

#[test]
fn a_variable_needs_no_quotes_inside_brackets() {
    let keys = "concurrency: ${CALLS}, hosts: [${UNSET:-a.example:80}, ${UNSET:-}], fallback: {body: '$${ ${CALLS}'}";
    let found = &check(upstream(keys)).env("CALLS", "7").json()["upstreams"]["u"];
    assert_keys(found, json!({"concurrency": 7, "hosts": ["a.example:80"]}));
    assert_eq!(found["fallback"]["body"], "$${ 7");
    check("version: 1\ncors: {allow_origins: [${ORIGIN}]}").exits(0);
}

#[test]
fn words_match_in_any_letter_case() {
    let found = &check(upstream("mode: Observe, hang_after: AUTO, timeout: Off")).json()["upstreams"]["u"];
    assert_keys(found, json!({"mode": "observe", "hang_after": "auto", "timeout": "off"}));
    assert_eq!(check("{}").args(&["--admin=OFF"]).json()["admin"], "off");
}

#[test]
fn a_variable_that_cannot_be_expanded_is_an_error() {
    check("\nadmin_token: ${UNSET}").refuses(&[":2: admin_token: UNSET is not set"]);
    check("admin_token: ${OPEN").refuses(&["is not closed"]);
    check("admin_token: ${A:?needed}").refuses(&["${NAME:-default}"]);
    check("admin_token: ${A:-${B}}").refuses(&["another variable"]);
    check(format!("admin_token: {}", "${A}".repeat(20))).env("A", &"a".repeat(100_000)).refuses(&["1 MiB"]);
}

#[test]
fn text_that_looks_like_a_number_keeps_its_digits() {
    let found =
        check(upstream("breaker: 007, fallback: {json: [123456789012345678901234567890, 1.50, '2', no]}")).json();
    assert_eq!(found["upstreams"]["u"]["breaker"], "007");
    assert_eq!(found["upstreams"]["u"]["fallback"]["body"], r#"[123456789012345678901234567890,1.50,"2","no"]"#);
}

#[test]
fn a_whole_number_may_have_a_point() {
    let found = &check(upstream("concurrency: 5.0, fallback: {status: 203.0}")).json()["upstreams"]["u"];
    assert_eq!((&found["concurrency"], &found["fallback"]["status"]), (&json!(5), &json!(203)));
    check(upstream("concurrency: 5.5")).refuses(&["expected a whole number"]);
}

#[test]
fn anchors_and_merge_keys_work_and_own_keys_win() {
    let file = "upstreams:
      a: &a {url: 'http://a.example', timeout: 1s, ramp: 1s}
      b: &b {url: 'http://b.example', timeout: 2s, concurrency: 2}
      c: {ramp: 3s, <<: [*a, *b]}
      d: *b";
    let found = &check(file).json()["upstreams"];
    assert_keys(&found["c"], json!({"url": "http://a.example", "timeout": "1s", "ramp": "3s", "concurrency": 2}));
    assert_keys(&found["d"], json!({"breaker": "d", "timeout": "2s"}));
}

#[test]
fn nothing_in_a_file_is_passed_over_silently() {
    check("drain: 1s\n\ndrain: 2s").refuses(&[":3: drain: this key is already on line 1"]);
    check("upstreams:\n  u: {}\n  u: {}").refuses(&[":3: upstreams.u: this key is already on line 2"]);
    check("defaults:\n trip:\n  rate: {}\n  rate: {}")
        .refuses(&[":4: defaults.trip.rate: this key is already on line 3"]);
    check("drain: 1s\n---\ndrain: 2s").refuses(&[":3: a second document"]);
    check("admin_token: !secret name").refuses(&["YAML tag"]);
    check("[a, b]").refuses(&["expected a map"]);
}

#[test]
fn a_syntax_error_has_its_line_and_a_hint() {
    check("upstreams:\n  u:\n    hosts: [*.example]").refuses(&["ampfuse.yaml:3", "needs quotes"]);
    check("drain:\u{a0}1s\nadmin: off").refuses(&["no-break space"]);
    check("// exported\n{\n  \"port\": 1\n}").refuses(&["a comment starts with #"]);
    check("```yaml\ndrain: 1s\n```").refuses(&["ampfuse.yaml:1", "remove the ```"]);
    check("upstreams:\n  u: {url: ${URL}}\n v: 1").refuses(&["ampfuse.yaml:3"]);
}

#[test]
fn a_long_block_may_be_commented_out() {
    let file = format!("defaults:\n{}  timeout: 2s", "  # ramp: 1s\n".repeat(2000));
    assert_eq!(check(file).json()["defaults"]["timeout"], "2s");
}

#[test]
fn a_key_in_json_may_be_as_long_as_any_other() {
    let file = format!(r#"{{"upstreams": {{"{}": {{}}}}}}"#, r"\u006b".repeat(4096));
    assert_eq!(check(file).json()["upstreams"]["k".repeat(4096)]["timeout"], "1m");
}

#[test]
fn size_depth_and_aliases_are_bounded() {
    check(vec![b'#'; (16 << 20) + 1]).refuses(&["larger than 16 MiB"]);
    check(format!("drain: {}{}", "[".repeat(70), "]".repeat(70))).refuses(&["nested more than 64 deep"]);
    check("[".repeat(100_000)).refuses(&["ampfuse.yaml:1"]);
    let levels = |width: usize, count| {
        let level = |n: usize| format!("k{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n}, ").repeat(width));
        format!("k0: &a0 [x]\n{}", (0..count).map(level).collect::<String>())
    };
    check(levels(9, 30)).refuses(&["aliases expand to more than"]);
    check(levels(1, 100)).refuses(&["nested more than 64 deep"]);
    check(format!("? {}\n: 1", "k".repeat(4097))).refuses(&["longer than 4096 bytes"]);
    check("a: &a [*a]").refuses(&["its own anchor"]);
}

#[cfg(unix)]
#[test]
fn an_endless_file_is_refused() {
    ampfuse(&["check", "--config", "/dev/zero"]).refuses(&["larger than 16 MiB"]);
}
