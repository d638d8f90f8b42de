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
        let find =
            |key: &str| entries.iter().find(|(written, _)| written.eq_ignore_ascii_case(key)).map(|(_, node)| node);
        let has = |keys: &[&str]| keys.iter().any(|key| find(key).is_some());
        let signs = [
            (has(&["upstreams", "defaults"]), Some(Self::Native)),
            (has(&["traffic_shaping"]), Some(Self::Cosmo)),
            (find("hosts").is_some_and(is_list_of_maps), Some(Self::Sidebreaker)),
            (native::own_keys().any(|key| find(key).is_some()), Some(Self::Native)),
            (has(&["subgraphs", "engineConfig"]), None),
            (has(&sidebreaker::KEYS), Some(Self::Sidebreaker)),
            (has(&cosmo::KEYS), Some(Self::Cosmo)),
        ];
        signs.into_iter().find(|(shows, _)| *shows).map_or(Some(Self::Native), |(_, kind)| kind)
    }
}

fn is_list_of_maps(node: &Node) -> bool {
    matches!(&node.value, Value::List(items) if items.iter().any(|item| matches!(item.value, Value::Map(_))))
}
