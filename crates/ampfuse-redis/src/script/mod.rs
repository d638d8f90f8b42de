//! The one script, which makes a whole sync atomic. Its files are joined in order, so each may use those before it.

/// Sets `now`. It stands apart so that a simulation can run the rest on its own time.
pub(crate) const CLOCK: &str = include_str!("clock.lua");

pub(crate) const BODY: &str = concat!(
    include_str!("store.lua"),
    include_str!("reports.lua"),
    include_str!("transitions.lua"),
    include_str!("lease.lua"),
    include_str!("plain.lua"),
    include_str!("sync.lua"),
);

/// The start of every key of every fleet, with the stored format's version.
pub(crate) const NAMESPACE: &str = "ampfuse:v1:";

/// The key that the script is given. It derives the others, which lie in the same Cluster slot.
pub(crate) fn key(fleet: &str) -> String {
    format!("{NAMESPACE}{{{fleet}}}:fleet")
}

/// Where the script announces that there is something to sync for.
pub(crate) fn channel(fleet: &str) -> String {
    format!("{NAMESPACE}{{{fleet}}}:news")
}
