//! Numbers, times and a log's own text, as people read them.

/// Such as `about once in 3 days`.
pub fn how_often(seconds_between: f64) -> String {
    const YEAR: f64 = 365.0 * 86_400.0;
    const UNITS: [(f64, &str); 4] = [(YEAR, "years"), (86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    if seconds_between > 1000.0 * YEAR {
        return "practically never".into();
    }
    let (length, unit) = UNITS.into_iter().find(|unit| seconds_between >= 2.0 * unit.0).unwrap_or((1.0, "seconds"));
    let amount = seconds_between / length;
    format!("about once in {amount:.*} {unit}", if amount < 1.0 { 3 } else { usize::from(amount < 10.0) })
}
