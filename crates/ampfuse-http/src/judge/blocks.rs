//! A body that is kept in blocks of one size.
//!
//! A buffer that doubles leaves its smaller allocations behind, and hundreds of them together overshoot the budget.

const BLOCK: usize = 32 << 10;

#[derive(Debug, Default)]
pub(super) struct Blocks {
    full: Vec<Vec<u8>>,
    last: Vec<u8>,
}

impl Blocks {
    pub fn len(&self) -> usize {
        self.full.len() * BLOCK + self.last.len()
    }

    pub fn capacity(&self) -> usize {
        self.full.len() * BLOCK + self.last.capacity()
    }

    pub fn push(&mut self, mut data: &[u8]) {
        while let Some((filling, rest)) = data.split_at_checked(BLOCK - self.last.len()) {
            self.last.reserve_exact(filling.len());
            self.last.extend_from_slice(filling);
            self.full.push(std::mem::replace(&mut self.last, Vec::with_capacity(BLOCK)));
            data = rest;
        }
        self.last.reserve_exact((self.last.len() + data.len()).next_power_of_two() - self.last.len());
        self.last.extend_from_slice(data);
    }

    /// All that was pushed, and then `end`.
    pub fn join(&self, end: &[u8]) -> Vec<u8> {
        self.full.iter().map(Vec::as_slice).chain([&self.last[..], end]).collect::<Vec<_>>().concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_size_come_back_in_order_and_waste_at_most_a_block() {
        let body: Vec<_> = (0..5 * BLOCK + 7).map(|index| (index % 251) as u8).collect();
        for size in [1, 1000, BLOCK - 1, BLOCK, 3 * BLOCK] {
            let mut blocks = Blocks::default();
            body.chunks(size).for_each(|piece| blocks.push(piece));
            assert_eq!((blocks.len(), blocks.capacity()), (body.len(), 6 * BLOCK));
            assert!(blocks.join(b"end") == [&body[..], b"end"].concat(), "pieces of {size}");
        }
    }
}
