//! How values were written before their variables were expanded.
//!
//! `convert` writes the variables back, and `check` hides what they put into a URL.

use std::collections::HashMap;
use std::fmt;

use ampfuse::go_duration;
use url::Url;

use crate::address::{mask, url_text};

/// A value that names a variable.
#[derive(Clone)]
pub struct Template {
    /// Such as `https://a.example/${KEY}`, if a native file has a way to write it.
    pub text: Option<String>,
    /// What that came to.
    pub value: String,
    /// For a URL, `value` without what variables put into its path and query: `https://a.example/***`.
    pub masked: Option<String>,
}

impl Template {
    fn means(&self, value: &str) -> bool {
        let was = self.value.trim();
        was == value.trim()
            || Url::parse(was).is_ok_and(|url| Url::parse(value) == Ok(url))
            || go_duration::parse(was).is_ok_and(|time| go_duration::parse(value) == Ok(time))
    }
}

/// A file's templates. They are no part of what a configuration means, so any two sets are equal.
#[derive(Clone, Default)]
pub struct Templates {
    /// By key of the native form without its list indices, since items move up when one is absent.
    by_key: HashMap<String, Vec<(String, Template)>>,
    /// By value, so that a URL is masked wherever it ends up.
    masked_urls: HashMap<Url, Url>,
}

impl Templates {
    pub(crate) fn insert(&mut self, key: &str, template: Template) {
        if let Some(masked) = &template.masked {
            self.masked_urls.extend(Url::parse(&template.value).ok().zip(Url::parse(masked).ok()));
        }
        let known = self.by_key.entry(without_indices(key)).or_default();
        known.push((key.to_lowercase(), template));
    }

    /// The template of this key, unless its value has been changed since.
    pub(crate) fn find(&self, key: &str, value: &str) -> Option<&str> {
        let candidates = self.by_key.get(&without_indices(key))?.iter().filter(|(_, template)| template.means(value));
        // Two variables may hold the same value today, so the one at the same index is preferred.
        let key = key.to_lowercase();
        candidates.max_by_key(|(written, _)| *written == key)?.1.text.as_deref()
    }

    /// `url` without its credentials, and without what came from variables.
    pub(crate) fn mask_url(&self, url: &str) -> String {
        mask(Url::parse(url).ok().and_then(|url| self.masked_urls.get(&url)).map_or(url, url_text))
    }
}

/// In lower case too, as header names are printed.
fn without_indices(key: &str) -> String {
    let mut pieces = key.split('[');
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ']'));
    std::iter::once(first).chain(rest).collect::<String>().to_lowercase()
}

impl PartialEq for Templates {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Templates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Templates").finish_non_exhaustive()
    }
}
