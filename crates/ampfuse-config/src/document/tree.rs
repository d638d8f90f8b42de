//! YAML, and so JSON, as a tree that remembers its lines and leaves each scalar as it was written.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag, options};

const MAX_DEPTH: usize = 64;
/// What aliases may add to a file, in bytes of text plus `NODE_WEIGHT` for each value.
const MAX_ALIASED: usize = 64 << 20;
/// These two bound the memory of the tree itself, which is built before any other limit can be checked.
const MAX_ENTRIES: usize = 100_000;
const MAX_NODES: usize = 2_000_000;
const NODE_WEIGHT: usize = 64;
/// A key is repeated in the path of every value beneath it.
const MAX_KEY_BYTES: usize = 4096;
/// These replace the braces of a variable while YAML is parsed. They are noncharacters, which Unicode reserves for such
/// use.
const OPENING: &str = "\u{fdd0}";
const CLOSING: &str = "\u{fdd1}";

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Only a plain scalar, one without quotes, can be a null, or a number inside `json`.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<[Node]>),
    /// In the file's order, with any duplicates. Each node has the line of its key.
    Map(Rc<[(Rc<str>, Node)]>),
    /// A value with a tag such as `!include`, which is an error only where it is read.
    Tagged,
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Scalar { text, plain: true } if ["", "~", "null", "Null", "NULL"].contains(&&**text))
    }
}

#[derive(Debug)]
pub struct SyntaxError {
    pub line: usize,
    pub message: String,
}

/// The file's one document, or a null if it has none.
///
/// `[${NAME}]` is not YAML, but programs that expand before they parse take it, the Cosmo router among them.
pub fn parse(text: &str) -> Result<Node, SyntaxError> {
    match build(text, |scalar| scalar.into()) {
        Err(_) if text.contains("${") => {
            build(&hide_braces(text), |scalar| scalar.replace(OPENING, "{").replace(CLOSING, "}").into())
        }
        result => result,
    }
}

fn hide_braces(text: &str) -> String {
    let mut pieces = text.split("${");
    let mut hidden = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').filter(|(inside, _)| !inside.contains(['"', '\'', '{', '\n'])) {
            Some((inside, after)) => hidden.extend(["$", OPENING, inside, CLOSING, after]),
            None => hidden.extend(["${", piece]),
        }
    }
    hidden
}

fn build(text: &str, restore: fn(&str) -> Rc<str>) -> Result<Node, SyntaxError> {
    // The parser limits a run of comments that it keeps. It also stops a key at 1,024 characters, which JSON does not.
    let options = options! { emit_comments: false, simple_key_max_lookahead: MAX_KEY_BYTES * r"\u0000".len() + 2 };
    let mut builder = Builder {
        events: Parser::new_from_str_with_options(text, options),
        restore,
        anchors: HashMap::new(),
        aliased: 0,
        nodes: 0,
    };
    let mut root = Node { line: 1, value: Value::Scalar { text: "".into(), plain: true } };
    while let Some(Built { node, .. }) = builder.next_node(0)? {
        if root.value.is_null() {
            root = node;
        } else if !node.value.is_null() {
            return refuse(node.line, "a second document starts here, and only one is read");
        }
    }
    Ok(root)
}

fn refuse<T>(line: usize, message: impl Into<String>) -> Result<T, SyntaxError> {
    Err(SyntaxError { line, message: message.into() })
}

/// A node, with the size and depth that it has once its aliases are followed.
#[derive(Clone)]
struct Built {
    node: Node,
    weight: usize,
    height: usize,
}

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    restore: fn(&str) -> Rc<str>,
    anchors: HashMap<usize, Built>,
    aliased: usize,
    nodes: usize,
}

impl Builder<'_> {
    /// `None` at the end of the enclosing collection, or of the file.
    fn next_node(&mut self, depth: usize) -> Result<Option<Built>, SyntaxError> {
        while let Some(event) = self.events.next() {
            let (event, span) = event.or_else(|error| refuse(error.marker().line(), error.info()))?;
            let line = span.start.line();
            let (anchor, is_tagged) = (event.anchor_id(), event.tag().is_some_and(Tag::is_custom));
            let mut built = match event {
                Event::Scalar { value, style, tag, .. } => {
                    let is_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    let scalar = Value::Scalar {
                        text: (self.restore)(&value),
                        plain: matches!(style, ScalarStyle::Plain { .. }) && !is_text,
                    };
                    Built { node: Node { line, value: scalar }, weight: NODE_WEIGHT + value.len(), height: 0 }
                }
                Event::SequenceStart { .. } => {
                    self.collection(line, depth, 1, |items| Ok(Value::List(items.into())))?
                }
                Event::MappingStart { .. } => self.collection(line, depth, 2, map)?,
                Event::Alias { anchor_id, .. } => return self.alias(anchor_id, line, depth).map(Some),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            if is_tagged {
                built.node.value = Value::Tagged;
            }
            self.anchors.extend(anchor.map(|id| (id, built.clone())));
            return Ok(Some(built));
        }
        Ok(None)
    }

    fn collection(
        &mut self,
        line: usize,
        depth: usize,
        nodes_per_entry: usize,
        finish: fn(Vec<Node>) -> Result<Value, SyntaxError>,
    ) -> Result<Built, SyntaxError> {
        check_depth(line, depth + 1)?;
        let (mut nodes, mut weight, mut height) = (Vec::new(), NODE_WEIGHT, 1);
        while let Some(child) = self.next_node(depth + 1)? {
            weight += child.weight;
            height = height.max(child.height + 1);
            nodes.push(child.node);
            self.nodes += 1;
            if nodes.len() > MAX_ENTRIES * nodes_per_entry {
                return refuse(
                    line,
                    format!("this map or list has more entries than the limit, which is {MAX_ENTRIES}"),
                );
            } else if self.nodes > MAX_NODES {
                return refuse(line, format!("the file has more keys and values than the limit, which is {MAX_NODES}"));
            }
        }
        Ok(Built { node: Node { line, value: finish(nodes)? }, weight, height })
    }

    fn alias(&mut self, id: usize, line: usize, depth: usize) -> Result<Built, SyntaxError> {
        let Some(built) = self.anchors.get(&id) else {
            return refuse(line, "an alias cannot be inside its own anchor");
        };
        check_depth(line, depth + built.height)?;
        self.aliased += built.weight;
        if self.aliased > MAX_ALIASED {
            return refuse(line, "aliases expand to more than a million values or 64 MiB");
        }
        Ok(built.clone())
    }
}

fn check_depth(line: usize, depth: usize) -> Result<(), SyntaxError> {
    if depth > MAX_DEPTH { refuse(line, format!("values are nested more than {MAX_DEPTH} deep")) } else { Ok(()) }
}

/// Pairs keys with values, and adds those of `<<` that the map does not have itself.
fn map(nodes: Vec<Node>) -> Result<Value, SyntaxError> {
    let (mut entries, mut merged, mut nodes) = (Vec::new(), Vec::new(), nodes.into_iter());
    while let (Some(key), Some(node)) = (nodes.next(), nodes.next()) {
        match (key.value, &node.value) {
            (Value::Scalar { text, plain: true }, Value::List(maps)) if &*text == "<<" => {
                merged.extend_from_slice(maps)
            }
            (Value::Scalar { text, plain: true }, _) if &*text == "<<" => merged.push(Node { line: key.line, ..node }),
            (Value::Scalar { text, .. }, _) if text.len() > MAX_KEY_BYTES => {
                return refuse(key.line, format!("a key is longer than {MAX_KEY_BYTES} bytes"));
            }
            (Value::Scalar { text, .. }, _) => entries.push((text, Node { line: key.line, ..node })),
            _ => return refuse(key.line, "a key must be text"),
        }
    }
    if !merged.is_empty() {
        let mut present: HashSet<_> = entries.iter().map(|(key, _)| key.clone()).collect();
        for node in merged {
            let Value::Map(more) = node.value else { return refuse(node.line, "<< takes a map or a list of maps") };
            entries.extend(more.iter().filter(|(key, _)| present.insert(key.clone())).cloned());
        }
    }
    Ok(Value::Map(entries.into()))
}
