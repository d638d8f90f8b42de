//! The keys of a map in the file, each bound to a field of a struct.

use std::sync::Arc;

use serde_json::Value;

use super::{Form, Presence, Style, schema};
use crate::document::{Cursor, Fields};

/// A map of the file, as it is printed.
pub type Object = serde_json::Map<String, Value>;

/// Declares a struct, its `Default`, and `keys()`, which reads it, prints it and gives its schema.
///
/// A field is written `name: Type = default => form`. Its name is the key, and its doc comment is the description in
/// the schema. Without `= default` it has its type's default. Without `=> form` it is no key. With [`Keys`] in place
/// of a form, the keys of the field's own type join this map.
macro_rules! section {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $section:ident {
            $($(#[doc = $doc:literal])* $field:ident: $type:ty $(= $default:expr)? $(=> $form:expr)?,)*
        }
    ) => {
        $(#[$attribute])*
        $visibility struct $section {
            $($(#[doc = $doc])* pub $field: $type,)*
        }

        impl Default for $section {
            fn default() -> Self {
                Self { $($field: section!(@default $($default)?),)* }
            }
        }

        impl $section {
            pub(crate) fn keys() -> $crate::form::Keys<Self> {
                use $crate::form::IntoKeys;
                let mut keys = $crate::form::Keys::<Self>::default();
                $(
                    let _meaning = concat!($($doc),*).trim();
                    $(keys.add($form.into_keys(stringify!($field), _meaning), |it| &it.$field, |it| &mut it.$field);)?
                )*
                keys
            }
        }
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}
pub(crate) use section;

/// Returns false if a required key is missing or bad.
type Reader<T> = Box<dyn Fn(&mut T, &mut Fields<'_>) -> bool + Send + Sync>;
type Printer<T> = Box<dyn Fn(&T, Style<'_>, &mut Object) + Send + Sync>;

/// The keys that make up a `T`.
pub struct Keys<T>(Vec<Field<T>>);

/// One field of a `T`. It has one key, or several if it is a type of the engine's.
struct Field<T> {
    schemas: Object,
    is_required: bool,
    is_per_route: bool,
    read: Reader<T>,
    print: Printer<T>,
}

impl<T> Default for Keys<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// What may follow `=>` in a [`section!`].
pub trait IntoKeys<T> {
    fn into_keys(self, name: &'static str, meaning: &str) -> Keys<T>;
}

impl<T> IntoKeys<T> for Keys<T> {
    fn into_keys(self, _: &str, _: &str) -> Self {
        self
    }
}

impl<T: 'static> IntoKeys<T> for Form<T> {
    fn into_keys(self, name: &'static str, meaning: &str) -> Keys<T> {
        let Self { schema, read, print, presence } = self;
        let is_required = matches!(presence, Presence::Required);
        let read = move |slot: &mut T, fields: &mut Fields<'_>| {
            let value = if is_required { fields.require(name, &read) } else { fields.read(name, &read) };
            value.map(|value| *slot = value).is_some() || !is_required
        };
        let print = move |value: &T, style: Style<'_>, object: &mut Object| {
            if !matches!(presence, Presence::OmittedIf(is_omitted) if is_omitted(value)) {
                object.insert(name.to_owned(), print(value, style));
            }
        };
        let schemas = Object::from_iter([schema::key(name, schema, meaning)]);
        Keys(vec![Field { schemas, is_required, is_per_route: false, read: Box::new(read), print: Box::new(print) }])
    }
}

impl<T: 'static> Keys<T> {
    /// The keys of a type that reads and prints several of them at once.
    pub fn group(
        schemas: impl IntoIterator<Item = (String, Value)>,
        read: fn(&mut T, &mut Fields<'_>),
        print: fn(&T) -> Value,
    ) -> Self {
        let read = Box::new(move |slot: &mut T, fields: &mut Fields<'_>| {
            read(slot, fields);
            true
        });
        let print = Box::new(move |value: &T, _: Style<'_>, object: &mut Object| {
            if let Value::Object(keys) = print(value) {
                object.extend(keys);
            }
        });
        Self(vec![Field {
            schemas: schemas.into_iter().collect(),
            is_required: false,
            is_per_route: false,
            read,
            print,
        }])
    }

    /// Only the keys that are marked with [`PerRoute`].
    pub fn of_routes(mut self) -> Self {
        self.0.retain(|field| field.is_per_route);
        self
    }

    /// Adds the keys of one field.
    pub fn add<F: 'static>(&mut self, keys: Keys<F>, get: fn(&T) -> &F, get_mut: fn(&mut T) -> &mut F) {
        self.0.extend(keys.0.into_iter().map(|field| Field {
            schemas: field.schemas,
            is_required: field.is_required,
            is_per_route: field.is_per_route,
            read: Box::new(move |slot, fields| (field.read)(get_mut(slot), fields)),
            print: Box::new(move |value, style, object| (field.print)(get(value), style, object)),
        }));
    }

    /// Each key in `fields` replaces its part of `slot` whole. Returns false if a required key is missing or bad.
    pub fn read(&self, slot: &mut T, fields: &mut Fields<'_>) -> bool {
        self.0.iter().filter(|field| !(field.read)(slot, fields)).count() == 0
    }

    pub fn print(&self, value: &T, style: Style) -> Object {
        let mut object = Object::new();
        self.0.iter().for_each(|field| (field.print)(value, style, &mut object));
        object
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|field| field.schemas.keys()).map(String::as_str)
    }

    pub fn schema(&self) -> Value {
        let required = self.0.iter().filter(|field| field.is_required).flat_map(|field| field.schemas.keys());
        let required: Vec<_> = required.map(String::as_str).collect();
        schema::map(self.0.iter().flat_map(|field| field.schemas.clone()), &required)
    }

    /// A map with these keys and no others.
    pub fn form(self) -> Form<T>
    where
        T: Default,
    {
        let keys = Arc::new(self);
        let (schema, printing) = (keys.schema(), keys.clone());
        let read = move |at: &Cursor<'_>| {
            let (mut value, mut fields) = (T::default(), at.fields());
            let is_complete = keys.read(&mut value, &mut fields);
            fields.deny_unknown();
            is_complete.then_some(value)
        };
        Form::new(schema, read, move |value, style| printing.print(value, style))
    }
}

/// Wraps the form of a setting that a route may have too.
pub struct PerRoute<F>(pub F);

impl<T, F: IntoKeys<T>> IntoKeys<T> for PerRoute<F> {
    fn into_keys(self, name: &'static str, meaning: &str) -> Keys<T> {
        let mut keys = self.0.into_keys(name, meaning);
        keys.0.iter_mut().for_each(|field| field.is_per_route = true);
        keys
    }
}
