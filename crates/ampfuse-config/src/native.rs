//! Our own kind of file. The model declares its keys. This module adds the two maps whose entries inherit: `upstreams`
//! from `defaults`, and `routes` from their upstream.

use std::sync::LazyLock;

use serde_json::Value;

use crate::budget::{Budget, inherited_size};
use crate::document::{Cursor, Fields, join};
use crate::form::{Keys, Style, schema};
use crate::model::{Config, Route, RoutePattern, Settings, Upstream};

const MAX_ROUTES: usize = 1000;

pub static CONFIG: LazyLock<Keys<Config>> = LazyLock::new(Config::keys);
pub static UPSTREAM: LazyLock<Keys<Upstream>> = LazyLock::new(Upstream::keys);
pub static ROUTE: LazyLock<Keys<Settings>> = LazyLock::new(|| Settings::keys().of_routes());

/// The top-level keys that no other kind of file has.
pub fn own_keys() -> impl Iterator<Item = &'static str> {
    CONFIG.names().filter(|key| !["shutdown_delay", "verbose"].contains(key)).chain(["upstreams"])
}

/// Reads every key but `upstreams`, which must wait until the flags have changed `defaults`.
pub fn read_top_level(root: &Cursor<'_>) -> Config {
    let (mut config, mut fields) = (Config::default(), root.fields());
    CONFIG.read(&mut config, &mut fields);
    fields.has("upstreams");
    // Editors find the schema of a JSON file by this key.
    fields.written("$schema");
    fields.deny_unknown();
    config
}

pub fn read_upstreams(root: &Cursor<'_>, config: &mut Config, budget: &mut Budget) {
    let Some(all) = root.fields().get("upstreams") else { return };
    if budget.reserve(all.len(), inherited_size(&config.defaults), &all.key, all.document) {
        for (name, at) in all.entries() {
            config.upstreams.insert(name.to_owned(), upstream(name, &at, &config.defaults, budget));
        }
    }
}

fn upstream(name: &str, at: &Cursor<'_>, defaults: &Settings, budget: &mut Budget) -> Upstream {
    if name.is_empty() {
        at.error("an upstream needs a name");
    }
    let (mut upstream, mut fields) = (Upstream::new(name, defaults.clone()), at.fields());
    UPSTREAM.read(&mut upstream, &mut fields);
    let endpoints_key = join(&at.key, "endpoints");
    if upstream.url.is_some() && !upstream.endpoints.is_empty() {
        at.document.error(&endpoints_key, "stands in place of url; move the url into this list");
    }
    // A `tcp://` upstream inherits no `idle_timeout`, since a database's pool keeps idle connections on purpose.
    if upstream.is_tcp() && at.fields().get("idle_timeout").is_none() {
        upstream.settings.idle_timeout = None;
    }
    if upstream.settings.proxy_variables.is_some() && at.fields().get("proxy").is_some() {
        upstream.settings.proxy_variables = None;
    }
    let headers_size = upstream.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    budget.reserve(upstream.endpoints.len(), headers_size, &endpoints_key, at.document);
    upstream.routes = routes(&mut fields, &upstream, budget).unwrap_or_default();
    fields.deny_unknown();
    upstream
}

fn routes(fields: &mut Fields<'_>, upstream: &Upstream, budget: &mut Budget) -> Option<Vec<Route>> {
    let all = fields.get("routes")?;
    let breakers = all.len() * upstream.endpoints.len().max(1);
    if all.len() > MAX_ROUTES {
        return all.refuse(format_args!("has {} entries, and the limit is {MAX_ROUTES}", all.len()));
    } else if breakers > 0 && !budget.reserve(breakers, inherited_size(&upstream.settings), &all.key, all.document) {
        return None;
    }
    let mut routes = Vec::<Route>::new();
    for (text, mut at) in all.entries() {
        let pattern = text.parse::<RoutePattern>().map_err(|cause| at.error(cause)).ok();
        if let Some(pattern) = pattern.as_ref().filter(|&pattern| routes.iter().any(|route| route.pattern == *pattern))
        {
            at.error(format_args!("{pattern} is already a route"));
        } else if let Some(pattern) = &pattern {
            // Warnings and `convert` look its keys up under the pattern as it is printed.
            at = all.child(&pattern.to_string(), at.node);
        }
        let (mut settings, mut fields) = (upstream.settings.clone(), at.fields());
        ROUTE.read(&mut settings, &mut fields);
        fields.deny_unknown();
        routes.extend(pattern.map(|pattern| Route { pattern, settings }));
    }
    routes.sort_by_cached_key(|route| route.pattern.rank());
    Some(routes)
}

/// The JSON Schema of the native file, with which editors complete and check it.
///
/// It knows each key's shape. Only `ampfuse check` knows what keys mean together.
pub fn schema() -> Value {
    let defaults = Value::Object(CONFIG.print(&Config::default(), Style::Exact));
    let upstreams = schema::map_of(schema::named("upstream"));
    let more = [
        schema::key("upstreams", upstreams, "The services that are called, by name."),
        schema::key("$schema", schema::text(), "Where an editor finds this schema."),
    ];
    let mut file = with_defaults(CONFIG.schema(), &defaults);
    for (name, shape) in more {
        file["properties"][name] = shape;
    }
    file["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    file["title"] = "ampfuse configuration".into();
    file["definitions"] = schema::definitions();
    file["definitions"]["upstream"] = with_defaults(UPSTREAM.schema(), &defaults["defaults"]);
    let meaning = "From a path such as /reports/*, with an optional method before it, to settings of its own.";
    let (name, shape) = schema::key("routes", schema::map_of(ROUTE.schema()), meaning);
    file["definitions"]["upstream"]["properties"][name] = shape;
    file
}

fn with_defaults(mut map: Value, defaults: &Value) -> Value {
    for (key, default) in defaults.as_object().into_iter().flatten() {
        let shape = &mut map["properties"][key];
        if shape.get("properties").is_some() && default.as_object().is_some_and(|keys| !keys.is_empty()) {
            *shape = with_defaults(shape.take(), default);
        } else {
            shape["default"] = default.clone();
        }
    }
    map
}
