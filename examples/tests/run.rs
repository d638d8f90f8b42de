//! Each example runs with no set-up, and shows what it says that it shows.

use ampfuse_testkit::{Process, clean_command};

#[track_caller]
fn assert_prints_in_order(program: &str, expected: &[&str]) {
    let finished = Process::run(&mut clean_command(program));
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    let mut lines = finished.stdout.lines();
    for text in expected {
        assert!(lines.any(|line| line.contains(text)), "{text:?} is missing from:\n{}", finished.stdout);
    }
}

#[test]
fn the_client_falls_back_and_recovers() {
    let expected = [r#""price":42"#, "closed to open", r#""code":502"#, r#""fallback""#, "to closed", r#""price":42"#];
    assert_prints_in_order(env!("CARGO_BIN_EXE_client_fallback"), &expected);
}

#[test]
fn the_axum_service_turns_away_one_route_and_serves_the_other() {
    let expected = [": 500", ": 500", ": 500", "/orders: 503", "/about: 200"];
    assert_prints_in_order(env!("CARGO_BIN_EXE_axum_service"), &expected);
}

#[test]
fn the_tonic_client_opens_only_when_the_server_goes() {
    let expected = ["NotFound", "NotFound", "Serving", "stopped", "error:", "error:", "refused:"];
    assert_prints_in_order(env!("CARGO_BIN_EXE_tonic_client"), &expected);
}

#[test]
fn the_blocking_call_opens_only_when_the_database_is_unreachable() {
    let expected = ["NoRows", "NoRows", "member", "an unreachable database", "guest"];
    assert_prints_in_order(env!("CARGO_BIN_EXE_blocking_call"), &expected);
}
