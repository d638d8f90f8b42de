//! Walks a document. Whatever returns `None` for a value that is there has recorded why.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::str::FromStr;
use std::time::Duration;

use super::{Document, Expanded, Node, Value, closest, join, unknown_key};
use crate::address::{mask, mask_variables};
use crate::duration;
use crate::template::Template;

/// A value, and where it is.
#[derive(Clone)]
pub struct Cursor<'a> {
    pub document: &'a Document<'a>,
    /// The path from the top, such as `upstreams.pay.hosts[0]`.
    pub key: String,
    pub node: &'a Node,
    /// A scalar's text, with its variables expanded.
    scalar: Option<String>,
    template: Option<Template>,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(document: &'a Document<'a>, key: String, node: &'a Node) -> Self {
        document.found.borrow_mut().lines.insert(key.clone(), node.line);
        let mut at = Self { document, key, node, scalar: None, template: None };
        if let Value::Scalar { text, .. } = &node.value {
            let expanded = document.expand(text).map_err(|cause| at.error(cause)).unwrap_or_default();
            let Expanded { text: value, template, variables } = expanded;
            if template.is_some() || !variables.is_empty() {
                let template =
                    Template { text: template, masked: mask_variables(&value, &variables), value: value.clone() };
                document.note_template(&at.key, template.clone());
                at.template = Some(template);
            }
            at.scalar = Some(value);
        }
        at
    }

    pub fn error(&self, message: impl Display) {
        self.document.error(&self.key, message);
    }

    pub fn warn(&self, message: impl Display) {
        self.document.warn(&self.key, message);
    }

    /// Records an error, for a reader to return.
    pub fn refuse<T>(&self, message: impl Display) -> Option<T> {
        self.error(message);
        None
    }

    /// Records that something else should be here.
    pub fn expected<T>(&self, wanted: impl Display) -> Option<T> {
        self.refuse(format_args!("expected {wanted}, not {}", self.describe()))
    }

    pub(super) fn describe(&self) -> String {
        match (&self.node.value, self.scalar()) {
            _ if self.is_absent() => "nothing".into(),
            (_, Some(text)) => format!("{:?}", self.masked(text).chars().take(80).collect::<String>()),
            (Value::List(_), _) => "a list".into(),
            (Value::Map(_), _) => "a map".into(),
            _ => "a value with a YAML tag".into(),
        }
    }

    pub fn scalar(&self) -> Option<&str> {
        self.scalar.as_deref()
    }

    pub fn template(&self) -> Option<Template> {
        self.template.clone()
    }

    /// This value's `text` as a message may quote it.
    fn masked(&self, text: &str) -> String {
        mask(self.template.as_ref().and_then(|template| template.masked.as_deref()).unwrap_or(text))
    }

    /// A null, or text that came out empty.
    pub fn is_absent(&self) -> bool {
        self.node.value.is_null() || self.scalar() == Some("")
    }

    /// The number of entries of a map or a list, without reading them.
    pub fn len(&self) -> usize {
        match &self.node.value {
            Value::Map(entries) => entries.len(),
            Value::List(items) => items.len(),
            _ => 0,
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    pub(super) fn as_switch(&self) -> Option<bool> {
        let is_among = |words: [&str; 3]| {
            words.iter().any(|word| self.scalar().is_some_and(|text| text.trim().eq_ignore_ascii_case(word)))
        };
        (is_among(["true", "on", "yes"]).then_some(true)).or(is_among(["false", "off", "no"]).then_some(false))
    }

    /// This value, unless it is `off`.
    pub fn unless_off(&self) -> Option<&Self> {
        (self.as_switch() != Some(false)).then_some(self)
    }

    pub fn switch(&self) -> Option<bool> {
        self.as_switch().or_else(|| self.expected("true or false"))
    }

    pub fn text(&self) -> Option<String> {
        self.scalar.clone().or_else(|| self.expected("text"))
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let text = self.scalar().or_else(|| self.expected("a single value"))?;
        parse(text.trim()).map_err(|cause| self.error(cause.replace(&mask(text), &self.masked(text)))).ok()
    }

    /// Programs that write files often give a whole number as `5.0`.
    pub(super) fn digits(&self) -> &str {
        let text = self.scalar().unwrap_or_default().trim();
        text.strip_suffix(".0").unwrap_or(text)
    }

    pub fn whole<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Option<T> {
        let number = self.digits().parse().ok().filter(|number| range.contains(number));
        number.or_else(|| self.expected(format_args!("a whole number from {} to {}", range.start(), range.end())))
    }

    pub fn duration(&self) -> Option<Duration> {
        self.parse(duration::parse)
    }

    pub fn duration_within(&self, range: RangeInclusive<Duration>) -> Option<Duration> {
        let (least, most) = (duration::format(*range.start()), duration::format(*range.end()));
        let within = Some(self.duration()?).filter(|duration| range.contains(duration));
        within.or_else(|| self.expected(format_args!("a duration from {least} to {most}")))
    }

    /// One of some words, in any letter case.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let is_chosen = |word: &str| self.scalar().is_some_and(|text| text.trim().eq_ignore_ascii_case(word));
        choices.iter().find(|(word, _)| is_chosen(word)).map(|(_, value)| *value).or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            self.expected(format_args!("one of {}", words.join(", ")))
        })
    }

    /// Every item, absent ones too. Anything but a list stands for a list of itself.
    pub fn items(&self) -> Vec<Self> {
        let Value::List(nodes) = &self.node.value else { return vec![self.clone()] };
        let item = |(index, node)| Self::new(self.document, format!("{}[{index}]", self.key), node);
        nodes.iter().enumerate().map(item).collect()
    }

    pub fn list<T>(&self, read: impl FnMut(&Self) -> Option<T>) -> Vec<T> {
        self.items().iter().filter(|item| !item.is_absent()).filter_map(read).collect()
    }

    /// The entries of a map whose keys the user chooses, absent ones too.
    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let mut first_lines = HashMap::new();
        let entry = |(key, node): &'a (Rc<str>, Node)| {
            let at = self.child(key, node);
            if let Some(line) = first_lines.insert(&**key, node.line) {
                at.duplicate_of(line);
            }
            (&**key, at)
        };
        self.pairs().iter().map(entry).collect()
    }

    /// The value at the end of a path of keys.
    pub fn find(&self, path: &[&'static str]) -> Option<Self> {
        path.iter().try_fold(self.clone(), |at, key| at.fields().get(key))
    }

    /// The entries of a map whose keys we choose.
    pub fn fields(&self) -> Fields<'a> {
        Fields { map: self.clone(), pairs: self.pairs(), asked: Vec::new(), ignoring_case: false }
    }

    fn pairs(&self) -> &'a [(Rc<str>, Node)] {
        match &self.node.value {
            Value::Map(pairs) => pairs,
            _ if self.is_absent() => &[],
            _ => self.expected("a map of keys and values").unwrap_or_default(),
        }
    }

    pub fn child(&self, key: &str, node: &'a Node) -> Self {
        Self::new(self.document, join(&self.key, key), node)
    }

    fn duplicate_of(&self, line: usize) {
        self.error(format_args!("this key is already on line {line}"));
    }
}

/// A map that remembers which keys it was asked for, and so knows the valid ones.
pub struct Fields<'a> {
    pub map: Cursor<'a>,
    pairs: &'a [(Rc<str>, Node)],
    asked: Vec<&'static str>,
    ignoring_case: bool,
}

impl<'a> Fields<'a> {
    /// Matches keys as Go's JSON decoder does: in any letter case, and the last duplicate wins.
    pub fn ignoring_case(self) -> Self {
        Self { ignoring_case: true, ..self }
    }

    /// The value of `key`, even if it is a null or empty.
    pub fn written(&mut self, key: &'static str) -> Option<Cursor<'a>> {
        self.asked.push(key);
        let mut found = self.pairs.iter().rev().filter(|(written, _)| self.matches(written, key));
        let at = found.next().map(|(written, node)| self.map.child(written, node))?;
        if let Some((_, earlier)) = found.next().filter(|_| !self.ignoring_case) {
            at.duplicate_of(earlier.line);
        }
        Some(at)
    }

    pub fn get(&mut self, key: &'static str) -> Option<Cursor<'a>> {
        self.written(key).filter(|at| !at.is_absent())
    }

    /// Those of `keys` that are present, with their values.
    pub fn pick(&mut self, keys: impl IntoIterator<Item = &'static str>) -> Vec<(&'static str, Cursor<'a>)> {
        keys.into_iter().filter_map(|key| Some((key, self.get(key)?))).collect()
    }

    pub fn read<T>(&mut self, key: &'static str, read: impl FnOnce(&Cursor<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(key)?)
    }

    /// Replaces `slot` if the key is there and good.
    pub fn set<T>(&mut self, slot: &mut T, key: &'static str, read: impl FnOnce(&Cursor<'a>) -> Option<T>) {
        if let Some(value) = self.read(key, read) {
            *slot = value;
        }
    }

    pub fn require<T>(&mut self, key: &'static str, read: impl FnOnce(&Cursor<'a>) -> Option<T>) -> Option<T> {
        let at = self.get(key);
        if at.is_none() && (self.map.is_map() || self.map.is_absent()) {
            self.map.document.error(&join(&self.map.key, key), "is required");
        }
        read(&at?)
    }

    /// Whether the key is there, without looking at its value.
    pub fn has(&mut self, key: &'static str) -> bool {
        self.asked.push(key);
        let found = self.pairs.iter().find(|(written, _)| self.matches(written, key));
        found.map(|(written, node)| self.note(written, node)).is_some()
    }

    pub fn deny_unknown(self) {
        self.unknown().for_each(|(key, path)| self.map.document.error(&path, unknown_key(key, &self.asked)));
    }

    pub fn warn_of_unknown(self) {
        self.unknown().for_each(|(key, path)| self.map.document.warn(&path, unknown_key(key, &self.asked)));
    }

    /// Warns only of unknown keys that look like a valid one.
    pub fn warn_of_typos(self) {
        let typos = self.unknown().filter(|(key, _)| closest(key, self.asked.iter().copied()).is_some());
        typos.for_each(|(key, path)| self.map.document.warn(&path, unknown_key(key, &self.asked)));
    }

    /// The keys that nobody asked for, with their paths.
    fn unknown(&self) -> impl Iterator<Item = (&str, String)> {
        let unknown = self.pairs.iter().filter(|(written, _)| !self.asked.iter().any(|key| self.matches(written, key)));
        // In `url:http://...` the value has run into the key, and it may be a secret.
        let shown = |key: &str| key.split_once(':').map_or_else(|| key.to_owned(), |(key, _)| format!("{key}:..."));
        unknown.map(move |(key, node)| (&**key, self.note(&shown(key), node)))
    }

    /// Gives a key's path, and lets messages about it have its line.
    fn note(&self, key: &str, node: &Node) -> String {
        let path = join(&self.map.key, key);
        self.map.document.found.borrow_mut().lines.insert(path.clone(), node.line);
        path
    }

    fn matches(&self, written: &str, key: &str) -> bool {
        if self.ignoring_case { written.eq_ignore_ascii_case(key) } else { written == key }
    }
}
