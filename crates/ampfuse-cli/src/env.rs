//! Environment variables that stand for flags.

/// Hides an empty variable from clap, which would take it for a value.
pub fn unless_empty(variable: &'static str) -> Option<&'static str> {
    std::env::var_os(variable).is_none_or(|value| !value.is_empty()).then_some(variable)
}
