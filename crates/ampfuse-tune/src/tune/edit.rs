//! Sets keys of upstreams in a native file, and leaves the rest of its text as it was written.
//!
//! The result is parsed again and compared with what was meant, so a layout that defeats the edit never gives a wrong
//! file.

use std::collections::HashMap;
use std::ops::Range;

use ampfuse_config::{Comments, flow, printable};
use serde_json::{Map, Value, json};

use super::yaml::{Entry, Kind, Node, parse};

/// Begins each of our comments, so that the next tuning can replace them.
const MARK: &str = "# tune:";
/// The file, `upstreams` and an upstream are maps to merge into. The values under them are replaced whole.
const UPSTREAM_DEPTH: usize = 2;

/// From an upstream's name to the keys that it is to have.
pub type Changes = Map<String, Value>;

/// `effective` gives the value that an upstream's key has before the edit, in case the edit reaches it through an
/// alias.
pub fn edit(
    original: &str,
    mut changes: Changes,
    comments: &Comments,
    effective: impl Fn(&str, &str) -> Option<Value>,
) -> Option<String> {
    let lines = original.lines().filter(|line| !line.trim_start().starts_with(MARK));
    let (text, before) = (lines.flat_map(|line| [line, "\n"]).collect::<String>(), parse(original)?.value);
    let tree = parse(&text)?;
    let (meant, got) = (with_changes(&before, &changes)?, parse(&apply(&text, &tree, &changes))?.value);
    for (name, upstream) in got["upstreams"].as_object().into_iter().flatten() {
        for (key, _) in
            upstream.as_object().into_iter().flatten().filter(|(key, it)| meant["upstreams"][name][key] != **it)
        {
            let written =
                [&before["upstreams"][name][key], &before["defaults"][key]].into_iter().find(|it| !it.is_null());
            // The effective value would freeze a variable at what it holds today.
            let with_variable = written.filter(|it| it.to_string().contains("${")).map(with_numbers);
            changes.entry(name).or_insert(json!({}))[key] = with_variable.or_else(|| effective(name, key))?;
        }
    }
    let edited = annotate(&apply(&text, &tree, &changes), comments)?;
    let is_as_meant = parse(&edited)?.value == with_changes(&before, &changes)?;
    is_as_meant.then(|| if original.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited })
}

/// The tree holds every scalar as text, and a number would be written back in quotes.
fn with_numbers(value: &Value) -> Value {
    match value {
        Value::String(text) => text.parse().map_or_else(|_| value.clone(), Value::Number),
        Value::Array(items) => items.iter().map(with_numbers).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| (key.clone(), with_numbers(item))).collect(),
        _ => value.clone(),
    }
}

fn with_changes(file: &Value, changes: &Changes) -> Option<Value> {
    fn child<'a>(map: &'a mut Value, key: &str) -> Option<&'a mut Value> {
        (map.is_object() || map.is_null()).then(|| &mut map[key])
    }
    let mut file = file.clone();
    for (name, keys) in changes {
        let upstream = child(child(&mut file, "upstreams")?, name)?;
        if upstream.is_null() {
            *upstream = json!({});
        }
        for (key, value) in keys.as_object()? {
            *child(upstream, key)? = parse(&flow(value))?.value;
        }
    }
    Some(file)
}

fn apply(text: &str, tree: &Node, changes: &Changes) -> String {
    let mut editor = Editor { text, splices: Vec::new() };
    if !changes.is_empty() {
        editor.merge(tree, None, false, &Map::from_iter([("upstreams".into(), changes.clone().into())]), 0);
    }
    editor.finish()
}

fn annotate(text: &str, comments: &Comments) -> Option<String> {
    let (tree, mut editor) = (parse(text)?, Editor { text, splices: Vec::new() });
    let ours = |comment: &str| comment.lines().map(|line| format!("{MARK} {}", printable(line))).collect::<Vec<_>>();
    editor.comment_above(0, ours(&comments.header));
    let upstreams = tree.entry("upstreams").map(|entry| by_name(&entry.node)).unwrap_or_default();
    for ((name, key), comment) in &comments.keys {
        if let Some(upstream) = upstreams.get(name.as_str()) {
            editor.comment_above(upstream.node.entry(key).unwrap_or(upstream).key.start, ours(comment));
        }
    }
    Some(editor.finish())
}

fn by_name(map: &Node) -> HashMap<&str, &Entry> {
    let Kind::Map { entries, .. } = &map.kind else { return HashMap::new() };
    entries.iter().map(|entry| (entry.name.as_str(), entry)).collect()
}

struct Editor<'a> {
    text: &'a str,
    splices: Vec<(Range<usize>, String)>,
}

impl Editor<'_> {
    /// Sets `keys` in `node`, which is the value of `owner` unless it is the whole file.
    fn merge(&mut self, node: &Node, owner: Option<&Entry>, is_in_flow: bool, keys: &Map<String, Value>, depth: usize) {
        match (&node.kind, owner) {
            (Kind::Map { is_flow, entries }, _) if !entries.is_empty() => {
                let (existing, mut missing) = (by_name(node), Map::new());
                for (name, value) in keys {
                    match (existing.get(name.as_str()), value) {
                        (None, _) => drop(missing.insert(name.clone(), value.clone())),
                        (Some(entry), Value::Object(inner)) if depth < UPSTREAM_DEPTH => {
                            self.merge(&entry.node, Some(entry), *is_flow, inner, depth + 1);
                        }
                        (Some(entry), _) => self.replace(entry, &flow(value)),
                    }
                }
                let end = entries[entries.len() - 1].node.range.end;
                if *is_flow {
                    self.splices.push((end..end, after_commas(&missing)));
                } else {
                    self.add_lines(end, block(&missing, self.column(entries[0].key.start), depth));
                }
            }
            (Kind::Alias, Some(owner)) if !keys.is_empty() => {
                self.replace(owner, &format!("{{<<: {}{}}}", &self.text[node.range.clone()], after_commas(keys)));
            }
            (Kind::Alias, _) => {}
            (_, Some(owner)) if is_in_flow || keys.is_empty() => self.replace(owner, &flow(&keys.clone().into())),
            (_, Some(owner)) => {
                self.replace(owner, "");
                self.add_lines(node.range.end, block(keys, self.column(owner.key.start) + 2, depth));
            }
            (_, None) => {
                self.splices.push((node.range.clone(), String::new()));
                self.splices
                    .push((self.text.len()..self.text.len(), format!("{}\n", block(keys, 0, depth).trim_start())));
            }
        }
    }

    /// Comments inside the old value move above its key.
    fn replace(&mut self, entry: &Entry, value: &str) {
        let (old, text) = (entry.key.end..entry.node.range.end, self.text);
        let comments = text[old.clone()].lines().filter_map(|line| Some(line[line.find('#')?..].to_owned()));
        self.comment_above(entry.key.start, comments.collect());
        self.splices.push((old, format!(": {value}").trim_end().into()));
    }

    /// After the line in which `position` lies, so that a comment at its end stays there.
    fn add_lines(&mut self, position: usize, lines: String) {
        let end = self.text[position..].find('\n').map_or(self.text.len(), |length| position + length);
        self.splices.push((end..end, lines));
    }

    fn comment_above(&mut self, position: usize, lines: Vec<String>) {
        let start = position - self.column(position);
        let rest = &self.text[start..];
        let indent = &rest[..rest.len() - rest.trim_start_matches(' ').len()];
        self.splices.push((start..start, lines.iter().map(|line| format!("{indent}{line}\n")).collect()));
    }

    fn column(&self, position: usize) -> usize {
        position - self.text[..position].rfind('\n').map_or(0, |at| at + 1)
    }

    fn finish(mut self) -> String {
        self.splices.sort_by_key(|(range, _)| range.start);
        let (mut edited, mut copied) = (String::new(), 0);
        for (range, new) in &self.splices {
            edited.extend([&self.text[copied..range.start.max(copied)], new]);
            copied = copied.max(range.end);
        }
        edited + &self.text[copied..]
    }
}

/// `, a: 1, b: 2`
fn after_commas(keys: &Map<String, Value>) -> String {
    let map = flow(&keys.clone().into());
    if keys.is_empty() { String::new() } else { format!(", {}", &map[1..map.len() - 1]) }
}

/// A line for each key, each beginning with its line break.
fn block(keys: &Map<String, Value>, indent: usize, depth: usize) -> String {
    let line = |(name, value): (&String, &Value)| {
        let value = match value.as_object().filter(|inner| depth < UPSTREAM_DEPTH && !inner.is_empty()) {
            Some(inner) => block(inner, indent + 2, depth + 1),
            None => format!(" {}", flow(value)),
        };
        format!("\n{:indent$}{}:{value}", "", flow(&name.as_str().into()))
    };
    keys.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_becomes(before: &str, after: &str) {
        let changes = json!({"pay": {"trip": "auto", "timeout": "1s"}}).as_object().unwrap().clone();
        let edited = edit(before, changes, &Comments::default(), |_, key| Some(format!("old {key}").into()));
        assert_eq!(edited.as_deref(), Some(after));
    }

    #[test]
    fn only_the_changed_values_are_touched() {
        assert_becomes(
            "# é\nupstreams:\n    pay:  # ours\n        timeout: 5s # ask\n        tls: {ca: ../ca.pem} # here\n\n# end\n",
            "# é\nupstreams:\n    pay:  # ours\n        timeout: 1s # ask\n        tls: {ca: ../ca.pem} # here\n        \
             trip: auto\n\n# end\n",
        );
        assert_becomes(
            "upstreams:\r\n  pay: {hosts: [${HOST}], trip: off,} # a\r\n",
            "upstreams:\r\n  pay: {hosts: [${HOST}], trip: auto, timeout: 1s,} # a\r\n",
        );
    }

    #[test]
    fn comments_inside_a_replaced_value_are_kept() {
        assert_becomes(
            "upstreams:\n  pay:\n    trip: # a\n      # b\n      consecutive: 5 # c\n    timeout:\n  other:\n",
            "upstreams:\n  pay:\n    # a\n    # b\n    trip: auto # c\n    timeout: 1s\n  other:\n",
        );
    }

    #[test]
    fn whatever_is_missing_is_added() {
        let pay = "upstreams:\n  pay:\n    trip: auto\n    timeout: 1s\n";
        for before in ["", "upstreams:", "upstreams: {}", "upstreams:\n  pay:\n", "upstreams:\n  pay: ~"] {
            assert_becomes(before, pay);
        }
        assert_becomes("# a\n", &format!("# a\n{pay}"));
        assert_becomes("{}", &format!("\n{pay}"));
        assert_becomes("drain: 1s # a", &format!("drain: 1s # a\n{pay}"));
        assert_becomes(r#"{"drain": "1s"}"#, "{\"drain\": \"1s\", upstreams: {pay: {trip: auto, timeout: 1s}}}\n");
    }

    #[test]
    fn an_upstream_that_borrows_from_the_changed_one_keeps_its_policy() {
        assert_becomes(
            "upstreams:\n  pay: &base {timeout: 5s}\n  other: *base\n",
            "upstreams:\n  pay: &base {timeout: 1s, trip: auto}\n  \
             other: {<<: *base, timeout: \"old timeout\", trip: \"old trip\"}\n",
        );
    }

    #[test]
    fn an_edit_that_would_break_the_file_is_given_up() {
        let changes = json!({"pay": {"timeout": "1s"}}).as_object().unwrap().clone();
        let text = "upstreams: {pay: {timeout: &t 5s}}\ndrain: *t";
        assert_eq!(edit(text, changes, &Comments::default(), |_, _| None), None);
    }
}
