//! The dead rows of one data file.

use std::collections::HashMap;
use std::ops::Range;

use parking_lot::Mutex;
use roaring::RoaringBitmap;

use crate::read::Positions;

pub(crate) struct Mask {
    /// Positions in the file.
    pub dead: RoaringBitmap,
    /// The rows left in a row group, by its first position, since an unfiltered read asks for them every time.
    live: Mutex<HashMap<u32, Positions>>,
}

impl Mask {
    pub fn new(dead: RoaringBitmap) -> Self {
        Self { dead, live: Mutex::default() }
    }

    /// Takes the dead ones out of some rows of the row group at `group`.
    pub fn remove_from(&self, rows: Positions, group: Range<u32>) -> Positions {
        match rows {
            same if self.dead.range_cardinality(group.clone()) == 0 => same,
            Positions::Only(rows) => {
                Positions::Only(rows.iter().copied().filter(|row| !self.dead.contains(group.start + row)).collect())
            }
            Positions::All(count) => {
                let live = || {
                    let (mut rows, mut next) = (Vec::with_capacity(count), 0);
                    for dead in self.dead.range(group.clone()).chain([group.end]) {
                        rows.extend(next..dead - group.start);
                        next = dead - group.start + 1;
                    }
                    Positions::Only(rows.into())
                };
                self.live.lock().entry(group.start).or_insert_with(live).clone()
            }
        }
    }
}
