//! Imports point down the layers that `docs/architecture.md` shows. Between crates, cargo sees to that.

#![allow(clippy::unwrap_used, reason = "helpers of tests may panic as tests do")]

use std::fs;
use std::path::{Path, PathBuf};

/// Each crate's modules, from the top layer down.
const LAYERS: [(&str, &[&str]); 2] = [
    ("ampfuse-cli", &["commands", "serve", "admin", "exporters", "state", "logging", "api", "env"]),
    ("ampfuse-proxy", &["runtime", "server", "service", "cluster", "client", "http", "net", "error"]),
];

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => path.extension().filter(|&it| it == "rs").map(|_| path.to_owned()).into_iter().collect(),
    }
}

/// The names at the crate's root that `code` reaches, by `crate::` or by as many `super::` as it is `depth` deep.
fn imports(code: &str, depth: usize) -> Vec<&str> {
    let by_super = "super::".repeat(depth);
    let paths = code.split("crate::").skip(1).chain(code.split(&by_super).skip(1));
    paths.map(|path| path.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()).collect()
}

#[test]
fn no_module_imports_from_a_layer_above_it() {
    for (name, layers) in LAYERS {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name).join("src");
        for file in rust_files(&source) {
            let module = file.strip_prefix(&source).unwrap().with_extension("");
            let parts: Vec<_> = module.iter().map(|part| part.to_str().unwrap()).filter(|&it| it != "mod").collect();
            if matches!(parts[..], ["lib" | "main"]) {
                continue;
            }
            let own = layers.iter().position(|&layer| layer == parts[0]);
            let allowed = &layers[own.unwrap_or_else(|| panic!("{file:?} is in no layer"))..];
            let code = fs::read_to_string(&file).unwrap();
            let (product, _) = code.split_once("#[cfg(test)]\nmod tests {").unwrap_or((&code, ""));
            // A name that is no layer, or a `{`, could hide an upward import behind the root's re-exports.
            for import in imports(product, parts.len()) {
                assert!(allowed.contains(&import), "{file:?} imports {import:?}, which is not a layer below it");
            }
        }
    }
}

#[test]
fn an_import_is_seen_however_it_is_written() {
    let code = "use crate::server::Server; use super::sibling; fn f() { super::super::runtime::start() }";
    assert_eq!(imports(code, 2), ["server", "runtime"]);
}
