//! A [`Config`] as a native file again.
//!
//! Upstreams are printed one at a time, since a tree of thousands would take far more memory than the model does.

mod yaml;

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

pub use self::yaml::flow;
use crate::document::{escape, join};
use crate::duration;
use crate::form::{Object, Style};
use crate::model::{Config, Route, Settings, Unlisted, Upstream};
use crate::native::{CONFIG, ROUTE, UPSTREAM};
use crate::template::Templates;

/// Comments for [`to_yaml`]. They may have several lines, and any text.
#[derive(Debug, Default)]
pub struct Comments {
    /// At the top of the file.
    pub header: String,
    /// Above a key of an upstream, by the upstream's name and the key. The key `""` is the upstream itself.
    ///
    /// A key with a comment is written even if it has its default.
    pub keys: BTreeMap<(String, String), String>,
}

/// A file that means the same as `config`, without the keys that have their defaults.
///
/// Values that came from variables are written as those variables, so that no secret is spelt out.
pub fn to_yaml(config: &Config, comments: &Comments) -> String {
    let (mut file, mut unset) = (CONFIG.print(config, Style::Exact), CONFIG.print(&Config::default(), Style::Exact));
    // The default of `unlisted` depends on `listen`, so any other value must be written even if it is the built-in one.
    if config.unlisted != Unlisted::default_for(config.listen) {
        unset.remove("unlisted");
    }
    prune(&mut file, &unset.into(), &[], &config.templates);
    let mut text = yaml::comment(&comments.header, "") + &yaml::block(&file, &[], comments);
    text += if config.upstreams.is_empty() { "upstreams: {}\n" } else { "upstreams:\n" };
    for (name, upstream) in &config.upstreams {
        let mut keys = UPSTREAM.print(upstream, Style::Exact);
        let mut unset = UPSTREAM.print(&Upstream::new(name, config.defaults.clone()), Style::Exact);
        unset.retain(|key, _| !comments.keys.contains_key(&(name.clone(), key.clone())));
        if upstream.is_tcp() {
            unset.insert("idle_timeout".into(), "off".into());
        }
        prune(&mut keys, &unset.into(), &["upstreams", name], &config.templates);
        if !upstream.routes.is_empty() {
            keys.insert("routes".into(), pruned_routes(name, upstream, &config.templates).into());
        }
        text += &yaml::block(&Object::from_iter([(name.clone(), keys.into())]), &["upstreams"], comments);
    }
    text
}

/// Each route with only the keys that differ from its upstream's.
fn pruned_routes(name: &str, upstream: &Upstream, templates: &Templates) -> Object {
    let inherited = ROUTE.print(&upstream.settings, Style::Exact).into();
    let route = |route: &Route| {
        let (pattern, mut keys) = (route.pattern.to_string(), ROUTE.print(&route.settings, Style::Exact));
        prune(&mut keys, &inherited, &["upstreams", name, "routes", &pattern], templates);
        (pattern, keys.into())
    };
    upstream.routes.iter().map(route).collect()
}

/// Restores the variables of a section, and drops the keys that are as in `unset`.
///
/// A key that came from a variable stays, since the variable may hold something else where the file is run.
fn prune(section: &mut Object, unset: &Value, parents: &[&str], templates: &Templates) {
    section.retain(|key, value| {
        let path = [parents, &[key]].concat();
        if let (["defaults" | "metrics"], Value::Object(inner)) = (&path[..], &mut *value) {
            prune(inner, &unset[key], &path, templates);
            return !inner.is_empty();
        }
        let (is_unset, path) = (unset.get(key) == Some(value), path.join("."));
        if is_unset && let Some(template) = templates.find(&path, "") {
            *value = template.into();
            return true;
        }
        restore_variables(value, &path, templates) || !is_unset
    });
}

/// Writes a native file in JSON, with every default filled in and every secret masked.
pub fn write_json(config: &Config, out: &mut impl Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct File<'a> {
        #[serde(flatten)]
        top_level: Value,
        #[serde(serialize_with = "upstreams")]
        upstreams: &'a Config,
    }
    fn upstreams<S: Serializer>(config: &Config, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_map(config.upstreams.iter().map(|(name, upstream)| (name, escaped(effective(upstream, config)))))
    }
    fn escaped(keys: Object) -> Value {
        let mut value = keys.into();
        restore_variables(&mut value, "", &Templates::default());
        value
    }
    let file = File { top_level: escaped(top_level(config)), upstreams: config };
    serde_json::to_writer_pretty(EscapingWriter(&mut *out), &file)?;
    writeln!(out)
}

/// JSON allows some characters that YAML, and so our own reader, takes only as escapes.
struct EscapingWriter<W>(W);

impl<W: Write> Write for EscapingWriter<W> {
    /// The serializer writes whole characters, and no line feed inside a string.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let lines: Vec<_> = String::from_utf8_lossy(bytes).split('\n').map(yaml::escape_unprintable).collect();
        self.0.write_all(lines.join("\n").as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Every key of the file but `upstreams`, with secrets masked.
pub fn top_level(config: &Config) -> Object {
    let mut keys = CONFIG.print(config, Style::Masked(&config.templates));
    keys["defaults"].as_object_mut().into_iter().for_each(|defaults| fill_in(defaults, &config.defaults));
    keys
}

/// Every key of an upstream, with secrets masked.
pub fn effective(upstream: &Upstream, config: &Config) -> Object {
    let style = Style::Masked(&config.templates);
    let route = |route: &Route| {
        let mut keys = ROUTE.print(&route.settings, style);
        fill_in(&mut keys, &route.settings);
        (route.pattern.to_string(), keys.into())
    };
    let mut keys = UPSTREAM.print(upstream, style);
    fill_in(&mut keys, &upstream.settings);
    keys.insert("routes".into(), upstream.routes.iter().map(route).collect::<Object>().into());
    keys
}

/// Adds the defaults that follow from other keys.
fn fill_in(keys: &mut Object, settings: &Settings) {
    if let Some(half_open) = keys["half_open"].as_object_mut() {
        half_open.insert("deadline".into(), duration::format(settings.policy.probe_deadline()).into());
    }
    let failures = keys["failure_status"].clone();
    if let Some(retry) = keys["retry"].as_object_mut() {
        retry.entry("methods").or_insert(json!(["GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PUT", "DELETE"]));
        retry.entry("statuses").or_insert(failures);
    }
}

/// Puts the variables back, and escapes text that only looks like one. Returns whether there was any.
fn restore_variables(value: &mut Value, key: &str, templates: &Templates) -> bool {
    let mut has_variable = false;
    let template = match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                has_variable |= restore_variables(item, &format!("{key}[{index}]"), templates);
            }
            None
        }
        Value::Object(entries) => {
            for (name, item) in entries {
                has_variable |= restore_variables(item, &join(key, name), templates);
            }
            None
        }
        Value::String(text) => {
            let template = templates.find(key, text);
            *text = escape(text);
            template
        }
        // A template is written in quotes, which inside `json` would turn a number into text.
        _ if key.contains(".fallback.json") => None,
        _ => templates.find(key, &value.to_string()),
    };
    if let Some(template) = template {
        *value = template.into();
    }
    has_variable || template.is_some()
}
