//! A body that is kept in blocks of one size.
//!
//! A buffer that doubles leaves its smaller allocations behind, and hundreds of them together overshoot the budget.

use std::borrow::Cow;

/// It is also the size of the pieces that are passed on, each of which hyper copies into a buffer of its own.
const BLOCK: usize = 32 << 10;

#[derive(Debug, Default)]
pub struct Blocks {
    full: Vec<Vec<u8>>,
    last: Vec<u8>,
}

impl Blocks {
    /// The memory that a body of this length takes.
    pub fn capacity_for(length: usize) -> usize {
        if (1..BLOCK).contains(&length) { length.next_power_of_two() } else { length.next_multiple_of(BLOCK) }
    }

    pub fn len(&self) -> usize {
        self.full.len() * BLOCK + self.last.len()
    }

    pub fn is_empty(&self) -> bool {
        self.last.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.full.len() * BLOCK + self.last.capacity()
    }

    pub fn push(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            if self.last.len() == BLOCK {
                self.full.push(std::mem::replace(&mut self.last, Vec::with_capacity(BLOCK)));
            }
            let piece;
            (piece, data) = data.split_at(data.len().min(BLOCK - self.last.len()));
            self.last.reserve_exact(Self::capacity_for(self.last.len() + piece.len()) - self.last.len());
            self.last.extend_from_slice(piece);
        }
    }

    /// The bytes from `offset` to the end of its block.
    pub fn piece_at(&self, offset: usize) -> &[u8] {
        let index = (offset / BLOCK).min(self.full.len());
        self.full.get(index).unwrap_or(&self.last).get(offset - index * BLOCK..).unwrap_or_default()
    }

    /// All that was pushed, and then `end`. Most bodies are one piece, which needs no copy.
    pub fn join<'a>(&'a self, end: &'a [u8]) -> Cow<'a, [u8]> {
        match (&self.full[..], &self.last[..], end) {
            ([], [], only) | ([], only, []) => only.into(),
            (full, last, end) => full.iter().map(Vec::as_slice).chain([last, end]).collect::<Vec<_>>().concat().into(),
        }
    }

    pub fn into_pieces(self) -> impl Iterator<Item = Vec<u8>> {
        self.full.into_iter().chain([self.last]).filter(|piece| !piece.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_size_come_back_in_order_and_take_the_memory_that_was_foretold() {
        for length in [0, 7, BLOCK, 2 * BLOCK, 5 * BLOCK + 7] {
            let body: Vec<_> = (0..length).map(|index| (index % 251) as u8).collect();
            for size in [1, 1000, BLOCK - 1, BLOCK, 3 * BLOCK] {
                let mut blocks = Blocks::default();
                body.chunks(size).for_each(|piece| blocks.push(piece));
                assert_eq!((blocks.len(), blocks.capacity()), (length, Blocks::capacity_for(length)));
                assert!(blocks.join(b"end") == [&body[..], b"end"].concat(), "{length} in pieces of {size}");

                let mut read = body[..length / 3].to_vec();
                while let piece @ [_, ..] = blocks.piece_at(read.len()) {
                    read.extend_from_slice(piece);
                }
                assert!(read == body && blocks.into_pieces().flatten().eq(read), "{length} in pieces of {size}");
            }
        }
    }
}
