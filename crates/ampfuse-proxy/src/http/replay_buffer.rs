//! A copy of a body that is streaming past, for as long as it is small and the budget has room.

use super::budget::{BUFFER_BUDGET, Reservation};

/// The limit on a body that is replayed or read for a key.
pub const MAX_REPLAYED: usize = 1 << 20;

/// The pieces are copied, because holding one would hold the whole buffer that it was read into.
#[derive(Debug)]
pub struct ReplayBuffer {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl Default for ReplayBuffer {
    fn default() -> Self {
        Self { bytes: Vec::new(), reservation: BUFFER_BUDGET.reserve() }
    }
}

impl ReplayBuffer {
    /// Says whether there was room. `length` is that of the whole body, if it is known.
    pub fn push(&mut self, piece: &[u8], length: Option<u64>) -> bool {
        let needed = self.bytes.len() + piece.len();
        if needed > self.bytes.capacity() {
            // Room for all of a body is taken at once, so that many bodies do not each get too little to be of use.
            let capacity = length.map_or(needed.next_power_of_two(), |length| needed.max(length as usize));
            if capacity > MAX_REPLAYED || !self.reservation.resize(capacity) {
                return false;
            }
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(piece);
        true
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
