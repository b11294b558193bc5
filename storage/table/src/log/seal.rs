//! The checksum that ends the schema of our own blocks.

const START: &str = ",\"lakewire.seal\":\"1 ";
const DIGITS: usize = 8;
const END: &str = "\"}";
const LENGTH: usize = START.len() + "last ".len() + DIGITS + END.len();

#[derive(Clone, Copy)]
pub(super) struct Seal {
    /// Where in the block the schema ends.
    pub end: usize,
    pub is_last: bool,
}

impl Seal {
    /// A schema with room for a seal.
    pub fn blank(schema: &str) -> String {
        format!("{}{START}more 00000000{END}", &schema[..schema.len() - 1])
    }

    /// The seal of a header's value that ends at `end` in its block, and the text before the seal.
    pub fn find(value: &[u8], end: usize) -> Option<(Self, &[u8])> {
        let (before, seal) = value.split_at(value.len().checked_sub(LENGTH)?);
        Some((Self { end, is_last: seal.strip_prefix(START.as_bytes())?.starts_with(b"last") }, before))
    }

    fn digits(self) -> usize {
        self.end - END.len() - DIGITS
    }

    fn checksum(self, block: &[u8], offset: u64) -> [u8; DIGITS] {
        let mut hasher = crc32fast::Hasher::new_with_initial(offset as u32);
        hasher.update(&block[..self.digits()]);
        hasher.update(&block[self.digits() + DIGITS..]);
        let sum = hasher.finalize();
        std::array::from_fn(|digit| b"0123456789abcdef"[(sum >> (28 - 4 * digit) & 15) as usize])
    }

    pub fn fill(self, block: &mut [u8], offset: u64) {
        if self.is_last {
            block[self.end - LENGTH + START.len()..][..4].copy_from_slice(b"last");
        }
        let checksum = self.checksum(block, offset);
        block[self.digits()..][..DIGITS].copy_from_slice(&checksum);
    }

    pub fn holds(self, block: &[u8], offset: u64) -> bool {
        block[self.digits()..][..DIGITS] == self.checksum(block, offset)
    }
}
