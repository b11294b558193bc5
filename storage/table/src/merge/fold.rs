//! Applies blocks one after another, keeping the winning version of each key that a log has named.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use arrow::array::{Array, AsArray, StringArray};
use roaring::RoaringBitmap;

use super::cells::{Row, Source};
use super::ordering::{Rank, Ranker};
use super::{keys, partial};
use crate::file::DataFile;
use crate::log::{Block, Kind, OpenBlock};
use crate::{Error, HudiColumn, HudiType, Result, Snapshot};

/// A row with true in this column is a delete.
const IS_DELETED: &str = "_hoodie_is_deleted";

pub(super) struct Fold {
    base: Option<Arc<DataFile>>,
    /// The base file first.
    pub files: Vec<Source>,
    /// Each row at most once.
    pub deaths: Vec<Row>,
    winners: HashMap<Box<str>, Version>,
    /// The rows of the base file that have entered a contest.
    met_in_base: RoaringBitmap,
    /// Of the names of the blocks so far.
    history: crc32fast::Hasher,
}

enum Version {
    Row(Row),
    /// With the rows, as they were written, that it is made of.
    Combined(Row, Vec<Row>),
    /// It still holds off rows of a lower rank.
    Deleted(Rank),
}

impl Version {
    fn row(&self) -> Option<Row> {
        if let Self::Row(row) | Self::Combined(row, _) = self { Some(*row) } else { None }
    }

    fn parts(&self) -> &[Row] {
        match self {
            Self::Row(row) => slice::from_ref(row),
            Self::Combined(_, parts) => parts,
            Self::Deleted(_) => &[],
        }
    }
}

/// The contests of one block.
struct Referee<'a> {
    files: &'a [Source],
    deaths: &'a mut Vec<Row>,
    ranker: Ranker<'a>,
    /// Whether a later row that wins takes values from the earlier, and whether an earlier one does from the later.
    later_inherits: bool,
    earlier_inherits: bool,
    /// The rows of the file that will follow the block's own.
    combined: Vec<Vec<Row>>,
}

impl Referee<'_> {
    fn rank(&mut self, version: &Version) -> Result<Rank> {
        match version {
            Version::Deleted(rank) => Ok(rank.clone()),
            live => self.ranker.of_row(self.files, live.parts()),
        }
    }

    fn winner(&mut self, earlier: Option<Version>, later: Version) -> Result<Version> {
        let Some(earlier) = earlier else { return Ok(later) };
        let rank = self.rank(&later)?;
        let (winner, loser, inherits) = match !rank.is_empty() && self.rank(&earlier)?.holds_off(&rank) {
            true => (earlier, later, self.earlier_inherits),
            false => (later, earlier, self.later_inherits),
        };
        self.deaths.extend(loser.row());
        let Some(row) = winner.row().filter(|_| inherits && loser.row().is_some()) else { return Ok(winner) };
        self.deaths.push(row);
        let parts = [winner.parts(), loser.parts()].concat();
        let row = Row { file: self.files.len() as u32, position: self.combined.len() as u32 };
        self.combined.push(parts.clone());
        Ok(Version::Combined(row, parts))
    }
}

impl Fold {
    pub fn new(base: Option<Arc<DataFile>>) -> Self {
        Self {
            files: base.iter().map(|file| Source { file: file.clone(), is_partial: false }).collect(),
            base,
            deaths: Vec::new(),
            winners: HashMap::new(),
            met_in_base: RoaringBitmap::new(),
            history: crc32fast::Hasher::new(),
        }
    }

    pub fn apply(&mut self, block: &Block, snapshot: &Snapshot, ordering: &[HudiColumn]) -> Result<()> {
        let (opened, mut ranker) = (block.open(&*snapshot.storage.store)?, Ranker::new(&snapshot.storage, ordering));
        let (keys, records) = if block.kind == Kind::Deletes {
            let deletes = opened.deletes()?;
            (deletes.keys, deletes.ordering.iter().map(|values| Version::Deleted(ranker.of_delete(values))).collect())
        } else {
            self.add_rows(opened.data_file(&snapshot.storage)?, block.is_partial, snapshot, &mut ranker)?
        };
        if keys.null_count() > 0 {
            return Err(Error::damaged(block.path(), "a row has no record key"));
        }
        let mut in_base = self.find_in_base(block, &opened, &keys, snapshot)?.into_iter().peekable();
        let fills_gaps = snapshot.config.partial_update().is_some();
        let mut referee = Referee {
            files: &self.files,
            deaths: &mut self.deaths,
            ranker,
            later_inherits: fills_gaps || block.is_partial,
            earlier_inherits: fills_gaps,
            combined: Vec::new(),
        };
        for ((key, record), place) in keys.iter().flatten().zip(records).zip(0..) {
            let (key, mut winner) =
                self.winners.remove_entry(key).map_or_else(|| (key.into(), None), |(key, known)| (key, Some(known)));
            // Where the base file has the key twice, both rows give way.
            while let Some((_, position)) = in_base.next_if(|(of_record, _)| *of_record == place) {
                if self.met_in_base.insert(position) {
                    let copy = Version::Row(Row { file: 0, position });
                    winner = Some(match winner {
                        Some(logged) if logged.parts().iter().any(|part| part.file > 0) => {
                            referee.winner(Some(copy), logged)?
                        }
                        Some(Version::Deleted(_)) => copy,
                        earlier => referee.winner(earlier, copy)?,
                    });
                }
            }
            self.winners.insert(key, referee.winner(winner, record)?);
        }
        let (combined, name) = (referee.combined, block.name());
        self.history.update(name.rsplit('/').next().unwrap_or_default().as_bytes());
        if !combined.is_empty() {
            // A slow writer's log may yet be put before this one, and give other rows.
            let name = format!("{name}+{:08x}", self.history.clone().finalize());
            let file = partial::combined_file(&name, block.instant, snapshot, &self.files, combined)?;
            self.files.push(Source { file: file.into(), is_partial: false });
        }
        Ok(())
    }

    /// Gives each row's key and the version that it is.
    fn add_rows(
        &mut self,
        rows: DataFile,
        is_partial: bool,
        snapshot: &Snapshot,
        ranker: &mut Ranker,
    ) -> Result<(StringArray, Vec<Version>)> {
        let (storage, keys, file) = (&snapshot.storage, keys::of_block(snapshot, &rows)?, self.files.len() as u32);
        let flag =
            snapshot.columns().iter().find(|column| column.name == IS_DELETED && column.data_type == HudiType::Boolean);
        let flags = flag.map(|flag| rows.footer(storage)?.column(storage, 0, flag, true)).transpose()?;
        self.files.push(Source { file: rows.into(), is_partial });
        let version = |place: usize| {
            let row = Row { file, position: place as u32 };
            if !flags.as_ref().is_some_and(|flags| flags.is_valid(place) && flags.as_boolean().value(place)) {
                return Ok(Version::Row(row));
            }
            self.deaths.push(row);
            ranker.of_row(&self.files, &[row]).map(Version::Deleted)
        };
        let versions = (0..keys.len()).map(version).collect::<Result<_>>()?;
        Ok((keys, versions))
    }

    /// The places of records in the block, ascending, with the positions of their keys in the base file.
    fn find_in_base(
        &self,
        block: &Block,
        opened: &OpenBlock,
        keys: &StringArray,
        snapshot: &Snapshot,
    ) -> Result<Vec<(u32, u32)>> {
        let Some(base) = &self.base else { return Ok(Vec::new()) };
        let Some(positions) = opened.positions_in(base.instant, keys.len())? else {
            let new_keys = (0..).zip(keys.iter().flatten()).filter(|(_, key)| !self.winners.contains_key(*key));
            return keys::find_in_base(snapshot, base, new_keys.collect());
        };
        let rows = match base.rows {
            Some(rows) => rows,
            None => base.footer(&snapshot.storage).map(|footer| footer.start(footer.row_groups()))?.into(),
        };
        if positions.last().is_some_and(|last| u64::from(*last) >= rows) {
            return Err(Error::damaged(block.path(), "it names a row past the end of its base file"));
        }
        Ok((0..).zip(positions).collect())
    }
}
