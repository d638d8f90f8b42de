//! What the crate costs a program that turns no feature on.

use std::process::Command;

#[test]
fn with_no_features_it_pulls_in_no_async_runtime() {
    let arguments = "tree --offline --package ampfuse --no-default-features --edges normal --prefix none";
    let output = Command::new(env!("CARGO")).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let tree = String::from_utf8(output.stdout).unwrap();
    let allowed = ["ampfuse ", "fastrand ", "rustix ", "bitflags ", "linux-raw-sys ", "errno ", "libc "];
    assert!(tree.starts_with("ampfuse "), "{tree}");
    assert!(tree.lines().all(|line| allowed.iter().any(|name| line.starts_with(name))), "{tree}");
}
