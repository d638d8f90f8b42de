//! The manual against the reader.

use std::fs;
use std::path::{Path, PathBuf};

use ampfuse_testkit::Pki;
use serde_json::Value;

use crate::{Expect, ampfuse, check};

/// A block that starts with one of these is another program's file.
const FOREIGN_KEYS: [&str; 5] = ["apiVersion", "containers", "groups", "scrape_configs", "services"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages(folder: &Path) -> Vec<PathBuf> {
    let is_searched = |path: &Path| {
        let name = path.file_name().unwrap().to_string_lossy();
        path.is_dir() && !name.starts_with('.') && name != "target" && name != "node_modules"
    };
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if is_searched(&path) { pages(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

fn indented(block: &str) -> String {
    block.lines().map(|line| format!("    {line}\n")).collect()
}

/// `block` as a whole file, with real files in place of the certificates and keys that it names.
fn as_file(block: &str, first_key: &str, schema: &Value, pki: &Pki) -> String {
    let is_pem = |word: &&str| [".pem", ".crt", ".key"].iter().any(|end| word.ends_with(end));
    let real = |word: &str| if word.contains("key") { &pki.server.key } else { &pki.server.cert };
    let pieces = block.split_inclusive([' ', '\n', ',', '}', '"']).map(|piece| {
        let word = piece.trim_end_matches([' ', '\n', ',', '}', '"']);
        Some(word).filter(is_pem).map_or(piece.to_owned(), |word| piece.replace(word, real(word).to_str().unwrap()))
    });
    let block: String = pieces.collect();
    let is_fragment = schema["properties"].get(first_key).is_none()
        && schema["definitions"]["upstream"]["properties"].get(first_key).is_some();
    if is_fragment { format!("upstreams:\n  example:\n{}", indented(&block)) } else { block }
}

#[test]
fn every_yaml_block_in_the_manual_passes_check() {
    let (schema, pki, mut checked) = (ampfuse(&["schema"]).json(), Pki::generate(), 0);
    for page in pages(&root()) {
        let text = fs::read_to_string(&page).unwrap();
        for block in text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let first_line = block.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
            let first_key = first_line.unwrap().split(':').next().unwrap();
            if FOREIGN_KEYS.contains(&first_key) {
                continue;
            }
            let names = block.split("${").skip(1).map(|rest| rest.split('}').next().unwrap());
            let value = |name: &str| match (name.contains("URL"), name.contains("REDIS")) {
                (true, true) => "redis://redis.example",
                (true, false) => "https://api.example",
                (false, _) => "placeholder",
            };
            let launch = check(as_file(block, first_key, &schema, &pki));
            let launch = names.filter(|name| !name.contains(":-")).fold(launch, |it, name| it.env(name, value(name)));
            let finished = launch.finish();
            assert_eq!(finished.code, Some(0), "{}:\n{block}\n{}", page.display(), finished.stderr);
            checked += 1;
        }
    }
    assert!(checked >= 10, "only {checked} blocks were found");
}

#[test]
fn the_reference_names_every_key() {
    let (schema, reference) =
        (ampfuse(&["schema"]).json(), fs::read_to_string(root().join("docs/configuration.md")).unwrap());
    for map in [&schema, &schema["definitions"]["upstream"]] {
        for key in map["properties"].as_object().unwrap().keys() {
            assert!(reference.contains(&format!("`{key}`")), "{key}");
        }
    }
}
