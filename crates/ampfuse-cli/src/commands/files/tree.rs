//! The breakers of one upstream as a tree: its endpoints, and under each its routes and keys.

use ampfuse_config::{Upstream, flow, printable};
use serde_json::{Map, Value};

/// A line for each breaker, with what sets it apart. `keys` are the upstream's, with secrets masked.
pub fn lines(upstream: &Upstream, keys: &Map<String, Value>) -> Vec<String> {
    let whole = printable(&upstream.breaker);
    let mut lines = vec![whole.clone()];
    if upstream.endpoints.is_empty() {
        lines.extend(branches(parts(&whole, upstream, keys)));
    }
    let endpoints = upstream.endpoints.iter().enumerate().map(|(index, endpoint)| {
        let name = format!("{whole}@{}", printable(&endpoint.name()));
        let line = describe(&name, &keys["endpoints"][index], |key, _| key != "name");
        [line].into_iter().chain(branches(parts(&name, upstream, keys))).collect()
    });
    lines.extend(branches(endpoints.collect()));
    lines
}

fn parts(parent: &str, upstream: &Upstream, keys: &Map<String, Value>) -> Vec<Vec<String>> {
    let routes = keys["routes"].as_object().into_iter().flatten().map(|(pattern, route)| {
        describe(&format!("{parent}[{pattern}]"), route, |key, value| keys.get(key) != Some(value))
    });
    let split: Vec<_> = upstream.settings.split.iter().map(|key| printable(&key.to_string())).collect();
    let by_key = (!split.is_empty()).then(|| format!("{parent}[KEY]  one for each {}", split.join(" and ")));
    routes.chain(by_key).map(|line| vec![line]).collect()
}

fn describe(name: &str, keys: &Value, is_shown: impl Fn(&str, &Value) -> bool) -> String {
    let mut keys = keys.as_object().cloned().unwrap_or_default();
    keys.retain(|key, value| is_shown(key, value));
    if keys.is_empty() { name.to_owned() } else { format!("{name}  {}", flow(&keys.into())) }
}

/// Draws `children`, each of which is its own line and then the lines below it.
fn branches(children: Vec<Vec<String>>) -> Vec<String> {
    let count = children.len();
    let draw = |(index, lines): (usize, Vec<String>)| {
        let (first, rest) = if index + 1 == count { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        lines.into_iter().enumerate().map(move |(row, line)| format!("{}{line}", if row == 0 { first } else { rest }))
    };
    children.into_iter().enumerate().flat_map(draw).collect()
}
