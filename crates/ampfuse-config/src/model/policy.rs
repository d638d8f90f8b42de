//! The keys of a breaker's policy. The engine declares them, and reads and prints them through serde.

use ampfuse::policy_keys::{Key, POLICY, Shape};
use ampfuse::{Policy, Trip};
use serde_json::{Value, json};

use crate::document::{Cursor, Fields, deserialize, join};
use crate::form::{Keys, schema};

pub fn keys() -> Keys<Policy> {
    Keys::group(POLICY.iter().map(key_schema), read, print)
}

/// The engine leaves out some keys that are off, but here an absent key would be inherited.
fn print(policy: &Policy) -> Value {
    let mut written = json!(policy);
    POLICY.iter().map(|key| (key.name, written.get_mut(key.name).map_or_else(|| "off".into(), Value::take))).collect()
}

fn read(policy: &mut Policy, fields: &mut Fields<'_>) {
    let written = fields.pick(POLICY.iter().map(|key| key.name));
    let Some(builder) = deserialize(policy.to_builder(), &fields.map, &written) else { return };
    match builder.build() {
        Ok(built) => *policy = built,
        Err(error) => {
            let blame = |key, message| fields.map.document.error(&join(&fields.map.key, key), message);
            return error.problems().iter().for_each(|problem| blame(&problem.key, &problem.message));
        }
    }
    if let Some((_, trip)) = written.iter().find(|(key, at)| *key == "trip" && at.is_map()) {
        warn_of_empty_rules(trip, policy);
    }
}

/// A bare `rate:` looks like a rule with its defaults, but is absent.
fn warn_of_empty_rules(trip: &Cursor<'_>, policy: &Policy) {
    if *policy.trip() == Trip::off() {
        return trip
            .warn("lists no rule, so the breaker never opens; a rule with all its defaults is written rate: {}");
    }
    for (rule, at) in trip.entries() {
        if matches!(rule, "auto" | "rate" | "failures") && at.node.value.is_null() {
            at.warn(format_args!("is empty, so it does not apply; for all its defaults, write {rule}: {{}}"));
        }
    }
}

fn key_schema(key: &Key) -> (String, Value) {
    let shape = match key.shapes {
        [only] => shape_schema(only),
        shapes => schema::any_of(shapes.iter().map(shape_schema)),
    };
    schema::key(key.name, shape, key.meaning)
}

fn shape_schema(shape: &Shape) -> Value {
    match *shape {
        Shape::Off => schema::named("off"),
        Shape::Word(word) => json!({"const": word}),
        Shape::Time => schema::duration(),
        Shape::Count => schema::whole(1, u32::MAX),
        Shape::Number(least, most) => json!({"type": "number", "minimum": least, "maximum": most.min(f64::MAX)}),
        Shape::List(item) => schema::array(shape_schema(item)),
        Shape::Map(keys, required) => schema::map(keys.iter().map(key_schema), required),
    }
}
