//! The headers that the crate reads.

use std::time::{Duration, SystemTime};

use ampfuse_http::{GrpcClassifier, Repeatable, retry_after};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn header(name: &'static str, value: impl AsRef<[u8]>) -> HeaderMap {
    let value = HeaderValue::from_bytes(value.as_ref());
    value.into_iter().map(|value| (HeaderName::from_static(name), value)).collect()
}

#[test]
fn retry_after_is_seconds_or_a_date() {
    let wait = |text: &str| retry_after(&header("retry-after", text));
    assert_eq!(wait("7"), Some(Duration::from_secs(7)));
    assert_eq!(wait("99999999999999999999999"), Some(Duration::from_secs(u64::MAX)));
    assert_eq!(wait("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    assert!((3000..=3600).contains(&wait(&in_an_hour).unwrap().as_secs()));
    assert_eq!(["", "-1", "soon"].map(wait), [None; 3]);
}

#[test]
fn grpc_timeout_is_a_count_and_a_unit() {
    let nanos = |text| GrpcClassifier::timeout(&header("grpc-timeout", text)).map(|timeout| timeout.as_nanos());
    let expected = [7_200_000_000_000, 120_000_000_000, 2_000_000_000, 2_000_000, 2_000, 2].map(Some);
    assert_eq!(["2H", "2M", "2S", "2m", "2u", "2n"].map(nanos), expected);
    assert_eq!(["", "S", "2", "2s", "-2S"].map(nanos), [None; 5]);
}

#[test]
fn listed_methods_replace_the_idempotent_ones_and_a_key_allows_any() {
    let (none, posts) = (HeaderMap::new(), Repeatable::methods([Method::POST]));
    assert!(
        Repeatable::default().allows(&Method::DELETE, &none) && !Repeatable::default().allows(&Method::PATCH, &none)
    );
    assert!(posts.allows(&Method::POST, &none) && !posts.allows(&Method::GET, &none));
    assert!(posts.allows(&Method::PATCH, &header("idempotency-key", "k")));
    assert!(!posts.allows(&Method::PATCH, &header("idempotency-key", "")));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn fuzzed_values_never_panic_and_only_digits_make_a_number(value in "[0-9]{0,24}[HMSmun]?|[ -~é]{0,32}") {
        let has_digit = value.contains(|letter: char| letter.is_ascii_digit());
        prop_assert!(has_digit || GrpcClassifier::timeout(&header("grpc-timeout", &value)).is_none());
        prop_assert!(has_digit || retry_after(&header("retry-after", &value)).is_none());
        prop_assert!(has_digit || GrpcClassifier::code(&header("grpc-status", &value)) == Some(2));
    }
}
