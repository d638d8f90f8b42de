//! How values were written before their variables were expanded, so that a file that we print can keep them.

use std::collections::HashMap;
use std::fmt;

use url::Url;

use super::duration;

#[derive(Clone)]
pub struct Spelling {
    /// Such as `https://${HOST}/v1`.
    pub template: String,
    /// What that came to.
    pub value: String,
}

/// By key of the native form. They are no part of what a configuration means, so any two are equal.
#[derive(Clone, Default)]
pub struct Spellings(HashMap<String, Spelling>);

impl Spellings {
    pub(super) fn insert(&mut self, key: &str, spelling: Spelling) {
        self.0.insert(normal(key), spelling);
    }

    /// The template of this key, unless its value has been changed since.
    pub(super) fn template(&self, key: &str, value: &str) -> Option<&str> {
        let spelling = self.0.get(&normal(key))?;
        let was = spelling.value.trim();
        let is_same = was == value.trim()
            || Url::parse(was).is_ok_and(|url| Url::parse(value) == Ok(url))
            || duration::parse(was).is_ok_and(|time| duration::parse(value) == Ok(time));
        is_same.then_some(&spelling.template)
    }
}

/// Header names lose their letter case, and a single value may come back as a list of one.
fn normal(key: &str) -> String {
    key.strip_suffix("[0]").unwrap_or(key).to_lowercase()
}

impl PartialEq for Spellings {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Spellings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spellings").finish_non_exhaustive()
    }
}
