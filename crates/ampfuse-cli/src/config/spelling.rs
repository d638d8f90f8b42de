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
pub struct Spellings(HashMap<String, Vec<Spelling>>);

impl Spelling {
    fn means(&self, value: &str) -> bool {
        let was = self.value.trim();
        was == value.trim()
            || Url::parse(was).is_ok_and(|url| Url::parse(value) == Ok(url))
            || duration::parse(was).is_ok_and(|time| duration::parse(value) == Ok(time))
    }
}

impl Spellings {
    pub(super) fn insert(&mut self, key: &str, spelling: Spelling) {
        self.0.entry(normal(key)).or_default().push(spelling);
    }

    /// The template of this key, unless its value has been changed since.
    pub(super) fn template(&self, key: &str, value: &str) -> Option<&str> {
        let spelling = self.0.get(&normal(key))?.iter().rev().find(|spelling| spelling.means(value))?;
        Some(&spelling.template)
    }
}

/// Header names lose their letter case, and the items of a list move up when one is absent.
fn normal(key: &str) -> String {
    key.strip_suffix(']').and_then(|key| key.rsplit_once('[')).map_or(key, |(list, _)| list).to_lowercase()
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
