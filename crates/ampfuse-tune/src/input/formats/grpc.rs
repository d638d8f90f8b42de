//! gRPC status codes, as logs write them.

pub const UNKNOWN: u16 = 2;

/// Each name stands at its code.
const NAMES: [&str; 17] = [
    "ok",
    "canceled",
    "unknown",
    "invalidargument",
    "deadlineexceeded",
    "notfound",
    "alreadyexists",
    "permissiondenied",
    "resourceexhausted",
    "failedprecondition",
    "aborted",
    "outofrange",
    "unimplemented",
    "internal",
    "unavailable",
    "dataloss",
    "unauthenticated",
];

/// Reads `4`, `DeadlineExceeded` or `DEADLINE_EXCEEDED`.
pub fn code(text: &str) -> Option<u16> {
    let letters = || text.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase());
    let by_name = || (0..).zip(NAMES).find(|(_, name)| letters().eq(name.bytes())).map(|(code, _)| code);
    text.parse().ok().or_else(by_name).or_else(|| text.eq_ignore_ascii_case("cancelled").then_some(1))
}
