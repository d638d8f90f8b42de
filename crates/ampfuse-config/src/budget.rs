//! The limits on what a file may expand to. They are checked before anything is copied.

use std::sync::LazyLock;

use serde_json::Value;

use crate::document::Document;
use crate::form::{Keys, Style};
use crate::model::Settings;

/// Upstreams, endpoints and routes. A route counts once for each endpoint, as it has a breaker on each.
const MAX_BREAKERS: usize = 20_000;
/// What they may inherit together, in bytes of text plus `VALUE_BYTES` for each value.
const MAX_INHERITED_MIB: usize = 64;
const VALUE_BYTES: usize = 32;

/// How much of the limits is used.
#[derive(Debug, Default)]
pub struct Budget {
    breakers: usize,
    inherited_bytes: usize,
}

impl Budget {
    /// Makes room for `count` breakers that each inherit `bytes`. Past a limit it records an error and returns false.
    pub fn reserve(&mut self, count: usize, bytes: usize, key: &str, document: &Document<'_>) -> bool {
        if self.is_spent() {
            return false;
        }
        self.breakers += count;
        self.inherited_bytes = self.inherited_bytes.saturating_add(count.saturating_mul(bytes));
        if self.breakers > MAX_BREAKERS {
            let total = self.breakers;
            let message =
                format_args!("brings the upstreams, endpoints and routes to {total}, and the limit is {MAX_BREAKERS}");
            document.error(key, message);
        } else if self.is_spent() {
            let message = format_args!(
                "{count} entries inherit {bytes} bytes of settings each, and the limit for the file is \
                 {MAX_INHERITED_MIB} MiB; move the large keys from defaults to the upstreams that need them"
            );
            document.error(key, message);
        }
        !self.is_spent()
    }

    fn is_spent(&self) -> bool {
        self.breakers > MAX_BREAKERS || self.inherited_bytes > MAX_INHERITED_MIB << 20
    }
}

/// About what a copy of `settings` takes, beyond a copy of the built-in ones.
pub fn inherited_size(settings: &Settings) -> usize {
    static KEYS: LazyLock<Keys<Settings>> = LazyLock::new(Settings::keys);
    let size = |settings| size_of_value(&KEYS.print(settings, Style::Exact).into());
    size(settings).saturating_sub(size(&Settings::default()))
}

fn size_of_value(value: &Value) -> usize {
    VALUE_BYTES
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(size_of_value).sum(),
            Value::Object(entries) => entries.iter().map(|(key, value)| key.len() + size_of_value(value)).sum(),
            _ => 0,
        }
}
