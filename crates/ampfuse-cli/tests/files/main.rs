//! Configuration files, through the commands that read and describe them.

#![allow(clippy::unwrap_used)]

mod commands;
mod cosmo;
mod docs;
mod errors;
mod limits;
mod native;
mod parts;
mod secrets;
mod sidebreaker;
mod syntax;
mod tunnels;

use ampfuse_testkit::{Finished, Launch};
use serde_json::Value;

const EVERY_KEY: &str = include_str!("fixtures/every-key.yaml");

fn ampfuse(arguments: &[&str]) -> Launch {
    Launch::new(env!("CARGO_BIN_EXE_ampfuse")).args(arguments)
}

fn check(file: impl AsRef<[u8]>) -> Launch {
    ampfuse(&["check", "--json"]).file("ampfuse.yaml", file)
}

/// A file with the one upstream `u`, which has a URL and these keys.
fn upstream(keys: &str) -> String {
    format!("upstreams:\n  u: {{url: 'http://u.example', {keys}}}\n")
}

trait Expect {
    fn exits(&self, code: i32) -> Finished;

    /// What `check --json` printed.
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }

    #[track_caller]
    fn warns(&self, parts: &[&str]) {
        assert_has(&self.exits(0).stderr, parts);
    }

    /// Returns the message, which has these parts.
    #[track_caller]
    fn refuses(&self, parts: &[&str]) -> String {
        let Finished { stdout, stderr, .. } = self.exits(2);
        assert_eq!(stdout, "");
        assert_has(&stderr, parts);
        stderr
    }
}

impl Expect for Launch {
    #[track_caller]
    fn exits(&self, code: i32) -> Finished {
        let finished = self.finish();
        assert_eq!(finished.code, Some(code), "{}", finished.stderr);
        finished
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Each key of `wanted` has that value in `found`.
#[track_caller]
fn assert_keys(found: &Value, wanted: Value) {
    for (key, value) in wanted.as_object().unwrap() {
        assert_eq!(&found[key], value, "{key}");
    }
}
