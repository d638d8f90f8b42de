//! Lays a file out as people write ours: a line for each setting, with comments above it.

use serde_json::Value;

use super::Comments;
use crate::form::Object;

/// YAML allows a key this long only after a `?`.
const LONG_KEY: usize = 1000;

/// The lines of `map`, which lies under the keys in `parents`.
pub fn block(map: &Object, parents: &[&str], comments: &Comments) -> String {
    let (mut out, indent) = (String::new(), "  ".repeat(parents.len()));
    for (key, value) in map {
        let path = [parents, &[key]].concat();
        if let ["upstreams", name, setting @ ..] = &path[..] {
            let text = comments.keys.get(&((*name).to_owned(), setting.concat()));
            out += &comment(text.map_or("", String::as_str), &indent);
        }
        out += &match scalar(key, false) {
            key if key.len() > LONG_KEY => format!("{indent}? {key}\n{indent}:"),
            key => format!("{indent}{key}:"),
        };
        out += &match (&path[..], value) {
            ([_] | ["upstreams", _] | ["upstreams", _, "routes"], Value::Object(inner)) if !inner.is_empty() => {
                format!("\n{}", block(inner, &path, comments))
            }
            (["upstreams", _, "endpoints"], Value::Array(items)) if !items.is_empty() => {
                items.iter().map(|item| format!("\n{indent}  - {}", flow(item))).collect::<String>() + "\n"
            }
            _ => format!(" {}\n", flow(value)),
        };
    }
    out
}

pub fn comment(text: &str, indent: &str) -> String {
    text.lines().map(|line| format!("{indent}# {}", escape_unprintable(line)).trim_end().to_owned() + "\n").collect()
}

/// A value on one line.
pub fn flow(value: &Value) -> String {
    value.as_str().map_or_else(|| nested(value), |text| scalar(text, false))
}

fn nested(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text, true),
        Value::Array(items) => format!("[{}]", items.iter().map(nested).collect::<Vec<_>>().join(", ")),
        Value::Object(map) => {
            let entries: Vec<_> =
                map.iter().map(|(key, value)| format!("{}: {}", scalar(key, true), nested(value))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        other => other.to_string(),
    }
}

/// Text goes without quotes only where no reader could take it for anything else.
fn scalar(text: &str, is_nested: bool) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_-./+".contains(c) || !is_nested && ":=?&%@*".contains(c);
    let is_word = ["null", "true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
    let is_number = text.parse::<f64>().is_ok() || text.starts_with("0x") || text.starts_with("0o");
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/');
    if starts_well && text.chars().all(is_safe) && !text.ends_with(':') && !is_word && !is_number {
        text.to_owned()
    } else {
        escape_unprintable(&Value::from(text).to_string())
    }
}

/// Escapes what YAML forbids or takes for a line break.
pub fn escape_unprintable(text: &str) -> String {
    let is_unprintable =
        |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !text.contains(is_unprintable) {
        return text.to_owned();
    }
    text.chars().map(|c| if is_unprintable(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}
