//! JSON Lines, which is also our own access log.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::columns::{self, Cells, Columns};
use super::fields::begins_like;
use super::{Flaw, Reading};

#[derive(Debug)]
pub struct Reader(pub Columns);

impl Reader {
    pub fn read<'a>(&self, line: &'a str) -> Result<Reading<'a>, Flaw> {
        let mut json = serde_json::Deserializer::from_str(line);
        let cells = match json.deserialize_map(Row(&self.0)).and_then(|cells| json.end().map(|()| cells)) {
            Ok(cells) => cells,
            Err(_) if is_our_text_log(line) => return Ok(Reading::Chatter),
            Err(error) => return Err(flaw(error)),
        };
        if self.0.are_in(&cells) {
            return columns::read(cells, Some('.'));
        }
        let object: Map<String, Value> = serde_json::from_str(line).map_err(flaw)?;
        if is_our_json_log(&object) {
            return Ok(Reading::Chatter);
        }
        Err(Flaw::Missing(self.0.lacking(&object.keys().collect::<Vec<_>>()).unwrap_or_default()))
    }
}

/// With `--access-log -`, the sidecar's messages stand among its calls.
fn is_our_text_log(line: &str) -> bool {
    let is_level = |word| matches!(word, "ERROR" | "WARN" | "INFO" | "DEBUG");
    begins_like(line, "9999-99-99T99:99:99.999Z ") && line.split(' ').nth(1).is_some_and(is_level)
}

fn is_our_json_log(object: &Map<String, Value>) -> bool {
    object.keys().take(3).eq(["timestamp", "level", "message"]) && (object.len() == 3 || object.contains_key("breaker"))
}

fn flaw(error: serde_json::Error) -> Flaw {
    Flaw::Json(match error.classify() {
        serde_json::error::Category::Eof => "it is cut off".into(),
        _ => format!("see column {}", error.column()),
    })
}

/// Picks the wanted cells out of an object, without copying them.
struct Row<'c>(&'c Columns);

impl<'de> Visitor<'de> for Row<'_> {
    type Value = Cells<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Cells<'de>, A::Error> {
        let mut cells = Cells::default();
        while let Some(column) = object.next_key_seed(Key(self.0))? {
            match column {
                Some(column) => cells[column] = Some(text(object.next_value()?).map_err(de::Error::custom)?),
                None => drop(object.next_value::<IgnoredAny>()?),
            }
        }
        Ok(cells)
    }
}

/// A string and a number read alike, since shippers write either.
fn text(value: &RawValue) -> serde_json::Result<Cow<'_, str>> {
    let raw = value.get();
    Ok(match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) if inside.contains('\\') => serde_json::from_str::<String>(raw)?.into(),
        Some(inside) => inside.trim_ascii().into(),
        None if raw == "null" => "".into(),
        None => raw.into(),
    })
}

struct Key<'c>(&'c Columns);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<Option<usize>, D::Error> {
        key.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Option<usize>, E> {
        Ok(self.0.find(key))
    }
}
