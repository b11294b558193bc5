//! Finds each query's nearest rows among those that pass the filter.
//!
//! Codes narrow every block down to a few candidates, and only the candidates that can still win at the end are read
//! from their raw vectors. Codes are made on first use, for as many blocks as the cache holds; the rest are streamed.

use std::sync::Arc;

use arrow::array::AsArray;
use lakewire_search::{Codes, Collector, Hit, Scan as Outcome, Search, Shortlist};
use parking_lot::Mutex;

use super::{Counter, Scan, parallel};
use crate::file::{VectorReader, as_vectors, search_element};
use crate::{Error, HudiType, Result, VectorType};

/// Multiply-adds that keep one core busy for much longer than another takes to wake.
const LONG_SEARCH: usize = 4 << 20;

impl Scan {
    /// The hits of each query, nearest first. `column` must be a VECTOR of the search's dimension.
    pub fn rank(self: &Arc<Self>, column: usize, search: Arc<Search>) -> Result<Vec<Vec<Hit>>> {
        let vector = match self.request.columns[column].data_type {
            HudiType::Vector(vector) if vector.dimension as usize == search.dimension() => vector,
            _ => return Err(Error::Invalid("the searched column is not a vector of the query's dimension".into())),
        };
        let (queries, rows) = (search.query_count(), self.blocks.iter().map(|block| block.rows()).sum::<usize>());
        let is_long =
            rows * search.dimension() * queries > LONG_SEARCH && (self.request.filter.is_empty() || queries > 1);

        // The rest of the cache is for the columns that are filtered and fetched.
        let room = self.storage().cache.capacity() / 4 * 3;
        let sizes = self.blocks.iter().scan(0, |total, block| {
            *total += Codes::size_for(block.rows(), search.dimension());
            Some(*total)
        });
        let blocks_with_codes = sizes.take_while(|total| *total <= room).count();
        let has_room_for_raw = rows * (vector.size() + search.dimension()) <= room;

        let (scan, shared) = (self.clone(), search.clone());
        let step = move |collector: &mut Collector, block: usize| {
            scan.score(collector, &shared, block, column, block < blocks_with_codes, has_room_for_raw)
        };
        let mut collectors = parallel::fold(self.blocks.len(), is_long, move || Collector::new(search.clone()), step)?;
        let Some(mut all) = collectors.pop() else { return Ok(vec![Vec::new(); queries]) };
        collectors.into_iter().for_each(|other| all.merge(other));
        self.rerank(all.into_shortlists(), column, vector)
    }

    fn score(
        &self,
        collector: &mut Collector,
        search: &Search,
        block: usize,
        column: usize,
        keep_codes: bool,
        keep_raw: bool,
    ) -> Result<()> {
        let selected = self.select(block)?;
        let Some(mut chunk) = self.vector_chunk(block, column).filter(|_| !selected.is_empty()) else { return Ok(()) };
        let positions = selected.intersect(&chunk.layout()?.present);
        self.count(Counter::RowsScored, positions.len() * search.query_count());

        let codes = if keep_codes { Some(chunk.codes(search.metric())?) } else { chunk.cached_codes(search.metric()) };
        let outcome = codes.map(|codes| collector.scan_codes(block as u32, &codes, positions.rows()));
        if !matches!(outcome, Some(Outcome::Done)) {
            let raw = chunk.all(keep_raw)?;
            as_vectors(raw.as_fixed_size_list(), |vectors| collector.scan_raw(block as u32, vectors, positions.rows()));
        }
        Ok(())
    }

    fn rerank(
        self: &Arc<Self>,
        shortlists: Vec<Shortlist>,
        column: usize,
        vector: VectorType,
    ) -> Result<Vec<Vec<Hit>>> {
        let shortlists: Vec<_> = shortlists.into_iter().map(|shortlist| Mutex::new(Some(shortlist))).collect();
        let (scan, queries) = (self.clone(), shortlists.len());
        let step = move |(reader, resolved): &mut (VectorReader, Vec<(usize, Vec<Hit>)>), query: usize| {
            scan.check_cancelled()?;
            let shortlist = shortlists[query].lock().take().expect("each query is resolved once");
            let mut reads = 0;
            let hits = shortlist.resolve(search_element(vector.element), |id, buffer| {
                reads += 1;
                let mut chunk = scan.vector_chunk(id.block as usize, column).expect("the block was scored");
                chunk.read_row(reader, id.row, buffer).map(drop)
            })?;
            scan.count(Counter::RowsReranked, reads);
            resolved.push((query, hits));
            Ok(())
        };
        let mut hits = vec![Vec::new(); queries];
        for (query, found) in
            parallel::fold(queries, false, Default::default, step)?.into_iter().flat_map(|(_, done)| done)
        {
            hits[query] = found;
        }
        Ok(hits)
    }
}
