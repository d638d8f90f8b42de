//! How a value of the model is written in a native file.
//!
//! A [`Form`] holds the reader, the printer and the schema of one kind of value, so that the three cannot drift apart.
//! [`section!`] declares a struct whose fields are keys, each with its form.

mod keys;
pub mod schema;
mod size;
mod values;

use std::collections::BTreeMap;

use serde_json::Value;

pub(crate) use self::keys::section;
pub use self::keys::{IntoKeys, Keys, Object, PerRoute};
pub use self::size::size;
pub use self::values::*;
use crate::document::Cursor;
use crate::template::Templates;

/// Whether secrets are printed.
#[derive(Clone, Copy)]
pub enum Style<'a> {
    /// For a file that must work.
    Exact,
    /// For people and logs.
    Masked(&'a Templates),
}

/// Returns `None` only after recording an error.
type Reader<T> = Box<dyn Fn(&Cursor<'_>) -> Option<T> + Send + Sync>;
type Printer<T> = Box<dyn Fn(&T, Style<'_>) -> Value + Send + Sync>;

pub struct Form<T> {
    schema: Value,
    read: Reader<T>,
    print: Printer<T>,
    presence: Presence<T>,
}

/// When a key of this form may, or must, be left out.
enum Presence<T> {
    /// An absent key keeps its default.
    Optional,
    Required,
    /// The key is not printed when this holds of its value.
    OmittedIf(fn(&T) -> bool),
}

impl<T: 'static> Form<T> {
    pub fn new<V: Into<Value>>(
        schema: Value,
        read: impl Fn(&Cursor<'_>) -> Option<T> + Send + Sync + 'static,
        print: impl Fn(&T, Style<'_>) -> V + Send + Sync + 'static,
    ) -> Self {
        let print = Box::new(move |value: &T, style: Style<'_>| print(value, style).into());
        Self { schema, read: Box::new(read), print, presence: Presence::Optional }
    }

    /// A form for another type that is written as this one. `from` may check the value, and record an error.
    pub fn convert<U: 'static>(self, from: fn(T, &Cursor<'_>) -> Option<U>, back: fn(&U) -> T) -> Form<U> {
        let Self { schema, read, print, .. } = self;
        Form::new(schema, move |at| from(read(at)?, at), move |value, style| print(&back(value), style))
    }

    pub fn required(self) -> Self {
        Self { presence: Presence::Required, ..self }
    }

    pub fn omitted_if(self, is_omitted: fn(&T) -> bool) -> Self {
        Self { presence: Presence::OmittedIf(is_omitted), ..self }
    }

    /// An absent key is `None`, which is printed as a null.
    pub fn or_null(self) -> Form<Option<T>> {
        let Self { schema, read, print, .. } = self;
        Form::new(schema, move |at| read(at).map(Some), move |value, style| value.as_ref().map(|on| print(on, style)))
    }

    /// An absent key is `None`, which is not printed.
    pub fn or_omitted(self) -> Form<Option<T>> {
        self.or_null().omitted_if(Option::is_none)
    }

    /// `off` is `None`.
    pub fn or_off(self) -> Form<Option<T>> {
        self.or_off_printed_as("off".into())
    }

    pub fn or_off_printed_as(self, off: Value) -> Form<Option<T>> {
        let Self { schema, read, print, .. } = self;
        let print = move |value: &Option<T>, style: Style<'_>| {
            value.as_ref().map_or_else(|| off.clone(), |on| print(on, style))
        };
        Form::new(schema::or_off(schema), move |at| Some(at.unless_off().and_then(&read)), print)
    }

    /// This form for a plain value, and `map` for a map. `is_plain` says which of them prints a value.
    pub fn or_map(self, map: Self, is_plain: fn(&T) -> bool) -> Self {
        Self::new(
            schema::any_of([self.schema, map.schema]),
            move |at| if at.is_map() { (map.read)(at) } else { (self.read)(at) },
            move |value, style| if is_plain(value) { (self.print)(value, style) } else { (map.print)(value, style) },
        )
    }

    /// For a map: what the error suggests when something else is there.
    pub fn expecting(self, forms: &'static str) -> Self {
        let Self { read, .. } = self;
        Self { read: Box::new(move |at| if at.is_map() { read(at) } else { at.expected(forms) }), ..self }
    }

    /// One item may stand for a list of itself.
    pub fn list(self) -> Form<Vec<T>> {
        let Self { schema, read, print, .. } = self;
        let print =
            move |items: &Vec<T>, style: Style<'_>| items.iter().map(|item| print(item, style)).collect::<Value>();
        Form::new(schema::list(schema), move |at| Some(at.list(&read)), print)
    }

    /// A list that is empty when it is `off`.
    pub fn list_or_off(self) -> Form<Vec<T>> {
        let Form { schema, read, print, .. } = self.list();
        Form::new(schema::or_off(schema), move |at| at.unless_off().map_or(Some(Vec::new()), &read), print)
    }

    /// A map whose keys the user chooses.
    pub fn by_name(self) -> Form<BTreeMap<String, T>> {
        let Self { schema, read, print, .. } = self;
        let read = move |at: &Cursor<'_>| {
            let present = at.entries().into_iter().filter(|(_, at)| !at.is_absent());
            Some(present.filter_map(|(name, at)| Some((name.to_owned(), read(&at)?))).collect())
        };
        Form::new(schema::map_of(schema), read, move |items: &BTreeMap<String, T>, style| {
            items.iter().map(|(name, item)| (name.clone(), print(item, style))).collect::<Object>()
        })
    }
}
