//! The names in a warehouse and the SQL types of their columns.

mod types;

pub use types::{Column, SqlType, TYPE_KEY, WireType};
