//! Plans a call: matches its arguments to their names, finds its tables, and lays out its columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::FunctionArg;

use super::corpus::Corpus;
use super::options::{OPTIONS, Options};
use super::read::{Call, Output, Queries, SearchTable};
use super::vector_column::VectorColumn;
use crate::call::{CallSite, Signature, about_argument};
use crate::{Result, SqlState, history};

pub(crate) const SINGLE_FUNCTION: &str = "hudi_vector_search";
const BATCH_FUNCTION: &str = "hudi_vector_search_batch";
pub(crate) const QUERY_VECTOR: &str = "query_vector";
/// The last argument of both.
const AS_OF: &str = "as_of";

/// Each function's arguments before k.
const SINGLE_ARGUMENTS: &[&str] = &["table", "column", QUERY_VECTOR];
const BATCH_ARGUMENTS: &[&str] = &["table", "column", "query_table", "query_column"];
/// The names in Hudi's documentation.
const OTHER_NAMES: [(&str, &str); 8] = [
    ("table_name", "table"),
    ("corpus_table", "table"),
    ("col", "column"),
    ("embedding_col", "column"),
    ("corpus_embedding_col", "column"),
    ("query_col", "query_column"),
    ("query_embedding_col", "query_column"),
    ("distance_metric", "metric"),
];

/// `None` if the function is not a search.
pub(crate) fn plan_function(
    site: &mut CallSite,
    function: &str,
    arguments: &[FunctionArg],
) -> Result<Option<LogicalPlan>> {
    let leading = match function {
        SINGLE_FUNCTION => SINGLE_ARGUMENTS,
        BATCH_FUNCTION => BATCH_ARGUMENTS,
        _ => return Ok(None),
    };
    let names = [leading, &OPTIONS.map(|(name, _)| name), &[AS_OF]].concat();
    let signature = Signature { function, arguments: &names, required: leading.len() + 1, aliases: &OTHER_NAMES };
    let (given, resolver) = (signature.match_arguments(arguments)?, site.resolver);

    let (table, mut rows) = (given.word("table")?, site.relation(&given, "table")?);
    if let Some(time) = given.get(AS_OF) {
        rows = history::as_of(site, &rows, &table, time).map_err(about_argument(AS_OF))?;
    }
    let corpus = Corpus::new(&table, rows, &given.word("column")?, resolver)?;
    let queries = match site.argument(&given, QUERY_VECTOR, &corpus.column.parameter_type())? {
        Some(vector) => Queries::One(vector),
        None => {
            let plan = site.relation(&given, "query_table")?;
            let column = VectorColumn::find(plan.schema(), &given.word("query_column")?, &given.word("query_table")?)?;
            check_alike(&corpus.column, &column)?;
            Queries::Table { plan: plan.into(), column, state: resolver.environment.serial_state().clone() }
        }
    };

    // Constants are checked now, so that a view or a prepared statement fails when it is made.
    let (mut options, mut constants) = (Vec::new(), Options::default());
    for (name, parameter_type) in &OPTIONS {
        let Some(argument) = site.argument(&given, name, parameter_type)? else { continue };
        argument.constant().map_or(Ok(()), |value| constants.set(name, value))?;
        options.push((*name, argument));
    }
    constants.filter.as_ref().map(|filter| corpus.bind_filter(filter, resolver)).transpose()?;

    let (outputs, fields): (Vec<_>, Vec<_>) = output_columns(&corpus, &queries)?.into_iter().unzip();
    let call = Arc::new(Call { corpus, queries, options, estimated_k: constants.k });
    let source = provider_as_source(Arc::new(SearchTable { call, outputs, schema: Arc::new(Schema::new(fields)) }));
    Ok(Some(LogicalPlanBuilder::scan(TableReference::bare(function), source, None)?.build()?))
}

fn check_alike(searched: &VectorColumn, queries: &VectorColumn) -> Result<()> {
    let (state, theirs, ours) = match (queries.dimension, searched.dimension) {
        _ if queries.element != searched.element => (
            SqlState::DATATYPE_MISMATCH,
            format!("{} elements", queries.element.name()),
            searched.element.name().into(),
        ),
        (Some(theirs), Some(ours)) if theirs != ours => {
            (SqlState::DATA_EXCEPTION, format!("{theirs} dimensions"), ours.to_string())
        }
        _ => return Ok(()),
    };
    Err(state
        .error(format!("query column \"{}\" has {theirs}, but column \"{}\" has {ours}", queries.name, searched.name)))
}

/// Hudi's layout: the corpus, the query table, the query's index, the distance; all without their vectors.
fn output_columns(corpus: &Corpus, queries: &Queries) -> Result<Vec<(Output, Field)>> {
    let others = |plan: &LogicalPlan, vector: &VectorColumn| -> Vec<(usize, Field)> {
        plan.schema()
            .fields()
            .iter()
            .map(|field| Field::clone(field))
            .enumerate()
            .filter(|(place, _)| *place != vector.place)
            .collect()
    };
    let mut columns: Vec<_> =
        others(&corpus.plan, &corpus.column).into_iter().map(|(place, field)| (Output::Corpus(place), field)).collect();
    let from_corpus = columns.len();
    if let Queries::Table { plan, column, .. } = queries {
        for (place, field) in others(plan, column) {
            let clashes = columns[..from_corpus].iter().any(|(_, other)| other.name() == field.name());
            let name = if clashes { format!("_hudi_query_{}", field.name()) } else { field.name().clone() };
            columns.push((Output::Query(place), field.with_name(name)));
        }
        columns.push((Output::QueryIndex, Field::new("_hudi_query_index", DataType::Int64, true)));
    }
    columns.push((Output::Distance, Field::new("_hudi_distance", DataType::Float64, true)));
    let mut seen = std::collections::HashSet::new();
    match columns.iter().find(|(_, field)| !seen.insert(field.name().clone())) {
        Some((_, field)) => {
            Err(SqlState::DUPLICATE_COLUMN.error(format!("the search would have two columns \"{}\"", field.name())))
        }
        None => Ok(columns),
    }
}
