//! The keys of a policy's serde form, with their shapes and meanings. The sidecar builds its JSON Schema from them.

use Shape::{Count, Map, Number, Off, Time, Word};

/// One key of a map.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    /// As it is written in a file.
    pub name: &'static str,
    /// The forms that its value may take.
    pub shapes: &'static [Shape],
    /// One sentence, which editors show.
    pub meaning: &'static str,
}

/// One form of a value.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// `off` or `false`.
    Off,
    /// This word.
    Word(&'static str),
    /// A duration such as `1.5s`.
    Time,
    /// A whole number from 1.
    Count,
    /// A number from the first to the second.
    Number(f64, f64),
    /// A map with these keys, and the names of those that are required.
    Map(&'static [Key], &'static [&'static str]),
    /// A list of these.
    List(&'static Shape),
}

pub(crate) const fn key(name: &'static str, shapes: &'static [Shape], meaning: &'static str) -> Key {
    Key { name, shapes, meaning }
}

/// The top-level keys, in the order in which a policy is written.
pub const POLICY: &[Key] = &[
    key(
        "trip",
        &[Word("auto"), Map(super::trip::KEYS, &[]), Off],
        "The rules that open the breaker. Any one is enough.",
    ),
    key("open_for", &[Word("auto"), Time, Map(OPEN_FOR, &[])], "The wait before probing."),
    key("half_open", &[Word("auto"), Map(HALF_OPEN, &[])], "How the breaker probes."),
    key("ramp", &[Time, Off], "After closing, admitted calls grow from 10% to all over this time."),
    key("timeout", &[Time, Map(&range(&[Time]), &["min", "max"]), Off], "The limit on each attempt's time."),
    key("concurrency", &[Count, Map(&range(&[Count]), &["min", "max"]), Off], "The limit on calls in flight."),
    key("late_after", &[Time, Off], "A call that takes longer counts as a timeout, but is not cut."),
    key("hang_after", &[Word("auto"), Time, Off], "How long a cancelled call must have waited to count as a timeout."),
    key("mode", &[Word("enforce"), Word("observe")], "With observe, nothing is refused or cut."),
];

const OPEN_FOR: &[Key] = &[
    key("min", &[Time], "The first wait."),
    key("max", &[Time], "The longest wait."),
    key("factor", &[Number(1.0, f64::INFINITY)], "What each reopening multiplies the wait by."),
    key("jitter", &[Number(0.0, 1.0)], "The share by which a wait may be shorter or longer."),
];

const HALF_OPEN: &[Key] = &[
    key("probes", &[Count], "Probes in flight at once."),
    key("per_wait", &[Count], "Probes that each wait grants, in place of probes and failures."),
    key("successes", &[Count], "Successful probes that close the breaker."),
    key("failures", &[Count], "Failed probes that reopen it."),
    key("deadline", &[Time], "A probe still out after this long has failed."),
];

/// The keys of an adaptive limit.
const fn range(value: &'static [Shape]) -> [Key; 4] {
    [
        key("min", value, "Where it starts, and its lowest value."),
        key("max", value, "Its highest value."),
        key("step", value, "The most that it moves at a time."),
        key("every", &[Time], "The least time between two moves."),
    ]
}
