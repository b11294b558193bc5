//! A value segment: sorted keys, each with a position.
//!
//! Stored, its numbers are little-endian:
//!
//! ```text
//! 4 bytes          "LWVS"
//! u32              format version, 1
//! u64, bytes       a label that names the data file, its number of rows, and the columns with their types
//! u64              the number of entries
//! u64              the length of every key, or 0 if they differ
//! u64 each entry   where its key ends, if they differ
//! u32 each entry   its position in the data file
//! bytes            the keys (see `key.rs`), ascending
//! u32              CRC-32 of all the above
//! ```

use std::ops::Range;

use crate::cache::Cached;

const MAGIC: &[u8] = b"LWVS";
const FORMAT: u32 = 1;
const MIN_SIEVED_KEYS: usize = if cfg!(test) { 2 } else { 256 };
/// With three bits for each key, about one absent key in fifty passes.
const KEYS_PER_SIEVE_WORD: usize = 6;

/// Keys with positions, in any order.
#[derive(Default)]
pub(super) struct Entries(Segment);

impl Entries {
    pub fn push(&mut self, key: &[u8], position: u32) {
        self.push_with(position, |keys| keys.extend_from_slice(key));
    }

    /// `append` adds the key's bytes.
    pub fn push_with(&mut self, position: u32, append: impl FnOnce(&mut Vec<u8>)) {
        let Segment { keys, ends, positions, .. } = &mut self.0;
        append(keys);
        ends.push(keys.len() as u64);
        positions.push(position);
    }

    /// Equal keys stay in the order in which they came.
    pub fn sort(self) -> Segment {
        let all = &self.0;
        if (1..all.len()).all(|entry| all.key(entry - 1) <= all.key(entry)) {
            return self.already_sorted();
        }
        // The eight bytes after those that all keys share decide most comparisons, without a visit to the key.
        let shared = all.iter().fold(all.key(0), |shared, (key, _)| match key.starts_with(shared) {
            true => shared,
            false => &shared[..shared.iter().zip(key).take_while(|(a, b)| a == b).count()],
        });
        let head = |entry: usize| {
            let (rest, mut head) = (&all.key(entry)[shared.len()..], [0; 8]);
            head[..rest.len().min(8)].copy_from_slice(&rest[..rest.len().min(8)]);
            u64::from_be_bytes(head)
        };
        let mut order: Vec<(u64, usize)> = (0..all.len()).map(|entry| (head(entry), entry)).collect();
        order.sort_unstable();
        for ties in order.chunk_by_mut(|a, b| a.0 == b.0) {
            ties.sort_by_key(|(_, entry)| all.key(*entry));
        }
        let mut sorted = Self::default();
        order.into_iter().for_each(|(_, entry)| sorted.push(all.key(entry), all.positions[entry]));
        sorted.already_sorted()
    }

    fn already_sorted(self) -> Segment {
        let Self(mut segment) = self;
        let width = segment.ends.first().copied().unwrap_or_default();
        if segment.ends.iter().zip(1..).all(|(end, count)| *end == width * count) && width > 0 {
            (segment.width, segment.ends) = (width as usize, Vec::new());
        }
        segment
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Segment {
    keys: Vec<u8>,
    /// Of every key. If 0, `ends` tells them apart.
    width: usize,
    ends: Vec<u64>,
    positions: Vec<u32>,
    /// A Bloom filter of the keys, in memory only. Empty if the segment is small.
    sieve: Vec<u64>,
}

impl Cached for Segment {
    fn size(&self) -> usize {
        self.keys.capacity() + (self.ends.capacity() + self.sieve.len()) * 8 + self.positions.capacity() * 4
    }
}

impl Segment {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn key(&self, entry: usize) -> &[u8] {
        match self.width {
            0 => &self.keys[entry.checked_sub(1).map_or(0, |last| self.ends[last]) as usize..self.ends[entry] as usize],
            width => &self.keys[entry * width..][..width],
        }
    }

    pub fn positions(&self) -> &[u32] {
        &self.positions
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], u32)> {
        self.positions.iter().enumerate().map(|(entry, position)| (self.key(entry), *position))
    }

    /// For one that is to be kept.
    pub fn shrunk(mut self) -> Self {
        self.keys.shrink_to_fit();
        self.ends.shrink_to_fit();
        self.positions.shrink_to_fit();
        if self.len() >= MIN_SIEVED_KEYS {
            let mut sieve = vec![0; self.len().div_ceil(KEYS_PER_SIEVE_WORD)];
            for (_, values) in self.iter().filter_map(|(key, _)| key.split_last()) {
                let (word, bits) = sieve_bits(values, sieve.len());
                sieve[word] |= bits;
            }
            self.sieve = sieve;
        }
        self
    }

    /// False only if no entry is these values and an end mark. It costs one cache miss, where a search costs a dozen.
    pub fn may_hold(&self, key: &[u8]) -> bool {
        let (word, bits) = sieve_bits(key, self.sieve.len());
        self.sieve.get(word).is_none_or(|word| word & bits == bits)
    }

    /// The first entry from `from` on that is not before, which is expected about `stride` entries ahead.
    fn seek(&self, from: usize, stride: usize, is_before: impl Fn(&[u8]) -> bool) -> usize {
        let (mut low, mut step) = (from, stride.max(1));
        while low + step <= self.len() && is_before(self.key(low + step - 1)) {
            (low, step) = (low + step, step * 2);
        }
        let mut high = self.len().min(low + step - 1);
        while low < high {
            let middle = low.midpoint(high);
            if is_before(self.key(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The entries from those that start with `low` to those that start with `high`. Empty bytes set no limit.
    pub fn between(&self, low: &[u8], high: &[u8]) -> Range<usize> {
        let start = self.seek(0, self.len(), |key| key < low);
        start..self.seek(start, self.len(), |key| key < high || key.starts_with(high))
    }

    /// Visits each run of entries that start with one of the wanted keys, with the run of those keys. The wanted keys
    /// must all have as many values. The cost follows the smaller side.
    pub fn matches(&self, wanted: &Self, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        let (mut ours, mut theirs) = (0, 0);
        while theirs < wanted.len() {
            let (start, left) = (wanted.key(theirs), wanted.len() - theirs);
            ours = self.seek(ours, (self.len() - ours) / left, |key| key < start);
            if ours == self.len() {
                return;
            }
            let found = self.key(ours);
            if found.starts_with(start) {
                let ends = (
                    self.seek(ours + 1, 1, |key| key.starts_with(start)),
                    wanted.seek(theirs + 1, 1, |key| key == start),
                );
                visit(ours..ends.0, theirs..ends.1);
                (ours, theirs) = ends;
            } else {
                theirs =
                    wanted.seek(theirs + 1, left / (self.len() - ours), |key| key < found && !found.starts_with(key));
            }
        }
    }

    /// These entries at their new positions, less those that have none, merged with the entries of later rows.
    pub fn carried_over(&self, moved_to: &[Option<u32>], added: &Self) -> Self {
        let (mut merged, mut added) = (Entries::default(), added.iter().peekable());
        for (key, position) in self.iter().filter_map(|(key, position)| Some((key, moved_to[position as usize]?))) {
            while let Some((key, position)) = added.next_if(|(new, _)| *new < key) {
                merged.push(key, position);
            }
            merged.push(key, position);
        }
        added.for_each(|(key, position)| merged.push(key, position));
        merged.already_sorted()
    }

    pub fn encode(&self, label: &str) -> Vec<u8> {
        let mut bytes = header(label);
        bytes.reserve(self.size() + 20);
        bytes.extend([self.len(), self.width].into_iter().flat_map(|number| (number as u64).to_le_bytes()));
        self.ends.iter().for_each(|end| bytes.extend_from_slice(&end.to_le_bytes()));
        self.positions.iter().for_each(|position| bytes.extend_from_slice(&position.to_le_bytes()));
        bytes.extend_from_slice(&self.keys);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// `None` unless the bytes are a whole segment in our format, with this label, for a file of so many rows.
    pub fn decode(bytes: &[u8], label: &str, rows: u32) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        let rest = body.strip_prefix(&*header(label)).filter(|_| crc32fast::hash(body).to_le_bytes() == *checksum)?;
        let (count, rest) = rest.split_first_chunk()?;
        let (width, rest) = rest.split_first_chunk()?;
        let (count, width) = (u64::from_le_bytes(*count) as usize, u64::from_le_bytes(*width) as usize);
        let (ends, rest) = rest.split_at_checked(if width == 0 { count.checked_mul(8)? } else { 0 })?;
        let (positions, keys) = rest.split_at_checked(count.checked_mul(4)?)?;
        let ends: Vec<u64> = ends.as_chunks().0.iter().map(|end| u64::from_le_bytes(*end)).collect();
        let positions: Vec<u32> = positions.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)).collect();
        let length = ends.last().map_or(count.checked_mul(width)?, |end| *end as usize);
        let is_sound = length == keys.len() && ends.is_sorted() && positions.iter().all(|position| *position < rows);
        is_sound.then(|| Self { keys: keys.to_vec(), width, ends, positions, sieve: Vec::new() })
    }
}

/// A key's word among so many, and its bits there.
fn sieve_bits(key: &[u8], words: usize) -> (usize, u64) {
    let hash = u64::from(crc32fast::hash(key)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let bits = [14, 20, 26].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
    ((((hash >> 32) * words as u64) >> 32) as usize, bits)
}

fn header(label: &str) -> Vec<u8> {
    [MAGIC, &FORMAT.to_le_bytes(), &(label.len() as u64).to_le_bytes(), label.as_bytes()].concat()
}
