//! `hudi_vector_search` and `hudi_vector_search_batch`.
//!
//! Only the names of tables and columns are fixed when a search is planned. Its other arguments, the filter's text
//! too, are read at each run, so one plan serves every query vector and filter.

mod corpus;
mod function;
mod options;
mod queries;
mod read;
mod vector_column;

pub(crate) use function::{QUERY_VECTOR, SINGLE_FUNCTION, plan_function};
