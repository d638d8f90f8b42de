//! Which headers and query parameters hold credentials, as far as their names tell.

/// A name that holds one of these is a credential's, whatever its letter case and separators.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "appid", "assertion", "auth", "authoris", "authoriz", "bearer", "clientid", "code", "cookie", "cred", "csrf", "dpop",
    "hmac", "honeycombteam", "jwt", "key", "licence", "license", "oidc", "pass", "pwd", "saml", "secret",
    "sess", "sig", "token", "xsrf",
];

/// These are so short that they count only as a whole word of a name.
const SHORT_SECRET_WORDS: &[&str] = &["ak", "auth", "otp", "pat", "pin", "pw", "sid", "totp"];

/// Ordinary words that happen to hold a secret word. Dropping such a parameter would change the answer.
#[rustfmt::skip]
const HARMLESS_WORDS: &[&str] = &[
    "airportcode", "areacode", "assess", "assign", "author", "barcode", "bypasscache", "cachekey", "codec", "compass",
    "countrycode", "credit", "currencycode", "decode", "design", "encode", "errorcode", "geocode", "idempotencykey",
    "insight", "issuekey", "keyboard", "keyword", "kmskeyid", "langcode", "languagecode", "maxtokens", "objectkey",
    "partitionkey", "passenger", "postalcode", "postcode", "productcode", "projectkey", "regioncode", "routingkey",
    "signal", "signup", "sortkey", "statuscode", "unicode", "websocketkey", "zipcode",
    // MCP forbids the use of its sessions for authentication, and cannot work without them.
    "mcpsessionid",
    // Without its cursor, a call for the next page would get the first one again.
    "continuationtoken", "exclusivestartkey", "nexttoken", "pagetoken", "paginationtoken", "skiptoken", "synctoken",
];

/// Whether a header or query parameter of this name looks like a credential. In doubt, it does.
pub fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = || name.split(|letter: char| !letter.is_ascii_alphabetic());
    let joined: String = words().collect();
    let holds = |secret: &&str| joined.match_indices(secret).any(|(at, _)| !is_in_harmless_word(&joined, at, secret));
    SECRET_WORDS.iter().any(holds) || words().any(|word| SHORT_SECRET_WORDS.contains(&word))
}

/// Whether `secret`, found in `name` at byte `at`, is only part of a harmless word.
fn is_in_harmless_word(name: &str, at: usize, secret: &str) -> bool {
    HARMLESS_WORDS.iter().any(|word| {
        let start = word.find(secret).and_then(|offset| at.checked_sub(offset));
        start.is_some_and(|start| name[start..].starts_with(word))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_vendors_key_and_token_is_a_credential() {
        let names = "Authorization Proxy-Authorization Cookie X-Api-Key api-key apikey apiKey x-goog-api-key key code \
            X-Amz-Security-Token X-Amz-Signature X-Amz-Credential AWSAccessKeyId Ocp-Apim-Subscription-Key sig appid \
            PRIVATE-TOKEN X-Auth-Email X-Vault-Token DD-APPLICATION-KEY CF-Access-Client-Secret X-Honeycomb-Team \
            access_token client_assertion password passwd JSESSIONID PHPSESSID X-CSRFToken X-Amzn-Oidc-Data DPoP sid \
            X-GitHub-OTP X-Shopify-Hmac-Sha256 x-vercel-protection-bypass auth[user] author_token keyword-key \
            X-License X-Auth-Origin ak";
        assert_eq!(names.split(' ').filter(|name| !is_credential(name)).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn ordinary_names_are_not() {
        let names = "Idempotency-Key X-Idempotency-Key idempotency_key Sec-WebSocket-Key Accept-Encoding Content-Type \
            User-Agent traceparent X-Request-Id anthropic-version grpc-timeout Keep-Alive page q path shipping author \
            keywords max_tokens country_code zipCode assignee design passengers inside größe \
            pageToken next_page_token next_token continuation-token $skiptoken syncToken projectKey bypass_cache \
            signup_after Mcp-Session-Id X-Routing-Key x-amz-server-side-encryption-aws-kms-key-id";
        assert_eq!(names.split(' ').filter(|name| is_credential(name)).collect::<Vec<_>>(), [""; 0]);
    }
}
