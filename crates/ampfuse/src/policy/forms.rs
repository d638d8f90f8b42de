//! The small shapes that serde forms are made of.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, IntoDeserializer, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::go_duration;

/// Implements these methods of a `Visitor` by handing the value, as a deserializer, to `$read`.
macro_rules! forward {
    ($read:expr; $($visit:ident($value:ty)),*) => {$(
        fn $visit<E: Error>(self, value: $value) -> Result<Self::Value, E> {
            ($read)(IntoDeserializer::<E>::into_deserializer(value))
        }
    )*};
}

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

/// Writes a `Duration` field as a [`Time`].
pub(crate) fn time<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    Time(*duration).serialize(serializer)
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
pub(crate) struct Number(pub f64);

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

impl<'de, P: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for SettingVisitor<P, M> {
    type Value = Setting<P, M>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a map or off")
    }

    fn visit_bool<E: Error>(self, on: bool) -> Result<Self::Value, E> {
        if on { Err(E::invalid_value(Unexpected::Bool(on), &self)) } else { Ok(Setting::Off) }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        if text == "off" { Ok(Setting::Off) } else { P::deserialize(text.into_deserializer()).map(Setting::Plain) }
    }

    forward!(|number| P::deserialize(number).map(Setting::Plain); visit_u64(u64), visit_i64(i64), visit_f64(f64));

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(map)).map(Setting::Map)
    }
}

/// The rules of one kind: none if the key is `off`, one, or a list.
pub(super) mod one_or_many {
    use serde::de::SeqAccess;
    use serde::de::value::SeqAccessDeserializer;

    use super::*;

    pub fn serialize<T: Serialize, S: Serializer>(values: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        if let [only] = values { only.serialize(serializer) } else { values.serialize(serializer) }
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        deserializer.deserialize_option(OneOrMany(PhantomData))
    }

    struct OneOrMany<T>(PhantomData<T>);

    fn one<'de, T: Deserialize<'de>, D: Deserializer<'de>>(value: D) -> Result<Vec<T>, D::Error> {
        Ok(Setting::<T>::deserialize(value)?.on().into_iter().collect())
    }

    impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a rule, a list of them or off")
        }

        forward!(one; visit_bool(bool), visit_str(&str), visit_u64(u64), visit_i64(i64), visit_f64(f64));

        fn visit_none<E: Error>(self) -> Result<Vec<T>, E> {
            Ok(Vec::new())
        }

        fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<Vec<T>, D::Error> {
            value.deserialize_any(self)
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
            one(MapAccessDeserializer::new(map))
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }
}

/// The word `auto` in any letter case, or a `T`.
pub(super) enum OrAuto<T> {
    Auto,
    Value(T),
}

impl<T: Serialize> Serialize for OrAuto<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Auto => serializer.serialize_str("auto"),
            Self::Value(value) => value.serialize(serializer),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OrAuto<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OrAutoVisitor(PhantomData))
    }
}

struct OrAutoVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for OrAutoVisitor<T> {
    type Value = OrAuto<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("auto, a value or a map")
    }

    forward!(|value| T::deserialize(value).map(OrAuto::Value); visit_bool(bool), visit_u64(u64), visit_i64(i64), visit_f64(f64));

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        if text.eq_ignore_ascii_case("auto") {
            Ok(OrAuto::Auto)
        } else {
            T::deserialize(text.into_deserializer()).map(OrAuto::Value)
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(OrAuto::Value)
    }
}

/// `on` or `off`, or a boolean. A key that is left empty is on.
pub(super) mod switch {
    use super::*;

    pub fn serialize<S: Serializer>(is_on: &bool, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(if *is_on { "on" } else { "off" })
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(Switch)
    }

    struct Switch;

    impl Visitor<'_> for Switch {
        type Value = bool;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("on or off")
        }

        fn visit_bool<E: Error>(self, is_on: bool) -> Result<bool, E> {
            Ok(is_on)
        }

        fn visit_unit<E: Error>(self) -> Result<bool, E> {
            Ok(true)
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<bool, E> {
            match text.to_ascii_lowercase().as_str() {
                "on" => Ok(true),
                "off" => Ok(false),
                _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
            }
        }
    }
}
