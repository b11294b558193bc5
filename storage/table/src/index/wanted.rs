//! What a look-up asks of segments, and which files it need not ask.
//!
//! Changes to single rows leave a slice with thousands of tiny files, too many to visit for each key. So a list of
//! files is cut into runs whose lengths are powers of two, and each run has a *bundle* in the cache: one segment, from
//! keys to files. Lists grow at the end, so most runs stay as they are.
//!
//! ```text
//! 22 files    [ 16                             ] [ 4     ] 1 1
//! ```

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::key::push_value;
use super::segment::{Entries, Segment};
use super::values::{ValueIndex, row_count};
use crate::cache::{Cached, Item};
use crate::file::{DataFile, Footer};
use crate::slice::LiveFile;
use crate::{Result, Storage};

const MIN_BUNDLE_FILES: usize = 4;
/// A larger file repays a visit of its own.
const MAX_BUNDLED_ROWS: u32 = if cfg!(test) { 8 } else { 256 };

/// `S` is a segment, or a reference to one.
pub(super) enum Wanted<S> {
    /// Keys, or their first so many values.
    Keys(S),
    /// The first value's least and greatest, each empty if there is no limit.
    Between(Vec<u8>, Vec<u8>),
}

impl<S: Borrow<Segment>> Wanted<S> {
    /// Visits the runs of the segment's entries that are wanted.
    pub fn find_in(&self, segment: &Segment, mut visit: impl FnMut(Range<usize>)) {
        match self {
            Self::Keys(keys) => segment.matches(keys.borrow(), |entries, _| visit(entries)),
            Self::Between(low, high) => visit(segment.between(low, high)),
        }
    }

    /// Visits, in order, the places of the files that may hold a wanted key, in a live row unless `with_masked`.
    pub fn visit_holders(
        &self,
        storage: &Storage,
        index: &ValueIndex,
        files: &[LiveFile],
        with_masked: bool,
        mut visit: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let (mut start, mut holders) = (0, Vec::new());
        while files.len() - start >= MIN_BUNDLE_FILES {
            let run = &files[start..][..1 << (files.len() - start).ilog2()];
            let bundle = Bundle::of(storage, index, run)?;
            holders.clone_from(&bundle.left_out);
            self.find_in(&bundle.holders, |entries| holders.extend(&bundle.holders.positions()[entries]));
            // A row that is updated again and again leaves a trail of files with no live row.
            let masked = |place: usize| run[place].mask.as_ref().map_or(0, |mask| mask.dead.len());
            holders.retain(|place| with_masked || masked(*place as usize) < bundle.rows[*place as usize].into());
            holders.sort_unstable();
            holders.dedup();
            holders.iter().try_for_each(|place| visit(start + *place as usize))?;
            start += run.len();
        }
        (start..files.len()).try_for_each(visit)
    }
}

/// False if the statistics of the index's first column show that the file has none of the keys.
pub(super) fn may_hold(footer: &Footer, index: &ValueIndex, keys: &Segment) -> bool {
    let column = &index.columns[0];
    footer.statistics(column).is_none_or(|statistics| {
        let Some((min, max)) = &statistics.file.range else { return !statistics.file.has_only_nulls };
        let mut both = Vec::with_capacity(128);
        push_value(&mut both, min, &column.data_type);
        let middle = both.len();
        push_value(&mut both, max, &column.data_type);
        !keys.between(&both[..middle], &both[middle..]).is_empty()
    })
}

struct Bundle {
    members: Vec<Weak<DataFile>>,
    /// Of each member.
    rows: Vec<u32>,
    /// Its positions are places in the run.
    holders: Segment,
    /// The places of the files that were too large.
    left_out: Vec<u32>,
}

impl Cached for Bundle {
    fn size(&self) -> usize {
        self.holders.size() + self.members.len() * size_of::<(Weak<DataFile>, u32)>()
    }
}

impl Bundle {
    fn of(storage: &Storage, index: &ValueIndex, run: &[LiveFile]) -> Result<Arc<Self>> {
        let (last, item) = (&run[run.len() - 1].file.path, || Item::Bundle(index.columns.clone(), run.len()));
        // Another snapshot may have other files before the same last one.
        let is_of_run = |bundle: &Arc<Self>| {
            bundle.members.iter().zip(run).all(|(member, live)| member.as_ptr() == Arc::as_ptr(&live.file))
        };
        if let Some(bundle) = storage.cache.get(last, item()).filter(is_of_run) {
            return Ok(bundle);
        }
        let (mut entries, mut rows, mut left_out) = (Entries::default(), Vec::new(), Vec::new());
        for (live, place) in run.iter().zip(0..) {
            let footer = live.file.footer(storage)?;
            rows.push(row_count(&footer));
            match row_count(&footer) {
                ..=MAX_BUNDLED_ROWS => index.push_keys(&mut entries, storage, &footer, 0, |_| place)?,
                _ => left_out.push(place),
            }
        }
        let members = run.iter().map(|live| Arc::downgrade(&live.file)).collect();
        let bundle = Arc::new(Self { members, rows, holders: entries.sort().shrunk(), left_out });
        storage.cache.put(last, item(), bundle.clone());
        Ok(bundle)
    }
}
