//! The native file that is being tuned, as it was written.

use ampfuse_config::{Kind, Loaded, RoutePattern, read_text};
use serde_json::Value;

use super::yaml::parse;
use crate::inheritance::RouteKeys;

#[derive(Debug)]
pub struct Original {
    pub text: String,
}

impl Original {
    /// `None` for another kind of file, and for a pipe, which has been read already.
    pub fn read(loaded: &Loaded) -> Option<Self> {
        let path = loaded.file.as_ref().filter(|path| loaded.kind == Kind::Native && path.is_file())?;
        let text = read_text(path).ok()?.replace('\u{feff}', "");
        Some(Self { text })
    }

    pub fn route_keys(&self) -> RouteKeys {
        let file = parse(&self.text).map(|tree| tree.value).unwrap_or_default();
        let mut keys = RouteKeys::default();
        for (name, upstream) in entries(&file["upstreams"]) {
            for (pattern, route) in entries(&upstream["routes"]) {
                let Ok(pattern) = pattern.parse::<RoutePattern>() else { continue };
                let set = entries(route).filter(|(_, value)| !may_be_absent(value));
                keys.0.extend(set.map(|(key, _)| [name.clone(), pattern.to_string(), key.clone()]));
            }
        }
        keys
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// A null sets nothing, and neither does `${NAME:-}` while its variable is unset.
fn may_be_absent(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.ends_with(":-}"))
}
