//! Plans a call: matches its arguments to their names, finds its tables, and lays out its columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::argument::Argument;
use super::corpus::Corpus;
use super::options::{OPTIONS, Options, about_argument, invalid};
use super::read::{Call, Output, Queries, SearchTable};
use super::vector_column::VectorColumn;
use crate::dialect::parse_name;
use crate::plan::Resolver;
use crate::postgres::Binder;
use crate::{Result, SqlState};

pub(crate) const SINGLE_FUNCTION: &str = "hudi_vector_search";
const BATCH_FUNCTION: &str = "hudi_vector_search_batch";
pub(crate) const QUERY_VECTOR: &str = "query_vector";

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
    resolver: &Resolver,
    binder: &Binder,
    function: &str,
    arguments: &[FunctionArg],
    context: &mut dyn RelationPlannerContext,
) -> Result<Option<LogicalPlan>> {
    let leading = match function {
        SINGLE_FUNCTION => SINGLE_ARGUMENTS,
        BATCH_FUNCTION => BATCH_ARGUMENTS,
        _ => return Ok(None),
    };
    let given = match_arguments(function, leading, arguments)?;
    let name = |argument: &str| string_literal(given[argument]).map_err(about_argument(argument));

    let table = name("table")?;
    let corpus =
        Corpus::new(&table, relation(&table, "table", resolver, binder, context)?, &name("column")?, resolver)?;
    let queries = match given.get(QUERY_VECTOR) {
        Some(written) => {
            let vector = Argument::plan(written, &corpus.column.parameter_type(), resolver, binder, context);
            Queries::One(vector.map_err(about_argument(QUERY_VECTOR))?)
        }
        None => {
            let table = name("query_table")?;
            let plan = relation(&table, "query_table", resolver, binder, context)?;
            let column = VectorColumn::find(plan.schema(), &name("query_column")?, &table)?;
            check_alike(&corpus.column, &column)?;
            Queries::Table { plan: plan.into(), column, state: resolver.environment.serial_state().clone() }
        }
    };

    // Constants are checked now, so that a view or a prepared statement fails when it is made.
    let (mut options, mut constants) = (Vec::new(), Options::default());
    for (name, parameter_type) in &OPTIONS {
        let Some(written) = given.get(name) else { continue };
        let argument =
            Argument::plan(written, parameter_type, resolver, binder, context).map_err(about_argument(name))?;
        argument.constant().map_or(Ok(()), |value| constants.set(name, value))?;
        options.push((*name, argument));
    }
    constants.filter.as_ref().map(|filter| corpus.bind_filter(filter, resolver)).transpose()?;

    let (outputs, fields): (Vec<_>, Vec<_>) = output_columns(&corpus, &queries)?.into_iter().unzip();
    let call = Arc::new(Call { corpus, queries, options, estimated_k: constants.k });
    let source = provider_as_source(Arc::new(SearchTable { call, outputs, schema: Arc::new(Schema::new(fields)) }));
    Ok(Some(LogicalPlanBuilder::scan(TableReference::bare(function), source, None)?.build()?))
}

fn match_arguments<'a>(
    function: &str,
    leading: &[&'static str],
    arguments: &'a [FunctionArg],
) -> Result<HashMap<&'static str, &'a ast::Expr>> {
    let names: Vec<&'static str> = leading.iter().copied().chain(OPTIONS.map(|(name, _)| name)).collect();
    let fault = |message: String| {
        SqlState::UNDEFINED_FUNCTION
            .error(format!("{function} {message}"))
            .with_hint(format!("Its arguments are {}.", names.join(", ")))
    };
    let (mut given, mut has_named) = (HashMap::new(), false);
    for (place, argument) in arguments.iter().enumerate() {
        let (name, value) = match argument {
            FunctionArg::Named { name, arg, .. }
            | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => {
                let written = name.value.to_lowercase();
                let own =
                    OTHER_NAMES.iter().find(|(other, _)| *other == written).map_or(written.as_str(), |(_, own)| own);
                has_named = true;
                (
                    names
                        .iter()
                        .find(|known| **known == own)
                        .ok_or_else(|| fault(format!("has no argument {written}")))?,
                    arg,
                )
            }
            FunctionArg::Unnamed(arg) if !has_named => {
                (names.get(place).ok_or_else(|| fault(format!("takes at most {} arguments", names.len())))?, arg)
            }
            _ => return Err(SqlState::SYNTAX_ERROR.error("positional argument cannot follow named argument")),
        };
        let FunctionArgExpr::Expr(value) = value else {
            return Err(fault(format!("needs a value for argument {name}")));
        };
        if given.insert(*name, value).is_some() {
            return Err(fault(format!("is given argument {name} twice")));
        }
    }
    match names[..=leading.len()].iter().find(|name| !given.contains_key(**name)) {
        Some(missing) => Err(fault(format!("needs argument {missing}"))),
        None => Ok(given),
    }
}

fn string_literal(written: &ast::Expr) -> Result<String> {
    let text = if let ast::Expr::Value(value) = written { value.value.clone().into_string() } else { None };
    text.ok_or_else(|| invalid("it must be a name in single quotes"))
}

/// A table, a view or a WITH query by its name, or a Hudi table by its path.
fn relation(
    name: &str,
    argument: &str,
    resolver: &Resolver,
    binder: &Binder,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    if name.contains('/') && !name.ends_with('"') {
        return resolver.scan_path(name).map_err(about_argument(argument));
    }
    let parts = parse_name(name).map_err(about_argument(argument))?.to_vec();
    let name =
        ast::ObjectName::from(parts.into_iter().map(|part| ast::Ident::with_quote('"', part)).collect::<Vec<_>>());
    let table = ast::TableFactor::Table {
        name,
        alias: None,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    };
    binder.resolve(context.plan(table)?)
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
