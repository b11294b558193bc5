//! The part of a filter that an index can answer.

use std::borrow::Cow;
use std::sync::Arc;

use super::IndexSpec;
use super::key::{MORE, can_index, push_value};
use super::segment::{Entries, Segment};
use super::values::{ValueIndex, row_count};
use super::wanted::Wanted;
use crate::file::{DataFile, Footer};
use crate::read::{Filter, Value};
use crate::slice::LiveFile;
use crate::{HudiColumn, Result, Snapshot, Storage};

/// Lists of values for several columns multiply. Beyond this many keys, the later columns are left to the filter.
const MAX_COMBINATIONS: usize = 1 << 18;
/// Beyond one row in this many, a scan finds a file's rows sooner than their positions can be sorted.
const SELECTIVE_KEYS: usize = 32;
/// A scan is quicker still at a range.
const SELECTIVE_RANGE: usize = 512;
const FEW_ROWS: usize = 1024;

/// Finds every row that passes the filter, and perhaps others.
pub(crate) struct Lookup<'a> {
    id: &'a str,
    index: ValueIndex,
    wanted: Wanted<Segment>,
    /// Whether the wanted keys have a value for each of the index's columns.
    has_whole_keys: bool,
}

impl<'a> Lookup<'a> {
    /// `None` if no index helps.
    pub fn choose(indexes: &'a [IndexSpec], columns: &[HudiColumn], filter: &Filter) -> Option<Self> {
        if filter.is_empty() {
            return None;
        }
        let place =
            |name: &String| columns.iter().position(|column| column.name == *name && can_index(&column.data_type));
        let usable = indexes.iter().filter_map(|spec| {
            let places: Vec<usize> = spec.columns.iter().map(place).collect::<Option<_>>()?;
            let (mut lists, mut keys) = (Vec::new(), 1usize);
            for values in places.iter().map_while(|place| filter.choices(*place)) {
                if !lists.is_empty() && values.len() > 1 && keys.saturating_mul(values.len()) > MAX_COMBINATIONS {
                    break;
                }
                keys *= values.len();
                lists.push(values);
            }
            // A range is too weak a reason to build segments that nobody asked for.
            let has_range = spec.id != IndexSpec::UNDECLARED && filter.limits(*places.first()?) != (None, None);
            (has_range || !lists.is_empty()).then_some((spec, places, lists))
        });
        let (spec, places, lists) = usable.min_by_key(|(spec, places, lists)| {
            let is_whole = lists.len() == places.len();
            std::cmp::Reverse((is_whole && spec.is_unique, lists.len(), is_whole))
        })?;
        let index = ValueIndex::on(places.iter().map(|place| &columns[*place]));
        let wanted = if lists.is_empty() {
            let encode = |limit: Option<&Value>| {
                let mut key = Vec::new();
                limit.into_iter().for_each(|value| push_value(&mut key, value, &index.columns[0].data_type));
                key
            };
            let (low, high) = filter.limits(places[0]);
            Wanted::Between(encode(low), encode(high))
        } else {
            let mut entries = Entries::default();
            push_combinations(&mut entries, &mut Vec::with_capacity(64), &lists, &index.columns);
            Wanted::Keys(entries.sort())
        };
        Some(Self { id: &spec.id, index, wanted, has_whole_keys: lists.len() == places.len() })
    }

    /// Visits, in order, the places of the files that may hold a match.
    pub fn visit_holders(
        &self,
        storage: &Storage,
        files: &[LiveFile],
        visit: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        self.wanted.visit_holders(storage, &self.index, files, false, visit)
    }

    /// Ascending, masked rows included. `None` if the file is better scanned.
    pub fn positions(
        &self,
        snapshot: &Arc<Snapshot>,
        file: &Arc<DataFile>,
        footer: &Footer,
    ) -> Result<Option<Vec<u32>>> {
        let Some(segment) = self.index.ready(snapshot, self.id, file, footer)? else { return Ok(None) };
        if let Wanted::Keys(keys) = &self.wanted
            && self.has_whole_keys
            && !keys.iter().any(|(key, _)| segment.may_hold(key))
        {
            return Ok(Some(Vec::new()));
        }
        let rows = row_count(footer) as usize;
        let limit = FEW_ROWS.max(match &self.wanted {
            // Each key may have its row and an older version of it, however many keys there are.
            Wanted::Keys(keys) => (rows / SELECTIVE_KEYS).max(2 * keys.len()),
            Wanted::Between(..) => rows / SELECTIVE_RANGE,
        });
        let (mut positions, mut count) = (Vec::new(), 0);
        self.wanted.find_in(&segment, |entries| {
            count += entries.len();
            if count <= limit {
                positions.extend_from_slice(&segment.positions()[entries]);
            }
        });
        positions.sort_unstable();
        Ok((count <= limit).then_some(positions))
    }
}

/// Adds `start` followed by each choice of one value from every list.
fn push_combinations(entries: &mut Entries, start: &mut Vec<u8>, lists: &[Cow<[Value]>], columns: &[HudiColumn]) {
    let Some((values, later)) = lists.split_first() else { return entries.push(start, 0) };
    let length = start.len();
    for value in values.iter() {
        push_value(start, value, &columns[0].data_type);
        start.extend((!later.is_empty()).then_some(MORE));
        push_combinations(entries, start, later, &columns[1..]);
        start.truncate(length);
    }
}
