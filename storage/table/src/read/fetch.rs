//! Reads the wanted columns of chosen rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, new_empty_array};
use arrow::compute::interleave;
use lakewire_search::RowId;

use super::scan::Block;
use super::{Positions, Scan};
use crate::file::{VectorChunk, VectorReader};
use crate::{HudiColumn, HudiType, ROW_ID_COLUMN, Result};

/// Below one row in this many, reading vectors singly beats decoding their row group.
const SPARSE: usize = 8;
/// Whole columns that a fetch may hold at once; beyond that it copies its rows out of each.
const PINNED_BYTES: usize = 8 << 20;

impl Scan {
    /// One column of a block, at some positions.
    pub fn read(&self, block: usize, positions: &Positions, column: usize) -> Result<ArrayRef> {
        match (self.vector_chunk(block, column), positions) {
            (Some(mut chunk), Positions::Only(rows)) if rows.len() * SPARSE < self.blocks[block].rows() => {
                chunk.read_rows(&mut VectorReader::default(), rows)
            }
            (Some(mut chunk), _) => positions.take(chunk.all(false)?),
            (None, Positions::Only(rows))
                if let Some(first) = self.row_ids(&self.blocks[block], &self.request.columns[column]) =>
            {
                Ok(Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| first + i64::from(*row)))))
            }
            (None, _) => positions.take(self.whole_column(block, column)?),
        }
    }

    /// Some columns of rows from any blocks, in the order given.
    pub fn fetch(&self, rows: &[RowId], columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let mut distinct = rows.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        let by_block: Vec<&[RowId]> = distinct.chunk_by(|a, b| a.block == b.block).collect();
        // For each row: which of those runs has it, and where in the run.
        let locate = |id: &RowId| {
            let run = by_block.partition_point(|run| run[0].block < id.block);
            (run, by_block[run].partition_point(|other| other < id))
        };
        let places: Vec<(usize, usize)> = rows.iter().map(locate).collect();

        let fetch_column = |&column: &usize| {
            let data_type = &self.request.columns[column].data_type;
            if rows.is_empty() {
                return Ok(new_empty_array(&data_type.arrow()));
            }
            let (mut sources, mut pinned) = (Vec::new(), 0);
            for run in &by_block {
                self.check_cancelled()?;
                let block = run[0].block as usize;
                let is_whole = pinned < PINNED_BYTES && !matches!(data_type, HudiType::Vector(_));
                let values = match is_whole {
                    true => self.whole_column(block, column)?,
                    false => self.read(block, &Positions::Only(run.iter().map(|id| id.row).collect()), column)?,
                };
                pinned += values.get_buffer_memory_size();
                sources.push((values, is_whole));
            }
            let index = |(&(run, place), id): (&(usize, usize), &RowId)| {
                (run, if sources[run].1 { id.row as usize } else { place })
            };
            let indices: Vec<(usize, usize)> = places.iter().zip(rows).map(index).collect();
            let arrays: Vec<&dyn Array> = sources.iter().map(|(values, _)| values.as_ref()).collect();
            Ok(interleave(&arrays, &indices)?)
        };
        columns.iter().map(fetch_column).collect()
    }

    pub(super) fn whole_column(&self, block: usize, column: usize) -> Result<ArrayRef> {
        let (block, column) = (&self.blocks[block], &self.request.columns[column]);
        match self.row_ids(block, column) {
            Some(first) => Ok(Arc::new(Int64Array::from_iter_values(first..first + block.rows() as i64))),
            None => block.footer.column(self.storage(), block.row_group, column, true),
        }
    }

    /// The id of the block's first row, if the column is that of row ids.
    fn row_ids(&self, block: &Block, column: &HudiColumn) -> Option<i64> {
        let start = || self.request.view.first_row_id(&block.home) + i64::from(block.footer.start(block.row_group));
        (column.name == ROW_ID_COLUMN).then(start)
    }

    /// `None` unless the column is a VECTOR that the block's file has.
    pub(super) fn vector_chunk(&self, block: usize, column: usize) -> Option<VectorChunk<'_>> {
        let (block, column) = (&self.blocks[block], &self.request.columns[column]);
        let HudiType::Vector(vector) = column.data_type else { return None };
        VectorChunk::new(self.storage(), &block.footer, block.row_group, column, vector)
    }
}
