//! A copy of a body that is streaming past, for as long as it is small.

use bytes::Bytes;

/// The limit on a body that is replayed or inspected.
pub const MAX_KEPT: usize = 1 << 20;

#[derive(Debug)]
pub enum Kept {
    /// Most bodies come in one piece, which needs no copy.
    Piece(Bytes),
    /// Holding each piece would hold the whole buffer that it was read into.
    Joined(Vec<u8>),
    Lost,
}

impl Default for Kept {
    fn default() -> Self {
        Self::Piece(Bytes::new())
    }
}

impl Kept {
    pub fn push(&mut self, piece: &Bytes) {
        match self {
            _ if self.get().is_none_or(|kept| kept.len() + piece.len() > MAX_KEPT) => *self = Self::Lost,
            Self::Piece(first) if first.is_empty() => *first = piece.clone(),
            Self::Piece(first) => *self = Self::Joined([&first[..], piece].concat()),
            Self::Joined(all) => all.extend_from_slice(piece),
            Self::Lost => {}
        }
    }

    /// Everything so far, unless it has outgrown the limit.
    pub fn get(&self) -> Option<&[u8]> {
        match self {
            Self::Piece(piece) => Some(piece),
            Self::Joined(all) => Some(all),
            Self::Lost => None,
        }
    }
}
