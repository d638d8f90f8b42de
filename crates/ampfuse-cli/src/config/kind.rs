//! Tells the kinds of file apart by their top-level keys.

use super::document::{Node, Value};
use super::{cosmo, native, sidebreaker};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Native,
    Sidebreaker,
    Cosmo,
}

impl Kind {
    /// `None` for a graph, which belongs after `--graph`.
    ///
    /// The key that is the point of a kind decides first, so that a stray key gets a message and changes nothing else.
    /// A file that shows no kind is native, where every unknown key is an error.
    pub(super) fn of(tree: &Node) -> Option<Self> {
        let Value::Map(entries) = &tree.value else { return Some(Self::Native) };
        let has =
            |keys: &[&str]| entries.iter().any(|(key, _)| keys.iter().any(|known| key.eq_ignore_ascii_case(known)));
        let is_host_list = |node: &Node| matches!(&node.value, Value::List(hosts) if hosts.iter().any(|host| matches!(host.value, Value::Map(_))));
        // The router has a `shutdown_delay` too.
        let only_ours: Vec<_> = native::KEYS.into_iter().filter(|key| *key != "shutdown_delay").collect();
        Some(match () {
            () if has(&["upstreams", "defaults"]) => Self::Native,
            () if has(&["traffic_shaping"]) => Self::Cosmo,
            () if entries.iter().any(|(key, node)| key.eq_ignore_ascii_case("hosts") && is_host_list(node)) => {
                Self::Sidebreaker
            }
            () if has(&only_ours) => Self::Native,
            () if has(&["subgraphs", "engineConfig"]) => return None,
            () if has(&sidebreaker::KEYS) => Self::Sidebreaker,
            () if has(&cosmo::KEYS) => Self::Cosmo,
            () => Self::Native,
        })
    }
}
