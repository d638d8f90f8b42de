//! A [`Config`] as a native file again.

mod form;
mod yaml;

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

pub use self::yaml::flow;
use super::address::MASK;
use super::document::{escape, join};
use super::{Config, Settings, Spellings, Unlisted, Upstream, duration, mask};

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
    let (defaults, built_in) = (form::settings(&config.defaults), Config::default());
    let upstreams = config.upstreams.iter().map(|(name, upstream)| (name.clone(), form::upstream(upstream).into()));
    let mut file = form::file(config, defaults.clone(), upstreams.collect());

    let unset_upstreams = config.upstreams.keys().map(|name| {
        let mut unset = form::address(&Upstream::new(name, Settings::default()));
        unset.extend(defaults.clone());
        unset.retain(|key, _| !comments.keys.contains_key(&(name.clone(), key.clone())));
        (name.clone(), unset.into())
    });
    let mut unset = form::file(&built_in, form::settings(&built_in.defaults), unset_upstreams.collect());
    // Left out, `guard` turns into `deny` on a public listener.
    if config.unlisted != Unlisted::default_for(config.listen) {
        unset.remove("unlisted");
    }
    prune(&mut file, &unset.into(), &[], &config.spellings);
    yaml::document(&file.into(), comments)
}

/// Respells a section, and drops the keys that are as in `unset`.
///
/// A key that came from a variable stays, since the variable may hold something else where the file is run.
fn prune(section: &mut Map<String, Value>, unset: &Value, parents: &[&str], spellings: &Spellings) {
    section.retain(|key, value| {
        let path = [parents, &[key]].concat();
        if let (["defaults" | "metrics" | "upstreams"] | ["upstreams", _], Value::Object(inner)) =
            (&path[..], &mut *value)
        {
            prune(inner, &unset[key], &path, spellings);
            return path[0] == "upstreams" || !inner.is_empty();
        }
        let (is_unset, path) = (unset.get(key) == Some(value), path.join("."));
        if is_unset && let Some(template) = spellings.template(&path, "") {
            *value = template.into();
            return true;
        }
        respell(value, &path, spellings) || !is_unset
    });
}

/// A file with every default filled in and every secret masked.
pub fn to_json(config: &Config) -> Value {
    let upstreams = config.upstreams.iter().map(|(name, upstream)| (name.clone(), effective(upstream).into()));
    let defaults = filled(form::settings(&config.defaults), &config.defaults);
    let mut file = Value::Object(form::file(config, defaults, upstreams.collect()));
    if config.admin_token.is_some() {
        file["admin_token"] = MASK.into();
    }
    for pointer in ["/metrics/otlp/endpoint", "/fleet/redis"] {
        file.pointer_mut(pointer).into_iter().for_each(mask_all);
    }
    respell(&mut file, "", &Spellings::default());
    file
}

/// [`to_json`] as text. JSON allows some characters that YAML, and so our own reader, takes only as escapes.
pub fn to_json_text(config: &Config) -> String {
    format!("{:#}", to_json(config)).lines().map(|line| yaml::escape_unprintable(line) + "\n").collect()
}

/// Every key of an upstream, with secrets masked.
pub fn effective(upstream: &Upstream) -> Map<String, Value> {
    filled(form::upstream(upstream), &upstream.settings)
}

/// Adds the defaults that follow from other keys.
fn filled(mut keys: Map<String, Value>, settings: &Settings) -> Map<String, Value> {
    keys["half_open"]["deadline"] = duration::format(settings.policy.probe_deadline()).into();
    let failures = keys["failure_status"].clone();
    if let Some(retry) = keys["retry"].as_object_mut() {
        retry.entry("methods").or_insert(json!(["GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PUT", "DELETE"]));
        retry.entry("statuses").or_insert(failures);
    }
    for key in ["url", "proxy"] {
        keys.get_mut(key).into_iter().for_each(mask_all);
    }
    keys
}

fn mask_all(value: &mut Value) {
    match value {
        Value::String(text) if text.contains("://") => *text = mask(text),
        Value::Array(items) => items.iter_mut().for_each(mask_all),
        Value::Object(entries) => entries.values_mut().for_each(mask_all),
        _ => {}
    }
}

/// Puts the variables back, and escapes text that only looks like one. Says whether there was any.
fn respell(value: &mut Value, key: &str, spellings: &Spellings) -> bool {
    let mut has_variable = false;
    let template = match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                has_variable |= respell(item, &format!("{key}[{index}]"), spellings);
            }
            None
        }
        Value::Object(entries) => {
            entries.iter_mut().for_each(|(name, item)| has_variable |= respell(item, &join(key, name), spellings));
            None
        }
        Value::String(text) => {
            let template = spellings.template(key, text);
            *text = escape(text);
            template
        }
        // A template is written in quotes, which inside `json` would turn a number into text.
        _ if key.contains(".fallback.json") => None,
        _ => spellings.template(key, &value.to_string()),
    };
    if let Some(template) = template {
        *value = template.into();
    }
    has_variable || template.is_some()
}
