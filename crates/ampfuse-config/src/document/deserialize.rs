//! Reads part of a document through serde, so that the engine's own form of a policy is the only one.

use std::collections::HashSet;
use std::fmt::Display;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Expected, IntoDeserializer, Unexpected, Visitor};

use super::{Cursor, Value, join, unknown_key};

/// Reads `entries` as the fields of the map at `map`.
///
/// Serde stops at the first error. So each is recorded, and reading starts again without the value at fault.
pub fn deserialize<'de, S: DeserializeSeed<'de> + Clone>(
    seed: S,
    map: &Cursor<'_>,
    entries: &[(&str, Cursor<'_>)],
) -> Option<S::Value> {
    let mut skipped = HashSet::new();
    while !map.document.has_too_many_errors() {
        let error = match seed.clone().deserialize(fields(entries.to_vec(), &skipped)) {
            Ok(value) => return Some(value),
            Err(error) => error.at(map),
        };
        let Error::Placed { key, message, skip } = error else { break };
        // A map may be incomplete only because a bad value was taken out of it.
        let inside = join(&key, "");
        if !skipped.iter().any(|gone: &String| gone.starts_with(&inside)) {
            map.document.error(&key, message);
        }
        if skip == map.key || !skipped.insert(skip) {
            break;
        }
    }
    None
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}")]
    Other(String),
    #[error("expected {0}")]
    Expected(String),
    #[error("{1}")]
    UnknownKey(String, String),
    #[error("is required")]
    MissingKey(&'static str),
    /// `skip` is the value that has to go for reading to get further.
    #[error("{message}")]
    Placed { key: String, message: String, skip: String },
}

impl Error {
    /// Gives the error the key of `at`, unless a value further in has already given it one.
    fn at(self, at: &Cursor<'_>) -> Self {
        let (here, message) = (at.key.clone(), self.to_string());
        let (key, message, skip) = match self {
            Self::Placed { .. } => return self,
            Self::Other(_) => (here.clone(), message, here),
            Self::Expected(_) => (here.clone(), format!("{message}, not {}", at.describe()), here),
            Self::UnknownKey(key, _) => (join(&here, &key), message, join(&here, &key)),
            Self::MissingKey(key) => (join(&here, key), message, here),
        };
        Self::Placed { key, message, skip }
    }
}

impl de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::Expected(match expected.to_string().as_str() {
            "u32" => format!("a whole number from 0 to {}", u32::MAX),
            "f64" => "a number".into(),
            "a sequence" => "a list".into(),
            other => other.into(),
        })
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(_: &str, valid: &'static [&'static str]) -> Self {
        Self::Expected(format!("one of {}", valid.join(", ")))
    }

    fn unknown_field(key: &str, valid: &'static [&'static str]) -> Self {
        Self::UnknownKey(key.to_owned(), unknown_key(key, valid))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::MissingKey(key)
    }
}

struct Reader<'a> {
    at: Cursor<'a>,
    skipped: &'a HashSet<String>,
}

fn fields<'de, 'a>(
    entries: Vec<(&'a str, Cursor<'a>)>,
    skipped: &'a HashSet<String>,
) -> MapDeserializer<'de, impl Iterator<Item = (&'a str, Reader<'a>)>, Error> {
    let kept = entries.into_iter().filter(|(_, at)| !skipped.contains(&at.key));
    MapDeserializer::new(kept.map(|(key, at)| (key, Reader { at, skipped })))
}

impl<'de> IntoDeserializer<'de, Error> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = Error;

    /// Quotes make no difference, since in JSON a number that comes from a variable has them.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self { at, skipped } = &self;
        let text = at.scalar().unwrap_or_default().trim();
        let result = match &at.node.value {
            Value::Map(_) => visitor.visit_map(fields(at.entries(), skipped)),
            Value::List(_) => {
                let kept = at.items().into_iter().filter(|at| !at.is_absent() && !skipped.contains(&at.key));
                visitor.visit_seq(SeqDeserializer::new(kept.map(|at| Reader { at, skipped })))
            }
            _ if at.scalar().is_none() || at.is_absent() => visitor.visit_unit(),
            _ if let Some(is_on) = at.as_switch() => visitor.visit_str(if is_on { "on" } else { "off" }),
            _ => match (at.digits().parse(), text.parse::<f64>()) {
                (Ok(whole), _) => visitor.visit_i64(whole),
                (_, Ok(number)) if number.is_finite() => visitor.visit_f64(number),
                _ => visitor.visit_str(text),
            },
        };
        result.map_err(|error| error.at(at))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let at = self.at.clone();
        if at.is_absent() { visitor.visit_none() } else { visitor.visit_some(self).map_err(|error| error.at(&at)) }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.at.scalar().filter(|_| !self.at.is_absent()) {
            Some(text) => visitor.visit_str(text),
            None => self.deserialize_any(visitor),
        }
    }

    /// Serde would also fill a struct from a list.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.at.is_map() {
            self.deserialize_any(visitor)
        } else {
            visitor.visit_unit::<Error>().map_err(|error| error.at(&self.at))
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct seq tuple
        tuple_struct map enum identifier
    }
}
