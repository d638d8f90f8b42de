//! Reduces a path to its route, so that `/orders/17` and `/orders/9041` share a breaker.

/// `path` with `*` for each segment that looks like a number, a UUID or another identifier.
pub fn path_pattern(path: &str) -> String {
    let mut pattern = String::with_capacity(path.len());
    for segment in path.split('/').filter(|segment| !segment.is_empty()) {
        pattern.push('/');
        pattern.push_str(if is_identifier(segment) { "*" } else { segment });
    }
    if pattern.is_empty() { "/".into() } else { pattern }
}

fn is_identifier(segment: &str) -> bool {
    if segment.bytes().all(|byte| byte.is_ascii_lowercase()) && segment.len() < 16 {
        return false;
    }
    // An escape or an `@` is the mark of a value, such as a search term or an email address.
    segment.contains(['%', '@'])
        || !is_version(segment) && segment.split(|letter: char| !letter.is_ascii_alphanumeric()).any(is_generated)
}

/// Such as `v2`, `v1.1` or `v1beta1`.
fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..]) && segment.len() <= 9
}

/// Whether a run of letters and digits is unlike anything that a person would name a route.
fn is_generated(word: &str) -> bool {
    let count = |is_counted: fn(&u8) -> bool| word.bytes().filter(is_counted).count();
    let (digits, capitals, length) = (count(u8::is_ascii_digit), count(u8::is_ascii_uppercase), word.len());
    let is_hex = count(u8::is_ascii_hexdigit) == length;
    let changes =
        word.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count();
    let has_random_case = capitals * 3 >= length && capitals < length;
    (length > 0 && digits == length)
        || digits >= 4
        || (is_hex && length >= if digits > 0 { 6 } else { 16 })
        || (changes >= 3 && !is_version(word))
        || (has_random_case && length >= if digits > 0 { 8 } else { 14 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_become_stars() {
        let identifiers = "17 -3 17.json 2024-01-31 user_5 0b9e1c6e-6f0a-4d5e-9a57-1c2d3e4f5a6b 507f1f77bcf86cd799439011 \
            a1b2c3d 01ARZ3NDEKTSV4RRFFQ69G5FAV cus_NffrFeUfNV2Hib V1StGXR8_Z5jdHi6B-myT dQw4w9WgXcQ ann@example.com \
            red%20shoes ORD12345 10.0.0.1 deadbeefdeadbeef";
        for identifier in identifiers.split_whitespace() {
            assert_eq!(path_pattern(&format!("/orders/{identifier}/invoice")), "/orders/*/invoice", "{identifier}");
        }
    }

    #[test]
    fn names_stay() {
        let names = "v1 v1.1 v1beta1 v2alpha1 oauth2 s3 ec2 i18n sha256 base64encode getUserPreferences GetURLByID \
            google.pubsub.v1.Publisher google.ai.v1beta2.Models index.html .well-known line-items feed internationalization";
        for name in names.split_whitespace() {
            assert_eq!(path_pattern(&format!("/{name}")), format!("/{name}"));
        }
    }

    #[test]
    fn empty_segments_make_no_difference() {
        assert_eq!(["", "/", "//a//b/"].map(path_pattern), ["/", "/", "/a/b"]);
    }
}
