//! Durations as Go writes them: `250ms`, `1.5s`, `1m30s`. The sidecar's files and flags use this too.

use std::time::Duration;

const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
/// Go's limit, about 292 years. It can be added to any `Instant`.
const MAX_NANOS: u64 = i64::MAX as u64;

/// Reads a duration that is not negative. Only zero may go without a unit.
///
/// # Errors
///
/// Says what is expected.
pub fn parse(text: &str) -> Result<Duration, String> {
    let Some(nanos) = nanos(text.strip_prefix('+').unwrap_or(text)) else {
        // Longer text is something else in the wrong place, and may be a secret.
        let found = if text.len() <= 16 { format!(", not {text:?}") } else { String::new() };
        return Err(format!("expected a duration such as 250ms, 1.5s or 1m30s{found}"));
    };
    let nanos = u64::try_from(nanos).ok().filter(|&nanos| nanos <= MAX_NANOS);
    nanos.map(Duration::from_nanos).ok_or_else(|| "must be shorter than 292 years".to_owned())
}

fn nanos(mut text: &str) -> Option<u128> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_u128;
    if text == "0" {
        return Some(0);
    }
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let unit = u128::from(match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            _ => return None,
        });
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return None;
        }
        let digit = |byte: u8| u128::from(byte - b'0');
        let whole = whole.bytes().fold(0_u128, |sum, byte| sum.saturating_mul(10).saturating_add(digit(byte)));
        let fraction = fraction.bytes().rev().fold(0, |sum, byte| (sum + digit(byte) * unit) / 10);
        total = total.saturating_add(whole.saturating_mul(unit)).saturating_add(fraction);
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

/// Writes what [`parse`] reads back exactly, up to its limit.
pub fn format(duration: Duration) -> String {
    let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX).min(MAX_NANOS);
    let part = |amount: u64, unit: u64, name: &str| match amount {
        0 => String::new(),
        _ => format!("{}{name}", amount as f64 / unit as f64),
    };
    match nanos {
        0 => "0s".to_owned(),
        1..1_000 => part(nanos, 1, "ns"),
        1_000..1_000_000 => part(nanos, 1_000, "us"),
        1_000_000..SECOND => part(nanos, 1_000_000, "ms"),
        _ => part(nanos / HOUR, 1, "h") + &part(nanos % HOUR / MINUTE, 1, "m") + &part(nanos % MINUTE, SECOND, "s"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn everything_that_go_reads_is_read() {
        let cases = [("0", 0), ("250ms", 250), ("1.5s", 1500), (".5s", 500), ("1.s", 1000), ("+1m30s", 90_000)];
        for (text, millis) in cases.into_iter().chain([("1s0.5m", 31_000), ("2000\u{b5}s", 2)]) {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_missing_unit_is_never_guessed() {
        for text in ["", "10", "1m30", "s", ".s", "1.2.3s", "-1s", "1 s", "1d", "1,5s", "1M", "9999999h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn parts_that_are_zero_are_left_out() {
        let texts = [0, 250, 1500, 60_000, 90_000, 3_601_000].map(|millis| format(Duration::from_millis(millis)));
        assert_eq!(texts, ["0s", "250ms", "1.5s", "1m", "1m30s", "1h1s"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_reads_back_exactly(nanos in 0..=MAX_NANOS, shift in 0..63) {
            let duration = Duration::from_nanos(nanos >> shift);
            prop_assert_eq!(parse(&format(duration)), Ok(duration));
        }

        #[test]
        fn any_text_is_read_or_refused(text in "([0-9.]{0,45}(ns|\u{b5}s|ms|s|m|h|.)?){0,4}") {
            if let Ok(duration) = parse(&text) {
                prop_assert_eq!(parse(&format(duration)), Ok(duration));
            }
        }
    }
}
