//! JSON Lines: our own access log, and those of Caddy, Envoy and Traefik, which are told apart by their keys.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::columns::{Cells, Column, ColumnMapping, Columns, Key, OUR_KEYS, is_alike};
use super::fields::{begins_like, without_container};
use super::{Caveat, ParseError, Parsed, caddy, envoy, generic, traefik};

/// Whose keys a log has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Generic,
    Caddy,
    Envoy,
    Traefik,
}

#[derive(Debug)]
pub struct Reader {
    dialect: Dialect,
    columns: Columns,
    is_unit_overruled: bool,
    services: traefik::Services,
}

impl Reader {
    pub fn new(dialect: Dialect, mappings: &[ColumnMapping]) -> Self {
        let keys: &[Key] = match dialect {
            Dialect::Generic => &OUR_KEYS,
            Dialect::Caddy => &caddy::KEYS,
            Dialect::Envoy => &envoy::KEYS,
            Dialect::Traefik => &traefik::KEYS,
        };
        // A `--column` that repeats what one of the proxy's own keys already means must not change how that key is
        // read.
        let own_key = |ColumnMapping(mapped): &ColumnMapping| {
            let is_same = |key: &&Key| is_alike(&key.name, &mapped.name) && key.column == mapped.column;
            keys.iter().find(is_same).filter(|_| dialect != Dialect::Generic)
        };
        let is_unit_overruled = mappings.iter().any(|it| own_key(it).is_some_and(|key| key.unit != it.0.unit));
        let mappings: Vec<_> = mappings.iter().filter(|it| own_key(it).is_none()).cloned().collect();
        Self { dialect, columns: Columns::new(keys, &mappings), is_unit_overruled, services: Default::default() }
    }

    /// Whether `line` has the keys of a request in this dialect.
    pub fn recognises(&self, line: &str) -> bool {
        let signs: &[Column] = match self.dialect {
            Dialect::Generic | Dialect::Traefik => &[Column::Status],
            Dialect::Caddy => &[Column::Request],
            Dialect::Envoy => &[Column::Cause, Column::HeadTime, Column::Server],
        };
        self.cells(line).is_ok_and(|cells| {
            self.columns.are_in(&cells)
                && signs.iter().any(|&sign| cells.has(sign))
                && (self.dialect != Dialect::Caddy || caddy::is_request(&cells))
        })
    }

    pub fn read<'a>(&mut self, line: &'a str) -> Result<Parsed<'a>, ParseError> {
        let cells = match self.cells(line) {
            Ok(cells) => cells,
            Err(_) if self.is_text_message(line) => return Ok(Parsed::NonRequest),
            Err(error) => return Err(parse_error(error)),
        };
        if !self.columns.are_in(&cells) {
            if self.is_text_message(line) {
                return Ok(Parsed::NonRequest);
            }
            let object: Map<String, Value> = serde_json::from_str(without_prefix(line)).map_err(parse_error)?;
            let lacking = || self.columns.lacking(&object.keys().collect::<Vec<_>>()).unwrap_or_default();
            return if self.is_json_message(&object) {
                Ok(Parsed::NonRequest)
            } else {
                Err(ParseError::Missing(lacking()))
            };
        }
        let mut parsed = match self.dialect {
            Dialect::Generic => generic::read(cells, Some('.')),
            Dialect::Caddy => caddy::read(cells),
            Dialect::Envoy => envoy::read_json(cells),
            Dialect::Traefik => traefik::read_json(cells, &mut self.services),
        };
        if let (Ok(Parsed::Call(call)), true) = (&mut parsed, self.is_unit_overruled) {
            call.caveat = Some(Caveat::UnitOverruled);
        }
        parsed
    }

    fn cells<'a>(&self, line: &'a str) -> serde_json::Result<Cells<'a>> {
        let mut json = serde_json::Deserializer::from_str(without_prefix(line));
        json.deserialize_map(Row(&self.columns)).and_then(|cells| json.end().map(|()| cells))
    }

    fn is_text_message(&self, line: &str) -> bool {
        match self.dialect {
            Dialect::Generic => is_our_text_log(without_container(line)),
            Dialect::Caddy => false,
            Dialect::Envoy => envoy::is_non_request(line),
            Dialect::Traefik => traefik::is_non_request(line),
        }
    }

    fn is_json_message(&self, object: &Map<String, Value>) -> bool {
        let has = |key| object.contains_key(key);
        match self.dialect {
            Dialect::Generic => is_our_json_log(object),
            _ => has("level") && (has("msg") || has("message")) && !has("DownstreamStatus"),
        }
    }
}

/// The object, without what syslog or Docker Compose puts before it.
///
/// A quote shows that the line is a text log's, or the tail of an object. Only the structured data of a syslog line,
/// which begins like `<134>`, has quotes too.
fn without_prefix(line: &str) -> &str {
    let (prefix, object) = line.split_at(line.find('{').unwrap_or(0));
    if prefix.contains('"') && !(prefix.starts_with('<') && prefix.ends_with("\"] ")) { line } else { object }
}

/// With `--access-log -`, the sidecar's messages stand among its calls.
fn is_our_text_log(line: &str) -> bool {
    let is_level = |word| matches!(word, "ERROR" | "WARN" | "INFO" | "DEBUG");
    begins_like(line, "9999-99-99T99:99:99.999Z ") && line.split(' ').nth(1).is_some_and(is_level)
}

fn is_our_json_log(object: &Map<String, Value>) -> bool {
    object.keys().take(3).eq(["timestamp", "level", "message"]) && (object.len() == 3 || object.contains_key("breaker"))
}

fn parse_error(error: serde_json::Error) -> ParseError {
    ParseError::Json(match error.classify() {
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
        while let Some(key) = object.next_key_seed(KeyLookup(self.0))? {
            match key {
                Some(key) => cells.set(key, text(object.next_value()?).map_err(de::Error::custom)?),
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

struct KeyLookup<'c>(&'c Columns);

impl<'de, 'c> DeserializeSeed<'de> for KeyLookup<'c> {
    type Value = Option<&'c Key>;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<Option<&'c Key>, D::Error> {
        key.deserialize_str(self)
    }
}

impl<'c> Visitor<'_> for KeyLookup<'c> {
    type Value = Option<&'c Key>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Option<&'c Key>, E> {
        Ok(self.0.find(key))
    }
}
