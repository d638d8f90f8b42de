//! A copy of a body that is streaming past, for as long as it is small and the budget has room.

use ampfuse_http::internal::Blocks;

use super::budget::{BUFFER_BUDGET, Reservation};

/// The limit on a body that is replayed or read for a key.
pub const MAX_REPLAYED: usize = 1 << 20;

/// The pieces are copied, because holding one would hold the whole buffer that it was read into.
#[derive(Debug)]
pub struct ReplayBuffer {
    blocks: Blocks,
    reservation: Reservation,
}

impl Default for ReplayBuffer {
    fn default() -> Self {
        Self { blocks: Blocks::default(), reservation: BUFFER_BUDGET.reserve() }
    }
}

impl ReplayBuffer {
    /// Says whether there was room. `length` is that of the whole body, if it is known.
    pub fn push(&mut self, piece: &[u8], length: Option<u64>) -> bool {
        // Room for all of a body is taken at once, so that many bodies do not each get too little to be of use.
        let needed = (self.blocks.len() + piece.len()).max(length.unwrap_or(0) as usize);
        let has_room = needed <= MAX_REPLAYED && self.reservation.resize(Blocks::capacity_for(needed));
        if has_room {
            self.blocks.push(piece);
        }
        has_room
    }

    pub fn blocks(&self) -> &Blocks {
        &self.blocks
    }
}
