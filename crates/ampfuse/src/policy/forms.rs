//! The small shapes that serde forms are made of.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, IntoDeserializer, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::go_duration;

/// A duration, written as in Go.
#[derive(Clone, Copy)]
pub(crate) struct Time(pub Duration);

impl From<Duration> for Time {
    fn from(duration: Duration) -> Self {
        Self(duration)
    }
}

impl From<Time> for Duration {
    fn from(time: Time) -> Self {
        time.0
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&go_duration::format(self.0))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TimeVisitor)
    }
}

struct TimeVisitor;

impl Visitor<'_> for TimeVisitor {
    type Value = Time;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a duration such as 250ms, 1.5s or 1m30s")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Time, E> {
        go_duration::parse(text).map(Time).map_err(E::custom)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Time, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Time, E> {
        self.visit_str(&number.to_string())
    }
}

/// A number that is written without a fraction where it has none.
#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
pub(super) struct Number(pub f64);

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let whole = self.0 as u32;
        if f64::from(whole) == self.0 { serializer.serialize_u32(whole) } else { serializer.serialize_f64(self.0) }
    }
}

/// `off` (or `false`), a plain value, or a map. An untagged enum would lose the inner errors and their positions.
pub(super) enum Setting<P, M = P> {
    Off,
    Plain(P),
    Map(M),
}

impl<T> Setting<T> {
    pub fn on(self) -> Option<T> {
        match self {
            Self::Off => None,
            Self::Plain(value) | Self::Map(value) => Some(value),
        }
    }
}

impl<P: Serialize, M: Serialize> Serialize for Setting<P, M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Off => serializer.serialize_str("off"),
            Self::Plain(value) => value.serialize(serializer),
            Self::Map(fields) => fields.serialize(serializer),
        }
    }
}

impl<'de, P: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for Setting<P, M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SettingVisitor(PhantomData))
    }
}

struct SettingVisitor<P, M>(PhantomData<(P, M)>);

fn plain<'de, P: Deserialize<'de>, M, E: Error>(value: impl IntoDeserializer<'de, E>) -> Result<Setting<P, M>, E> {
    P::deserialize(value.into_deserializer()).map(Setting::Plain)
}

impl<'de, P: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for SettingVisitor<P, M> {
    type Value = Setting<P, M>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a map or off")
    }

    fn visit_bool<E: Error>(self, on: bool) -> Result<Self::Value, E> {
        if on { Err(E::invalid_value(Unexpected::Bool(on), &self)) } else { Ok(Setting::Off) }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        if text == "off" { Ok(Setting::Off) } else { plain(text) }
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self::Value, E> {
        plain(number)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Self::Value, E> {
        plain(number)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self::Value, E> {
        plain(number)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(map)).map(Setting::Map)
    }
}
