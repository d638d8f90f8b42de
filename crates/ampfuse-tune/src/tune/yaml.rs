//! A YAML text as a tree that knows where each map and value stands in it.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, StructureStyle, options};

const MERGE_KEY: &str = "<<";

#[derive(Debug)]
pub struct Node {
    /// In bytes, without an anchor, and without the comments that follow.
    pub range: Range<usize>,
    pub kind: Kind,
    /// What it means, with aliases followed and every scalar as text.
    pub value: Value,
}

#[derive(Debug)]
pub enum Kind {
    Null,
    Alias,
    Map { is_flow: bool, entries: Vec<Entry> },
    Other,
}

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub key: Range<usize>,
    pub node: Node,
}

impl Node {
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        let Kind::Map { entries, .. } = &self.kind else { return None };
        entries.iter().find(|entry| entry.name == name)
    }
}

/// The first document. The text must be one that the configuration's reader has accepted, and so limited in size.
pub fn parse(text: &str) -> Option<Node> {
    // `[${NAME}]` is not YAML, but our files may have it.
    let masked = mask_variables(text);
    let events = Parser::new_from_str_with_options(&masked, options! { emit_comments: false });
    let root = Builder { text, events, anchors: HashMap::new() }.next_node().ok()?;
    Some(root.unwrap_or(Node { range: text.len()..text.len(), kind: Kind::Null, value: Value::Null }))
}

/// Replaces each unquoted variable's braces, and keeps every byte in its place.
fn mask_variables(text: &str) -> String {
    let mut pieces = text.split("${");
    let mut masked = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_quoted = masked.ends_with(['"', '\'']);
        match piece.split_once('}').filter(|(inside, _)| !is_quoted && !inside.contains(['"', '\'', '{', '\n'])) {
            Some((inside, after)) => masked.extend(["$(", inside, ")", after]),
            None => masked.extend(["${", piece]),
        }
    }
    masked
}

/// A scalar's `value` with its variables as they were `written`.
fn unmask<'a>(value: &'a str, written: &'a str) -> &'a str {
    let (written, quotes) = (written.trim_end(), ['"', '\'']);
    let is_masked = written.contains("${") && mask_variables(written).trim_matches(quotes) == value;
    if is_masked { written.trim_matches(quotes) } else { value }
}

struct Builder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Value>,
}

struct Unreadable;

impl Builder<'_> {
    /// `None` at the end of the text.
    fn next_node(&mut self) -> Result<Option<Node>, Unreadable> {
        Ok(self.next_item()?.ok())
    }

    /// A node, or else the position at which the enclosing collection ends.
    fn next_item(&mut self) -> Result<Result<Node, usize>, Unreadable> {
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|_| Unreadable)?;
            let (range, anchor) = (span.byte_range().ok_or(Unreadable)?, event.anchor_id());
            let node = match event {
                Event::Scalar { value, style, .. } => {
                    let written = self.text.get(range.clone()).ok_or(Unreadable)?;
                    let is_null = matches!(style, ScalarStyle::Plain { .. }) && ["", "~", "null"].contains(&&*value);
                    let length = if is_null && written != value { 0 } else { written.trim_end().len() };
                    let (kind, value) =
                        if is_null { (Kind::Null, Value::Null) } else { (Kind::Other, unmask(&value, written).into()) };
                    Node { range: range.start..range.start + length, kind, value }
                }
                Event::Alias { anchor_id, .. } => {
                    Node { range, kind: Kind::Alias, value: self.anchors.get(&anchor_id).ok_or(Unreadable)?.clone() }
                }
                Event::SequenceStart { style, .. } => {
                    let (items, end) = self.items()?;
                    let end =
                        if style == StructureStyle::Flow { end } else { items.last().map_or(end, |it| it.range.end) };
                    Node {
                        range: range.start..end,
                        kind: Kind::Other,
                        value: items.into_iter().map(|it| it.value).collect(),
                    }
                }
                Event::MappingStart { style, .. } => self.map(range.start, style == StructureStyle::Flow)?,
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    // The span of a closing bracket may take in the comment after it.
                    return Ok(Err(range.start + 1));
                }
                _ => continue,
            };
            self.anchors.extend(anchor.map(|id| (id, node.value.clone())));
            return Ok(Ok(node));
        }
        Ok(Err(self.text.len()))
    }

    fn items(&mut self) -> Result<(Vec<Node>, usize), Unreadable> {
        let mut items = Vec::new();
        loop {
            match self.next_item()? {
                Ok(node) => items.push(node),
                Err(end) => return Ok((items, end)),
            }
        }
    }

    fn map(&mut self, start: usize, is_flow: bool) -> Result<Node, Unreadable> {
        let (items, end) = self.items()?;
        let (mut items, mut entries, mut value) = (items.into_iter(), Vec::new(), Map::new());
        while let Some((key, mut node)) = items.next().zip(items.next()) {
            if node.range.is_empty() {
                // A value that is left out stands after its key's colon, if there is one.
                let rest = &self.text[key.range.end..];
                let end = self.text.len() - rest.trim_start_matches(' ').strip_prefix(':').unwrap_or(rest).len();
                node.range = end..end;
            }
            let name = key.value.as_str().unwrap_or("null").to_owned();
            if name == MERGE_KEY && self.text[key.range.clone()] == *MERGE_KEY {
                let sources = node.value.as_array().map_or(std::slice::from_ref(&node.value), Vec::as_slice);
                for (name, merged) in sources.iter().filter_map(Value::as_object).flatten() {
                    value.entry(name).or_insert_with(|| merged.clone());
                }
            } else {
                value.insert(name.clone(), node.value.clone());
            }
            entries.push(Entry { name, key: key.range, node });
        }
        let end = if is_flow { end } else { entries.last().map_or(end, |entry| entry.node.range.end) };
        Ok(Node { range: start..end, kind: Kind::Map { is_flow, entries }, value: value.into() })
    }
}
