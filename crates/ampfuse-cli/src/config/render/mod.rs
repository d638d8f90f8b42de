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
    let defaults = form::settings(&config.defaults);
    let upstreams = config.upstreams.iter().map(|(name, upstream)| {
        let mut unset = form::address(&Upstream::new(name, Settings::default()));
        unset.extend(defaults.clone());
        unset.retain(|key, _| !comments.keys.contains_key(&(name.clone(), key.clone())));
        (name.clone(), Value::Object(without(form::upstream(upstream), &unset)))
    });
    let unset = Config::default();
    let mut file = form::file(config, without(defaults.clone(), &form::settings(&unset.defaults)), upstreams.collect());
    let mut unset = form::file(&unset, Map::new(), Map::new());
    file["metrics"] = without(form::metrics(&config.metrics), &form::metrics(&Default::default())).into();
    unset["metrics"] = json!({});
    unset.remove("upstreams");
    // Left out, `guard` turns into `deny` on a public listener.
    unset["unlisted"] =
        if config.unlisted == Unlisted::default_for(config.listen) { json!("guard") } else { Value::Null };
    let mut file = Value::Object(without(file, &unset));
    respell(&mut file, "", &config.spellings);
    yaml::document(&file, comments)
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

fn without(mut keys: Map<String, Value>, unset: &Map<String, Value>) -> Map<String, Value> {
    keys.retain(|key, value| unset.get(key) != Some(value));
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

/// Puts the variables back, and escapes text that only looks like one.
fn respell(value: &mut Value, key: &str, spellings: &Spellings) {
    match value {
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(index, item)| respell(item, &format!("{key}[{index}]"), spellings));
        }
        Value::Object(entries) => {
            entries.iter_mut().for_each(|(name, item)| respell(item, &join(key, name), spellings))
        }
        Value::String(text) => *text = spellings.template(key, text).map_or_else(|| escape(text), str::to_owned),
        // A template is written in quotes, which inside `json` would turn a number into text.
        _ if key.contains(".fallback.json") => {}
        other => *other = spellings.template(key, &other.to_string()).map_or_else(|| other.take(), Value::from),
    }
}
