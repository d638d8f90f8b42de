//! An entry of `routes`.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use http::Method;

use super::Settings;

/// Calls that have a breaker and settings of their own.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub pattern: RoutePattern,
    /// The upstream's settings, with the route's keys in their place.
    pub settings: Settings,
}

/// A path, and optionally a method: `/health`, `POST /orders/*/pay` or `/reports/*`.
///
/// A final `*` stands for the rest of the path, and `/reports/*` matches `/reports` too. Any other `*` stands for one
/// whole segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoutePattern {
    method: Option<Method>,
    path: String,
}

impl RoutePattern {
    /// `path` has no query, and is what follows `/NAME`.
    pub fn matches(&self, method: &Method, path: &str) -> bool {
        if self.method.as_ref().is_some_and(|only| only != method) {
            return false;
        }
        let (mut wanted, mut segments) = (self.path.split('/').peekable(), path.split('/'));
        while let Some(pattern) = wanted.next() {
            let segment = segments.next();
            if let Some(start) = pattern.strip_suffix('*').filter(|_| wanted.peek().is_none()) {
                return segment.unwrap_or_default().starts_with(start);
            } else if !segment.is_some_and(|segment| segment == pattern || pattern == "*") {
                return path.is_empty() && self.path == "/";
            }
        }
        segments.next().is_none()
    }

    /// Orders the patterns that match one call, the best first: the longest, then an exact one, then one with a method.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        let fixed = self.path.strip_suffix("/*").unwrap_or(&self.path);
        let length = fixed.len() - fixed.matches('*').count();
        (Reverse(length), self.path.ends_with('*'), Reverse(self.path.len()), self.method.is_none(), self.to_string())
    }
}

impl FromStr for RoutePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str =
            "a route is a path such as /health or /reports/*, or a method and a path such as POST /orders";
        let (method, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [path] => (None, path),
            [method, path] if method.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                (method.to_ascii_uppercase().parse().ok(), path)
            }
            _ => return Err(FORM.into()),
        };
        let mut segments = path.strip_suffix('*').unwrap_or(path).split('/');
        if !path.starts_with('/') {
            Err(FORM.into())
        } else if path.contains(['?', '#']) {
            Err("a route is a path with no query; to divide calls by a query value, write split: [query:NAME]".into())
        } else if !path.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err("write the path as it is sent, with other characters than ASCII percent-encoded".into())
        } else if path.ends_with("**")
            || segments.any(|segment| segment != "*" && segment.contains('*') || segment.starts_with('{'))
        {
            Err("write * for one whole segment, or at the end for the rest, as in /users/*/files/*".into())
        } else {
            Ok(Self { method, path: path.to_owned() })
        }
    }
}

impl fmt::Display for RoutePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.method.iter().try_for_each(|method| write!(f, "{method} "))?;
        f.write_str(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(patterns: &[&str], method: Method, path: &str) -> Option<String> {
        let patterns = patterns.iter().map(|text| text.parse::<RoutePattern>().unwrap());
        patterns.filter(|it| it.matches(&method, path)).min_by_key(RoutePattern::rank).map(|it| it.to_string())
    }

    #[test]
    fn a_star_stands_for_the_rest_or_for_one_segment() {
        for (pattern, matching, other) in [
            ("/slow", &["/slow"][..], &["/slower", "/slow/", "/slow/1", "/", ""][..]),
            ("/", &["/", ""], &["/a"]),
            ("/*", &["", "/", "/a/b"], &[]),
            ("/reports/*", &["/reports", "/reports/", "/reports/1/pdf"], &["/reportsx", "/a/reports/1", ""]),
            ("/v1*", &["/v1", "/v1beta/a"], &["/v2", ""]),
            ("/users/*/files", &["/users/7/files"], &["/users/7/8/files", "/users/7", "/users/7/files/1"]),
        ] {
            let is_match = |path: &&str| best(&[pattern], Method::GET, path).is_some();
            assert!(matching.iter().all(is_match) && !other.iter().any(is_match), "{pattern}");
        }
    }

    #[test]
    fn the_longest_pattern_wins_then_the_exact_one_then_the_one_with_a_method() {
        let patterns = ["/*", "/a/*", "post /a/*", "/a", "/a/b/*", "/a/*/c"];
        for (method, path, wanted) in [
            (Method::GET, "/z", "/*"),
            (Method::POST, "/a", "/a"),
            (Method::GET, "/a/x", "/a/*"),
            (Method::POST, "/a/x", "POST /a/*"),
            (Method::POST, "/a/b/x", "/a/b/*"),
            (Method::GET, "/a/x/c", "/a/*/c"),
        ] {
            assert_eq!(best(&patterns, method, path).unwrap(), wanted);
        }
    }
}
