//! Whose quota a request uses, so that a run of 429s holds back only the calls with the same credentials.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use ampfuse_http::internal::is_credential;
use http::{HeaderName, header};

use crate::http::{ProxyRequest, is_secret_header};

/// Hashes as the credentials of a request, so that calls with the same ones share a quota.
pub(super) struct Credentials<'r>(pub &'r ProxyRequest);

impl Hash for Credentials<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        const COMMON: [HeaderName; 6] = [
            header::HOST,
            header::ACCEPT,
            header::ACCEPT_ENCODING,
            header::USER_AGENT,
            header::CONTENT_TYPE,
            header::CONTENT_LENGTH,
        ];
        let headers =
            self.0.headers.iter().filter(|(name, value)| !COMMON.contains(name) && is_secret_header(name, value));
        let headers = headers.map(|(name, value)| (name.as_str().into(), String::from_utf8_lossy(value.as_bytes())));
        let mut found: Vec<(Cow<'_, str>, _)> =
            headers.chain(self.0.query_pairs().filter(|(name, _)| is_credential(name))).collect();
        found.retain(|(name, _)| !has_any(name, PER_CALL));
        found.sort_unstable();
        for (_, value) in &found {
            // AWS and OAuth 1 list a signature among the parameters of `Authorization`.
            let is_per_call =
                |it: &str| value.contains(',') && it.split_once('=').is_some_and(|it| has_any(it.0, PER_CALL));
            value.split(',').filter(|parameter| !is_per_call(parameter)).for_each(|parameter| parameter.hash(state));
        }
    }
}

/// Words in the names of values that a client makes anew for each call.
const PER_CALL: &[&str] = &["sig", "nonce", "timestamp", "page", "hash"];

fn has_any(name: &str, words: &[&str]) -> bool {
    let name = name.to_ascii_lowercase();
    words.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use super::*;
    use crate::cluster::keys::tests::request;

    #[test]
    fn calls_share_a_quota_if_their_credentials_are_the_same_but_for_a_signature() {
        let state = RandomState::new();
        let quota = |uri: &str, authorization: &str, id: &str| {
            state.hash_one(Credentials(&request(uri, &[("authorization", authorization), ("x-request-id", id)])))
        };
        let first = quota("/a?page=1", "AWS4 Credential=ann, Signature=1", "1");
        assert_eq!(first, quota("/b?page=2", "AWS4 Credential=ann, Signature=2", "2"));
        assert_ne!(first, quota("/a?page=1", "AWS4 Credential=bob, Signature=1", "1"));
        let oauth = |rest| format!("OAuth oauth_consumer_key=app, {rest}");
        let [ann, again, bob] =
            ["oauth_token=ann, oauth_nonce=1", "oauth_token=ann, oauth_nonce=2", "oauth_token=bob"].map(oauth);
        assert_eq!(quota("/?next_token=1", &ann, ""), quota("/?next_token=2", &again, ""));
        assert_ne!(quota("/", &ann, ""), quota("/", &bob, ""));
        assert_ne!(quota("/?key=ann", "", ""), quota("/?key=bob", "", ""));
    }

    #[test]
    fn users_who_share_an_applications_key_have_a_quota_each() {
        let state = RandomState::new();
        for name in ["x-auth-token", "cookie"] {
            let quota = |user| state.hash_one(Credentials(&request("/", &[("x-api-key", "app"), (name, user)])));
            assert_ne!(quota("ann"), quota("bob"), "{name}");
        }
    }
}
