//! Pieces of JSON Schema.

use serde_json::{Value, json};

use super::Object;

/// What the pieces refer to.
pub fn definitions() -> Value {
    json!({
        "duration": {
            "type": ["string", "integer"],
            "pattern": "^\\+?(0|(([0-9]+\\.?[0-9]*|\\.[0-9]+)(ns|us|\u{b5}s|\u{3bc}s|ms|s|m|h))+)$",
            "minimum": 0,
            "maximum": 0,
        },
        "off": {"enum": ["off", false]},
        "unset": {"description": "Absent, or from a variable.", "type": ["null", "string"], "pattern": "^$|\\$\\{"},
    })
}

pub fn named(definition: &str) -> Value {
    json!({"$ref": format!("#/definitions/{definition}")})
}

pub fn key(name: &str, shape: Value, meaning: &str) -> (String, Value) {
    let mut shape = or_unset(shape);
    shape["description"] = meaning.into();
    (name.to_owned(), shape)
}

pub fn map(keys: impl IntoIterator<Item = (String, Value)>, required: &[&str]) -> Value {
    let properties: Object = keys.into_iter().collect();
    let mut map = json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false});
    if !required.is_empty() {
        map["required"] = required.into();
    }
    map
}

pub fn map_of(value: Value) -> Value {
    json!({"type": "object", "additionalProperties": or_unset(value)})
}

pub fn array(item: Value) -> Value {
    json!({"type": "array", "items": or_unset(item)})
}

/// An array, or one item alone.
pub fn list(item: Value) -> Value {
    any_of([array(item.clone()), item])
}

/// Choices within choices are flattened, which editors explain better.
pub fn any_of(shapes: impl IntoIterator<Item = Value>) -> Value {
    let choices =
        shapes.into_iter().flat_map(|shape| shape["anyOf"].as_array().cloned().unwrap_or_else(|| vec![shape]));
    json!({"anyOf": choices.collect::<Value>()})
}

fn or_unset(shape: Value) -> Value {
    if shape["type"] == json!(["object", "null"]) { shape } else { any_of([shape, named("unset")]) }
}

pub fn or_off(shape: Value) -> Value {
    any_of([shape, named("off")])
}

pub fn whole(least: u32, most: u32) -> Value {
    json!({"type": "integer", "minimum": least, "maximum": most})
}

pub fn duration() -> Value {
    named("duration")
}

pub fn text() -> Value {
    json!({"type": "string"})
}
